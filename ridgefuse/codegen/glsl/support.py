"""Leaving out the kernels that the installed shader compiler is too old for."""

from __future__ import annotations

from msgspec.structs import replace

from ridgefuse.codegen.glsl.compiler import compiler_supports, find_compiler
from ridgefuse.codegen.glsl.shader import EXTENSIONS
from ridgefuse.target.classes import classes
from ridgefuse.target.schema import Target


def compilable(target: Target) -> Target:
    """The Target without the features, and their costs, that the compiler cannot express."""
    features = target.device.features
    if find_compiler() is None:
        return target
    if features.int8_dot and not compiler_supports(EXTENSIONS["int8_dot"][0]):
        features = replace(features, int8_dot=False)
    if features.cooperative_matrix and not compiler_supports(EXTENSIONS["cooperative_matrix"][0]):
        features = replace(features, cooperative_matrix=())
    lost = set(classes(target.device.features)).difference(classes(features))
    costs = {name: ns for name, ns in target.costs_ns.items() if name not in lost}
    return replace(target, device=replace(target.device, features=features), costs_ns=costs)
