import os
import subprocess
import sys
from dataclasses import replace as varied
from itertools import islice

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import ridgefuse as rf
from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.passes.tiling.tuned import kernel_key, offered, stored_choice, winner_of
from ridgefuse.target.schema import Winner
from ridgefuse.target.store import load_target, resolve_target, save_target
from tests.api import tiny

TARGET = resolve_target("t4")


def product(rows=96, name="x", dtype="float32"):
    nodes = [tiny.node("MatMul", f"{name} w", "y")]
    return tiny.model(
        nodes, {name: (dtype, [rows, 64])}, {"y": (dtype, [rows, 64])}, w=np.ones((64, 64), dtype)
    )


def kernel_of(model, target=TARGET):
    (kernel,) = rf.plan(model, target)._planned.plan.kernels
    return kernel


@pytest.fixture(scope="module")
def kernel():
    return kernel_of(product())


@pytest.fixture(scope="module")
def rivals(kernel):
    """One of each class that the search offers, and does not choose."""
    tiler = Tiler(TARGET)
    schedules = offered(nest_of(kernel.group.kernel, kernel.layouts), tiler, tiler.forms[0])
    others = [schedule for schedule in islice(schedules, 20, None) if schedule != kernel.choice.schedule]
    return {type(schedule).__name__: schedule for schedule in reversed(others)}


def holding(kernel, winner):
    return replace(TARGET, winners={kernel_key(kernel): winner})


@pytest.mark.parametrize("kind", ["Schedule", "BlockSchedule"])
def test_a_saved_winner_is_planned_and_priced_by_the_cost_model(kernel, rivals, kind, tmp_path):
    target = holding(kernel, winner_of(rivals[kind]))
    save_target(target, tmp_path / "t.json")
    assert load_target(tmp_path / "t.json") == target
    (planned,) = rf.plan(product(name="renamed"), tmp_path / "t.json").kernels
    priced = Tiler(TARGET).price(nest_of(kernel.group.kernel, kernel.layouts), rivals[kind])
    assert planned.schedule == str(rivals[kind]) != str(kernel.choice.schedule)
    assert planned.predicted_ms == pytest.approx(priced.estimate.ms)


def test_a_winner_outlives_a_new_register_budget(kernel, rivals):
    schedule = varied(rivals["Schedule"], steps_outside=not rivals["Schedule"].steps_outside)
    assert kernel_of(product(), holding(kernel, winner_of(schedule))).choice.schedule == schedule


def test_the_key_tells_shapes_and_types_apart_and_is_the_same_in_another_process(kernel):
    others = [kernel_of(product(rows=97)), kernel_of(product(dtype="float16"))]
    assert len({kernel_key(each) for each in (kernel, *others)}) == 3
    script = "from tests.passes.test_winners import *; print(kernel_key(kernel_of(product())))"
    there = subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": "5"})
    assert there.decode().strip() == kernel_key(kernel)


@pytest.mark.parametrize(
    "edit",
    [
        {"lanes": []},
        {"lanes": [0, 0]},
        {"groups": [7]},
        {"tile": [0, 0]},
        {"tile": [1 << 40, 1]},
        {"team": 3},
        {"invocations": "many"},
        {"forms": {"varying": "address"}},
        {"skeleton": "unheard of"},
        {"from_a_later_version": 1},
    ],
)
def test_an_edited_winner_is_ignored(kernel, rivals, edit):
    winner = Winner("Schedule", winner_of(rivals["Schedule"]).fields | edit)
    assert kernel_of(product(), holding(kernel, winner)).choice.schedule == kernel.choice.schedule


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.text(max_size=3), st.lists, max_leaves=4
)


@settings(max_examples=40)
@given(data=st.data(), kind=st.sampled_from(["Schedule", "BlockSchedule", "Forms", ""]), value=JSON)
def test_whatever_is_stored_only_an_offered_schedule_is_built(kernel, rivals, data, kind, value):
    fields = winner_of(rivals.get(kind, rivals["Schedule"])).fields
    fields = fields | {data.draw(st.sampled_from(sorted(fields.keys() - {"steps_outside"}))): value}
    tiler = Tiler(holding(kernel, msgspec.convert({"kind": kind, "fields": fields}, Winner)))
    choice = stored_choice(kernel, tiler)
    nest = nest_of(kernel.group.kernel, kernel.layouts)
    assert choice is None or choice.schedule in offered(nest, tiler, choice.schedule.forms)
