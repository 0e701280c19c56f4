"""Models whose shapes come from their data, each with inputs that give several sizes, none among them."""

import numpy as np

from tests.importer.control import ALWAYS, POSITIVE, SIGNS, STEP, Case, W, branches, loop
from tests.importer.harness import noise


def ints(*values):
    return np.array(values, np.int64)


def signs(*shape):
    x = noise(*shape)
    return [{"x": x}, {"x": -np.abs(x)}, {"x": np.abs(x)}]


def detections(batch, classes, count):
    corners, scores = 10 * noise(batch, count, 2), noise(batch, classes, count).round(1)
    boxes = np.concatenate([corners, corners + 8 * noise(batch, count, 2, seed=1)], -1)
    return [{"boxes": boxes, "scores": each} for each in (scores, scores - 99, scores + 99)]


K = W | {"i0": ints(0), "i1": ints(1), "i3": ints(3), "none": np.int64(0), "one": np.int64(1)}
MASK = "m = Greater(x, zero)"
COUNT = f"{MASK} c = Cast<to=7>(m) k = ReduceSum<keepdims=0>(c) ks = Unsqueeze(k, i0)"
NMS = {"most": ints(7), "overlap": np.float32([0.2]), "least": np.float32([0.3])}
REPEATS = [{"x": np.random.default_rng(n).integers(-n, n + 1, (40, 2))} for n in (0, 2, 50)]

COMPUTED = {
    "nonzero": Case(f"{MASK} y = NonZero(m) z = Shape(y)", signs(5, 7, 3), K, "y z"),
    "masked assignment": Case(
        f"{MASK} p = NonZero(m) i = Transpose(p) g = GatherND(x, i) e = Exp(g) y = ScatterND(x, i, e)",
        signs(3, 4),
        K,
    ),
    "sums of many selected rows": Case(
        f"{MASK} p = NonZero(m) f = Squeeze(p, i0) r = Mod(f, n) i = Unsqueeze(r, i1) g = Gather(x, f) "
        'y = ScatterND<reduction="add">(base, i, g)',
        signs(1500),
        K | {"n": np.int64(700), "base": noise(700)},
    ),
    "compress, then a product and a sum": Case(
        "s = ReduceMax<keepdims=0>(x, i1) m = Greater(s, zero) c = Compress<axis=0>(x, m) y = MatMul(c, w) "
        "z = ReduceSum(y, i0)",
        signs(50, 6),
        K,
        "y z",
    ),
    "the best few of a selection": Case(
        f"{MASK} c = Compress(x, m) s = Shape(c) k = Min(s, i3) y, z = TopK(c, k)", signs(90), K, "y z"
    ),
    "unique": Case("y, a, b, c = Unique(x)", REPEATS, K, "y a b c"),
    "unique rows, as they come": Case("y, a, b, c = Unique<axis=0, sorted=0>(x)", REPEATS, K, "y a b c"),
    "suppression": Case(
        "y = NonMaxSuppression(boxes, scores, most, overlap, least)", detections(2, 3, 60), NMS
    ),
    "suppression of selected, centred boxes": Case(
        "s = ReduceMax<keepdims=0>(scores, lead) m = Greater(s, least) b = Compress<axis=1>(boxes, m) "
        "c = Compress<axis=2>(scores, m) y = NonMaxSuppression<center_point_box=1>(b, c, most, overlap)",
        detections(1, 2, 40),
        NMS | {"most": ints(2**63 - 1), "lead": ints(0, 1)},
    ),
    "range, fill and expand": Case(
        f"{COUNT} r = Range(none, k, one) f = Cast<to=1>(r) e = Expand(zero, ks) u = Add(f, e) "
        "s = Concat<axis=0>(ks, i3) g = ConstantOfShape(s) v = Unsqueeze(u, i1) y = Add(v, g)",
        signs(30),
        K,
    ),
    "a range of floats": Case(
        "t = ReduceSum<keepdims=0>(x) y = Range(zero, t, step)", signs(30), K | {"step": np.float32(0.7)}
    ),
    "slices": Case(
        f"{COUNT} y = Slice(x, i1, ks) back = Neg(ks) z = Slice(x, back, i0, i0, minus)",
        signs(30),
        K | {"minus": ints(-2)},
        "y z",
    ),
    "a window at the best score": Case(
        "b = ArgMax(x) e = Add(b, i3) y = Slice(x, b, e)",
        [{"x": np.roll(np.arange(40, dtype=np.float32), shift)} for shift in (9, 0, 39)],
        K,
    ),
    "branches of different lengths": Case(
        f"{POSITIVE} y = If(p) {branches(f'{MASK} a = NonZero(m)', 'a = Identity(few)')}",
        SIGNS,
        K | {"few": ints([1], [2])},
    ),
    "rows of a loop that stops": Case(
        'l, y = Loop("", yes, x) '
        + loop("s", "o v", "o = Add(s, s) v = Neg(s) t = ReduceMax<keepdims=0>(o) more = Less(t, most)"),
        [{"x": np.abs(noise(3, 6)) / scale} for scale in (1, 1000, 0.01)],
        K | {"most": np.float32(100)},
    ),
    "a loop over selected rows": Case(
        "u = ReduceMax<keepdims=0>(rows, both) q = Greater(u, zero) x = Compress<axis=0>(rows, q) "
        f"t = Shape<end=1>(x) k = Squeeze(t, i0) y = Loop(k, yes, h) {loop('s', 'o', f'{ALWAYS} {STEP}')}",
        [{"rows": noise(12, 3, 6) - shift, "h": noise(3, 6)} for shift in (0, 1.7, 99)],
        K | {"both": ints(1, 2)},
    ),
}
