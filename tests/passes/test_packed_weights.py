"""Weights of 2, 4 or 8 bits stay packed, once, and products and lookups unpack them."""

import ml_dtypes
import numpy as np
import pytest

from ridgefuse.ir.expr import Reduce
from ridgefuse.passes.memory.weights import packed_weights
from ridgefuse.target.store import resolve_target
from tests.harness import assert_close, gpu_shaped, plan_of, run_plan, target_named
from tests.importer.harness import build, noise, reference
from tests.importer.microsoft import node

RANDOM = np.random.default_rng(0)


def nbits(rows, length, columns, bits=4, block=32, zeros=False, real="float32"):
    """A model, its feeds, and the bytes of its weights."""
    blocks = -(-length // block)
    weights = [
        RANDOM.integers(0, 256, (columns, blocks, block * bits // 8), "uint8"),
        noise(columns, blocks, dtype=real) / 2**bits,
        *[RANDOM.integers(0, 256, (columns, -(-blocks * bits // 8)), "uint8")] * zeros,
    ]
    settings = {"K": length, "N": columns, "bits": bits, "block_size": block}
    made = node("MatMulNBits", noise(rows, length, dtype=real), *weights, **settings)
    return *made, sum(array.nbytes for array in weights)


def qdq(rows, length, columns, dtype=ml_dtypes.uint4, block=32, zeros=False, real="float32"):
    limits, blocks = ml_dtypes.iinfo(dtype), -(-length // block)
    q, z = (RANDOM.integers(limits.min, limits.max + 1, (n, columns)).astype(dtype) for n in (length, blocks))
    s, feeds = noise(blocks, columns, dtype=real) / 16, {"x": noise(rows, length, dtype=real)}
    body = f"w = DequantizeLinear<axis=0, block_size={block}>(q, s{', z' * zeros}) y = MatMul(x, w)"
    size = (q.size + z.size * zeros) * limits.bits // 8 + s.nbytes
    return build(body, feeds, {"q": q, "s": s} | ({"z": z} if zeros else {})), feeds, size


def weight_bytes(plan):
    return sum(4 * each.words for each in packed_weights(plan.kernels, plan.graph.constants).values())


@pytest.mark.device
@pytest.mark.parametrize(
    ("make", "shape", "settings", "target"),
    [
        (nbits, (1, 576, 72), {}, "software"),
        (nbits, (1, 576, 72), {"zeros": True}, "gpu"),
        (nbits, (2, 200, 24), {"bits": 2, "block": 16, "zeros": True}, "minimum"),
        (nbits, (1, 200, 70), {"bits": 8, "block": 128}, "tiny"),
        (nbits, (20, 200, 24), {"zeros": True}, "software"),
        (nbits, (70, 192, 100), {"zeros": True}, "gpu"),
        (qdq, (1, 203, 37), {"zeros": True}, "software"),
        (qdq, (1, 256, 64), {"dtype": ml_dtypes.int4, "block": 256}, "gpu"),
        (qdq, (33, 96, 40), {"dtype": np.int8, "block": 24, "zeros": True}, "gpu"),
    ],
)
def test_a_product_on_the_device(device, make, shape, settings, target):
    model, feeds, _ = make(*shape, **settings)
    plan = plan_of(model, feeds, target_named(target, device.info))
    assert_close(run_plan(device, plan, feeds), reference(model, feeds), 1e-5)


@pytest.mark.device
def test_a_prompt_is_unpacked_into_the_blocks_of_matrices(device):
    if not (target := gpu_shaped(device.info)).device.features.matrices:
        pytest.skip("the device has no matrix units")
    model, feeds, _ = nbits(64, 128, 64, zeros=True, real="float16")
    plan = plan_of(model, feeds, target)
    assert [kernel.choice.schedule.skeleton for kernel in plan.kernels] == ["matrix"]
    assert_close(run_plan(device, plan, feeds), reference(model, feeds), 4e-3)


@pytest.mark.parametrize(
    ("make", "settings", "target"),
    [
        (nbits, {}, "software"),
        (nbits, {"bits": 8, "zeros": True}, "t4"),
        (qdq, {"zeros": True, "real": "float16"}, "t4"),
        (qdq, {"dtype": np.int8}, "software"),
    ],
)
def test_a_step_and_a_prompt_read_one_copy_of_the_files_bytes(make, settings, target):
    model, feeds, size = make(1, 1024, 1024, **settings)
    product, (step,) = model.graph.node[-1], model.graph.input
    prompt = model.graph.input.add(name="prompt", type=step.type)
    prompt.type.tensor_type.shape.dim[0].dim_value = 128
    second = model.graph.node.add()
    second.CopyFrom(product)
    second.input[0], second.output[0] = prompt.name, model.graph.output.add(name="more").name
    plan = plan_of(model, feeds, target_named(target) if target == "software" else resolve_target(target))
    assert weight_bytes(plan) == size
    assert max(tensor.size for kernel in plan.kernels for tensor in kernel.group.outputs) < 1024 * 1024


def test_a_step_loads_whole_vectors_and_scales_their_sums():
    (kernel,) = plan_of(*nbits(1, 576, 1536)[:2], resolve_target("t4")).kernels
    program = kernel.choice.program
    codes = max(program.regions, key=lambda name: program.regions[name].words)
    assert {access.width for access in program.accesses if access.region == codes} == {4}
    assert [type(total.body.args[0]) for total in kernel.group.kernel.reductions][-1] is Reduce


@pytest.mark.device
def test_a_table_of_embeddings_stays_packed(device):
    table = RANDOM.integers(-8, 8, (300, 64)).astype(ml_dtypes.int4)
    constants, feeds = {"q": table, "s": noise(300, 2)}, {"ids": np.array([[299, 0, -7]])}
    model = build("w = DequantizeLinear<axis=1, block_size=32>(q, s) y = Gather(w, ids)", feeds, constants)
    plan = plan_of(model, feeds, target_named("software", device.info))
    assert weight_bytes(plan) == table.size // 2 + constants["s"].nbytes
    assert_close(run_plan(device, plan, feeds), reference(model, feeds), 0)
