import math
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgefuse.codegen.glsl.statements import statement_lines
from ridgefuse.codegen.skeletons.candidates import build
from ridgefuse.codegen.skeletons.schedule import BlockSchedule, Schedule
from ridgefuse.costmodel.counts import count
from ridgefuse.costmodel.traffic import first_touches, replays
from ridgefuse.ir.expr import Tensor, guard, reduce
from ridgefuse.ir.index import Var
from ridgefuse.ir.program import Launch
from ridgefuse.ir.stage import define
from ridgefuse.ir.values import Access
from ridgefuse.target.builtin import builtin_target
from tests.costmodel.kernels import plain_nest, product_nest

GPU = builtin_target("h100")
PRINTED = {
    "fma": r"= fma\(",
    "load": r" \w+_v\d+ = ",
    "store": r"\w+\[[^\]]*\] = ",
    "barrier": r"barrier\(\)",
}


def counted(nest, schedule):
    return count(build(nest, schedule, GPU.device), GPU.machine)


def assert_counts_match_the_glsl(nest, schedule):
    program = build(nest, schedule, GPU.device)
    printed, trips = Counter(), [1]
    for line in statement_lines(program.body):
        if loop := re.search(r"for \(.* < (\d+);", line):
            trips.append(int(loop[1]))
        elif line.strip() == "}":
            trips.pop()
        for kind, pattern in PRINTED.items():
            printed[kind] += len(re.findall(pattern, line)) * math.prod(trips)
    instructions = count(program, GPU.machine).instructions
    totals = {kind: sum(n for name, n in instructions.items() if name.startswith(kind)) for kind in PRINTED}
    assert totals == printed


def test_an_addition_loads_two_vectors_and_stores_one():
    a, b = Tensor("a", (4096,), "float32"), Tensor("b", (4096,), "float32")
    nest = plain_nest(define("y", (4096,), lambda i: a[i] + b[i]))
    counts = counted(nest, Schedule("map", (4,), (), (0,), (), 64))
    work = {name: n for name, n in counts.instructions.items() if name not in ("index", "fetch")}
    assert work == {"load.storage4": 2, "alu": 4, "store.storage4": 1}
    assert (counts.workgroups, counts.invocations) == (16, 64)
    assert sum(size for size, _ in counts.traffic) == 3 * 4 * 4096


def test_a_shared_memory_product_by_hand():
    counts = counted(product_nest(256, 512, 64), BlockSchedule(128, 128, 16, 8, 8))
    work = counts.instructions
    assert (counts.workgroups, counts.invocations) == (2 * 4, 256)
    assert work["fma"] == 8 * 8 * 64
    assert work["load.shared4"] == (2 + 2) * 64
    assert work["barrier"] == 2 * 64 // 16
    assert work["store.storage4"] == 8 * 8 // 4
    assert 8 * 8 + 16 <= counts.registers <= 128
    # Each tensor arrives once, and each workgroup takes in its own rows and columns.
    arriving = counts.traffic[: first_touches(counts)]
    assert sum(size for size, _ in arriving) == 4 * (256 * 64 + 64 * 512 + 256 * 512)
    assert sum(size for size, _ in counts.traffic) == 4 * (8 * 2 * 128 * 64 + 256 * 512)


@pytest.mark.parametrize("block", [(128, 128, 16), (128, 128, 8), (64, 64, 16), (32, 32, 16)])
def test_staging_has_no_bank_conflicts(block):
    counts = counted(product_nest(256, 256, 64), BlockSchedule(*block, 4, 4))
    assert counts.instructions["store.shared4"] > 0
    assert "bank_conflict" not in counts.instructions


@pytest.mark.parametrize(
    ("form", "width", "step", "expected"),
    [
        ("storage", 1, 0, 0),
        ("storage", 1, 1, 0),
        ("storage", 1, 2, 2),
        ("storage", 1, 16, 30),
        ("storage", 4, 1, 0),
        ("shared", 1, 1, 0),
        ("shared", 1, 2, 1),
        ("shared", 1, 32, 31),
        ("shared", 1, 33, 0),
        ("shared", 4, 1, 0),
        ("shared", 4, 2, 4),
    ],
)
def test_replays_of_a_strided_access(form, width, step, expected):
    invocation = Var("invocation", 64)
    launch = Launch(Var("workgroup", 1), invocation, None, (invocation,), ())
    assert replays(Access("x", form, width, "float32"), invocation.index * step, launch, 32) == expected


@settings(max_examples=20)
@given(
    sizes=st.tuples(*[st.sampled_from([8, 24, 64])] * 3),
    tile=st.tuples(*[st.sampled_from([1, 2, 4, 8])] * 2),
    unroll=st.sampled_from([1, 4, 8]),
)
def test_a_tiled_products_counts_match_its_glsl(sizes, tile, unroll):
    schedule = Schedule("contraction", tile, ((unroll,),), (1,), (0,), 32)
    assert_counts_match_the_glsl(product_nest(*sizes), schedule)


@pytest.mark.parametrize(("sizes", "ahead"), [((64, 64, 32), 1), ((100, 72, 80), 2), ((70, 33, 21), 0)])
def test_a_block_products_counts_match_its_glsl(sizes, ahead):
    assert_counts_match_the_glsl(product_nest(*sizes), BlockSchedule(32, 32, 16, 4, 4, ahead=ahead))


def test_neighbouring_windows_share_their_loads():
    x = Tensor("x", (600,), "float32")
    window = define("y", (600,), lambda i: reduce("max", [3], lambda r: guard(i + r, 600, x[i + r], 0)))
    nest, schedule = plain_nest(window), Schedule("map", (6,), ((3,),), (0,), (), 32)
    assert counted(nest, schedule).instructions["load.storage1"] == 6 + 2
    assert_counts_match_the_glsl(nest, schedule)


@pytest.mark.parametrize(("steps", "waits"), [(1, 256), (4, 64), (16, 64)])
def test_unrolling_saves_waits_only_while_the_operands_fit_in_registers(steps, waits):
    schedule = Schedule("contraction", (4, 4), ((steps,),), (0, 1), (), 64)
    assert counted(product_nest(64, 64, 256), schedule).chain == waits
