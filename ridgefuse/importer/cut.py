"""A model with some inputs fixed and some values chosen as its outputs, less all that those do not need."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
from onnx import NodeProto

from ridgefuse.errors import InputError
from ridgefuse.importer.dimensions import check_names
from ridgefuse.importer.file import Cut, Fixed, InputSpec, ModelFile
from ridgefuse.importer.structure import given, reads
from ridgefuse.ir.constants import literal
from ridgefuse.ir.types import Array, DType

_MOST_SPELLED = 8  # an array with more elements is known by its digest


def cut_model(file: ModelFile, values: Mapping[str, object], outputs: Iterable[str] | None) -> ModelFile:
    """`values` join those that are fixed already, and `outputs` replace any that were chosen before."""
    whole = file.uncut or file
    specs = {spec.name: spec for spec in whole.inputs}
    check_names("input", values, list(specs))
    arrays = {**file.values, **{name: _fitted(specs[name], value) for name, value in values.items()}}
    kept = file.cut.kept if outputs is None else _checked_outputs(whole, outputs)
    needed, nodes = set(kept or whole.output_names), {}
    for name, node in reversed(list(whole.nodes.items())):
        if not needed.isdisjoint(node.output):
            nodes[name] = _decided(node, arrays)
            needed.update(reads(nodes[name]))
    free = [spec for spec in whole.inputs if spec.name not in arrays]
    return replace(
        whole,
        inputs=tuple(spec for spec in free if spec.name in needed),
        output_names=kept or whole.output_names,
        nodes=dict(reversed(nodes.items())),
        values=arrays,
        cut=Cut(
            {name: Fixed(specs[name].dtype, spelled(arrays[name])) for name in sorted(arrays)},
            kept,
            tuple(spec.name for spec in free if spec.name not in needed),
        ),
        uncut=whole,
    )


def spelled(array: Array) -> str:
    """Text that tells one value from another of its type."""
    if array.size > _MOST_SPELLED or not array.size:
        return f"{array.dtype}{list(array.shape)}#{literal(array).key}"
    return str(array.item() if array.size == 1 else array.tolist()).lower().replace(" ", "")


def host_array(name: str, value: Any) -> Array:
    """An input as an array, with no copy where it is one, or has DLPack."""
    try:
        only_dlpack = not hasattr(value, "__array__") and hasattr(value, "__dlpack__")
        return np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"input {name!r} is not an array of numbers on the host: {error}") from None


def converted(name: str, dtype: DType, value: object) -> Array:
    """A copy of the value in the input's type, if that loses no more than a float's last digits."""
    array = host_array(name, value)
    if array.dtype.name == dtype:
        return array.astype(dtype, order="C")
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            result = array.astype(dtype, order="C")
        lost = np.isinf(result) & np.isfinite(array) if result.dtype.kind == "f" else result != array
        if not lost.any():
            return result
    raise InputError(f"input {name!r} must be {dtype}, which cannot hold the {array.dtype} given")


def _fitted(spec: InputSpec, value: object) -> Array:
    """Exporters declare one number as [] or as [1], and nobody remembers which."""
    array = converted(spec.name, spec.dtype, value)
    is_single = spec.ranked and all(extent == 1 or not isinstance(extent, int) for extent in spec.shape)
    return array.reshape((1,) * len(spec.shape)) if is_single and array.size == 1 else array


def _checked_outputs(file: ModelFile, outputs: Iterable[str]) -> tuple[str, ...]:
    names = list(outputs) if isinstance(outputs, Iterable) and not isinstance(outputs, str) else [outputs]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f'outputs must be one name or more, such as ["logits"], but is {outputs!r}')
    known = value_names(file)
    for name in names:
        if name in known:
            continue
        if name in file.nodes:
            hint = f"That is a node, which gives {', '.join(map(repr, file.nodes[name].output))}."
        elif near := get_close_matches(name, known, n=3):
            hint = f"The nearest names are {', '.join(map(repr, near))}."
        else:
            hint = f"Its outputs are {', '.join(map(repr, file.output_names))}."
        raise InputError(f"the model has no tensor named {name!r} to keep. {hint}")
    return tuple(dict.fromkeys(names))


def value_names(file: ModelFile) -> set[str]:
    """All that can be kept. What a branch or a function computes inside itself cannot."""
    return given(file.proto.graph).union(*(node.output for node in file.proto.graph.node)) - {""}


def _decided(node: NodeProto, values: Mapping[str, Array]) -> NodeProto:
    """An If on a fixed input gets its taken branch on both sides, so that the other needs nothing."""
    condition = values.get(node.input[0]) if node.op_type == "If" and node.input else None
    branches = {attribute.name: attribute.g for attribute in node.attribute}
    if condition is None or condition.size != 1 or branches.keys() != {"then_branch", "else_branch"}:
        return node
    taken, copy = "then_branch" if condition.item() else "else_branch", NodeProto()
    copy.CopyFrom(node)
    for attribute in copy.attribute:
        if attribute.name != taken:
            attribute.g.CopyFrom(branches[taken])
    return copy
