"""What the installed shader compiler is too old for.

This machine's own device is planned for without it. A named Target is planned for alike on every machine,
so a plan for one that needs it is refused when it is compiled.
"""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from ridgefuse.codegen.glsl.compiler import compiler_supports, find_compiler
from ridgefuse.errors import DeviceError
from ridgefuse.target.classes import classes
from ridgefuse.target.schema import Target

# The features whose GLSL extensions are younger than some compilers in use.
_RECENT = {"int8_dot": "GL_EXT_spirv_intrinsics", "cooperative_matrix": "GL_KHR_cooperative_matrix"}


def compilable(target: Target) -> Target:
    """The Target without the features, and their costs, that the compiler cannot express."""
    features = target.device.features
    if find_compiler() is None:
        return target
    if features.int8_dot and not compiler_supports(_RECENT["int8_dot"]):
        features = replace(features, int8_dot=False)
    if features.cooperative_matrix and not compiler_supports(_RECENT["cooperative_matrix"]):
        features = replace(features, cooperative_matrix=())
    lost = set(classes(target.device.features)).difference(classes(features))
    costs = {name: ns for name, ns in target.costs_ns.items() if name not in lost}
    return replace(target, device=replace(target.device, features=features), costs_ns=costs)


def check_compilable(features: Iterable[str], target: Target) -> None:
    """Refuse a plan whose kernels use features that the compiler cannot express."""
    compiler = find_compiler()
    for feature in features:
        if compiler and feature in _RECENT and not compiler_supports(_RECENT[feature]):
            raise DeviceError(
                f"the plan for {target.name!r} uses {feature}, and {compiler} is too old to know "
                f"{_RECENT[feature]}. Without it the model would be slower than predicted.\n"
                "Put a current glslc first on the PATH: that of Vulkan's SDK, or conda-forge's shaderc."
            )
