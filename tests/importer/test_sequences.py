import onnx
import pytest

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer import import_model, read_model
from tests.importer.harness import build, check, check_text, noise, run

FEEDS = {"x": noise(2, 5, 3), "z": noise(2, 1, 3)}
NUMBERS = {"zero": 0, "one": 1, "two": 2, "last": -1, "sizes": [1, 0, 4]}


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<axis=1>(x, two) y = SequenceAt(s, last)",
        "s = SplitToSequence<axis=-2>(x, sizes) y = SequenceAt(s, two)",
        "s = SplitToSequence<axis=1, keepdims=0>(x) y = ConcatFromSequence<axis=-1, new_axis=1>(s)",
        "s = SplitToSequence<axis=1>(x) y = SequenceLength(s)",
        "s = SplitToSequence<axis=1>(x) t = SequenceInsert(s, z, last) u = SequenceErase(t, one)"
        " v = SequenceErase(u) y = ConcatFromSequence<axis=0>(v)",
        "s = SequenceEmpty() t = SequenceInsert(s, x) u = SequenceInsert(t, z, one) v = Identity(u)"
        " y = ConcatFromSequence<axis=1>(v)",
        "s = SequenceConstruct(x, z) t = SequenceMap(s, z) <body = b (float[] a, float[] c) => (float[] d)"
        " { e = Mul(a, c) d = Add(e, x) }> y = ConcatFromSequence<axis=1>(t)",
        "s = SequenceConstruct(x, z) o = Optional(s) t = OptionalGetElement(o) y = SequenceAt(t, one)",
        "o = Optional(x) y = OptionalHasElement(o)",
    ],
)
def test_sequences_inside_a_graph(body):
    check_text(body, FEEDS, NUMBERS)


def test_an_empty_optional():
    model = build("o = Optional() y = OptionalHasElement(o)", FEEDS)
    model.graph.node[0].attribute.append(
        onnx.helper.make_attribute("type", onnx.helper.make_tensor_type_proto(1, [2]))
    )
    check(model, FEEDS)


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("y = SequenceAt(s, two)", ModelError, "outside a sequence of 2"),
        ("y = Relu(s)", ModelError, "cannot be a sequence"),
        ("y = SequenceLength(x)", ModelError, "cannot be float32"),
        ("t = SequenceInsert(s, one) y = SequenceLength(t)", ModelError, "cannot hold"),
        ("t = SplitToSequence(x, zero) y = SequenceLength(t)", ModelError, "cannot be split"),
        ("y = Identity(s)", UnsupportedError, "outputs must be tensors"),
    ],
)
def test_misuse_is_named(body, error, words):
    with pytest.raises(error, match=words):
        run(build(f"s = SequenceConstruct(x, z) {body}", FEEDS, NUMBERS), FEEDS)


def test_operators_list_the_tensors_of_a_sequence():
    model = build("s = SplitToSequence<axis=1>(x, two) y = SequenceAt(s, last)", FEEDS, NUMBERS)
    split, _ = import_model(read_model(model)).operators
    assert [tensor.shape[1] for tensor in split.outputs] == [2, 2, 1]
