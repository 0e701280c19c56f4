"""Compute pipelines: made in parallel, once for each distinct shader, and cached on disk."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256

import numpy as np

from ridgefuse.errors import DeviceError
from ridgefuse.files import read_cached, write_cached
from ridgefuse.ir.manifest import Manifest, View
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.loader import Handle, fetch, struct, vk
from ridgefuse.runtime.spirv import is_spirv, local_size

Progress = Callable[[int, int], None]

_CACHE_HEADER_BYTES = 32


@dataclass(frozen=True)
class Recipe:
    """All that decides a pipeline."""

    spirv: bytes
    descriptors: tuple[str, ...]  # the name of each one's type
    addresses: int
    subgroup_size: int
    in_pieces: bool
    name: str = field(compare=False)


@dataclass(frozen=True)
class Pipeline:
    scope: Scope
    handle: Handle
    layout: Handle
    set_layout: Handle


def recipes(manifest: Manifest, spirv: Sequence[bytes]) -> list[Recipe]:
    """One for each dispatch."""
    return [
        Recipe(
            spirv[dispatch.shader],
            tuple(
                descriptor_type(binding.view) for binding in dispatch.bindings if binding.view != "address"
            ),
            sum(binding.view == "address" for binding in dispatch.bindings),
            manifest.shaders[dispatch.shader].subgroup_size,
            dispatch.pieces > 1,
            manifest.shaders[dispatch.shader].name,
        )
        for dispatch in manifest.dispatches
    ]


def descriptor_type(view: View) -> str:
    kind = view.upper() if view in ("storage", "uniform") else "UNIFORM_TEXEL"
    return f"VK_DESCRIPTOR_TYPE_{kind}_BUFFER"


@contextmanager
def workers() -> Iterator[ThreadPoolExecutor]:
    """Threads for the driver's compiler, which runs without the GIL. None outlives the block."""
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def acquiring(
    scope: Scope, wanted: Sequence[Recipe], shared: dict[Recipe, Pipeline], progress: Progress | None
) -> Iterator[None]:
    """Make the missing pipelines while the block runs. Afterwards all are in `shared`, held by `scope`."""
    distinct = dict.fromkeys(wanted)
    with workers() as pool:
        futures = {}
        for recipe in distinct:
            if recipe in shared:
                scope.hold(shared[recipe].scope)
            else:
                futures[pool.submit(create_pipeline, scope.hold(Scope(scope.context)), recipe)] = recipe
        yield
        if progress:
            progress(len(distinct) - len(futures), len(distinct))
        for done, future in enumerate(as_completed(futures), len(distinct) - len(futures) + 1):
            pipeline, recipe = future.result(), futures[future]
            pipeline.scope.defer(partial(shared.pop, recipe, None))
            shared[recipe] = pipeline
            if progress:
                progress(done, len(distinct))


def create_pipeline(scope: Scope, recipe: Recipe, *, statistics: bool = False) -> Pipeline:
    context, compute = scope.context, vk.VK_SHADER_STAGE_COMPUTE_BIT
    bindings = [
        struct(
            "VkDescriptorSetLayoutBinding",
            binding=number,
            descriptorType=getattr(vk, kind),
            descriptorCount=1,
            stageFlags=compute,
        )
        for number, kind in enumerate(recipe.descriptors)
    ]
    set_layout = scope.create("DescriptorSetLayout", bindingCount=len(bindings), pBindings=bindings)
    layout = scope.create(
        "PipelineLayout",
        setLayoutCount=1,
        pSetLayouts=[set_layout],
        pushConstantRangeCount=1 if recipe.addresses else 0,
        pPushConstantRanges=struct("VkPushConstantRange", stageFlags=compute, size=8 * recipe.addresses),
    )
    # One cache for each pipeline: threads never contend, and no file grows with every model ever run.
    flags = vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR if statistics else 0
    flags |= vk.VK_PIPELINE_CREATE_DISPATCH_BASE_BIT if recipe.in_pieces else 0
    settings = repr((recipe.descriptors, recipe.addresses, recipe.subgroup_size, flags)).encode()
    key = sha256(context.physical.fingerprint + settings + recipe.spirv).hexdigest()
    stored = read_cached("pipelines", key) or b""
    with Scope(context) as temporary:
        cache = temporary.create(
            "PipelineCache", initialDataSize=len(stored), pInitialData=vk.ffi.from_buffer(stored)
        )
        description = struct(
            "VkComputePipelineCreateInfo",
            flags=flags,
            stage=_stage(temporary, recipe),
            layout=layout,
            basePipelineIndex=-1,
        )
        handle = fetch(
            "VkPipeline", vk.vkCreateComputePipelines, context.handle, cache, 1, description, vk.NULL
        )
        scope.adopt(handle, vk.vkDestroyPipeline)
        if not stored:
            _save(context.handle, cache, key)
    return Pipeline(scope, handle, layout, set_layout)


def _stage(scope: Scope, recipe: Recipe) -> Handle:
    physical, size = scope.context.physical, recipe.subgroup_size
    if not is_spirv(recipe.spirv):
        raise DeviceError(f"shader {recipe.name!r} is not SPIR-V. Compile the model again.")
    flags, required = 0, vk.NULL
    if size:
        extents, most = local_size(recipe.spirv), physical.claimed.limits.subgroups
        if extents[0] % size:
            raise DeviceError(
                f"shader {recipe.name!r} needs full subgroups of {size}, but its local_size_x is no multiple "
                "of that. Compile the model again."
            )
        if most and math.prod(extents) > most * size:
            raise DeviceError(
                f"shader {recipe.name!r} needs {math.prod(extents) // size} subgroups in a workgroup, "
                f"and the device allows {most}. Compile the model for this device (without --target)."
            )
        if physical.can_require_subgroup_size(size, math.prod(extents)):
            required = struct(
                "VkPipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=size
            )
        if "computeFullSubgroups" in physical.enabled:
            flags = vk.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
    words = np.frombuffer(recipe.spirv, "<u4").copy()
    module = scope.create(
        "ShaderModule", codeSize=words.nbytes, pCode=vk.ffi.from_buffer("uint32_t[]", words)
    )
    return struct(
        "VkPipelineShaderStageCreateInfo",
        pNext=required,
        flags=flags,
        stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
        module=module,
        pName="main",
    )


def _save(device: Handle, cache: Handle, key: str) -> None:
    size_bytes = vk.ffi.new("size_t*")
    vk.vkGetPipelineCacheData(device, cache, size_bytes, vk.NULL)
    if size_bytes[0] > _CACHE_HEADER_BYTES:  # software drivers keep only the header
        data = vk.ffi.new("char[]", size_bytes[0])
        vk.vkGetPipelineCacheData(device, cache, size_bytes, data)
        write_cached("pipelines", key, vk.ffi.buffer(data, size_bytes[0])[:])
