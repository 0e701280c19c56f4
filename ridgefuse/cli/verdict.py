"""A Verification in words and as JSON."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from ridgefuse.measure.verify.kernels import Difference, Verification
from ridgefuse.report.export.document import FORMAT, strict


def to_json(result: Verification) -> dict[str, Any]:
    """An error that is infinite becomes null."""
    return strict({"format": FORMAT, **to_builtins(result)})


def lines(result: Verification, model: Path) -> Iterator[str]:
    same = "this quantised file itself, NOT its original" if result.quantised else "this same file"
    yield f"{'Matches' if result.ok else 'Differs from'} ONNX Runtime on {result.device}, running {same}"
    yield f"Kernels: {result.kernels}. Tensors compared: {result.tensors}. Errors are relative L2."
    yield f"  the worst kernel, on its own inputs: {result.worst_error:.1e}"
    for output in result.outputs:
        limit = "judged by its kernels" if output.tolerance is None else f"tolerance {output.tolerance:g}"
        yield f"  output {output.name}: {output.error:.1e} ({limit})"
    if first := result.first_difference:
        yield f"First difference: {_culprit(first)}"
    if result.quantised:
        yield "It may still be far from the model that it was made from. To find out:"
        yield f"  ridgefuse verify {shlex.quote(str(model))} --reference ORIGINAL.onnx --inputs DIR"


def failures(result: Verification) -> list[str]:
    if first := result.first_difference:
        if first.overflow:
            return [f"{_culprit(first)} overflows the range of fp16 in {first.tensor!r}.\nRun it in fp32."]
        return [
            f"{_culprit(first)} differs in {first.tensor!r} by {first.error:.1e}; "
            f"{first.tolerance:g} is allowed.\n"
            "See its GLSL with --dump DIR, and try --fusion none."
        ]
    return [
        f"output {output.name!r} differs by {output.error:.1e}, though each kernel is within its tolerance: "
        "the model magnifies small errors on these inputs"
        for output in result.outputs
        if not output.ok
    ]


def _culprit(first: Difference) -> str:
    if first.kernel is None:
        return f"the output {first.tensor!r}, which no kernel writes,"
    return f"kernel {first.kernel} (nodes {', '.join(map(repr, first.nodes)) or 'none'})"
