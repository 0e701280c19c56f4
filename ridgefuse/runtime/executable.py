"""A model loaded on a device: its commands are recorded once, and a run only replays them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from ridgefuse.errors import InputError
from ridgefuse.ir.manifest import Image
from ridgefuse.runtime import forks
from ridgefuse.runtime.commands import Recording, Stream, compute_barrier
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.dispatches import BoundDispatches, Piece
from ridgefuse.runtime.memory import Region
from ridgefuse.runtime.pipelines import Pipeline
from ridgefuse.runtime.ports import Ports
from ridgefuse.runtime.statistics import shader_statistics
from ridgefuse.runtime.timing import Timer, Timing
from ridgefuse.runtime.transfer import download

Arrays = Mapping[str, NDArray[Any]]
_MOST_ENDINGS = 16  # command buffers live as long as the model, so further choices of outputs copy them all


class Executable:
    """Made by `Device.load`. Threads may share one; their calls take turns."""

    def __init__(
        self, scope: Scope, image: Image, regions: Sequence[Region], pipelines: Sequence[Pipeline]
    ) -> None:
        self.manifest = image.manifest
        self._spirv = image.spirv  # not the image, which may hold all the weights
        self._scope = scope
        self._regions = regions
        self._ports = Ports(scope, self.manifest, regions)
        self._bound = BoundDispatches(scope, self.manifest.dispatches, pipelines, regions)
        self._stream = Stream(scope)  # made last, so that closing first waits for the device
        self._timer = Timer(scope, self._stream, self._bound)
        *early, self._last = self._bound.submissions()
        self._early = [self._record(pieces, first=pieces is early[0]) for pieces in early]
        # The last submission, by the buffers that it copies back to the host.
        self._all = self._ports.staged()
        self._endings = {self._all: self._record(self._last, first=not early, staged=self._all)}
        self._lock = threading.Lock()
        self._runs = 0
        self._closed = False
        self._finaliser = weakref.finalize(self, scope.context.release, scope)
        self._finaliser.atexit = False  # the device closes what is left, in the right order

    def _record(
        self, pieces: Sequence[Piece], *, first: bool, staged: Collection[int] | None = None
    ) -> Recording:
        dispatches = self.manifest.dispatches
        with self._stream.record() as recording:
            if first:
                self._ports.record_before(recording.handle)
            for piece in pieces:
                # A new submission orders nothing, so its first dispatch needs its barrier too.
                if piece.number or (piece.dispatch and dispatches[piece.dispatch].barrier):
                    compute_barrier(recording.handle)
                self._bound.record(recording.handle, piece)
            if staged is not None:
                self._ports.record_after(recording.handle, staged)
        return recording

    def _ending(self, outputs: Collection[str] | None) -> Recording:
        staged = self._all if outputs is None else self._ports.staged(outputs)
        if staged not in self._endings and len(self._endings) < _MOST_ENDINGS:
            self._endings[staged] = self._record(self._last, first=not self._early, staged=staged)
        return self._endings.get(staged) or self._endings[self._all]

    @cached_property
    def _before(self) -> Recording:
        with self._stream.record() as recording:
            self._ports.record_before(recording.handle)
        return recording

    @cached_property
    def _after(self) -> Recording:
        with self._stream.record() as recording:
            self._ports.record_after(recording.handle, self._all)
        return recording

    @property
    def _turn(self) -> AbstractContextManager[object]:
        forks.refuse_inherited()
        return self._lock

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("this model has been closed. Compile or open it again.")
        self._scope.context.check_usable()

    def _begin(self, inputs: Arrays | None) -> None:
        self._check_open()
        self._stream.settle()  # an interrupted run may still be reading its inputs
        self._runs += 1
        if inputs is not None:
            self._ports.write(inputs)

    def run(self, inputs: Arrays, outputs: Collection[str] | None = None) -> dict[str, NDArray[Any]]:
        """Run on arrays that have their ports' shapes, and return new arrays: of `outputs`, or of all."""
        with self._turn:
            self._begin(inputs)
            self._stream.execute([*self._early, self._ending(outputs)])
            self._ports.check()
            return self._ports.read(outputs)

    def time(self, inputs: Arrays | None = None) -> Timing:
        """Time every dispatch of one run. None keeps the last inputs (zeros at first) and ignores faults."""
        with self._turn:
            self._begin(inputs)
            timing = self._timer.time(self._before)
            if inputs is not None:
                self._stream.execute([self._after])
                self._ports.check()
            return timing

    def step(self, inputs: Arrays) -> Iterator[int]:
        """Run one dispatch at a time, yielding its index once `read` can see what it wrote."""
        with self._turn:
            self._begin(inputs)
            run = self._runs
            self._stream.execute([self._before])
            singles = self._timer.singles
        for index, recordings in enumerate(singles):
            with self._turn:
                self._resume(run, recordings)
            yield index
        with self._turn:
            self._resume(run, [self._after])
            self._ports.check()

    def _resume(self, run: int, recordings: Sequence[Recording]) -> None:
        self._check_open()
        if run != self._runs:
            raise InputError("the model was run while it was being stepped through. Start the steps again.")
        self._stream.execute(recordings)

    def read(self, buffer: int, offset: int, bytes: int) -> bytes:
        """A range of any buffer, as the last run or step left it."""
        with self._turn:
            self._check_open()
            regions = self._regions
            if not (0 <= buffer < len(regions) and 0 <= offset <= offset + bytes <= regions[buffer].bytes):
                raise InputError(f"buffer {buffer} has no bytes {offset} to {offset + bytes}")
            return download(self._scope, self._stream, regions[buffer].part(offset, bytes))

    def statistics(self) -> list[dict[str, int]] | None:
        """The driver's figures for each shader, or None where it gives none."""
        return shader_statistics(self._scope.context, self.manifest, self._spirv)

    def close(self) -> None:
        if forks.inherited():
            return
        with self._lock:
            self._closed = True
            self._finaliser()

    def __enter__(self) -> Executable:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
