"""A manifest's dispatches bound to memory and pipelines, ready to be recorded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from ridgefuse.ir.manifest import Binding, Dispatch, Manifest
from ridgefuse.runtime.commands import compute_barrier
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.loader import Handle, array, struct, vk
from ridgefuse.runtime.memory import DeviceRange
from ridgefuse.runtime.pipelines import Pipeline, descriptor_type
from ridgefuse.runtime.requirements import TEXEL_BYTES
from ridgefuse.runtime.steps import Piece

_FORMATS = {
    "r32f": "VK_FORMAT_R32_SFLOAT",
    "rgba32f": "VK_FORMAT_R32G32B32A32_SFLOAT",
    "r32i": "VK_FORMAT_R32_SINT",
    "rgba32i": "VK_FORMAT_R32G32B32A32_SINT",
}
_LABEL_CHARACTERS = 500


def _rows(dispatch: Dispatch, piece: int) -> Iterator[tuple[int, int, int]]:
    """A piece's workgroups in each row of the grid: the first one's column, the row, and how many.

    They run backwards, so that the last base is 0: some drivers keep it for later indirect dispatches.
    """
    columns, rows, _ = dispatch.workgroups
    share = -(-columns * rows // dispatch.pieces)
    first = share * (dispatch.pieces - 1 - piece)
    stop = min(first + share, columns * rows)
    while stop > first:
        at = max(first, (stop - 1) // columns * columns)
        yield at % columns, at // columns, stop - at
        stop = at


def _descriptors(dispatch: Dispatch) -> list[Binding]:
    return [binding for binding in dispatch.bindings if binding.view != "address"]


class BoundDispatches:
    def __init__(
        self,
        scope: Scope,
        manifest: Manifest,
        pipelines: Sequence[Pipeline],
        regions: Sequence[DeviceRange],
    ) -> None:
        self.dispatches = dispatches = manifest.dispatches
        self._sizes = [number for number, buffer in enumerate(manifest.buffers) if buffer.role == "sizes"]
        self._derives = [
            any(binding.written and binding.buffer in self._sizes for binding in dispatch.bindings)
            for dispatch in dispatches
        ]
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
        uses = Counter(descriptor_type(each.view) for one in self.dispatches for each in _descriptors(one))
        sizes = [
            struct("VkDescriptorPoolSize", type=getattr(vk, kind), descriptorCount=used)
            for kind, used in (uses or {descriptor_type("storage"): 1}).items()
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
        if binding.view not in TEXEL_BYTES:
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
            descriptorType=getattr(vk, descriptor_type(binding.view)),
            **target,
        )

    def record_barrier(
        self, commands: Handle, earlier: Piece | None, piece: Piece | None = None, *, always: bool = False
    ) -> None:
        """What must come between two pieces. None stands for any."""
        if earlier is None or self._derives[earlier.dispatch] or (piece and self._derives[piece.dispatch]):
            compute_barrier(commands, sizes=bool(self._sizes))
        elif always or piece is None or self.dispatches[piece.dispatch].barrier:
            compute_barrier(commands)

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
        if dispatch.indirect is not None:
            sizes = self._regions[self._sizes[0]]
            vk.vkCmdDispatchIndirect(commands, sizes.block.buffer, sizes.offset + dispatch.indirect)
        elif dispatch.pieces == 1:
            vk.vkCmdDispatch(commands, *dispatch.workgroups)
        else:
            for column, row, count in _rows(dispatch, piece.number):
                vk.vkCmdDispatchBase(commands, column, row, 0, count, 1, dispatch.workgroups[2])
        if self._end_label:
            self._end_label(commands)

    def _address(self, binding: Binding) -> int:
        region = self._regions[binding.buffer]
        return region.block.address + region.offset + binding.offset
