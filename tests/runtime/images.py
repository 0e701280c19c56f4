"""Small images for the runtime's tests, with what they should compute."""

import numpy as np

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Image, Manifest, Port, Shader

ADD = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer C { float c[]; };
void main() { uint i = gl_GlobalInvocationID.x; c[i] = a[i] + b[i]; }
"""
SPIN = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer A { uint a[]; };
void main() {
    uint x = a[gl_GlobalInvocationID.x] | 1u;
    for (int i = 0; i < 10000 && x != 0u; i++) { x ^= x << 13; x ^= x >> 17; x ^= x << 5; }
    a[gl_GlobalInvocationID.x] = x;
}
"""
COUNT = 256
X = np.arange(COUNT, dtype=np.float32)


def image_of(manifest, sources, constants=None):
    return Image(manifest, tuple(sources), tuple(compile_glsl(sources)), (constants or {}).__getitem__)


def chain(steps=3, *, key="", barrier=True, submit=False, pieces=1):
    """y = x + 1 + 2 + ... + steps, through two halves of an arena in turn. The arena is buffer 2."""
    size = 4 * COUNT
    places = [(0, 0), *((2, step % 2 * size) for step in range(steps - 1)), (1, 0)]
    manifest = Manifest(
        buffers=(
            Buffer("input", size),
            Buffer("output", size),
            Buffer("arena", 2 * size),
            *(Buffer("constant", size, key and f"{key}{step}") for step in range(steps)),
        ),
        shaders=(Shader("add"),),
        dispatches=tuple(
            Dispatch(
                f"add{step}",
                0,
                (
                    Binding(*places[step], size),
                    Binding(3 + step, 0, size),
                    Binding(*places[step + 1], size, written=True),
                ),
                (COUNT // 64, 1, 1),
                nodes=(f"/layer {step}/Addé",),
                barrier=barrier,
                submit=submit,
                pieces=pieces,
            )
            for step in range(steps)
        ),
        inputs=(Port("x", "float32", (COUNT,), 0),),
        outputs=(Port("y", "float32", (COUNT,), 1),),
    )
    return image_of(
        manifest, [ADD], {3 + step: np.full(COUNT, step + 1, np.float32) for step in range(steps)}
    )


def check_chain(executable, x=X):
    steps = len(executable.manifest.dispatches)
    np.testing.assert_array_equal(executable.run({"x": x})["y"], x + steps * (steps + 1) // 2)


def spins(workgroups, *, submit=False):
    """One slow dispatch for each number of workgroups."""
    size = 256 * max(workgroups)
    bindings = (Binding(0, 0, size, written=True),)
    dispatches = tuple(Dispatch("spin", 0, bindings, (count, 1, 1), submit=submit) for count in workgroups)
    return image_of(Manifest((Buffer("arena", size),), (Shader("spin"),), dispatches), [SPIN])


def numbered(grid, pieces):
    """Each workgroup adds its number, counted from 1, to its word of x."""
    source = f"""#version 450
    layout(binding = 0) buffer X {{ float x[]; }};
    void main() {{
        uint at = gl_WorkGroupID.x + {grid[0]}u * (gl_WorkGroupID.y + {grid[1]}u * gl_WorkGroupID.z);
        if (gl_NumWorkGroups.z == {grid[2]}u) x[at] += float(at + 1u);
    }}"""
    ports = (Port("x", "float32", (COUNT,), 0),)
    dispatch = Dispatch("number", 0, (Binding(0, 0, X.nbytes, written=True),), grid, pieces=pieces)
    return image_of(
        Manifest((Buffer("input", X.nbytes),), (Shader("number"),), (dispatch,), ports, ports), [source]
    )


def numbered_result(grid):
    return X + (X + 1) * (np.prod(grid) > X)


GRIDS = [((100, 1, 1), 7), ((7, 9, 1), 4), ((5, 3, 2), 9), ((2, 1, 1), 5)]
