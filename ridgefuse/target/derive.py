"""A whole, uncalibrated Target from a GPU's figures.

The measurements that comments quote are those of xuyanwen2012/igpu-roofline, as in measured.json.
"""

from __future__ import annotations

from typing import NamedTuple

from ridgefuse.target.classes import (
    LINE_BYTES,
    MATRIX_PRODUCT,
    MATRIX_VALUES,
    STARTS,
    WAITS,
    classes,
    matrix_classes,
)
from ridgefuse.target.datasheet import Datasheet
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.schema import Level, Machine, Roofs, Spread, Target

# Of the pin rate. Desktop cards read at 96% and more; four integrated GPUs at 66% to 97%.
DISCRETE_EFFICIENCY, INTEGRATED_EFFICIENCY = 0.96, 0.8
# Packet headers and flow control on a host link.
LINK_EFFICIENCY = 0.8
# The last cache delivers this share of what the units' own caches do, which hold at least this much.
LAST_CACHE_SHARE, FIRST_CACHE_BYTES = 0.5, 16 << 10
# Shared memory works beside the arithmetic and broadcasts, so only this share of its time is waited for,
# as long as the kernel takes as long as its banks do.
SHARED_EXPOSED = 0.25
# Subgroups that each scheduler needs in order to have one ready while the others wait.
SUBGROUPS_PER_SCHEDULER = 2
# Barriers take 17% of a tuned int8 product on an RTX 4070 Ti SUPER. Its trip of 128×128×64 multiply-adds, at
# 40% of 369 TOP/s over 66 units at 2.63 GHz, lasts 2,460 clocks, so 420 go on barriers. Taking 512 arrivals
# of invocations a trip (256 twice, or 512 once), that is 0.82 clocks for each. A Radeon 780M's 15% of a trip
# of 256×128×32, at 75% of 14.8 TFLOP/s over 12 units at 2.8 GHz, is 950 clocks: 119 for a subgroup of 64.
BARRIER_CLOCKS_PER_INVOCATION = 0.82
# A loop that measures a rate of reading spends these issue slots on each word: an addition, and a quarter
# of a load and of its address. Kernels are charged for their own.
READING_SLOTS = 1 + (1 + 1.5) / 4
# With no instruction for a dot of bytes, each multiply-add needs two more to unpack its bytes.
EMULATED_INT8_RATIO = 1 / 3
# Nothing here was measured on the device, and a driver's compiler can halve or double a kernel's speed.
ASSUMED_ERROR = Spread(median=0.5, p90=1.5)
# The roofs are known, but not the share that a kernel reaches: tuned products get from 0.4 to 0.8 of them.
PUBLISHED_ERROR = Spread(median=0.3, p90=1.0)


class _Rates(NamedTuple):
    """Operations or bytes a second, of the whole device."""

    fp32: float
    fp16: float
    int8: float
    matrix: float
    matrix8: float
    memory: float
    cache: float
    shared: float


def derive(sheet: Datasheet) -> Target:
    rates, machine = _rates(sheet), _machine(sheet)
    cycles = _cycles(sheet, rates)
    # A class with no rule below is a KeyError here, never a cost of zero.
    costs_ns = {name: 1e3 * cycles[name] / sheet.sustained_mhz for name in classes(sheet.features)}
    return Target(
        name=sheet.name,
        device=DeviceInfo(
            Identity(sheet.description or sheet.name, sheet.kind), sheet.limits, sheet.features
        ),
        roofs=_roofs(sheet, rates, machine, costs_ns),
        machine=machine,
        costs_ns=costs_ns,
        error=PUBLISHED_ERROR if sheet.measured else ASSUMED_ERROR,
        source=sheet.measured.source if sheet.measured else "",
    )


def _rates(sheet: Datasheet) -> _Rates:
    def measured(key: str, implied: float) -> float:
        figure = sheet.measured and getattr(sheet.measured, key)
        return 1e9 * float(figure) if figure else implied

    unit_clocks, pins = 1e6 * sheet.sustained_mhz * sheet.units, 1e9 * sheet.memory_gb_per_s
    usual = DISCRETE_EFFICIENCY if sheet.kind in ("discrete", "virtual") else INTEGRATED_EFFICIENCY
    reading = measured("memory_gb_per_s", pins * (sheet.memory_efficiency or usual))
    fp32 = measured("fp32_gflops", 2 * unit_clocks * sheet.lanes_per_unit)
    matrix = measured("matrix_gflops", fp32 * sheet.matrix_ratio)
    cache = measured("cache_gb_per_s", unit_clocks * sheet.cache_bytes_per_clock)
    shared = cache / 2 if sheet.shared_in_cache else unit_clocks * sheet.shared_bytes_per_clock
    return _Rates(
        fp32=fp32,
        fp16=measured("fp16_gflops", fp32 * sheet.fp16_ratio),
        int8=measured(
            "int8_gops",
            fp32 * (EMULATED_INT8_RATIO if sheet.features.int8_dot_emulated else sheet.int8_ratio),
        ),
        matrix=matrix,
        matrix8=measured("matrix8_gops", matrix * sheet.matrix8_ratio),
        # One rate serves kernels that read and kernels that copy. Any above the pins' had a cache's help.
        memory=min((reading + measured("copy_gb_per_s", reading)) / 2, pins),
        cache=cache,
        shared=measured("shared_gb_per_s", shared),
    )


def _roofs(sheet: Datasheet, rates: _Rates, machine: Machine, costs_ns: dict[str, float]) -> Roofs:
    features, measured = sheet.features, sheet.measured
    precisions = ["fp32", *["fp16"] * features.float16, *["int8"] * features.int8_dot]
    precisions += [matrix_classes(shape)[0] for shape in features.matrices]
    last = max(rates.cache * LAST_CACHE_SHARE, rates.memory)
    memory = [
        Level("cache", last, round(sheet.cache_mb * 2**20), sheet.cache_latency_ns),
        Level("memory", rates.memory, None, sheet.memory_latency_ns),
    ]
    if measured and (measured.cache_gb_per_s or measured.first_cache_latency_ns):
        latency_ns = sheet.cache_latency_ns
        if measured.first_cache_latency_ns:
            # So short a wait was measured with the time that a lone subgroup takes to issue each load.
            issue_ns = machine.saturating_subgroups * (costs_ns["load.storage1"] + 2 * costs_ns["index"])
            latency_ns = max(measured.first_cache_latency_ns - issue_ns, measured.first_cache_latency_ns / 2)
        memory.insert(0, Level("first cache", max(rates.cache, last), FIRST_CACHE_BYTES, latency_ns))
    host = 1e9 * sheet.host_gb_per_s * LINK_EFFICIENCY
    return Roofs(
        flops_per_second={name: getattr(rates, name) for name in precisions},
        memory=tuple(memory),
        shared_bytes_per_second=rates.shared,
        upload_bytes_per_second=host,
        download_bytes_per_second=host,
        dispatch_us=sheet.dispatch_us,
        submit_us=sheet.submit_us,
    )


def _machine(sheet: Datasheet) -> Machine:
    resident = max(sheet.resident_invocations // sheet.subgroup_size, 1)
    schedulers = max(sheet.lanes_per_unit // sheet.subgroup_size, 4)
    return Machine(
        units=sheet.units,
        lanes=sheet.subgroup_size,
        registers=sheet.registers,
        saturating_subgroups=min(schedulers * SUBGROUPS_PER_SCHEDULER, resident),
        resident_subgroups=resident,
        uniform_registers=sheet.uniform_registers,
        register_file_words=sheet.register_file_kb * 256,
        shared_bytes=sheet.shared_kb << 10,
        pooled_registers=sheet.pooled_registers,
    )


def _cycles(sheet: Datasheet, rates: _Rates) -> dict[str, float]:
    """Clocks that a unit spends on each class."""
    unit_clocks, lanes, measured = (
        1e6 * sheet.sustained_mhz * sheet.units,
        sheet.subgroup_size,
        sheet.measured,
    )
    slot = 2 * lanes * unit_clocks / rates.fp32  # one full-rate instruction of a subgroup

    def word(rate: float, by_a_loop: object) -> float:
        """A word for every lane."""
        clocks = 4 * lanes * unit_clocks / rate
        return max(clocks - READING_SLOTS * slot, clocks / 2) if by_a_loop else clocks

    cached_word = word(rates.cache, measured and measured.cache_gb_per_s)
    banked_word = word(rates.shared, sheet.shared_in_cache and measured and measured.shared_gb_per_s)
    shared_word = banked_word if sheet.shared_in_cache else SHARED_EXPOSED * banked_word
    shared_byte = unit_clocks / rates.shared
    cycles = {
        "fma": slot,
        "fma16": 2 * slot * rates.fp32 / rates.fp16,
        "dot": 4 * slot * rates.fp32 / rates.int8,
        "alu": slot,
        "index": 1.5 * slot,  # integer multiplies run at half rate
        "special": 4 * slot,  # a quarter as many lanes
        "divide": 5 * slot,  # a reciprocal and a multiply
        "int_divide": 30 * slot,  # no GPU has an instruction for it
        "index_divide": 5 * slot,  # a wide multiply, shifts and a correction
        "shuffle": slot + banked_word,  # it crosses the same crossbar
        "barrier": sheet.barrier_clocks or BARRIER_CLOCKS_PER_INVOCATION * lanes,
        "loop": 3 * slot,  # add, compare, branch
        "carried": 0.0,  # accumulators stay in their registers
        "nested": 0.0,
        "spill": 2 * cached_word,  # a store and a load
        "revisit": 0.0,  # a GPU's compiler orders a block's instructions anew
        "strip": 8 * slot,  # a branch, and no load is issued ahead across it
        "fetch": 0.01 * slot,
        "diverge": 2 * slot,
        "scatter": LINE_BYTES * cached_word / (4 * lanes),
        "bank_conflict": 0.0 if sheet.shared_in_cache else 128 * shared_byte,
        "subgroup": 16 * slot,
        "workgroup": 32.0,
    }
    # Other subgroups run while one waits for a line. What lines cost is bandwidth, which the roofs price.
    # What starting costs is part of the dispatch.
    cycles |= dict.fromkeys((*WAITS, *STARTS), 0.0)
    product = 2 * MATRIX_PRODUCT * unit_clocks
    moved = MATRIX_VALUES * shared_byte  # a byte for each value
    cycles |= {"matrix": product / rates.matrix, "matrix.load": 2 * moved, "matrix.store": 4 * moved}
    cycles |= {"matrix8": product / rates.matrix8, "matrix.load8": moved}
    for width in (1, 4, 8):
        cycles[f"load.shared{width}"] = cycles[f"store.shared{width}"] = max(width * shared_word, slot)
        cycles[f"store.storage{width}"] = slot + width * cached_word
        # A texel fetch also converts a format, and 64-bit words must be taken apart.
        for form, extra in (("storage", 0), ("address", slot), ("texel", 2 * slot)):
            issue = slot + extra + slot * width * (width == 8)
            cycles[f"load.{form}{width}"] = issue + width * cached_word
            # One address needs one cache look-up, but every lane's register is still written.
            cycles[f"load.{form}{width}.uniform"] = issue + width * cached_word / 2
    return cycles
