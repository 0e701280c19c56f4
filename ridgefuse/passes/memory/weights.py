"""Weights in the order in which a kernel reads them, and the reuse of those that a device already holds."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ridgefuse.ir.constants import Computed, Constant, digest
from ridgefuse.ir.expr import Read, Tensor
from ridgefuse.ir.index import flatten
from ridgefuse.ir.manifest import WORTH_SHARING_BYTES
from ridgefuse.ir.program import Region
from ridgefuse.ir.stage import axes
from ridgefuse.ir.types import TINY_INTEGERS, Array, bytes_of
from ridgefuse.passes.fusion.groups import Group
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.passes.tiling.search import Choice, Tiler

# A kernel may be this much slower to spare a second copy of its weights. Smaller ones are just copied.
_SHARING_SLOWDOWN = 1.5
_WORTH_SHARING_WORDS = WORTH_SHARING_BYTES // 4


@dataclass(frozen=True)
class Packed:
    """The constants that share one buffer, each with its first word."""

    words: int
    parts: tuple[tuple[int, Computed], ...]

    @property
    def key(self) -> str:
        return digest(*(f"{first} {_bytes_key(constant)}" for first, constant in self.parts))

    def value(self) -> Array:
        arrays = [(first, _stored(constant.value())) for first, constant in self.parts]
        if len(arrays) == 1 and arrays[0][1].size == 4 * self.words:
            return arrays[0][1]
        whole = np.zeros(4 * self.words, np.uint8)
        for first, array in arrays:
            whole[4 * first : 4 * first + array.size] = array
        return whole


def packed_of(region: Region, group: Group, constants: Mapping[Tensor, Constant]) -> Packed:
    own = dict(zip(group.kernel.inputs, group.inputs, strict=True))
    parts = [
        (first, Computed(stage, tuple(constants[own[tensor]] for tensor in stage.inputs)))
        for first, stage in region.parts
    ]
    return Packed(region.words, tuple(parts))


def packed_weights(kernels: Iterable[Priced], constants: Mapping[Tensor, Constant]) -> dict[str, Packed]:
    """By their keys, so that what several kernels read is there once."""
    regions = (
        (region, k.group) for k in kernels for region in k.choice.program.regions.values() if region.parts
    )
    return {
        packed.key: packed for region, group in regions for packed in [packed_of(region, group, constants)]
    }


def sharing(
    kernel: Priced, constants: Mapping[Tensor, Constant], resident: Container[str], tiler: Tiler
) -> Priced:
    """The kernel with a schedule that reads weights whose keys are `resident`, where one is quick enough."""

    def shares(choice: Choice) -> bool:
        large = (r for r in choice.program.regions.values() if r.parts and r.words >= _WORTH_SHARING_WORDS)
        return all(packed_of(region, kernel.group, constants).key in resident for region in large)

    if shares(kernel.choice):
        return kernel
    rivals = tiler.other_packings(kernel.group.kernel, kernel.layouts)
    usable = (
        choice for choice in rivals if choice.estimate.ms <= _SHARING_SLOWDOWN * kernel.ms and shares(choice)
    )
    return replace(kernel, choice=next(usable, kernel.choice))


def _bytes_key(constant: Computed) -> str:
    """The same for all shapes that leave a constant's elements in their order."""
    read, shape = constant.stage.body, constant.shape
    place = flatten([var.index for var in axes(shape)], shape)
    if type(read) is Read and flatten(read.indices, read.tensor.shape) is place:
        return f"{constant.stage.output.size} of {constant.operands[0].key}"
    return constant.key


def _stored(array: Array) -> Array:
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if not (bits := TINY_INTEGERS.get(array.dtype.name)):
        return flat
    packed = np.zeros(bytes_of(flat.size, array.dtype.name, True), np.uint8)
    for place in range(8 // bits):
        values = flat[place :: 8 // bits]
        packed[: values.size] |= (values & (1 << bits) - 1) << place * bits
    return packed
