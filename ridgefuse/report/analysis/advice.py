"""A kernel's verdict in words, and the next step that follows from it."""

from __future__ import annotations

from ridgefuse.engine.prediction import KernelPrediction
from ridgefuse.report.text import percent

# Above this share of the roof, a better kernel has little left to win.
_NEAR_ROOF_PERCENT = 60
_MORE_REUSE = "use a larger batch, for more reuse"

# By the start of the dominant term's name: what it is called, and what helps.
_TERMS = {
    "dispatch": ("dispatch", "fuse it, or use a larger batch"),
    "too little parallel work": ("too little parallel work", "use a larger batch"),
    "fma": ("multiply-adds", "do fewer FLOPs"),
    "dot": ("dot products", "do fewer FLOPs"),
    "matrix.": ("moving matrices", _MORE_REUSE),
    "matrix": ("matrix products", "do fewer FLOPs"),
    "alu": ("other arithmetic", "use cheaper operators"),
    "special": ("exp and log", "use a cheaper activation"),
    "divide": ("divisions", "use fewer divisions and roots"),
    "int_divide": ("integer division", "divide by constants"),
    "spill": ("register spills", "keep its nodes apart with --split"),
    "revisit": ("register spills", "keep its nodes apart with --split"),
    "strip": ("loop overhead", _MORE_REUSE),
    "fetch": ("a long loop body", "keep its nodes apart with --split"),
    "index": ("address arithmetic", "reshape and pad less around it"),
    "load.shared": ("shared memory", _MORE_REUSE),
    "store.shared": ("shared memory", _MORE_REUSE),
    "bank_conflict": ("bank conflicts", _MORE_REUSE),
    "load.": ("issuing loads", _MORE_REUSE),
    "store.": ("issuing stores", "fuse it with what follows"),
    "shuffle": ("subgroup shuffles", _MORE_REUSE),
    "scatter": ("scattered access", "avoid transposes around it"),
    "line.cold": ("waiting for weights", "use smaller weights or a larger batch"),
    "line.": ("cache misses", "move fewer bytes"),
    "start.": ("starting the kernel", "fuse it, or use a larger batch"),
    "barrier": ("barriers", _MORE_REUSE),
    "loop": ("loop overhead", _MORE_REUSE),
    "carried": ("loop overhead", _MORE_REUSE),
    "diverge": ("edge tiles", "use sizes that are multiples of 8"),
    "subgroup": ("starting subgroups", "fuse it with its neighbours"),
    "workgroup": ("starting workgroups", "fuse it with its neighbours"),
}


def _term(kernel: KernelPrediction) -> tuple[str, str]:
    known = (words for start, words in _TERMS.items() if kernel.dominant.startswith(start))
    return next(known, (kernel.dominant, "move fewer bytes" if kernel.bound == "memory" else _MORE_REUSE))


def verdict(kernel: KernelPrediction, roof_percent: float | None) -> str:
    at = "" if roof_percent is None else f" at {percent(roof_percent / 100)} of the roof"
    return f"{kernel.bound} bound{at} ({_term(kernel)[0]})"


def next_step(kernel: KernelPrediction, roof_percent: float | None) -> str:
    if kernel.bound == "latency" or (roof_percent or 0) < _NEAR_ROOF_PERCENT:
        return _term(kernel)[1]
    # So close to the roof, only a change to the work helps, and the ridge says which.
    return "do fewer FLOPs, or lower the precision" if kernel.intensity > kernel.ridge else "move fewer bytes"
