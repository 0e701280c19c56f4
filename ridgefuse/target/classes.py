"""The classes of work that a Target prices. Each cost is in nanoseconds of one unit."""

from __future__ import annotations

from ridgefuse.target.device import Features, MatrixShape

# Per subgroup, unless it says otherwise.
WORK = {
    "fma": "a multiply-add",
    "alu": "other arithmetic, comparison or selection",
    "index": "address arithmetic",
    "special": "exp or log",
    "divide": "a float division or square root",
    "int_divide": "an integer division by a computed value",
    "index_divide": "an index divided by a constant that is not a power of two",
    "shuffle": "a subgroup shuffle",
    "barrier": "a workgroup barrier",
    "loop": "a loop trip",
    "carried": "an accumulator carried round a loop",
    "nested": "the same, besides, round a loop inside another",
    "spill": "an instruction, times the share of live values that do not fit in registers",
    "revisit": "a step of a sum that all others of its tile have interrupted, times that share",
    "strip": "a strip of a tile, within which nothing spills",
    "fetch": "an instruction of a loop body that is too long for an instruction cache",
    "diverge": "a store that only some invocations make",
    "scatter": "a memory line that an access touches beyond those that contiguous lanes would",
    "bank_conflict": "a replay of a shared-memory access",
    "subgroup": "starting a subgroup",
    "workgroup": "starting a workgroup (per workgroup)",
}
# Work that only some devices can do.
DOTS = {"dot": "adding the products of two words' four bytes"}
HALVES = {"fma16": "two float16 multiply-adds in one word"}
# Cooperative matrices of any shape are counted in these: 16×16×16 multiply-adds, and 16×16 values.
MATRIX_PRODUCT, MATRIX_VALUES = 16**3, 16**2
MATRICES = {
    "matrix": "a product of float16 cooperative matrices",
    "matrix8": "the same in int8",
    "matrix.load": "a float16 cooperative matrix loaded from shared memory",
    "matrix.load8": "the same in int8",
    "matrix.store": "a cooperative matrix stored to shared memory",
}
# Waiting for memory, per 64-byte line. A device that hides its latency pays nothing here.
WAITS = {
    "line.cold": "a line of weights, read for the first time in this run",
    "line.fresh": "a line of an activation, read for the first time",
    "line.written": "a line written",
    "line.large": "a line of activations too large for a last-level cache, besides",
    "line.crossed": "a line of activations, besides, that units do not share out in memory's order",
    "line.near": "a line read again within 32 KiB",
    "line.middle": "a line read again within 1 MiB",
    "line.far": "a line read again after more",
    "line.jump": "the start of a run of lines first touched, which no prefetcher foresees",
    "line.rejump": "the start of a run of lines read again",
    "line.alias": "a line evicted by others a large power of two apart",
}
# Paid once by each dispatch.
STARTS = {
    "start.code": "an instruction of the kernel's code, fetched for the first time",
    "start.units": "waking the other units for a second workgroup, up to the time of their share of the work",
}
LINE_BYTES = 64
# The classes that the earliest stored Targets have no cost for. One is assumed when they are opened.
LATER = (*HALVES,)
# The roof that each class of products runs under.
ROOFS = {"matrix": "matrix", "matrix8": "matrix8", "dot": "int8", "fma16": "fp16", "fma": "fp32"}


def load_class(form: str, width: int, uniform: bool) -> str:
    return f"load.{form}{width}" + ".uniform" * uniform


def store_class(form: str, width: int) -> str:
    # Two words cost what four do, near enough, and are too rare to fit apart.
    return f"store.{form}{4 if width == 2 else width}"


def matrix_classes(shape: MatrixShape) -> tuple[str, str, str]:
    """Those of its product, its operands' loads and its store. The first also names its roof."""
    return "matrix" + "8" * shape.of_bytes, "matrix.load" + "8" * shape.of_bytes, "matrix.store"


def classes(features: Features) -> list[str]:
    """Every class that kernels for a device with these features can count."""
    widths = (1, 4, 8) if features.int64 else (1, 4)
    loads = [("storage", width) for width in widths] + [("texel", 1), ("texel", 4)]
    names = [*WORK, *WAITS, *STARTS]
    names += [*DOTS] * features.int8_dot + [*HALVES] * features.float16
    names += [name for name in MATRICES if any(name in matrix_classes(each) for each in features.matrices)]
    names += [load_class(form, width, uniform) for form, width in loads for uniform in (False, True)]
    names += [load_class("address", width, True) for width in (1, 4) if features.device_address]
    names += [load_class("shared", width, False) for width in (1, 4)]
    names += [store_class("storage", width) for width in widths]
    return names + [store_class("shared", width) for width in (1, 4)]
