"""A manifest's dispatches bound to memory and pipelines, ready to be recorded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ridgefuse.ir.manifest import Binding, Dispatch
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.loader import Handle, array, struct, vk
from ridgefuse.runtime.memory import Region
from ridgefuse.runtime.pipelines import Pipeline, descriptor_type
from ridgefuse.runtime.requirements import TEXEL_BYTES

_FORMATS = {
    "r32f": "VK_FORMAT_R32_SFLOAT",
    "rgba32f": "VK_FORMAT_R32G32B32A32_SFLOAT",
    "r32i": "VK_FORMAT_R32_SINT",
    "rgba32i": "VK_FORMAT_R32G32B32A32_SINT",
}
_LABEL_CHARACTERS = 500
# Metal's buffer of timestamps holds 4,096, and the submissions of a timed run are those of any other.
MAX_DISPATCHES_PER_SUBMISSION = 2048


class Piece(NamedTuple):
    """A range of a dispatch's workgroups. Most dispatches have only one."""

    dispatch: int
    number: int


def _rows(dispatch: Dispatch, piece: int) -> Iterator[tuple[int, int, int]]:
    """A piece's workgroups in each row of the grid: the first one's column, the row, and how many."""
    columns, rows, _ = dispatch.workgroups
    share = -(-columns * rows // dispatch.pieces)
    at, stop = share * piece, min(share * (piece + 1), columns * rows)
    while at < stop:
        row, column = divmod(at, columns)
        count = min(columns - column, stop - at)
        yield column, row, count
        at += count


def _descriptors(dispatch: Dispatch) -> list[Binding]:
    return [binding for binding in dispatch.bindings if binding.view != "address"]


class BoundDispatches:
    def __init__(
        self,
        scope: Scope,
        dispatches: Sequence[Dispatch],
        pipelines: Sequence[Pipeline],
        regions: Sequence[Region],
    ) -> None:
        self.dispatches = dispatches
        self._scope = scope
        self._pipelines = pipelines
        self._regions = regions
        self._views: dict[Binding, Handle] = {}
        self._sets = self._allocate_sets()
        for dispatch, descriptor_set in zip(dispatches, self._sets, strict=True):
            writes = [self._write(descriptor_set, *entry) for entry in enumerate(_descriptors(dispatch))]
            batch = array("VkWriteDescriptorSet", writes)
            vk.vkUpdateDescriptorSets(scope.context.handle, len(writes), batch, 0, vk.NULL)
        instance = scope.context.physical.instance
        self._begin_label = instance.function("vkCmdBeginDebugUtilsLabelEXT") if instance.has_labels else None
        self._end_label = instance.function("vkCmdEndDebugUtilsLabelEXT") if instance.has_labels else None

    def _allocate_sets(self) -> list[Handle]:
        count = len(self.dispatches)
        if not count:
            return []
        uses = Counter(
            binding.view != "storage" for each in self.dispatches for binding in _descriptors(each)
        )
        sizes = [
            struct("VkDescriptorPoolSize", type=descriptor_type(texel), descriptorCount=max(1, uses[texel]))
            for texel in (False, True)
        ]
        pool = self._scope.create("DescriptorPool", maxSets=count, poolSizeCount=len(sizes), pPoolSizes=sizes)
        request = struct(
            "VkDescriptorSetAllocateInfo",
            descriptorPool=pool,
            descriptorSetCount=count,
            pSetLayouts=[pipeline.set_layout for pipeline in self._pipelines],
        )
        sets = vk.ffi.new("VkDescriptorSet[]", count)
        vk.vkAllocateDescriptorSets(self._scope.context.handle, request, sets)
        return list(sets)

    def _write(self, descriptor_set: Handle, number: int, binding: Binding) -> Handle:
        region = self._regions[binding.buffer]
        span = {"buffer": region.block.buffer, "offset": region.offset + binding.offset}
        if binding.view == "storage":
            target = {"pBufferInfo": struct("VkDescriptorBufferInfo", **span, range=binding.bytes)}
        else:
            if binding not in self._views:
                whole_bytes = binding.bytes - binding.bytes % TEXEL_BYTES[binding.view]
                texel = getattr(vk, _FORMATS[binding.view])
                self._views[binding] = self._scope.create(
                    "BufferView", **span, range=whole_bytes, format=texel
                )
            target = {"pTexelBufferView": [self._views[binding]]}
        return struct(
            "VkWriteDescriptorSet",
            dstSet=descriptor_set,
            dstBinding=number,
            descriptorCount=1,
            descriptorType=descriptor_type(binding.view != "storage"),
            **target,
        )

    def submissions(self) -> list[list[Piece]]:
        """There is always one, even with nothing in it."""
        result: list[list[Piece]] = [[]]
        for index, dispatch in enumerate(self.dispatches):
            for piece in self.pieces(index):
                full = len(result[-1]) >= MAX_DISPATCHES_PER_SUBMISSION
                if result[-1] and (dispatch.submit or piece.number or full):
                    result.append([])
                result[-1].append(piece)
        return result

    def pieces(self, index: int) -> list[Piece]:
        return [Piece(index, number) for number in range(self.dispatches[index].pieces)]

    def record(self, commands: Handle, piece: Piece) -> None:
        index = piece.dispatch
        dispatch, pipeline = self.dispatches[index], self._pipelines[index]
        if self._begin_label:
            label = f"{dispatch.name}: {', '.join(dispatch.nodes)}" if dispatch.nodes else dispatch.name
            self._begin_label(commands, struct("VkDebugUtilsLabelEXT", pLabelName=label[:_LABEL_CHARACTERS]))
        compute = vk.VK_PIPELINE_BIND_POINT_COMPUTE
        vk.vkCmdBindPipeline(commands, compute, pipeline.handle)
        vk.vkCmdBindDescriptorSets(commands, compute, pipeline.layout, 0, 1, [self._sets[index]], 0, vk.NULL)
        if addresses := [self._address(each) for each in dispatch.bindings if each.view == "address"]:
            stage, values = vk.VK_SHADER_STAGE_COMPUTE_BIT, array("uint64_t", addresses)
            vk.vkCmdPushConstants(commands, pipeline.layout, stage, 0, 8 * len(addresses), values)
        if dispatch.pieces == 1:
            vk.vkCmdDispatch(commands, *dispatch.workgroups)
        else:
            for column, row, count in _rows(dispatch, piece.number):
                vk.vkCmdDispatchBase(commands, column, row, 0, count, 1, dispatch.workgroups[2])
        if self._end_label:
            self._end_label(commands)

    def _address(self, binding: Binding) -> int:
        region = self._regions[binding.buffer]
        return region.block.address + region.offset + binding.offset
