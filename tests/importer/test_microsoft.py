import re
from pathlib import Path

import numpy as np
import pytest

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.extensions import EXTENSIONS, extension_schema
from tests.importer.harness import assert_same, build, noise, reference
from tests.importer.microsoft import agree, ours

X, SKIP = noise(2, 3, 8), noise(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (noise(8, seed=seed) for seed in range(3))


def standard(text, outputs="y", **feeds):
    return reference(build(text, feeds, outputs=outputs), feeds)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
    ],
)
def test_gelu(op, inputs, attributes):
    agree(op, *inputs, **attributes)


def test_operators_that_only_gpu_providers_have():
    w = noise(8, 8)
    want = standard('m = MatMul(x, w) s = Add(m, b) y = Gelu<approximate="tanh">(s)', x=X, w=w, b=BIAS)
    assert_same(ours("GemmFastGelu", X, w, BIAS), want)
    text = "s = Add(x, b) l, r = Split<axis=-1, num_outputs=2>(s) g = Gelu(r) y = Mul(l, g)"
    assert_same(ours("BiasSplitGelu", X, BIAS), standard(text, x=X, b=BIAS))
    assert_same(ours("BiasAdd", X, BIAS, SKIP), [X + BIAS + SKIP])


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(flags):
    names = ("transA", "transB", "transBatchA", "transBatchB")
    settings = {name: flags >> place & 1 for place, name in enumerate(names)}

    def stored(x, side):
        x = x.swapaxes(-1, -2) if settings[f"trans{side}"] else x
        return np.ascontiguousarray(np.moveaxis(x, -2, 0) if settings[f"transBatch{side}"] else x)

    agree(
        "FusedMatMul", stored(noise(2, 3, 4, 5), "A"), stored(noise(2, 3, 5, 6), "B"), alpha=0.3, **settings
    )


def test_a_vector_is_not_transposed():
    agree("FusedMatMul", noise(5), noise(6, 5), transA=1, transB=1)
    # Here ONNX Runtime reshapes the matrix where it should transpose it.
    assert_same(ours("TransposeMatMul", noise(5, 4), noise(5), transA=1), [noise(5, 4).T @ noise(5)])


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}),
        ("Softplus", {}),
        ("LeakyRelu", {"alpha": 0.3}),
        ("Elu", {"alpha": 0.7}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("Selu", {"alpha": 1.2, "gamma": 0.9}),
    ],
)
def test_fused_gemm(activation, parameters):
    settings = {f"activation_{name}": value for name, value in parameters.items()}
    inputs = noise(3, 5), noise(8, 5), BIAS
    agree("FusedGemm", *inputs, transB=1, alpha=0.5, beta=2.0, activation=activation, **settings)


@pytest.mark.parametrize("added", [None, noise(1, 6, 3, 3)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"activation": "Relu"},
        {"activation": "Tanh"},
        {"activation": "Sigmoid"},
        {"activation": "LeakyRelu", "activation_params": [0.2]},
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ],
)
def test_fused_conv(settings, added):
    inputs = noise(1, 4, 5, 5), noise(6, 2, 3, 3), noise(6), added
    agree("FusedConv", *inputs, group=2, pads=[1] * 4, strides=[2, 2], **settings)


@pytest.mark.parametrize("skip", [SKIP, SKIP[:1], SKIP[0]])
@pytest.mark.parametrize("bias", [None, BIAS])
def test_skip_normalisations(skip, bias):
    agree("SkipLayerNormalization", X, skip, GAMMA, BETA, bias, outputs="y,mean,inverse,sum", epsilon=0.1)
    agree("SkipLayerNormalization", X, skip, GAMMA, None, bias)
    agree("SkipSimplifiedLayerNormalization", X, skip, GAMMA, bias, outputs="y,mean,inverse,sum", epsilon=0.1)


def test_float16_keeps_its_type():
    halves = (x.astype("float16") for x in (X, SKIP, GAMMA, BETA, BIAS))
    agree("SkipLayerNormalization", *halves, outputs="y,,,sum", tolerance=2e-2)


@pytest.mark.parametrize("axis", [-1, 1])
def test_what_is_written_into_the_default_domain(axis):
    scale, settings = noise(*X.shape[axis:]), {"domain": "", "onnx_opset": 11, "axis": axis, "epsilon": 0.1}
    agree("LayerNormalization", X, scale, scale * 2, outputs="y,mean,inverse", **settings)
    agree("SimplifiedLayerNormalization", X, scale, outputs="y,inverse", **settings)


@pytest.mark.parametrize("full", [False, True])
def test_embeddings(full):
    ids, segments, mask, places = np.array(
        [[[5, 1, 0], [2, 2, 6]], [[0, 1, 1], [0, 0, 1]], [[1, 1, 0], [1, 0, 0]], [[3, 1, 0], [0, 2, 2]]],
        "int32",
    )
    tables = noise(7, 8), noise(4, 8), noise(2, 8) if full else None
    inputs = ids, segments if full else None, *tables, GAMMA, BETA, *([mask, places] if full else [])
    agree("EmbedLayerNormalization", *inputs, outputs="y,lengths,sum", fed=(0, 1, 7, 8), epsilon=0.1)


@pytest.mark.parametrize("last", [0, 1])
def test_group_norm(last):
    x, skip = noise(2, 8, 3, 5), noise(2, 8)

    def stored(array):
        return np.ascontiguousarray(np.moveaxis(array, 1, -1)) if last else array

    def normalised(array):
        text = "n = GroupNormalization<num_groups=2>(x, g, b) s = Sigmoid(n) y = Mul(n, s)"
        return [stored(y) for y in standard(text, "n y", x=array, g=GAMMA, b=BETA)]

    settings = {"groups": 2, "channels_last": last}
    assert_same(ours("GroupNorm", stored(x), GAMMA, BETA, activation=0, **settings), normalised(x)[:1])
    total = x + (skip + BIAS)[..., None, None]
    got = ours("SkipGroupNorm", stored(x), GAMMA, BETA, skip, BIAS, outputs="y,s", activation=1, **settings)
    assert_same(got, [normalised(total)[1], stored(total)])


@pytest.mark.parametrize(
    ("op", "inputs", "settings", "error", "words"),
    [
        ("Gelu", [X], {"approximate": "tanh"}, UnsupportedError, "no attribute 'approximate'"),
        ("Gelu", [X, X], {}, ModelError, "takes at most 1"),
        ("Gelu", [X], {"outputs": "y,z"}, UnsupportedError, "'z' cannot be computed"),
        ("BiasGelu", [X], {}, ModelError, "bias is missing"),
        ("BiasGelu", [X, BIAS.astype("float16")], {}, ModelError, "the same type"),
        ("BiasGelu", [X, noise(7)], {}, ModelError, "broadcast"),
        ("QuickGelu", [X], {"alpha": "big"}, ModelError, "wrong type"),
        ("GroupNorm", [X, GAMMA, BETA], {"activation": 0}, ModelError, "needs the attribute 'groups'"),
        ("FusedGemm", [X[0], X[0].T], {"activation": "Loop"}, UnsupportedError, "activation='Loop'"),
        ("FusedGemm", [X[0], X[0].T], {"activation_beta": 1.0}, ModelError, "takes no activation_beta"),
        ("FusedConv", [X, X], {"activation": "Clip"}, ModelError, "takes 2 activation_params"),
        ("BeamSearch", [X], {}, UnsupportedError, "no known operator"),
        ("Conv", [X, X], {"domain": "com.microsoft.nchwc"}, UnsupportedError, "ORT_ENABLE_EXTENDED"),
    ],
)
def test_refusals(op, inputs, settings, error, words):
    with pytest.raises(error, match=words):
        ours(op, *inputs, **settings)


RUNTIMES = [key for key in EXTENSIONS if key[0] != "ridgefuse"]


def test_schemas_have_the_inputs_and_attributes_of_onnx_runtime():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    published = {(s.domain, s.name): s for s in get_all_operator_schema() if s.since_version == 1}
    for key in RUNTIMES:
        own, other = extension_schema(*key), published[key]
        assert len(own.inputs) == len(other.inputs), key
        for name, attribute in other.attributes.items():
            assert own.attributes[name].type.name == attribute.type.name, (key, name)


def test_the_docs_list_every_operator():
    page = (Path(__file__).parents[2] / "docs" / "operators.md").read_text("utf-8")
    assert {op for _, op in RUNTIMES} <= set(re.findall(r"`(\w+)`", page))
