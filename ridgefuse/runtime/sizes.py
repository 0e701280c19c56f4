"""A run's dimensions, read from the shapes of its inputs. It needs no Vulkan."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ridgefuse.errors import InputError
from ridgefuse.ir.manifest import Dimension, Manifest, Port
from ridgefuse.ir.types import Shape


class PastBound(InputError):
    """An input's extent is outside the range that the plan was made for."""

    def __init__(self, name: str, axis: int, size: int, dimension: Dimension) -> None:
        bound = f"most {dimension.most}" if size > dimension.most else f"least {dimension.least}"
        wider = f"{min(size, dimension.least)}..{max(size, dimension.most)}"
        super().__init__(
            f"input {name!r} has {size} on axis {axis}, but the model was compiled for {dimension.name!r} "
            f"of at {bound}. Compile it with a wider range, such as --dim {dimension.name}={wider}"
        )
        self.dimension, self.size = dimension, size

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


class InputShapes:
    def __init__(self, manifest: Manifest) -> None:
        self._dimensions = {dimension.offset: dimension for dimension in manifest.dimensions}
        # A language model's many caches are alike, and are checked as one.
        self._alike: dict[tuple[Shape, tuple[int | None, ...]], list[Port]] = {}
        for port in manifest.inputs:
            self._alike.setdefault((port.shape, port.live), []).append(port)

    def dimensions(self, inputs: Mapping[str, Any]) -> tuple[int, ...]:
        """Their sizes, in the manifest's order. One that no given input has is at its most."""
        found: dict[int, tuple[int, str, int]] = {}
        for ports in self._alike.values():
            checked = None
            for port in ports:
                if (value := inputs.get(port.name)) is not None and value.shape != checked:
                    checked = value.shape
                    if checked != port.shape or port.live:
                        self._check(port, checked, found)
        return tuple([found[at][0] if at in found else each.most for at, each in self._dimensions.items()])

    def _check(self, port: Port, shape: Shape, found: dict[int, tuple[int, str, int]]) -> None:
        if not port.live or len(shape) != len(port.shape):
            raise self._misshapen(port, shape)
        for axis, offset in enumerate(port.live):
            size = shape[axis]
            if offset is None:
                if size != port.shape[axis]:
                    raise self._misshapen(port, shape)
                continue
            dimension = self._dimensions[offset]
            if not dimension.least <= size <= dimension.most:
                raise PastBound(port.name, axis, size, dimension)
            other_size, other, other_axis = found.setdefault(offset, (size, port.name, axis))
            if size != other_size:
                raise InputError(
                    f"the inputs disagree on {dimension.name!r}: {other!r} has {other_size} on axis "
                    f"{other_axis}, and {port.name!r} has {size} on axis {axis}"
                )

    def _misshapen(self, port: Port, shape: Shape) -> InputError:
        live = zip(port.shape, port.live or (None,) * len(port.shape), strict=True)
        wanted = ", ".join(str(size) if at is None else self._dimensions[at].name for size, at in live)
        return InputError(f"input {port.name!r} must have the shape [{wanted}], but was given {list(shape)}")
