"""Models with a cache: it is appended to in place, and stays right whatever the caller does with it."""

import numpy as np
import onnxruntime
import pytest
from msgspec.structs import replace

import ridgefuse as rf
from tests.api import tiny
from tests.api.decoders import PASTS, decoder, feeds, merged

DIMS = {
    "batch": 1,
    "seq": rf.Dim(min=1, max=8),
    "past": rf.Dim(max=24, typical=8),
    "total": rf.Dim(max=32, typical=16),
}
pytestmark = pytest.mark.device
PROMPT = [3, 1, 4, 1, 5]


class Pair:
    """A model and ONNX Runtime, fed alike. Each run is checked, and gives the outputs of both."""

    def __init__(self, proto, **options):
        self.model = rf.compile(proto, **options)
        self.reference = onnxruntime.InferenceSession(proto.SerializeToString())

    def run(self, ids, before=(None, None), mask=None):
        ours = self.model.run(feeds(ids, before[0], mask), on_device=PASTS)
        theirs = dict(zip(ours, self.reference.run(list(ours), feeds(ids, before[1], mask)), strict=True))
        np.testing.assert_allclose(ours["logits"][:, -1], theirs["logits"][:, -1], atol=1e-4)
        return ours, theirs


def assert_kept(outputs):
    for name in PASTS:
        np.testing.assert_allclose(np.asarray(outputs[0][name]), outputs[1][name], atol=1e-4)


@pytest.fixture(scope="module", params=[False, True], ids=["concat", "grouped"])
def pair(request, device):
    return Pair(decoder(grouped=request.param), dims=DIMS)


def test_a_declared_context_is_never_compiled_again_or_copied(pair, device, compiles):
    outputs, copies = pair.run(PROMPT), device.copies.on_device
    for ids in ([9], [2], [6, 5, 3], [5], *[[token] for token in range(13)]):
        sent = device.copies.to_device_bytes
        outputs = pair.run(ids, outputs)
        assert device.copies.to_device_bytes - sent <= 8 * (8 + 32)  # the tokens and the mask
    assert (compiles, device.copies.on_device) == ([], copies)
    assert_kept(outputs)


@pytest.mark.parametrize("dims", [DIMS, {"total": DIMS["total"]}], ids=["all", "context"])
def test_a_merged_decoder_appends_in_place_too(dims, device, compiles):
    proto, ours, theirs, busy = merged(), None, None, []
    model, reference = rf.compile(proto, dims=dims), onnxruntime.InferenceSession(proto.SerializeToString())
    for run, ids in enumerate([PROMPT, *[[token] for token in range(12)]]):
        switch, before = {"use_cache": np.array([run > 0])}, (len(compiles), device.copies.on_device)
        ours = model.run(feeds(ids, ours) | switch, on_device=PASTS)
        theirs = dict(zip(ours, reference.run(list(ours), feeds(ids, theirs) | switch), strict=True))
        np.testing.assert_allclose(ours["logits"], theirs["logits"], atol=1e-4)
        busy += [run] * (before != (len(compiles), device.copies.on_device))
    assert max(busy) <= 2
    assert_kept((ours, theirs))


def test_a_bound_on_the_mask_alone_sizes_the_cache(device, compiles):
    """Here no node ties the mask's length to the cache's."""
    nodes = [tiny.node("Concat", "past new", "present", axis=1), tiny.node("ReduceSum", "mask", "y")]
    shapes = {"past": [1, "n", 4], "new": [1, 1, 4], "mask": [1, "total"]}
    outputs = {"present": ("float32", None), "y": ("float32", None)}
    proto = tiny.model(nodes, {name: ("float32", shape) for name, shape in shapes.items()}, outputs)
    model, past = rf.compile(proto, dims={"total": rf.Dim(max=600)}), np.zeros((1, 0, 4), np.float32)
    for length in range(600):
        if length == 3:
            before = len(compiles), device.copies.on_device
        inputs = {"past": past, "new": np.full((1, 1, 4), float(length)), "mask": np.ones((1, length + 1))}
        past = model.run(inputs, on_device="present")["present"]
    assert (len(compiles), device.copies.on_device) == before
    assert np.asarray(past)[0, :, 0].tolist() == list(range(600))


def test_older_caches_stay_right_when_runs_branch_from_them(pair):
    rng, kept = np.random.default_rng(0), [pair.run(PROMPT)]
    for _ in range(12):
        usable = [each for each in kept if each[0]["present.0.key"].shape[2] <= 24]
        kept.append(pair.run(rng.integers(50, size=rng.choice([1, 1, 3])), usable[rng.integers(len(usable))]))
    kept.append(pair.run([7, 7]))  # another conversation
    for outputs in kept:
        assert_kept(outputs)


def test_a_cache_may_come_from_the_host(pair):
    _, theirs = pair.run(PROMPT)
    assert_kept(pair.run([2], (theirs, theirs)))


def test_errors_name_their_cause_and_lose_nothing(pair):
    outputs = pair.run(PROMPT)
    for _ in range(3):
        before, outputs = outputs, pair.run([1] * 8, outputs)
    with pytest.raises(rf.InputError, match=r"'past' of at most 24"):
        pair.run([1], outputs)
    assert_kept(outputs)
    closed = pair.run(PROMPT)[0]
    closed["present.1.key"].close()
    with pytest.raises(rf.InputError, match=r"'past.1.key' has been closed"):
        pair.model.run(feeds([1], closed))
    assert_kept(pair.run([1], before))


def test_with_nothing_declared_it_compiles_and_copies_only_as_the_capacity_doubles(device, compiles):
    pair, busy = Pair(decoder()), []
    outputs = pair.run(PROMPT)
    for length in range(len(PROMPT), 270):
        before = len(compiles), device.copies.on_device
        outputs = pair.run([length % 50], outputs)
        busy += [length] * (before != (len(compiles), device.copies.on_device))
    assert busy == [5, 257]
    assert_kept(outputs)


def test_padded_sequences_are_written_where_grouped_attention_puts_them(device):
    pair = Pair(decoder(grouped=True), dims=DIMS | {"batch": 2})
    mask = np.array([[1, 1, 1, 1], [1, 1, 0, 0]])
    ours = pair.model.run(feeds([PROMPT[:4]] * 2, mask=mask), on_device=PASTS)
    first = outputs = ours, {name: np.asarray(ours[name]) for name in PASTS}
    for token in range(3):
        mask = np.pad(mask, [(0, 0), (1, 0)], constant_values=1)
        outputs = pair.run([[token]] * 2, outputs, mask)
    assert_kept(first)


def test_a_plan_gives_the_first_token_and_tokens_a_second():
    plan = rf.plan(decoder(), "t4", dims=DIMS)
    first, steps = plan.generation.first, plan.generation.steps
    assert (first.context, first.tokens) == (0, 8)
    assert [(step.context, step.tokens) for step in steps] == [(1, 1), (6, 1), (24, 1)]
    whole = plan.at(past=24, seq=1)
    assert whole.predicted_ms < steps[-1].run_ms < whole.run_ms  # the cache does not cross the bus
    assert plan.to_json()["generation"]["steps"][-1]["tokens_per_second"] == 1e3 / steps[-1].run_ms
    fixed = rf.plan(decoder(), "t4", dims={"batch": 1, "seq": 1, "past": 20, "total": 21}).generation
    assert (fixed.first, [step.context for step in fixed.steps]) == (None, [20])


def test_an_encoders_keys_stay_on_the_device_between_steps():
    def step_ms(frames):
        nodes = [
            tiny.node("Concat", "past new", "present", axis=1),
            tiny.node("Gather", "heard first", "y", axis=1),
        ]
        inputs = {"past": [1, "n", 64], "new": [1, 1, 64], "heard": [1, frames, 64]}
        outputs = {"present": ("float32", None), "y": ("float32", None)}
        proto = tiny.model(nodes, {n: ("float32", s) for n, s in inputs.items()}, outputs, first=np.array(0))
        return rf.plan(proto, "t4", dims={"n": rf.Dim(max=32)}).generation.steps[-1].run_ms

    assert step_ms(100_000) == pytest.approx(step_ms(100), rel=0.02)


def test_bounds_alone_are_enough_and_a_report_says_what_will_not_fit():
    dims = {"batch": 1, "seq": rf.Dim(max=8), "past": rf.Dim(max=32), "total": rf.Dim(max=32)}
    plan = rf.plan(decoder(), "t4", dims=dims)
    assert not plan.pins and plan.generation.steps[-1].context == 31
    assert not any("fit" in warning for warning in plan.to_json()["warnings"])
    device = plan.target.device
    small = replace(plan.target, device=replace(device, limits=replace(device.limits, memory_bytes=200_000)))
    assert any("will not fit" in warning for warning in rf.plan(plan, small).to_json()["warnings"])


def test_a_profile_times_steps_with_the_cache_on_the_device(device):
    profile = rf.compile(decoder(), tiny.calibrated(device), dims=DIMS).profile(runs=1)
    assert all(step["wall_ms"] > 0 for step in profile.generation["steps"])
    assert "Tokens a second" in str(profile) and "Generation" in str(profile)
