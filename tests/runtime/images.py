"""Small images for the runtime's tests, with what they should compute."""

import numpy as np

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.ir.manifest import (
    Binding,
    Buffer,
    Dimension,
    Dispatch,
    Fault,
    If,
    Image,
    Manifest,
    Port,
    Repeat,
    Run,
    Shader,
    While,
)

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


SIZE_WIDENED = """#version 450
layout(binding = 0) buffer S { int rows, columns, wide, groups[3]; };
layout(binding = 1) writeonly buffer F { int status[]; };
void main() {
    if (2 * columns > ROOM) status[1] = 2 * columns; else wide = 2 * columns;
    groups = int[](rows, (wide + 63) / 64, 1);
}
"""
WIDEN = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) uniform S { int rows, columns, wide; };
layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) readonly buffer B { float b[]; };
layout(binding = 3) writeonly buffer Y { float y[]; };
void main() {
    int r = int(gl_WorkGroupID.x), c = int(gl_WorkGroupID.y * 64u + gl_LocalInvocationID.x);
    if (c < wide) y[r * ROOM + c] = x[r * COLUMNS + c / 2] + b[c / 2];
}
"""


def widened(rows=8, columns=100, *, least=0, room=None):
    """y = repeat(x + b, 2, axis=1), with live rows and columns. Past `room` columns y is a fault."""
    room = room or 2 * columns
    sizes = (24, 8, 4 * rows * columns, 4 * columns, 4 * rows * room)
    roles = ("sizes", "status", "input", "input", "output")
    x, b, y = (Binding(number, 0, sizes[number], written=number == 4) for number in (2, 3, 4))
    manifest = Manifest(
        buffers=tuple(map(Buffer, roles, sizes)),
        shaders=(Shader("sizes"), Shader("widen")),
        dispatches=(
            Dispatch(
                "sizes", 0, (Binding(0, 0, 24, written=True), Binding(1, 0, 8, written=True)), (1, 1, 1)
            ),
            Dispatch(
                "widen", 1, (Binding(0, 0, 16, "uniform"), x, b, y), (rows, -(-room // 64), 1), indirect=12
            ),
        ),
        inputs=(Port("x", "float32", (rows, columns), 2, (0, 4)), Port("b", "float32", (columns,), 3, (4,))),
        outputs=(Port("y", "float32", (rows, room), 4, (0, 8)),),
        faults=(Fault(4, "y has too many columns", "capacity", "wide"),),
        dimensions=(Dimension("rows", least, rows, 0), Dimension("columns", least, columns, 4)),
    )
    sources = [
        text.replace("ROOM", str(room)).replace("COLUMNS", str(columns)) for text in (SIZE_WIDENED, WIDEN)
    ]
    return image_of(manifest, sources)


def widened_case(rows, columns):
    """Inputs, and the y that they give."""
    random = np.random.default_rng([rows, columns])
    x, b = random.random((rows, columns), np.float32), random.random(columns, np.float32)
    return {"x": x, "b": b}, np.repeat(x + b, 2, axis=1)


# The dispatches of `stepped`, and the words of its sizes buffer.
BEGIN, INCREMENT, DOUBLE, COUNT_DOWN = (Run(index, 1) for index in range(4))
LENGTH, LEFT, ODD = 0, 4, 8
UNLUCKY = -13
_STEPPED = """#version 450
layout(binding = 0) buffer S { int length, left, odd; };
layout(binding = 1) readonly buffer N { int n; };
layout(binding = 2) buffer Y { int y; };
layout(binding = 3) writeonly buffer F { int status; };
void main() { BODY }
"""


def stepped(*steps):
    """BEGIN sets y to 0, LEFT to the input n, and ODD to whether LEFT is. COUNT_DOWN takes 1 from LEFT.

    It reports a fault when LEFT reaches UNLUCKY. LENGTH is a dimension: that of the unread input x.
    """
    bodies = {
        "begin": "y = 0; left = n; odd = left & 1;",
        "increment": "y += 1;",
        "double": "y *= 2;",
        "count down": f"left -= 1; odd = left & 1; if (left == {UNLUCKY}) status = 1;",
    }
    rest = (Binding(1, 0, 4), Binding(2, 0, 4, written=True), Binding(3, 0, 4, written=True))
    manifest = Manifest(
        buffers=tuple(map(Buffer, ("sizes", "input", "output", "status", "input"), (12, 4, 4, 4, 4 * COUNT))),
        shaders=tuple(map(Shader, bodies)),
        dispatches=tuple(
            Dispatch(name, number, (Binding(0, 0, 12, written="left" in body), *rest), (1, 1, 1))
            for number, (name, body) in enumerate(bodies.items())
        ),
        inputs=(Port("n", "int32", (), 1), Port("x", "float32", (COUNT,), 4, (LENGTH,))),
        outputs=(Port("y", "int32", (), 2),),
        faults=(Fault(0, "an unlucky number"),),
        dimensions=(Dimension("length", 0, COUNT, LENGTH),),
        steps=(BEGIN, *steps),
    )
    return image_of(manifest, [_STEPPED.replace("BODY", body) for body in bodies.values()])


def stepped_inputs(n, length=0):
    return {"n": np.array(n, np.int32), "x": X[:length]}


_BINARY = (DOUBLE, If(ODD, (INCREMENT,), ()), COUNT_DOWN)
# Steps, and for some (n, length) the y that they give.
STEPPED_CASES = {
    "if": ((If(ODD, (INCREMENT, DOUBLE), (INCREMENT,)),), {(3, 0): 2, (4, 0): 1}),
    "if a dimension": ((If(LENGTH, (INCREMENT,), ()),), {(0, 5): 1, (0, 0): 0}),
    "repeat": ((Repeat(3, (Run(1, 2),)), Repeat(0, (DOUBLE,)), INCREMENT), {(0, 0): 15}),
    "nested": ((Repeat(3, (Repeat(4, (INCREMENT,)), DOUBLE)),), {(0, 0): 56}),
    "live trips": (
        (Repeat(9, (INCREMENT, COUNT_DOWN), LEFT),),
        {(9, 0): 9, (2, 0): 2, (0, 0): 0, (-1, 0): 0},
    ),
    "a dimension's trips": ((Repeat(COUNT, (INCREMENT,), LENGTH),), {(0, 7): 7, (0, 0): 0}),
    "while": ((While(LEFT, _BINARY, 5, "too many trips"),), {(5, 0): 0b10101, (0, 0): 0, (4, 0): 0b0101}),
}

SIZE_APPENDED = """#version 450
layout(binding = 0) buffer S { int past, added, total; };
layout(binding = 1) writeonly buffer F { int status; };
void main() { if (past + added > ROOM) status = past + added; else total = past + added; }
"""
APPEND = """#version 450
layout(local_size_x = 4) in;
layout(binding = 0) uniform S { int past, added, total; };
layout(binding = 1) readonly buffer N { float news[]; };
layout(binding = 2) buffer C { float cache[]; };
layout(binding = 3) writeonly buffer Y { float sums[]; };
void main() {
    int head = int(gl_WorkGroupID.x), c = int(gl_LocalInvocationID.x);
    float sum = 0.0;
    for (int t = 0; t < total; t++) {
        int at = (head * ROOM + t) * 4 + c;
        if (t >= past) cache[at] = news[(head * MOST + t - past) * 4 + c];
        sum += cache[at];
    }
    sums[head * 4 + c] = sum;
}
"""


def appending(room=16, most=4, caches=1):
    """present<i> = concatenate([past<i>, new], axis=1) in place, and sums = the last one's sum(axis=1).

    They have the shape [2, length, 4]. Caches have `room` for that length, and `new` for `most`.
    """
    cache_bytes, new, sums = 32 * room, Binding(2, 0, 32 * most), Binding(3, 0, 32, written=True)
    buffers = (*map(Buffer, ("sizes", "status", "input", "output"), (16, 4, 32 * most, 32)),)
    sizes = Dispatch("sizes", 0, (Binding(0, 0, 16, written=True), Binding(1, 0, 4, written=True)), (1, 1, 1))
    appends = (
        Dispatch("append", 1, (Binding(0, 0, 16, "uniform"), new, cache, sums), (2, 1, 1))
        for cache in (Binding(4 + i, 0, cache_bytes, written=True) for i in range(caches))
    )

    def ports(name, offset):
        return (
            Port(f"{name}{i}", "float32", (2, room, 4), 4 + i, (None, offset, None)) for i in range(caches)
        )

    manifest = Manifest(
        buffers=(*buffers, *(Buffer("state", cache_bytes, f"cache{i}") for i in range(caches))),
        shaders=(Shader("sizes"), Shader("append")),
        dispatches=(sizes, *appends),
        inputs=(Port("new", "float32", (2, most, 4), 2, (None, 4, None)), *ports("past", 0)),
        outputs=(Port("sums", "float32", (2, 4), 3), *ports("present", 8)),
        faults=(Fault(0, "the cache is full", "capacity", "total"),),
        dimensions=(Dimension("past", 0, room, 0), Dimension("new", 1, most, 4)),
    )
    sources = [text.replace("ROOM", str(room)).replace("MOST", str(most)) for text in (SIZE_APPENDED, APPEND)]
    return image_of(manifest, sources)


def passing(dtype, shape, *, stored="", live=False):
    """The output y is the input x, with no kernel. With `live` every axis is a dimension."""
    offsets = tuple(range(0, 4 * len(shape), 4)) if live else ()
    x, y = (Port(name, dtype, shape, 0, offsets, stored) for name in "xy")
    size = max(-(-int(np.prod(shape)) * np.dtype(x.element).itemsize // 4) * 4, 4)
    buffers = (Buffer("input", size), Buffer("sizes", 4 + 4 * len(shape)))
    dimensions = tuple(Dimension(f"axis{at // 4}", 0, shape[at // 4], at) for at in offsets)
    return image_of(Manifest(buffers, (), (), (x,), (y,), dimensions=dimensions), [])
