"""Stages with 64-bit types, fitted to 32 bits one after another, or refused."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ridgefuse.errors import UnsupportedError
from ridgefuse.importer.doubles import Doubles
from ridgefuse.importer.residues import by_residues, may_be_reduced
from ridgefuse.importer.sentinels import Sentinels
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.types import Array


class Fitter:
    def __init__(self, values: Callable[[Tensor], Array | None]) -> None:
        self._doubles, self._sentinels = Doubles(values), Sentinels()
        self._unfit: dict[Tensor, str] = {}  # why only a remainder may be taken of each

    def fitted(self, stage: Stage, earlier: Mapping[Tensor, Stage]) -> Stage:
        self._doubles.add(stage)
        stage = by_residues(stage, earlier)
        unfit = next((self._unfit[read] for read in stage.inputs if read in self._unfit), "")
        try:
            if unfit:
                raise UnsupportedError(f"it reads {unfit}")
            return self._sentinels.narrowed(stage)
        except UnsupportedError as error:
            if not may_be_reduced(stage.body, begun=bool(unfit)):
                raise
            self._unfit[stage.output] = unfit or f"the product of node {stage.nodes[0]!r}, and {error}"
            return stage

    def as_output(self, what: str, tensor: Tensor, stage: Stage | None) -> Stage | None:
        """The stage of an output, with the checks that it needs. Refuses one that would not be right."""
        if stage:
            what = f"{what} of node {stage.nodes[0]!r}"
        self._doubles.check_output(what, tensor)
        if tensor in self._unfit:
            raise UnsupportedError(f"{what} needs {self._unfit[tensor]}")
        return stage and self._sentinels.without_marks(stage)
