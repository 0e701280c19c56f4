"""A Program as GLSL: its declarations and launch. `statements.py` writes the body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ridgefuse.codegen.glsl.scalars import comment, library
from ridgefuse.codegen.glsl.statements import (
    ROLLED,
    SUBGROUP_BARRIER,
    array_name,
    statement_lines,
    symbol_name,
    vector_type,
)
from ridgefuse.ir.program import Program, RegionBinding, view_of
from ridgefuse.ir.size import index_of, is_live

# What a shader compiler must know for each feature that a Program can need.
EXTENSIONS = {
    "subgroup_shuffle": ("GL_KHR_shader_subgroup_shuffle",),
    "int64": ("GL_EXT_shader_explicit_arithmetic_types_int64",),
    "device_address": ("GL_EXT_buffer_reference",),
    "int8_dot": ("GL_EXT_spirv_intrinsics",),
    "float16": ("GL_EXT_shader_explicit_arithmetic_types_float16",),
    "cooperative_matrix": (
        "GL_KHR_cooperative_matrix",
        "GL_KHR_memory_scope_semantics",
        "GL_EXT_shader_explicit_arithmetic_types_float16",
        "GL_EXT_shader_explicit_arithmetic_types_int8",
    ),
}
_SPELLED_WITH = {ROLLED: "GL_EXT_control_flow_attributes", SUBGROUP_BARRIER: "GL_KHR_memory_scope_semantics"}


def workgroup_grid(workgroups: int, per_axis: int) -> tuple[int, int, int]:
    rows = -(-workgroups // per_axis)
    return -(-workgroups // rows), rows, 1


def to_glsl(program: Program, per_axis: int, header: Sequence[str] = (), *, indirect: bool = True) -> str:
    """`per_axis` is the most workgroups that one axis of a dispatch may have.

    A live number of workgroups is dispatched at its capacity, unless it is `indirect`.
    """
    workgroup = program.launch.workgroup
    columns, rows, _ = workgroup_grid(workgroup.extent, per_axis)
    spare = rows > 1 or not indirect if is_live(workgroup.live) else columns * rows > workgroup.extent
    ending = (workgroup, index_of(workgroup.live)) if spare else None
    lines = statement_lines(program.body, ending, has_float16=program.has_float16)
    body = "\n".join([*_launch(program, per_axis), *lines])
    top = ["#version 450", *map(comment, (*header, program.schedule))]
    extensions = dict.fromkeys(name for feature in program.features for name in EXTENSIONS[feature])
    extensions |= {name: None for text, name in _SPELLED_WITH.items() if text in body}
    top += [f"#extension {name} : require" for name in extensions]
    size = f"layout(local_size_x = {program.launch.invocation.extent}) in;"
    parts = ["\n".join(top), "\n".join([size, *_declarations(program)]), *library(body)]
    return "\n\n".join([*parts, f"void main() {{\n{body}\n}}\n"])


def _launch(program: Program, per_axis: int) -> Iterator[str]:
    launch = program.launch
    columns, rows, _ = workgroup_grid(launch.workgroup.extent, per_axis)
    row = f" + gl_WorkGroupID.y * {columns}u" if rows > 1 else ""
    yield f"    int {launch.workgroup} = int(gl_WorkGroupID.x{row});"
    if launch.lane is None:
        yield f"    int {launch.invocation} = int(gl_LocalInvocationID.x);"
    else:
        # Vulkan promises no order of invocations within subgroups, so they are numbered by their lanes.
        yield f"    int {launch.lane} = int(gl_SubgroupInvocationID);"
        first = f"int(gl_SubgroupID) * {launch.lane.extent} + " * (
            launch.invocation.extent > launch.lane.extent
        )
        yield f"    int {launch.invocation} = {first}{launch.lane};"


def _declarations(program: Program) -> Iterator[str]:
    def accesses_of(binding: RegionBinding) -> Iterator[tuple[str, str]]:
        for access in program.accesses:
            if (access.region, view_of(access), access.first_word) == binding[:3]:
                yield array_name(access), vector_type(access)

    for number, binding in enumerate(binding for binding in program.bindings if binding.view != "address"):
        if binding.view == "uniform":
            members = " ".join(f"layout(offset = {s.offset}) int {symbol_name(s)};" for s in program.symbols)
            yield f"layout(binding = {number}) uniform sizes {{ {members} }};"
        for name, element in accesses_of(binding):
            if binding.view == "storage":
                mode = "writeonly" if binding.written else "readonly"
                yield f"layout(binding = {number}) {mode} buffer {name}_block {{ {element} {name}[]; }};"
            else:
                prefix = "i" if binding.view.endswith("i") else ""
                yield f"layout(binding = {number}) uniform {prefix}samplerBuffer {name};"
    pointers = []
    for access in program.accesses:
        if access.form == "address":
            name = array_name(access)
            qualifiers = f"buffer_reference, buffer_reference_align = {4 * access.width}"
            yield f"layout({qualifiers}) readonly buffer {name}_block {{ {vector_type(access)} at[]; }};"
            yield f"#define {name} {name}_pointer.at"
            pointers.append(f"{name}_block {name}_pointer;")
    if pointers:
        yield f"layout(push_constant) uniform addresses {{ {' '.join(pointers)} }};"
    for access in program.accesses:
        if access.form == "shared":
            length = program.regions[access.region].words // access.width
            yield f"shared {vector_type(access)} {array_name(access)}[{length}];"
