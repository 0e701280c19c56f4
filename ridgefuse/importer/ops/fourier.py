"""DFT and STFT, as a few products by small factors of the length.

Signals are tensors of [rows, length, parts]: one part is a real number, and two are a complex one.
"""

from __future__ import annotations

import math

from ridgefuse.errors import ModelError
from ridgefuse.importer.context import Context, lowers
from ridgefuse.importer.ops.common import integers, normalize_axis, replaced, reshape, single, widened
from ridgefuse.ir.expr import Expr, Tensor, as_result, cast, const, guard, op, reduce, value_of
from ridgefuse.ir.index import Index, constant, flatten, unflatten

_RADIX = 32  # lengths up to 1,024 take two products, and up to 32,768 three
_LARGEST_PRIME = 256  # past this, a convolution at a power of two takes less work than one product


@lowers("DFT")
def dft(
    context: Context,
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    if axis is None:
        axis = -2 if context.opset >= 20 else 1
    along = normalize_axis(_number(context, axis) if isinstance(axis, Tensor) else axis, x.rank)
    if along == x.rank - 1 or x.shape[-1] not in (1, 2):
        raise ModelError(f"the last axis of {list(x.shape)} must hold 1 or 2 parts, and is not transformed")
    given, to_real = x.shape[along], bool(inverse and onesided)
    length = _number(context, dft_length) if dft_length else 2 * (given - 1) if to_real else given
    if length < 1:
        raise ModelError(f"its length must be at least 1, but is {length}")
    others, half = replaced(x.shape[:-1], along, 1), length // 2 + 1

    def sample(row: Index, t: Index, part: Index) -> Expr:
        value = widened(x[*replaced(unflatten(row, others), along, t), part])
        if to_real:  # a frequency stands for its mirror image too, unless it is its own
            twice = guard(t - 1, (length - 1) // 2, const(2, value.dtype), 1)
            return guard(t, min(given, half), value * twice, 0)
        return guard(t, given, value, 0)

    signal = context.stage((math.prod(others), length, x.shape[-1]), sample)
    kept, parts = half if onesided and not inverse else length, 1 if to_real else 2
    result = _transform(context, signal, kept, parts, bool(inverse))

    def element(*i: Index) -> Expr:
        row = flatten(replaced(i[:-1], along, constant(0)), others)
        return as_result(result[row, i[along], i[-1]], x.dtype)

    return context.stage((*replaced(x.shape[:-1], along, kept), parts), element)


@lowers("STFT")
def stft(
    context: Context,
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    x = reshape(context, x, (*x.shape, 1)) if x.rank == 2 else x  # as PyTorch exports it
    if x.rank != 3 or x.shape[2] not in (1, 2):
        raise ModelError(f"its signal must be [batch, samples, 1 or 2], but is {list(x.shape)}")
    (batch, samples, parts), step = x.shape, _number(context, frame_step)
    length = _number(context, frame_length) if frame_length else window.size if window else samples
    if window and window.shape != (length,):
        raise ModelError(f"a window of shape {list(window.shape)} does not fit frames of {length}")
    if step < 1 or not 1 <= length <= samples:
        raise ModelError(f"frames of {length} at steps of {step} do not fit a signal of {samples}")
    frames, kept = (samples - length) // step + 1, length // 2 + 1 if onesided else length

    def sample(row: Index, t: Index, part: Index) -> Expr:
        value = widened(x[row // frames, row % frames * step + t, part])
        return value * widened(window[t]) if window else value

    result = _transform(context, context.stage((batch * frames, length, parts), sample), kept, 2, False)
    return context.stage(
        (batch, frames, kept, 2), lambda n, f, k, part: as_result(result[n * frames + f, k, part], x.dtype)
    )


def _number(context: Context, tensor: Tensor) -> int:
    single(tensor)
    return integers(context, tensor)[0]


def _transform(context: Context, x: Tensor, kept: int, parts: int, inverse: bool) -> Tensor:
    """At least the first `kept` frequencies of each row, and the first `parts` parts of each."""
    rows, length, _ = x.shape
    radices = _radices(length)
    if radices[0] > _LARGEST_PRIME:
        return _by_chirps(context, x, kept, parts, inverse)
    x = reshape(context, x, (rows, length, 1, x.shape[2]))
    for radix in radices[:-1]:
        x = _merge(context, x, radix, radix, 2, inverse)
    x = _merge(context, x, radices[-1], -(-kept // x.shape[2]), parts, inverse)
    return reshape(context, x, (rows, *x.shape[2:]))


def _radices(length: int) -> list[int]:
    """Few factors of about one size, the largest first. Only a prime is larger than _RADIX."""
    primes, divisor = [], 2
    while divisor * divisor <= length:
        if length % divisor:
            divisor += 1
        else:
            primes.append(divisor)
            length //= divisor
    primes.append(length)
    radices = [1]
    while True:
        for prime in reversed(primes):
            radices[radices.index(min(radices))] *= prime
        if all(radix <= _RADIX or radix in primes for radix in radices):
            return sorted(radices, reverse=True)
        radices = [1] * (len(radices) + 1)


def _merge(context: Context, x: Tensor, radix: int, blocks: int, parts: int, inverse: bool) -> Tensor:
    """One step of Stockham's FFT: `x[row, j]` is the transform of every `x.shape[1]`th sample from `j` on.

    `radix` of those become one that is `radix` times as long, of which the first `blocks` are computed.
    """
    rows, count, done, given = x.shape
    left = count // radix

    def weight(k: Index, p: Index, source: Index, q: Index, part: Index) -> Expr:
        turn = _turn(_wide(p) * _wide(k + q * done), done * radix, inverse)
        return cast(_factor(turn, source, part) / (radix if inverse else 1), x.dtype)

    weights = context.stage((done, radix, given, blocks, parts), weight)
    merged = context.stage(
        (rows, left, blocks, done, parts),
        lambda row, j, q, k, part: reduce(
            "add", (radix, given), lambda p, s: x[row, j + p * left, k, s] * weights[k, p, s, q, part]
        ),
    )
    return reshape(context, merged, (rows, left, blocks * done, parts))


def _by_chirps(context: Context, x: Tensor, kept: int, parts: int, inverse: bool) -> Tensor:
    """Bluestein's transform of any length, as a convolution whose length is a power of two."""
    rows, length, _ = x.shape
    size = 1 << (2 * length - 2).bit_length()

    def chirp(t: Expr, part: Index, positive: bool) -> Expr:
        return cast(_factor(_turn(t * t, 2 * length, positive), constant(0), part), x.dtype)

    chirps = context.stage((1, length, 2), lambda _, t, part: chirp(_wide(t), part, inverse))
    kernel = context.stage(
        (1, size, 2), lambda _, t, part: chirp(op("min", _wide(t), _wide(size - t)), part, not inverse)
    )
    response = _transform(context, kernel, size, 2, False)
    padded = context.stage((rows, size, 2), lambda r, t, c: guard(t, length, _times(x, chirps, r, t, c), 0))
    spectrum = _transform(context, padded, size, 2, False)
    filtered = context.stage(spectrum.shape, lambda *i: _times(spectrum, response, *i))
    result = _transform(context, filtered, kept, 2, True)
    divisor = length if inverse else 1
    return context.stage((rows, kept, parts), lambda *i: _times(result, chirps, *i) / divisor)


def _wide(index: Index) -> Expr:
    return value_of(index, "int64")


def _turn(steps: Expr, period: int, positive: bool) -> tuple[Expr, Expr]:
    """The cosine and sine of a fraction of a full turn, for constants."""
    angle = cast(op("mod", steps, period), "float64") * ((2 if positive else -2) * math.pi / period)
    return op("cos", angle), op("sin", angle)


def _factor(number: tuple[Expr, Expr], source: Index, part: Index) -> Expr:
    """What the part `source` of a complex number adds to a part of its product with `number`."""
    real, imaginary = number
    return guard(part - source, 1, real, guard(source, 1, imaginary, -imaginary))


def _times(x: Tensor, factors: Tensor, row: Index, t: Index, part: Index) -> Expr:
    number = factors[0, t, 0], factors[0, t, 1]
    terms = [x[row, t, source] * _factor(number, constant(source), part) for source in range(x.shape[2])]
    return sum(terms[1:], terms[0])
