"""What the driver's compiler made of each shader, from VK_KHR_pipeline_executable_properties."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from ridgefuse.ir.manifest import Manifest
from ridgefuse.runtime.context import DeviceContext, Scope
from ridgefuse.runtime.loader import fetch_all, struct, text
from ridgefuse.runtime.pipelines import Recipe, create_pipeline, recipes, workers

# Drivers name their statistics freely. Each pattern is matched against a whole name.
_NORMAL_NAMES = {
    "registers": re.compile(r"(num ?used ?)?vgprs|gprs|(work |grf )?registers( used)?|register count", re.I),
    "spills": re.compile(r"spilled [sv]gprs|spills|spill count", re.I),
}
_UNION_MEMBERS = ("b32", "i64", "u64", "f64")  # in the order of VkPipelineExecutableStatisticFormatKHR


def normalise(raw: dict[str, int]) -> dict[str, int]:
    """Add `registers` and `spills` where the driver has something that means them."""
    result = dict(raw)
    for key, pattern in _NORMAL_NAMES.items():
        if values := [value for name, value in raw.items() if pattern.fullmatch(name)]:
            result[key] = sum(values) if key == "spills" else max(values)
    return result


def shader_statistics(
    context: DeviceContext, manifest: Manifest, spirv: Sequence[bytes]
) -> list[dict[str, int]] | None:
    """One entry for each shader; that of a shader which no dispatch uses is empty."""
    if "pipelineExecutableInfo" not in context.physical.enabled:
        return None
    pairs = zip(manifest.dispatches, recipes(manifest, spirv), strict=True)
    used = {dispatch.shader: recipe for dispatch, recipe in pairs}
    with context.sharing(), workers() as pool:
        found = dict(zip(used, pool.map(partial(_compile, context), used.values()), strict=True))
    return [found.get(number, {}) for number in range(len(manifest.shaders))]


def _compile(context: DeviceContext, recipe: Recipe) -> dict[str, int]:
    # A pipeline of its own, since capturing statistics may turn a driver's cache off.
    with Scope(context) as scope:
        pipeline = create_pipeline(scope, recipe, statistics=True).handle
        executables = fetch_all(
            "VkPipelineExecutablePropertiesKHR",
            context.function("vkGetPipelineExecutablePropertiesKHR"),
            context.handle,
            struct("VkPipelineInfoKHR", pipeline=pipeline),
        )
        if not executables:
            return {}
        entries = fetch_all(
            "VkPipelineExecutableStatisticKHR",
            context.function("vkGetPipelineExecutableStatisticsKHR"),
            context.handle,
            struct("VkPipelineExecutableInfoKHR", pipeline=pipeline, executableIndex=0),
        )
    return normalise(
        {text(each.name): round(getattr(each.value, _UNION_MEMBERS[each.format])) for each in entries}
    )
