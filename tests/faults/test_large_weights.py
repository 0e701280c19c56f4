"""A weight may be larger than any buffer of the device."""

import numpy as np
import pytest
from msgspec.structs import replace
from onnx import StringStringEntryProto, TensorProto

from ridgefuse.engine.assemble import assemble
from ridgefuse.target.device import Limits
from ridgefuse.target.generic import software_target
from tests.harness import MINIMUM, assert_close, plan_of, run_plan
from tests.importer.harness import build, noise, reference

# Each model, and whether its weight has a row for each word or a column.
USES = {
    "product": ("y = MatMul(x, w)", False),
    "transposed product": ("y = Gemm<transB=1>(x, w)", True),
    "rows": ("y = Gather(w, i)", True),
    "columns": ("y = Gather<axis=1>(w, i)", False),
    "tied": ("e = Gather(w, i) t = Transpose(w) y = MatMul(e, t)", True),
    "scaled and tied": ("s = Add(w, w) e = Gather(s, i) t = Transpose(w) y = MatMul(e, t)", True),
}


def feeds_for(width, words):
    return {"x": noise(3, width), "i": np.int64([0, words - 1, words // 2, words // 2 - 1, -words // 4, 77])}


def manifest_within(plan, limits):
    manifest = assemble(plan, ["kernel"] * len(plan.kernels)).assembler.manifest()
    assert max(buffer.bytes for buffer in manifest.buffers) <= limits.allocation_bytes
    bindings = [binding for dispatch in manifest.dispatches for binding in dispatch.bindings]
    assert max(binding.bytes for binding in bindings) <= limits.binding_bytes
    return manifest


@pytest.mark.parametrize("bindings", [4, 32])
@pytest.mark.parametrize("use", ["product", "columns", "tied"])
def test_a_language_model_s_vocabulary_is_planned(use, bindings):
    (body, by_rows), width, words = USES[use], 2048, 151_936
    feeds = feeds_for(width, words)
    model = build(body, feeds)
    model.graph.initializer.add(
        name="w",
        data_type=TensorProto.FLOAT,
        dims=(words, width) if by_rows else (width, words),
        data_location=TensorProto.EXTERNAL,
        external_data=[StringStringEntryProto(key="location", value="absent.data")],
    )
    limits = Limits(storage_bindings=bindings, binding_bytes=1 << 27, allocation_bytes=1 << 30)
    manifest = manifest_within(
        plan_of(model, feeds, software_target(replace(MINIMUM, limits=limits))), limits
    )
    copies = sum(buffer.bytes for buffer in manifest.buffers) / (4 * width * words)
    assert copies < (2.1 if use == "tied" else 1.1)


@pytest.mark.device
@pytest.mark.parametrize("use", USES)
def test_a_weight_past_one_allocation_gives_the_right_result(device, use):
    (body, by_rows), width, words = USES[use], 32, 601
    feeds = feeds_for(width, words)
    model = build(body, feeds, {"w": noise(words, width) if by_rows else noise(width, words)})
    limits = Limits(storage_bindings=12, binding_bytes=1 << 14, allocation_bytes=1 << 15)
    plan = plan_of(model, feeds, software_target(replace(MINIMUM, limits=limits)))
    manifest_within(plan, limits)
    assert_close(run_plan(device, plan, feeds), reference(model, feeds))
