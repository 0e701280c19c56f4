"""Which limit binds a kernel. A verdict of "memory" alone does not tell DRAM from the issuing of loads."""

from __future__ import annotations

from typing import NamedTuple

from ridgefuse.engine.prediction import KernelPrediction
from ridgefuse.report.text import percent, share
from ridgefuse.target.schema import Roofs

LIMITS = {
    "arithmetic": "The units that multiply and add are busy.",
    "DRAM": "Main memory cannot supply the bytes any faster.",
    "cache": "A cache cannot supply the bytes any faster.",
    "issuing loads": "The data is near, but the instructions that load and store it take the time. "
    "That is how a kernel right of the ridge can be memory bound.",
    "waiting": "The device stands idle until loads arrive, with too little other work to fill the gap.",
    "overhead": "The dispatch, loops, barriers or addresses take more time than the work.",
}
# By the start of a cost term's name.
_TERMS = {
    "fma": "multiply-adds",
    "dot": "dot products",
    "matrix.": "moving matrices",
    "matrix": "matrix products",
    "alu": "adds and comparisons",
    "special": "exp and log",
    "divide": "divisions",
    "int_divide": "integer divisions",
    "spill": "register spills",
    "revisit": "register spills",
    "strip": "loops",
    "fetch": "a long loop body",
    "index": "addresses",
    "load.shared": "shared memory",
    "load.banks": "shared memory",
    "store.shared": "shared memory",
    "bank_conflict": "bank conflicts",
    "load.": "",
    "store.": "stores",
    "shuffle": "subgroup shuffles",
    "scatter": "scattered access",
    "line.cold": "weights",
    "line.": "cache misses",
    "latency": "dependent loads",
    "start.": "starting the kernel",
    "barrier": "barriers",
    "loop": "loops",
    "carried": "loops",
    "nested": "loops",
    "diverge": "edge tiles",
    "subgroup": "starting subgroups",
    "workgroup": "starting workgroups",
}
IDLE = "too little parallel work"


class Limit(NamedTuple):
    name: str  # one of LIMITS
    detail: str
    share: float  # of the kernel's predicted time

    def __str__(self) -> str:
        if self.name in ("DRAM", "cache"):
            return f"{self.detail} bandwidth"
        return f"{self.name}: {self.detail}" if self.detail else self.name


def limit_of(kernel: KernelPrediction, roofs: Roofs) -> Limit:
    term, issue = kernel.dominant, kernel.issue_ms
    whole_ms = kernel.dispatch_ms + max(sum(issue.values()), sum(kernel.memory_ms.values()))
    if term == "dispatch":
        return Limit("overhead", term, share(kernel.dispatch_ms, whole_ms))
    if term == IDLE:
        return Limit("waiting", term, share(sum(issue.values()), whole_ms))
    if (level := term.removesuffix(" bandwidth")) != term:
        part = share(kernel.memory_ms.get(level, 0), whole_ms)
        if level == roofs.memory[-1].name:
            return Limit("DRAM", "DRAM", part)
        return Limit("cache", level if "cache" in level else f"{level} cache", part)
    if kernel.bound == "compute":
        name = "arithmetic"
    elif term.startswith("line.") or term == "latency":
        name = "waiting"
    else:
        name = "issuing loads" if kernel.bound == "memory" else "overhead"
    alike_ms = sum(ms for other, ms in issue.items() if _words(other) == _words(term))
    return Limit(name, _words(term), share(alike_ms, whole_ms))


def _words(term: str) -> str:
    return next((words for start, words in _TERMS.items() if term.startswith(start)), term)


def verdict(kernel: KernelPrediction, limit: Limit, roof_percent: float | None) -> str:
    at = "" if roof_percent is None else f" at {percent(roof_percent / 100)} of the roof"
    return f"{kernel.bound} bound{at} ({limit})"


def level_name(level: str, roofs: Roofs) -> str:
    return "DRAM" if level == roofs.memory[-1].name else level
