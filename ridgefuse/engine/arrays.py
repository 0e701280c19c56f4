"""A run's inputs: matched to the model's names and converted to its types, with nothing lost silently."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ridgefuse.errors import InputError
from ridgefuse.importer import InputSpec
from ridgefuse.importer.cut import converted, host_array, spelled
from ridgefuse.importer.file import Cut
from ridgefuse.importer.refusals import listed
from ridgefuse.ir.manifest import Port
from ridgefuse.ir.types import Array, working
from ridgefuse.runtime import DeviceTensor
from ridgefuse.runtime.ports import check_range

# Arrays by name, arrays in the model's order, or the one array of a model with one input.
Inputs = Any
_KINDS = {"b": "bool", "i": "integer", "u": "integer", "f": "float"}


def named_arrays(
    specs: Sequence[InputSpec], inputs: Inputs, *, cut: Cut | None = None, complete: bool = True
) -> dict[str, Array]:
    """The inputs in the model's order and types. Unless `complete`, some may be left out."""
    given = _matched(specs, inputs, cut, complete)
    return {spec.name: _converted(spec, given[spec.name]) for spec in specs if spec.name in given}


def named_tensors(specs: Sequence[InputSpec], inputs: Inputs, cut: Cut | None = None) -> dict[str, Any]:
    """As `named_arrays`, but device tensors stay where they are. It is on the path of every run."""
    given = _matched(specs, inputs, cut, complete=True)
    return {
        spec.name: value if type(value := given[spec.name]) is DeviceTensor else _converted(spec, value)
        for spec in specs
    }


def _matched(
    specs: Sequence[InputSpec], inputs: Inputs, cut: Cut | None, complete: bool
) -> Mapping[str, Any]:
    given, names = _by_name(specs, inputs), [spec.name for spec in specs]
    if cut and (cut.fixed or cut.unused):
        given = _remaining(given, cut)
    if given.keys() == set(names):
        return given
    if unknown := [name for name in given if name not in names]:
        has = f"It has {_quoted(names)}." if names else "It has none."
        raise InputError(f"the model has no input named {_quoted(unknown)}. {has}")
    if complete and (missing := [name for name in names if name not in given]):
        raise InputError(f"no array was given for the input{'s' * (len(missing) > 1)} {_quoted(missing)}")
    return given


def check_ports(ports: Sequence[Port], arrays: Mapping[str, Array]) -> None:
    """Refuse what a device would take wrongly: it would broadcast a shape, and wrap a wide integer.

    A run checks that too, and also the shapes of live ports.
    """
    for port in ports:
        if (array := arrays.get(port.name)) is None:
            continue
        if array.shape != port.shape and not port.live:
            raise InputError(
                f"input {port.name!r} must have the shape {list(port.shape)}, "
                f"but was given {list(array.shape)}"
            )
        if isinstance(array, np.ndarray):
            check_range(port, array)


def _remaining(given: Mapping[str, Any], cut: Cut) -> dict[str, Any]:
    """What feeds the whole model may feed it once it is cut, provided that the results would be the same."""
    for name, fixed in cut.fixed.items():
        if name in given and (text := spelled(converted(name, fixed.dtype, given[name]))) != fixed.text:
            raise InputError(
                f"input {name!r} was fixed at {fixed.text} when the model was compiled, "
                f"but was given {text}. Leave it out, or compile the model with that value."
            )
    return {name: value for name, value in given.items() if name not in cut.fixed and name not in cut.unused}


def _by_name(specs: Sequence[InputSpec], inputs: Inputs) -> Mapping[Any, Any]:
    if inputs is None or isinstance(inputs, Mapping):
        return inputs or {}
    in_order = isinstance(inputs, list | tuple) and len(inputs) == len(specs)
    if len(specs) == 1:
        # [x] is a list of inputs where x has the input's rank, and otherwise the input's first axis.
        in_order = in_order and (getattr(inputs[0], "ndim", -1) == len(specs[0].shape) or not specs[0].ranked)
        return {specs[0].name: inputs[0] if in_order else inputs}
    if in_order:
        return {spec.name: value for spec, value in zip(specs, inputs, strict=True)}
    wanted = ", ".join(f"{spec.name!r}: ..." for spec in specs)
    raise InputError(f"the model has {len(specs)} inputs. Give them by name: {{{wanted}}}")


def _converted(spec: InputSpec, value: Any) -> Array:
    array, wanted = host_array(spec.name, value), np.dtype(spec.dtype)
    if array.dtype == wanted:
        return array
    kind, wanted_kind = _KINDS.get(array.dtype.kind), _KINDS.get(np.dtype(working(spec.dtype)).kind)
    # Python's own numbers carry no intended type: [1, 2] is a fine float input.
    typed = hasattr(value, "dtype") or hasattr(value, "__dlpack__")
    untyped = not typed and (kind != "float" or not array.size)
    if not kind or not wanted_kind or not (kind == wanted_kind or untyped):
        hint = f" If that is meant, convert it: .astype({spec.dtype!r})" if kind else ""
        raise InputError(f"input {spec.name!r} must be {spec.dtype}, but was given {array.dtype}.{hint}")
    with np.errstate(all="ignore"):
        result = array.astype(wanted)
    lost = ~np.isfinite(result) & np.isfinite(array) if kind == "float" else result != array
    if lost.any():
        raise InputError(f"input {spec.name!r} must be {spec.dtype}, which cannot hold {array[lost].flat[0]}")
    return result


def _quoted(names: Sequence[object]) -> str:
    return listed([repr(name) for name in names])
