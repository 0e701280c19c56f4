"""Random layers of every common kind, for calibration. Their sizes are ones that real models avoid."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random

from ridgefuse.ir.expr import Expr, Tensor, cast, guard, op, reduce
from ridgefuse.ir.index import Index
from ridgefuse.ir.stage import Stage, define
from ridgefuse.passes.rewrite.simplify import inlined
from ridgefuse.passes.rewrite.winograd import winograd_stages

# A layer at a given batch size.
Layer = Callable[[int], Stage]

_CHANNELS = (
    24,
    40,
    56,
    72,
    88,
    104,
    120,
    136,
    160,
    176,
    208,
    224,
    272,
    352,
    416,
    448,
    544,
    640,
    704,
    896,
    1088,
)
_SIDES = (6, 9, 10, 12, 15, 18, 21, 24, 30, 36, 42, 48, 60, 72, 96, 120)
_TOKENS = (36, 48, 72, 96, 101, 144, 160, 211, 288, 360)


def _tensor(name: str, *shape: int, dtype: str = "float32") -> Tensor:
    return Tensor(name, shape, dtype)


def _near(random: Random, options: tuple[int, ...], wanted: float) -> int:
    wanted *= math.exp(random.uniform(-0.5, 0.5))
    return min(options, key=lambda option: abs(math.log(option / wanted)))


def _image(random: Random, elements: float) -> tuple[int, int, int]:
    """Channels, height and width, of about that many elements."""
    height = random.choice(_SIDES)
    width = random.choice((height, height, _near(random, _SIDES, height)))
    return _near(random, _CHANNELS, elements / height / width), height, width


def _activation(random: Random) -> Callable[[Expr], Expr]:
    functions: list[Callable[[Expr], Expr]] = [
        lambda x: x,
        lambda x: op("max", x, 0),
        lambda x: op("max", x, 0),
        lambda x: op("min", op("max", x, -1), 5),
        lambda x: x * op("sigmoid", x),
        lambda x: x * (op("erf", x / 1.5) + 1) * 0.5,
    ]
    return random.choice(functions)


def _finished(random: Random, axis: int) -> Callable[[Stage], Stage]:
    """Adds a bias along `axis`, perhaps a residual, and an activation."""
    activation, residual = _activation(random), random.random() < 0.25

    def finish(stage: Stage) -> Stage:
        bias, other = _tensor("w_bias", stage.shape[axis]), _tensor("residual", *stage.shape)

        def element(*at: Index) -> Expr:
            value = stage.at(at) + bias[at[axis]]
            return activation(value + other[at] if residual else value)

        return define("y", stage.shape, element)

    return finish


def _window(x: Tensor, n: Index, c: Index, row: Index, column: Index, fill: float) -> Expr:
    return guard(
        row, x.shape[2], guard(column, x.shape[3], cast(x[n, c, row, column], "float32"), fill), fill
    )


def _convolved(x: Tensor, outputs: int, taps: int, step: int) -> Stage:
    batch, channels, height, width = x.shape
    w, pad = _tensor("w", outputs, channels, taps, taps, dtype=x.dtype), taps // 2

    def element(n: Index, o: Index, r: Index, s: Index) -> Expr:
        def term(c: Index, i: Index, j: Index) -> Expr:
            weight = cast(w[o, c, i, j], "float32")
            return _window(x, n, c, r * step + i - pad, s * step + j - pad, 0) * weight

        return reduce("add", (channels, taps, taps), term)

    return define("y", (batch, outputs, -(-height // step), -(-width // step)), element)


def _depthwise(x: Tensor, taps: int, step: int) -> Stage:
    batch, channels, height, width = x.shape
    w, pad = _tensor("w_taps", channels, taps, taps), taps // 2

    def element(n: Index, c: Index, r: Index, s: Index) -> Expr:
        return reduce(
            "add",
            (taps, taps),
            lambda i, j: _window(x, n, c, r * step + i - pad, s * step + j - pad, 0) * w[c, i, j],
        )

    return define("deep", (batch, channels, -(-height // step), -(-width // step)), element)


def pointwise(random: Random) -> Layer:
    shape, finish = _image(random, random.choice((3e4, 1e5, 3e5))), _finished(random, 1)
    outputs = _near(random, _CHANNELS, random.choice((2e7, 8e7)) / math.prod(shape))
    return lambda batch: finish(_convolved(_tensor("x", batch, *shape), outputs, 1, 1))


def convolution(random: Random) -> Layer:
    shape, finish, step = (
        _image(random, random.choice((2e4, 1e5))),
        _finished(random, 1),
        random.choice((1, 1, 2)),
    )
    outputs = _near(random, _CHANNELS, 1e7 * step**2 / math.prod(shape))
    return lambda batch: finish(_convolved(_tensor("x", batch, *shape), outputs, 3, step))


def stem(random: Random) -> Layer:
    side, outputs, finish = (
        random.choice((120, 168, 200)),
        random.choice((16, 24, 40, 48)),
        _finished(random, 1),
    )
    taps = random.choice((3, 3, 5, 7))
    return lambda batch: finish(_convolved(_tensor("image", batch, 3, side, side), outputs, taps, 2))


def depthwise(random: Random) -> Layer:
    shape, finish = _image(random, random.choice((1e5, 5e5))), _finished(random, 1)
    taps, step = random.choice((3, 3, 3, 5, 7)), random.choice((1, 1, 2))
    return lambda batch: finish(_depthwise(_tensor("x", batch, *shape), taps, step))


def separable(random: Random) -> Layer:
    shape, finish, outputs = _image(random, 3e5), _finished(random, 1), random.choice((16, 24, 32, 40))

    def layer(batch: int) -> Stage:
        first = _depthwise(_tensor("x", batch, *shape), 3, 1)
        first = define(first.output.name, first.shape, lambda *at: op("max", first.at(at), 0))
        return finish(inlined(_convolved(first.output, outputs, 1, 1), {first.output: first}))

    return layer


def transform(random: Random) -> Layer:
    """One of the three stages of a Winograd convolution."""
    shape, tile, part = (
        _image(random, random.choice((5e4, 1.5e5, 5e5))),
        random.choice((2, 2, 4)),
        random.randrange(3),
    )
    finish = _finished(random, 1)

    def layer(batch: int) -> Stage:
        whole = _convolved(_tensor("x", batch, *shape), shape[0], 3, 1)
        found = winograd_stages(whole, set(whole.inputs[1:]), tile, prefix="w")
        assert found is not None
        stage = found.stages[part]
        stage = Stage(_tensor("y", *stage.shape), stage.body)
        return finish(stage) if part == 2 else stage

    return layer


def pooling(random: Random) -> Layer:
    (channels, height, width), taps = _image(random, 5e5), random.choice((2, 3, 3, 0))

    def layer(batch: int) -> Stage:
        x = _tensor("x", batch, channels, height, width)
        if not taps:
            return define(
                "y", (batch, channels), lambda n, c: reduce("add", x.shape[2:], lambda r, s: x[n, c, r, s])
            )

        def element(n: Index, c: Index, r: Index, s: Index) -> Expr:
            return reduce(
                "max", (taps, taps), lambda i, j: _window(x, n, c, 2 * r + i - 1, 2 * s + j - 1, -9)
            )

        return define("y", (batch, channels, height // 2, width // 2), element)

    return layer


def elementwise(random: Random) -> Layer:
    shape, finish = _image(random, random.choice((3e4, 2e5, 1e6))), _finished(random, 1)

    def layer(batch: int) -> Stage:
        x = _tensor("x", batch, *shape)
        return finish(define("y", x.shape, lambda *at: x[at]))

    return layer


def flat(random: Random) -> Layer:
    size, activation, two = (
        random.choice((900, 30_000, 170_000, 700_000)),
        _activation(random),
        random.random() < 0.5,
    )

    def layer(batch: int) -> Stage:
        x, other = _tensor("x", batch, size), _tensor("other", batch, size)
        return define("y", x.shape, lambda *at: activation(x[at] + other[at] if two else x[at]))

    return layer


def transposition(random: Random) -> Layer:
    rows, columns = random.choice(_TOKENS) * random.choice((1, 4)), random.choice(_CHANNELS)
    return lambda batch: define(
        "y", (batch, columns, rows), lambda n, i, j: _tensor("x", batch, rows, columns)[n, j, i]
    )


def linear(random: Random) -> Layer:
    rows, finish = random.choice(_TOKENS), _finished(random, 2)
    depth = random.choice(_CHANNELS[6:]) * random.choice((1, 1, 2, 4))
    columns = _near(random, _CHANNELS, random.choice((3e7, 1.5e8)) / rows / depth)
    dtype = random.choice(("float32",) * 7 + ("int8", "float16"))

    def layer(batch: int) -> Stage:
        x, w = _tensor("x", batch, rows, depth), _tensor("w", depth, columns, dtype=dtype)

        def element(n: Index, m: Index, o: Index) -> Expr:
            return reduce("add", [depth], lambda k: x[n, m, k] * cast(w[k, o], "float32"))

        return finish(define("y", (batch, rows, columns), element))

    return layer


def halves(random: Random) -> Layer:
    """A product or a convolution in float16 throughout, which matrix units take where there are any."""
    shape, rows, taps = _image(random, 5e4), random.choice(_TOKENS), random.choice((0, 0, 1, 3))
    depth, finish = random.choice(_CHANNELS[6:]), _finished(random, 1 if taps else 2)
    outputs = _near(random, _CHANNELS, 5e7 / (math.prod(shape) * taps**2 or rows * depth))

    def product(batch: int) -> Stage:
        x, w = (
            _tensor("x", batch, rows, depth, dtype="float16"),
            _tensor("w", depth, outputs, dtype="float16"),
        )

        def element(n: Index, m: Index, o: Index) -> Expr:
            return reduce("add", [depth], lambda k: cast(x[n, m, k], "float32") * cast(w[k, o], "float32"))

        return define("y", (batch, rows, outputs), element)

    def layer(batch: int) -> Stage:
        image = _tensor("x", batch, *shape, dtype="float16")
        sums = finish(_convolved(image, outputs, taps, 1) if taps else product(batch))
        return define("y", sums.shape, lambda *at: cast(sums.at(at), "float16"))

    return layer


def vector(random: Random) -> Layer:
    """A matrix times a vector, whose weights are read once."""
    depth, columns = random.choice(_CHANNELS[8:]), random.choice(_CHANNELS[8:]) * random.choice((1, 2, 5))

    def layer(batch: int) -> Stage:
        x, w = _tensor("x", depth), _tensor("w", depth, columns * batch)
        return define("y", [columns * batch], lambda o: reduce("add", [depth], lambda k: x[k] * w[k, o]))

    return layer


def heads(random: Random) -> Layer:
    """Either product of an attention: both operands are activations."""
    tokens, size, count = random.choice(_TOKENS), random.choice((24, 40, 48, 80)), random.choice((2, 5, 7))
    scores, queries = random.random() < 0.5, random.choice((tokens, tokens, tokens, 1))

    def layer(batch: int) -> Stage:
        x, other = _tensor("x", batch, tokens, count * size), _tensor("other", batch, tokens, count * size)
        shares = _tensor("shares", batch, count, queries, tokens)

        def score(n: Index, h: Index, q: Index, t: Index) -> Expr:
            return reduce("add", [size], lambda k: x[n, q, h * size + k] * other[n, t, h * size + k])

        def mixed(n: Index, h: Index, q: Index, d: Index) -> Expr:
            return reduce("add", [tokens], lambda t: shares[n, h, q, t] * x[n, t, h * size + d])

        return define("y", (batch, count, queries, tokens if scores else size), score if scores else mixed)

    return layer


def attention(random: Random) -> Layer:
    tokens, size, count = (
        random.choice(_TOKENS[:6]),
        random.choice((24, 40, 48, 80)),
        random.choice((2, 5, 7)),
    )
    queries = random.choice((tokens, 1))

    def layer(batch: int) -> Stage:
        x = _tensor("queries", batch, queries, count * size)
        keys, values = (_tensor(name, batch, tokens, count * size) for name in ("keys", "values"))

        def element(n: Index, h: Index, q: Index, d: Index) -> Expr:
            def score(t: Index) -> Expr:
                return reduce("add", [size], lambda k: x[n, q, h * size + k] * keys[n, t, h * size + k]) * 0.2

            top = reduce("max", [tokens], score)
            total = reduce("add", [tokens], lambda t: op("exp", score(t) - top))
            return reduce(
                "add", [tokens], lambda t: op("exp", score(t) - top) / total * values[n, t, h * size + d]
            )

        return define("y", (batch, count, queries, size), element)

    return layer


def normalisation(random: Random) -> Layer:
    length, softmax = random.choice(_TOKENS + _CHANNELS[4:]), random.random() < 0.5
    rows = max(random.choice((0, 40_000, 250_000)) // length, 1)

    def layer(batch: int) -> Stage:
        x, gain = _tensor("x", batch * rows, length), _tensor("w", length)

        def element(r: Index, c: Index) -> Expr:
            if softmax:
                top = reduce("max", [length], lambda k: x[r, k])
                return op("exp", x[r, c] - top) * (
                    1 / reduce("add", [length], lambda k: op("exp", x[r, k] - top))
                )
            mean = reduce("add", [length], lambda k: x[r, k]) * (1 / length)
            spread = reduce("add", [length], lambda k: (x[r, k] - mean) * (x[r, k] - mean)) * (1 / length)
            return (x[r, c] - mean) * (1 / op("sqrt", spread + 1e-5)) * gain[c]

        return define("y", x.shape, element)

    return layer


# In the order in which they are drawn, each as often as it matters to a model's time.
MIX: tuple[Callable[[Random], Layer], ...] = (
    *(
        pointwise,
        linear,
        depthwise,
        convolution,
        normalisation,
        transform,
        elementwise,
        heads,
        vector,
        pooling,
        halves,
    ),
    *(pointwise, linear, flat, transform, stem, depthwise, transposition, separable, convolution, vector),
    *(pointwise, linear, attention, transform, halves),
)
