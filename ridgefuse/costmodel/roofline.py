"""A kernel's place under the textbook roofline, and the verdict on what limits it."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from ridgefuse.costmodel.timing import Estimate
from ridgefuse.target.classes import WORK
from ridgefuse.target.schema import Roofs

Bound = Literal["compute", "memory", "latency"]

_ARITHMETIC = (
    "fma",
    "dot",
    "matrix",
    "matrix8",
    "alu",
    "special",
    "divide",
    "int_divide",
    "spill",
    "revisit",
)
_ACCESSES = ("load.", "store.", "matrix.", "line.", "scatter", "bank_conflict", "shuffle")
# Arithmetic that runs under this share of the device's issue slots is waiting, not computing.
_WELL_FILLED = 0.5
# Under this share of the FMA roof, multiply-adds are not what a kernel's time goes on.
_NEAR_ROOF = 0.25


class Roofline(Struct, frozen=True):
    precision: str
    level: str  # the smallest memory that holds the kernel's data
    ridge: float  # FLOP per byte at which the two roofs meet
    floor_ms: float  # max(flops / peak, bytes / bandwidth)


def roofline(flops: float, moved_bytes: float, cold_bytes: float, roofs: Roofs, precision: str) -> Roofline:
    """`cold_bytes` are weights, which come from main memory however small they are."""
    level = roofs.memory[-1] if 2 * cold_bytes > moved_bytes else roofs.level(moved_bytes)
    peak = roofs.flops_per_second[precision]
    floor_ms = 1e3 * max(flops / peak, moved_bytes / level.bytes_per_second)
    return Roofline(precision, level.name, peak / level.bytes_per_second, floor_ms)


def verdict(estimate: Estimate, flops: float, roofs: Roofs, precision: str) -> tuple[Bound, str]:
    """What bounds a kernel and the term that dominates, from where its predicted time goes."""
    issue = estimate.issue_terms_ms
    if estimate.dispatch_ms >= max(estimate.issue_ms, estimate.memory_ms):
        return "latency", "dispatch"
    if estimate.memory_ms >= estimate.issue_ms:
        return (
            "memory",
            f"{max(estimate.memory_terms_ms, key=estimate.memory_terms_ms.__getitem__)} bandwidth",
        )
    if estimate.filled < _WELL_FILLED:
        return "latency", "too little parallel work"
    kinds: dict[Bound, dict[str, float]] = {"compute": {}, "memory": {}, "latency": {}}
    for name, ms in issue.items():
        kinds["compute" if name in _ARITHMETIC else "memory" if name.startswith(_ACCESSES) else "latency"][
            name
        ] = ms
    arithmetic = kinds["compute"]
    share_of_roof = 1e3 * flops / roofs.flops_per_second[precision] / estimate.ms
    if share_of_roof < _NEAR_ROOF and 2 * sum(arithmetic.values()) < estimate.ms:
        del kinds["compute"]
    bound = max(kinds, key=lambda kind: sum(kinds[kind].values()))
    term = max(kinds[bound], key=kinds[bound].__getitem__, default="dispatch")
    return bound, term if term in WORK or "." not in term else term.removesuffix(".uniform")
