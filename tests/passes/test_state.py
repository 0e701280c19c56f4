"""Which outputs are appended to their inputs in place, and that the rest are still right."""

import numpy as np
import onnx.parser
import pytest

from ridgefuse.importer import import_model, read_model
from ridgefuse.importer.ranges import Dim
from ridgefuse.passes.memory.state import rooms_of
from ridgefuse.passes.memory.usage import usage
from ridgefuse.passes.options import Options
from ridgefuse.passes.pipeline import Shared, make_plan
from tests.harness import assert_close, image_of, poison, target_named
from tests.importer.harness import reference

DIMS = {"p": Dim(max=12, typical=4), "n": Dim(max=4)}
JOINED = "y = Concat<axis=1>(past, new)"


def model(body):
    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>'
        f"m (float[2, p, 3] past, float[2, n, 3] new) => (float[2, ?, 3] y, float[2, ?, 3] z) {{ {body} }}"
    )


def imported(body):
    return import_model(read_model(model(body)), dims=DIMS).graph


@pytest.mark.device
@pytest.mark.parametrize("target", ["software", "gpu"])
@pytest.mark.parametrize(
    ("body", "appended"),
    [
        (f"{JOINED} z = Softmax<axis=1>(y)", {"y": "past"}),
        (f"{JOINED} z = Neg(past)", {"y": "past"}),
        (f"{JOINED} z = Transpose<perm=[0, 1, 2]>(y)", None),
        (f"{JOINED} z = Transpose<perm=[0, 1, 2]>(past)", None),
        (f"{JOINED} z = Identity(y)", None),
        (f"{JOINED} z = Identity(past)", None),
        (f"{JOINED} z = Concat<axis=1>(past, new)", None),
        (f"{JOINED} t = Neg(new) z = Concat<axis=1>(past, t)", {"y": "past"}),
        ("t = Neg(new) y = Concat<axis=1>(past, new, t) z = Neg(y)", {"y": "past"}),
        ("t = Neg(past) y = Concat<axis=1>(t, new) z = Neg(y)", {}),
        ("y = Concat<axis=1>(past, past) z = Neg(new)", {"y": "past"}),
    ],
)
def test_outputs_are_right_however_they_read_the_cache(device, target, body, appended):
    plan = make_plan(imported(body), target_named(target, device.info), Options())
    assert appended in (None, plan.graph.appended)
    rng = np.random.default_rng(0)
    with device.load(image_of(plan)) as executable:
        for sizes in [(12, 4), (5, 1), (0, 3), (7, 0)]:
            past, new = (rng.standard_normal((2, size, 3), np.float32) for size in sizes)
            feeds = {"past": past, "new": new}
            poison(executable)
            assert_close(list(executable.run(feeds).values()), reference(model(body), feeds))


@pytest.mark.device
@pytest.mark.parametrize(
    ("dtype", "row", "in_place"),
    [("float16", 4, True), ("float16", 3, False), ("int8", 8, True), ("int8", 6, False), ("int64", 3, True)],
)
def test_a_cache_of_another_width_is_appended_to_where_rows_fill_words(device, dtype, row, in_place):
    joined = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> m ({dtype}[2, p, {row}] past, {dtype}[2, n, {row}] new)'
        f" => ({dtype}[2, ?, {row}] y) {{ t = Neg(new) y = Concat<axis=1>(past, t) }}"
    )
    graph = import_model(read_model(joined), dims=DIMS).graph
    plan = make_plan(graph, target_named("gpu", device.info), Options())
    assert bool(plan.graph.appended) == in_place
    past, new = (np.random.default_rng(n).integers(-99, 99, (2, n, row)).astype(dtype) for n in (5, 3))
    with device.load(image_of(plan)) as executable:
        joined = executable.run({"past": past, "new": new})["y"]
    np.testing.assert_array_equal(joined, np.concatenate([past, -new], 1), strict=True)


def test_a_cache_takes_the_room_that_other_plans_need_and_takes_it_once():
    graph = imported(f"{JOINED} z = Neg(new)")
    assert rooms_of(graph) == {"past": 16}
    plan = make_plan(graph, target_named("gpu"), Options(), shared=Shared(rooms={"past": 100}))
    manifest = image_of(plan).manifest
    (past, _), (y, _) = manifest.inputs, manifest.outputs
    assert (past.shape, y.shape, past.buffer) == ((2, 100, 3), (2, 100, 3), y.buffer)
    assert usage(plan).ports == 4 * 2 * 3 * (100 + 4 + 4)
