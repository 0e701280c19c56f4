"""A model whose input is a camera's bytes, with the node that turns them into what it was trained on."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from ridgefuse.errors import InputError
from ridgefuse.importer.cut import cut_model, value_names
from ridgefuse.importer.file import InputSpec, ModelFile, ordered
from ridgefuse.importer.structure import Names, given, subgraphs
from ridgefuse.ir.constants import digest
from ridgefuse.ir.types import is_float

DOMAIN, OPERATOR = "ridgefuse", "Pixels"
LONGEST_SIDE = 1 << 14  # positions are exact fractions, whose numerators must fit in 32 bits
_CHOICES = {
    "format": ("rgb", "bgr", "rgba", "bgra", "nv12", "nv21"),
    "order": ("rgb", "bgr"),
    "fit": ("stretch", "pad", "crop"),
    "colors": ("bt601", "bt709", "jpeg"),
}


@dataclass(frozen=True)
class ImageInput:
    """Frames of bytes. The model gets `(pixel * scale - mean) / std`, with its channels in `order`.

    `scale` is 1/255 unless the model takes integers. `mean` and `std` are one number or three, in `order`.
    `fit` is "stretch", "pad" (centred, on a border of `fill`) or "crop" (centred). `stride` is the bytes from
    one row to the next, if rows are padded. `colors` is NV12's: "bt601", "bt709" or "jpeg" (full range).
    """

    format: str
    width: int
    height: int
    _: KW_ONLY
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    scale: float | None = None
    order: str = "rgb"
    fit: str = "stretch"
    fill: float = 114.0
    stride: int | None = None
    colors: str = "bt601"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (choice := str(getattr(self, name)).lower()) not in choices:
                raise self._wrong(name, f"one of {', '.join(choices)}")
            self._set(name, choice)
        self._set_count("width", 1, LONGEST_SIDE)
        self._set_count("height", 1, LONGEST_SIDE)
        if self.is_planar and (self.width % 2 or self.height % 2):
            raise InputError(f"an {self.format} image has even sides, and not {self.width}x{self.height}")
        if self.stride is not None:
            self._set_count("stride", self.width * self.pixel_bytes, 4 * LONGEST_SIDE)
        for name in ("mean", "std"):
            self._set(name, self._numbers(name, 3))
        for name in ("fill", *(["scale"] if self.scale is not None else [])):
            self._set(name, self._numbers(name, 1)[0])
        if not np.all(self.std):
            raise self._wrong("std", "other than 0")

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _wrong(self, name: str, wanted: str) -> InputError:
        return InputError(f"an image's {name} must be {wanted}, but is {getattr(self, name)!r}")

    def _set_count(self, name: str, least: int, most: int) -> None:
        if not isinstance(count := getattr(self, name), Integral) or not least <= int(count) <= most:
            raise self._wrong(name, f"a whole number from {least} to {most}")
        self._set(name, int(count))

    def _numbers(self, name: str, count: int) -> tuple[float, ...]:
        try:
            numbers = np.broadcast_to(np.ravel(np.asarray(getattr(self, name), float)), count).tolist()
        except (TypeError, ValueError):
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            raise self._wrong(name, "a finite number" + " or three" * (count > 1))
        return tuple(numbers)

    @property
    def is_planar(self) -> bool:
        """Rows of brightness, then half as many rows of pairs of colours."""
        return self.format.startswith("nv")

    @property
    def pixel_bytes(self) -> int:
        return 1 if self.is_planar else len(self.format)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one frame's array of bytes."""
        if self.is_planar:
            return self.height * 3 // 2, self.stride or self.width
        return (self.height, self.stride) if self.stride else (self.height, self.width, self.pixel_bytes)


def with_image(file: ModelFile, name: str, image: ImageInput, shape: Sequence[Any]) -> ModelFile:
    """`shape` is what the model is to get. Where its height or width is still open, it is the image's."""
    whole = file.uncut or file
    spec = next(spec for spec in whole.inputs if spec.name == name)
    frame = InputSpec(name, "uint8", (spec.shape[0] if spec.ranked else None, *image.shape))
    attributes = _attributes(spec, image, shape)
    proto = ModelProto()
    proto.CopyFrom(whole.proto)
    pixels = Names(value_names(whole)).fresh(f"{name}_pixels")
    _read_instead(proto.graph, name, pixels)
    proto.graph.node.append(helper.make_node(OPERATOR, [name], [pixels], pixels, domain=DOMAIN, **attributes))
    if all(entry.domain != DOMAIN for entry in proto.opset_import):
        proto.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    declared = next(value for value in proto.graph.input if value.name == name)
    declared.CopyFrom(helper.make_tensor_value_info(name, TensorProto.UINT8, frame.shape))
    changed = replace(
        whole,
        proto=proto,
        proto_digest=digest(whole.proto_digest, name, repr(attributes)),
        inputs=tuple(frame if each is spec else each for each in whole.inputs),
        nodes=ordered(proto.graph),
    )
    return cut_model(changed, file.values, file.cut.kept or None) if file.uncut else changed


def _attributes(spec: InputSpec, image: ImageInput, shape: Sequence[Any]) -> dict[str, Any]:
    if (
        len(shape) != 4
        or 3 not in (shape[1], shape[3])
        or not (is_float(spec.dtype) or spec.dtype == "uint8")
    ):
        raise InputError(
            f"input {spec.name!r} is {spec.dtype} {list(shape)}, and an image is floats or uint8 of the "
            "shape [batch, 3, height, width] or [batch, height, width, 3]"
        )
    channels_last = shape[1] != 3
    sides = []
    for side, own in zip(
        shape[1:3] if channels_last else shape[2:], (image.height, image.width), strict=True
    ):
        sides.append(own if side is None or isinstance(side, str) else side)
        if not isinstance(sides[-1], Integral) or not 1 <= int(sides[-1]) <= LONGEST_SIDE:
            raise InputError(f"an image is resized to one size, from 1 to {LONGEST_SIDE}, and not to {side}")
    settings = json.dumps(asdict(image))
    return {
        "image": settings,
        "sides": list(map(int, sides)),
        "channels_last": int(channels_last),
        "to": spec.dtype,
    }


def _read_instead(graph: GraphProto, old: str, new: str) -> None:
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
        for inner in subgraphs(node):
            if old not in given(inner):
                _read_instead(inner, old, new)
                for value in inner.output:
                    value.name = new if value.name == old else value.name
