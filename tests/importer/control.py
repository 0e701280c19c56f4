"""Models with branches and loops, each with some sets of inputs."""

from typing import NamedTuple

import numpy as np

from tests.importer.harness import build, noise


class Case(NamedTuple):
    text: str
    feeds: list
    constants: dict
    outputs: str = "y"

    def model(self):
        return build(self.text, self.feeds[0], self.constants, self.outputs, opset=18)


def loop(carried, results, body):
    """A Loop's body attribute. It calls the trip `i`, and gives `more` for its condition."""
    given = "".join(f", {name}" for name in carried.split())
    return f"<body = g (int64 i, bool c{given}) => (bool more, {', '.join(results.split())}) {{ {body} }}>"


def branches(then, otherwise, results="a"):
    names = ", ".join(results.split())
    return (
        f"<then_branch = t () => ({names}) {{ {then} }}, else_branch = e () => ({names}) {{ {otherwise} }}>"
    )


ALWAYS = "more = Identity(c)"
POSITIVE = "total = ReduceSum<keepdims=0>(x) p = Greater(total, zero)"
W = {"w": noise(6, 6) / 3, "zero": np.float32(0), "n": np.int64(12), "yes": np.True_}
SIGNS = [{"x": np.abs(noise(3, 6))}, {"x": -np.abs(noise(3, 6))}]
ROWS = [{"x": noise(12, 3, 6), "h": noise(3, 6)}]
STEP = "r = Gather(x, i) m = MatMul(s, w) a = Add(m, r) o = Tanh(a)"

CASES = {
    "branch": Case(
        f"{POSITIVE} b = If(p) {branches('a = MatMul(x, w)', 'a = Neg(x)')} y = Add(b, x)", SIGNS, W
    ),
    "branches that give an input, a constant and one value twice": Case(
        f"{POSITIVE} y, z = If(p) "
        + branches("a = Identity(x) b = Identity(k)", "a = Exp(x) b = Identity(a)", "a b"),
        SIGNS,
        W | {"k": noise(3, 6, seed=1)},
        "y z",
    ),
    "branches that give sequences": Case(
        f"{POSITIVE} q = If(p) "
        + branches("u = Neg(x) a = SequenceConstruct(x, u)", "u = Exp(x) a = SequenceConstruct(u, x)")
        + " y = ConcatFromSequence<axis=1>(q)",
        SIGNS,
        W,
    ),
    "counted": Case(f"y = Loop(n, yes, h) {loop('s', 'o', f'{ALWAYS} {STEP}')}", ROWS, W),
    "scan outputs": Case(
        "y, z, sums, signs = Loop(n, yes, h) "
        + loop(
            "s", "o v t g", f"{ALWAYS} {STEP} v = Identity(m) t = ReduceSum<keepdims=0>(o) g = Less(o, zero)"
        ),
        ROWS,
        W,
        "y z sums signs",
    ),
    "values that swap, and one that stays": Case(
        "y, z, k = Loop(n, yes, h, j, h) "
        + loop("a b e", "u v f", f"{ALWAYS} u = Identity(b) v = Add(a, e) f = Identity(e)"),
        [{"h": noise(3, 6), "j": noise(3, 6, seed=1)}],
        W,
        "y z k",
    ),
    "a value that is read after its next one is made": Case(
        "y, z = Loop(n, yes, h) "
        + loop("s", "o v", f"{ALWAYS} o = Sin(s) t = Transpose(o) v = MatMul(t, s)"),
        [{"h": noise(3, 6)}],
        W,
        "y z",
    ),
    "counted by a run": Case(
        f"t = ReduceSum<keepdims=0>(counts) y = Loop(t, yes, h) {loop('s', 'o', f'{ALWAYS} {STEP}')}",
        [ROWS[0] | {"counts": np.array(counts)} for counts in ([3, 4], [0, 0], [12, 0], [-5, 1])],
        W,
    ),
    "until a condition fails": Case(
        f'{POSITIVE} y, trips = Loop("", p, x, none) '
        + loop(
            "s k",
            "o l",
            "o = Add(s, s) l = Add(k, one) t = ReduceMax<keepdims=0>(o) more = Less(t, most)",
        ),
        [*SIGNS, {"x": np.abs(noise(3, 6)) / 1000}],
        W | {"most": np.float32(100), "none": np.int64(0), "one": np.int64(1)},
        "y trips",
    ),
    "until a condition fails or the trips run out": Case(
        "y = Loop(n, yes, x) "
        + loop("s", "o", "o = Add(s, s) t = ReduceMax<keepdims=0>(o) more = Less(t, most)"),
        SIGNS,
        W | {"most": np.float32(100)},
    ),
    "nested, around a branch": Case(
        "e = Cos(h) y, z = Loop(n, yes, h) "
        + loop(
            "outer",
            "last rows",
            f"{ALWAYS} last, rows = Loop(n, yes, outer) "
            + loop(
                "s",
                "u v",
                f"{ALWAYS} {STEP} t = ReduceSum<keepdims=0>(r) p = Less(t, zero) "
                f"u = If(p) {branches('b = Mul(o, e)', 'b = Add(o, outer)', 'b')} v = Neg(u)",
            )
            .replace("int64 i", "int64 j")
            .replace("x, i", "x, j")
            .replace("bool c", "bool d")
            .replace("(c)", "(d)")
            .replace("more", "again"),
        ),
        ROWS,
        W,
        "y z",
    ),
    "a sequence that keeps its length": Case(
        "q = SequenceConstruct(h, w) l = Loop(n, yes, q) "
        + loop(
            "s",
            "o",
            f"{ALWAYS} a = SequenceAt(s, first) b = SequenceAt(s, second) m = MatMul(a, b) t = Tanh(m) "
            "o = SequenceConstruct(t, b)",
        )
        + " y = SequenceAt(l, first)",
        [{"h": noise(3, 6)}],
        W | {"first": np.int64(0), "second": np.int64(1)},
    ),
    "scan": Case(
        "y, z = Scan<num_scan_inputs=2, scan_input_axes=[0, -1], scan_input_directions=[0, 1], "
        "scan_output_axes=[1], scan_output_directions=[1], body = g (s, r, k) => (o, v) "
        "{ m = MatMul(s, w) a = Add(m, r) o = Tanh(a) v = Mul(o, k) }>(h, x, gains)",
        [ROWS[0] | {"gains": noise(6, 12)}],
        W,
        "y z",
    ),
    "recurrent layers": Case(
        'a, l = LSTM<hidden_size=5, direction="bidirectional">(x, lw, lr, "", lengths) '
        "b = Reshape(a, shape) y, g = GRU<hidden_size=5>(b, gw, gr)",
        [{"x": noise(11, 2, 3), "lengths": np.array([11, 6], "int32")}],
        {
            "lw": noise(2, 20, 3),
            "lr": noise(2, 20, 5),
            "gw": noise(1, 15, 10),
            "gr": noise(1, 15, 5),
            "shape": np.array([11, 2, 10]),
        },
        "y l g",
    ),
}
