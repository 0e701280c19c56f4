"""Binding a model's open dimensions to the numbers that the user gave."""

from __future__ import annotations

import ast
import operator
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ridgefuse.errors import InputError
from ridgefuse.importer.computed import is_computed_name
from ridgefuse.importer.file import InputSpec, ModelFile
from ridgefuse.importer.limits import check_shape
from ridgefuse.importer.ranges import Dim, Range, Ranged, range_of, usual, whole_number
from ridgefuse.importer.refusals import OpenDimensions, listed
from ridgefuse.ir.types import Shape

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


Dims = Mapping[str, int | Dim]
Shapes = Mapping[str, Sequence[int | Dim | Range]]


def ranged(file: ModelFile, dims: Dims, shapes: Shapes) -> tuple[Ranged, dict[str, int]]:
    """Like `bind`, with a Range for each live axis. The dimensions' values are their typical ones."""
    dims = {name: dim for name, dim in dims.items() if not is_computed_name(file, name)}
    named = {name: range_of(name, dim) for name, dim in dims.items() if isinstance(dim, Dim)}
    specs = {spec.name: spec for spec in file.declared_inputs}
    given: dict[str, Any] = {
        name: _labelled(specs[name], shape) if name in specs else shape for name, shape in shapes.items()
    }
    fixed = {name: dim for name, dim in dims.items() if not isinstance(dim, Dim)}
    sizes = {name: list(map(usual, own)) if isinstance(own, list) else own for name, own in given.items()}
    typical, bound = bind(file, fixed, sizes, {name: each.typical for name, each in named.items()})
    # An input that is left out has the ranges that the others give its dimensions.
    for name, shape in given.items():
        pairs = zip(specs[name].shape, shape, strict=False)
        named = {own: e for own, e in pairs if isinstance(e, Range) and isinstance(own, str)} | named
    ends = [bound | {name: getattr(each, end) for name, each in named.items()} for end in ("least", "most")]

    def entry(own: int | str | None, size: int) -> int | Range:
        if not isinstance(own, str) or own in named:
            return named.get(str(own), size)
        least, most = sorted(max(_value(own, end) or 0, 0) for end in ends)
        return Range(own, least, most, size, loose=True) if least < most else size

    found = {}
    for name, shape in typical.items():
        own = given.get(name) or map(entry, specs[name].shape, shape)
        found[name] = tuple(e if isinstance(e, Range) else size for e, size in zip(own, shape, strict=True))
    return found, bound


def axis_name(spec: InputSpec, axis: int) -> str:
    own = spec.shape[axis] if axis < len(spec.shape) else None
    return own if isinstance(own, str) else f"{spec.name}[{axis}]"


def stated(spec: InputSpec, axis: int, dims: Dims, shapes: Shapes) -> int | Range | None:
    """What the file or the user says of an axis. None where it is left to each run."""
    own = spec.shape[axis] if axis < len(spec.shape) else None
    said = shapes[spec.name][axis] if spec.name in shapes else dims.get(own) if isinstance(own, str) else own
    return range_of(axis_name(spec, axis), said) if isinstance(said, Dim) else said


def _labelled(spec: InputSpec, shape: Any) -> Any:
    """As a list with its ranges named. What is no sequence is left for `bind` to refuse."""
    if not isinstance(shape, list | tuple):
        return shape
    found = [range_of(axis_name(spec, axis), e) if isinstance(e, Dim) else e for axis, e in enumerate(shape)]
    for axis, (own, each) in enumerate(zip(spec.shape, found, strict=False)):
        if isinstance(own, int) and isinstance(each, Range):
            raise InputError(f"axis {axis} of input {spec.name!r} is always {own}, so it cannot have a range")
    return found


def bind(
    file: ModelFile, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]], typical: Mapping[str, int]
) -> tuple[dict[str, Shape], dict[str, int]]:
    """Every input's shape, and the value of every named dimension that has only one.

    Inputs may give one name several sizes, as ONNX Runtime lets them; the operators then judge the shapes.
    Inputs that are fixed or unused may be named and do bind dimensions, but are not in the result.
    `typical` has dimensions' values for the inputs that are given no shape.
    """
    inputs = file.declared_inputs
    specs = {spec.name: spec for spec in inputs}
    named = [extent for spec in inputs for extent in spec.shape if isinstance(extent, str)]
    check_names("open dimension", {**dims, **typical}, list(dict.fromkeys(named)))
    check_names("input", shapes, list(specs))
    bound = {name: whole_number(f"the dimension {name!r}", extent) for name, extent in dims.items()}
    result = {name: _fit(specs[name], shape) for name, shape in shapes.items()}
    for name, array in file.values.items():
        if result.setdefault(name, _fit(specs[name], array.shape)) != array.shape:
            raise InputError(f"input {name!r} has the shape {list(array.shape)}, not {list(result[name])}")
    _check_fixed(inputs, result, bound)
    bound |= typical
    ambiguous = set()
    for name, sizes in named_sizes(inputs, result).items():
        if len(full := sizes.keys() - {1} or {1}) == 1:  # a 1 beside another size is broadcast
            bound.setdefault(name, min(full))
        else:
            ambiguous.add(name)
    unsettled = []
    for spec in file.inputs:
        shape = result[spec.name] if spec.name in result else resolve(spec, bound)
        if shape is None:
            unsettled.append(replace(spec, shape=tuple(None if e in ambiguous else e for e in spec.shape)))
        else:
            check_shape(f"input {spec.name!r}", shape, spec.dtype)
            result[spec.name] = shape
    if unsettled:
        raise OpenDimensions(_open_message(unsettled, bound))
    return {spec.name: result[spec.name] for spec in file.inputs}, bound


def named_sizes(
    inputs: Sequence[InputSpec], shapes: Mapping[str, Sequence[int]]
) -> dict[str, dict[int, str]]:
    """The sizes that `shapes` give each named dimension, each with the first input that has it."""
    sizes: dict[str, dict[int, str]] = {}
    for spec in inputs:
        for own, extent in zip(spec.shape, shapes.get(spec.name, ()), strict=False):
            if isinstance(own, str):
                sizes.setdefault(own, {}).setdefault(extent, spec.name)
    return sizes


def resolve(spec: InputSpec, bound: Mapping[str, int]) -> Shape | None:
    """A declared shape in numbers, if all of it is known."""
    extents = [_value(extent, bound) for extent in spec.shape]
    known = tuple(extent for extent in extents if extent is not None)
    return known if spec.ranked and len(known) == len(extents) else None


def _value(extent: int | str | None, bound: Mapping[str, int]) -> int | None:
    """Exporters also name a dimension by a formula of others, such as "past_length + 1"."""
    if not isinstance(extent, str):
        return extent
    if extent in bound:
        return bound[extent]

    def evaluate(node: ast.expr) -> int:
        match node:
            case ast.Name():
                return bound[node.id]
            case ast.Constant(value=int(number)):
                return number
            case ast.BinOp():
                return _ARITHMETIC[type(node.op)](evaluate(node.left), evaluate(node.right))
        raise ValueError(extent)

    try:
        return evaluate(ast.parse(extent, mode="eval").body) if len(extent) < 200 else None
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None


def check_names(kind: str, chosen: Mapping[str, object], known: Sequence[str]) -> None:
    for name in chosen:
        if name not in known:
            has = f"It has {listed([repr(other) for other in known])}." if known else "It has none."
            raise InputError(f"the model has no {kind} named {name!r}. {has}")


def _fit(spec: InputSpec, given: Sequence[int]) -> Shape:
    try:
        shape = tuple(whole_number(f"each dimension of input {spec.name!r}", extent) for extent in given)
    except TypeError:
        raise InputError(f"the shape of input {spec.name!r} must be a tuple, but is {given!r}") from None
    if not spec.ranked:
        return shape
    pairs = list(zip(spec.shape, shape, strict=False))
    if len(shape) != len(spec.shape) or any(isinstance(own, int) and own != extent for own, extent in pairs):
        wanted = ", ".join("?" if own is None else str(own) for own in spec.shape)
        raise InputError(f"input {spec.name!r} must have the shape [{wanted}], but was given {list(shape)}")
    return shape


def _check_fixed(inputs: Sequence[InputSpec], shapes: Mapping[str, Shape], fixed: Mapping[str, int]) -> None:
    """An input may have 1 in a dimension that the user fixed, if another has the full size."""
    left = {own for spec in inputs if spec.name not in shapes for own in spec.shape}
    for name, sizes in named_sizes(inputs, shapes).items():
        if name in fixed:
            allowed = {fixed[name], 1} if name in left or fixed[name] in sizes else set()
            if (size := min(sizes.keys() - allowed, default=None)) is not None:
                raise InputError(
                    f"input {sizes[size]!r} was given the shape {list(shapes[sizes[size]])}, "
                    f"where {name} is {size}, but elsewhere {name} is {fixed[name]}"
                )


def _open_message(specs: Sequence[InputSpec], bound: Mapping[str, int]) -> str:
    lines = []
    options: dict[str, str] = {}
    for spec in specs:
        axes = [axis for axis, extent in enumerate(spec.shape) if _value(extent, bound) is None]
        names = list(dict.fromkeys(str(spec.shape[axis] or f"at axis {axis}") for axis in axes))
        if spec.ranked and None not in spec.shape:
            new = {name: f"--dim {shlex.quote(f'{name}={_example(name)}')}" for name in names}
            if new.keys() <= options.keys():
                continue
        else:
            example = "x".join(str(_value(extent, bound) or _example(extent)) for extent in spec.shape)
            new = {f"{spec.name}=": f"--shape {shlex.quote(f'{spec.name}=' + (example or '1x3x224x224'))}"}
        options.update(new)
        problem = f"the open dimension{'s' * (len(names) > 1)} {listed(names)}" if names else "no shape"
        lines.append(f'input "{spec.name}" has {problem}.')
    return "\n".join([*lines, f"Set them: {' '.join(options.values())}"])


def _example(name: object) -> int:
    """A plausible number for a message. It is never used in place of the user's."""
    text = str(name).lower()
    if "seq" in text or "length" in text:
        return 128
    return 224 if "height" in text or "width" in text else 1
