"""The schedules that the skeletons in shared memory offer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.skeletons.block_attention import AttentionBlocking, attention_of
from ridgefuse.codegen.skeletons.block_product import Blocking
from ridgefuse.codegen.skeletons.products import product_of
from ridgefuse.codegen.skeletons.schedule import AttentionSchedule, BlockSchedule, TransposeSchedule
from ridgefuse.codegen.skeletons.transpose import transpose_of
from ridgefuse.target.device import DeviceInfo, Features, MatrixShape

_LONGEST_SIDE, _MOST_RESULTS = 256, 256 * 128
_MOST_INVOCATIONS = 512
# What one trip may unroll: multiply-adds of an invocation, or matrix products of a subgroup.
_MOST_MULTIPLY_ADDS, _MOST_PRODUCTS = 2048, 32
# The fewest steps that one invocation fetches together.
_CELL = 4
# The matrices along a side of a tile, and the tiles along a block's. Threes fit 48, 96 or 144 channels.
_ALONG = (1, 2, 3, 4)


class BlockFamily:
    """Schedules with one kind of arithmetic. `table` is all at once, with arrays for their numbers."""

    def __init__(self, members: Sequence[BlockSchedule]) -> None:
        self.members = members
        names = [field.name for field in fields(BlockSchedule) if field.type == "int"]
        columns: dict[str, Any] = {
            name: np.array([getattr(each, name) for each in members]) for name in names
        }
        self.table = replace(members[0], **columns)
        depths, self.depth_numbers = np.unique(self.table.depth, return_inverse=True)
        self.depths: list[int] = depths.tolist()


def block_families(nest: Nest, device: DeviceInfo, *, half_sums: bool) -> list[BlockFamily]:
    """Some members may need more shared memory than the device has."""
    found = product_of(nest)
    if found is None:
        return []
    most = min(device.limits.invocations, _MOST_INVOCATIONS)
    lanes = device.features.subgroup_size * device.features.subgroup_shuffle
    families = [_tiles(most, lanes, half_sums=False)]
    if half_sums and found.kind == "float16" and device.features.float16:
        families.append(_tiles(most, lanes, half_sums=True))
    families += [
        _fragments(shape, device.features.full_subgroup_sizes, most)
        for shape in _shapes(device.features, found.kind)
    ]
    return [family for family in families if family]


def block_schedules(nest: Nest, device: DeviceInfo, *, half_sums: bool = False) -> list[BlockSchedule]:
    found = product_of(nest)
    return [
        schedule
        for family in block_families(nest, device, half_sums=half_sums)
        for schedule in family.members
        if found and Blocking(nest, found, schedule).shared_bytes <= device.limits.shared_bytes
    ]


def attention_schedules(nest: Nest, device: DeviceInfo) -> Iterator[AttentionBlocking]:
    attention, features, limits = attention_of(nest), device.features, device.limits
    if attention is None or not features.subgroup_shuffle:
        return
    shapes = _shapes(features, "float16") if attention.halves else []
    for shape, size, rows, keys, ahead in product(
        [*shapes, None], features.full_subgroup_sizes, (8, 16, 32, 64, 128), (16, 32, 64), (0, 1)
    ):
        each = AttentionSchedule(rows, keys, ahead, size, shape)
        # The lanes of a row are in one subgroup, and each has whole vectors of its keys.
        fewest_keys = max(shape.n, shape.k, 8 * each.team) if shape else 4 * each.team
        whole = 0 < each.team <= size <= each.invocations <= min(limits.invocations, _MOST_INVOCATIONS)
        if (
            whole
            and keys >= fewest_keys
            and (blocking := AttentionBlocking(attention, each)).shared_bytes <= limits.shared_bytes
        ):
            yield blocking


def transpose_schedules(nest: Nest, device: DeviceInfo) -> list[TransposeSchedule]:
    transpose = transpose_of(nest)
    return [
        TransposeSchedule(side, invocations)
        for side, invocations in ((32, 64), (64, 128), (64, 256))
        if transpose
        and invocations <= device.limits.invocations
        and transpose.block(side).bytes <= device.limits.shared_bytes
    ]


def _shapes(features: Features, operands: str) -> list[MatrixShape]:
    sides = 8, 16, 32, 64
    return [
        s for s in features.matrices if s.operands == operands and all(n in sides for n in (s.m, s.n, s.k))
    ]


@lru_cache
def _tiles(most: int, lanes: int, *, half_sums: bool) -> BlockFamily | None:
    found = []
    workers = 4, 8, 16, 32
    for tile_rows, tile_columns, down, across, slices, steps, ahead in product(
        (4, 8), (4, 8), workers, workers, (1, 2, 4), (8, 16, 32), (0, 1, 2)
    ):
        depth = steps * slices * (1 + half_sums)
        sizes = down * tile_rows, across * tile_columns, depth, tile_rows, tile_columns
        each = BlockSchedule(*sizes, slices, ahead, half_sums=half_sums)
        # Slices are added up by shuffles.
        shuffled = slices <= lanes and each.invocations % lanes == 0
        useful = slices == 1 or (shuffled and down * across <= 64 and steps < 32 and depth <= 128)
        if (
            useful
            and each.invocations >= 32
            and steps * tile_rows * tile_columns <= _MOST_MULTIPLY_ADDS
            and _fits(each, most)
        ):
            found.append(each)
    return BlockFamily(found) if found else None


@lru_cache
def _fragments(shape: MatrixShape, subgroup_sizes: tuple[int, ...], most: int) -> BlockFamily | None:
    found = []
    counts, steps = (1, 2, 4), shape.row_words if shape.of_bytes else shape.k
    for size, tall, wide, down, across, slices, products, ahead in product(
        subgroup_sizes, *[_ALONG] * 4, (1, 2, 4, 8), counts, (0, 1, 2)
    ):
        tile = tall * shape.m, wide * shape.n
        each = BlockSchedule(
            down * tile[0], across * tile[1], products * slices * steps, *tile, slices, ahead, size, shape
        )
        useful = slices == 1 or (down * across <= 2 and products > 1)
        # Threes go along one side of a large tile, and a workgroup fetches whole places.
        if 3 in (tall, wide, down, across):
            useful &= slices == 1 and tall * wide >= 6 and (tall * down % 3 or wide * across % 3) > 0
            useful &= each.invocations % max(each.depth // _CELL, 1) == 0
        # A cell of float16 values is twice as many steps.
        whole_cells = each.depth >= _CELL * (2 - shape.of_bytes)
        if useful and whole_cells and tall * wide * products <= _MOST_PRODUCTS and _fits(each, most):
            found.append(each)
    return BlockFamily(found) if found else None


def _fits(schedule: BlockSchedule, most: int) -> bool:
    rows, columns = schedule.rows, schedule.columns
    small = max(rows, columns) <= _LONGEST_SIDE and rows * columns <= _MOST_RESULTS
    return small and schedule.depth // _CELL <= schedule.invocations <= most
