import numpy as np
import pytest
from onnx import parser

from ridgefuse.errors import InputError, ModelError, UnsupportedError
from ridgefuse.importer import NeedsValues, OpenDimensions, import_model, read_model, supported_operators
from ridgefuse.ir.constants import Computed
from tests.importer.harness import build, check, check_text, noise, run

X = noise(2, 3)
HEADER = '<ir_version: 10, opset_import: ["": 21, "my": 1]>'


def parsed(text):
    return parser.parse_model(f"{HEADER} {text}")


def imported(body, feeds, constants=None, outputs="y", **options):
    return import_model(read_model(build(body, feeds, constants, outputs)), **options)


TOKENS = read_model(
    parsed("g (float[batch_size, sequence_length] a, float[batch_size, 1] b) => (y) { y = Add(a, b) }")
)


def test_open_dimensions_say_what_to_type():
    with pytest.raises(OpenDimensions) as caught:
        import_model(TOKENS)
    assert str(caught.value) == (
        'input "a" has the open dimensions batch_size and sequence_length.\n'
        "Set them: --dim batch_size=1 --dim sequence_length=128"
    )
    with pytest.raises(OpenDimensions, match="--shape x=1x3"):
        import_model(read_model(parsed("g (float[?, 3] x) => (y) { y = Relu(x) }")))


def test_a_shape_binds_the_dimensions_of_other_inputs():
    assert [x.shape for x in import_model(TOKENS, shapes={"a": (2, 5)}).graph.inputs] == [(2, 5), (2, 1)]


def test_a_dimension_may_be_a_formula():
    model = parsed("g (float[past] a, float[all] b) => (y) { y = Concat<axis=0>(a, b) }")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    assert import_model(read_model(model), dims={"past": 4}).graph.outputs["y"].shape == (9,)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dims": {"batch": 1}}, "no open dimension named 'batch'. It has 'batch_size' and"),
        ({"shapes": {"c": (1,)}}, "no input named 'c'"),
        ({"shapes": {"b": (1, 2)}}, r"must have the shape \[batch_size, 1\]"),
        ({"shapes": {"a": (2, 5)}, "dims": {"batch_size": 3}}, "elsewhere batch_size is 3"),
        ({"dims": {"batch_size": -1}}, "whole number"),
        ({"dims": {"batch_size": 1.5}}, "whole number"),
    ],
)
def test_wrong_dimensions(options, cause):
    with pytest.raises(InputError, match=cause):
        import_model(TOKENS, **options)


def test_all_inputs_that_decide_shapes_are_named_at_once():
    values = {"a": np.array([0]), "b": np.array([1]), "s": np.array([3])}
    body = "e = Add(b, b) t = Slice(x, a, e) u = Concat<axis=0>(s, e) y = Reshape(t, u)"
    with pytest.raises(NeedsValues) as caught:
        imported(body, {"x": X, **values})
    assert caught.value.names == ("a", "b", "s")
    graph = imported(body, {"x": X, **values}, values=values).graph
    assert [tensor.name for tensor in graph.inputs] == ["x"]
    assert graph.outputs["y"].shape == (3, 2)
    with pytest.raises(InputError, match="must be int64"):
        imported(body, {"x": X, **values}, values={**values, "a": np.array([0.5])})


def test_all_unsupported_nodes_are_in_one_error():
    body = (
        "[one] a = Det(x) [two] b = Cast<to=8>(a) [three] c = StringNormalizer(x) [fine] d = Abs(c) "
        "[four] e = my.Thing(d) [five] y = Relu<leak=1.0>(x)"
    )
    with pytest.raises(UnsupportedError) as caught:
        imported(body, {"x": noise(200, 200)})  # too large for Det
    message = str(caught.value)
    assert all(f"'{name}'" in message for name in ("one", "two", "three", "four", "five"))
    assert "fine" not in message


def test_partial_imports_go_past_nodes_of_known_shape():
    text = """g (float[n, 200, 200] x) => (y) %s {
        r = Relu(x) [own] t = my.Thing(r) [det] d = Det(t) y = Neg(d) }"""
    result = import_model(read_model(parsed(text % "<float[n, 200, 200] t>")), dims={"n": 2}, partial=True)
    assert [operator.name for operator in result.operators if operator.unsupported] == ["own", "det"]
    assert [stage.output.name for stage in result.graph.stages] == ["r", "y"]
    result = import_model(read_model(parsed(text % "")), dims={"n": 2}, partial=True)
    assert [stage.output.name for stage in result.graph.stages] == ["r"]
    assert result.refusal.endswith("--keep r")


def test_a_node_that_only_lacks_a_shape_is_no_blocker():
    text = "g (float[2] x) => (y) <int64[2] s> { t = my.Thing(x) s = Shape(t) y = Expand(x, s) }"
    with pytest.raises(UnsupportedError, match="has 1 node that") as caught:
        import_model(read_model(parsed(text)))
    assert "Expand" not in str(caught.value)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Add(x, w)", r"\[2, 3\] and \[4\] cannot be broadcast"),
        ("y = Add(x, i)", "same type"),
        ("y = Add(x)", "input B is missing"),
        ("y = Sqrt(i)", "cannot be int64"),
        ("y = Reshape(x, i)", "cannot be reshaped"),
        ("y = Concat<axis=0>(x, w)", "differ off axis 0"),
        ("y = Concat(x, x)", "needs the attribute 'axis'"),
        ("y = Transpose<perm=[0, 0]>(x)", "not an order"),
        ("y = Gather(x, i)", "index 4 is out of range"),
        ('y = Gelu<approximate="fast">(x)', "'fast' is not one of"),
    ],
)
def test_a_node_that_does_not_fit_is_named(body, cause):
    with pytest.raises(ModelError, match=rf"'bad'.*{cause}"):
        imported(f"[bad] {body}", {"x": X}, {"w": noise(4), "i": [4]})


def test_names_are_unique_and_values_keep_theirs():
    body = "y_1 = Relu(x) [n] y = Sum(x, y_1, x, y_1, x) [n] z = Softmax(y)"
    result = imported(body, {"x": X}, outputs="y z x")
    assert [operator.name for operator in result.operators] == ["Relu_1", "n", "n_1"]
    names = [stage.output.name for stage in result.graph.stages]
    assert len(set(names)) == len(names) > 3
    assert all(name == tensor.name for name, tensor in result.graph.outputs.items())
    assert {stage.nodes for stage in result.graph.stages} == {("Relu_1",), ("n",), ("n_1",)}


def test_modules_come_from_either_exporter():
    model = build("t = Relu(x) y = Relu(t)", {"x": X})
    model.graph.node[0].name = "/layer1/layer1.0/relu/Relu"
    model.graph.node[1].metadata_props.add(
        key="pkg.torch.onnx.name_scopes", value="['', 'layer2', 'layer2.1', 'relu_3']"
    )
    assert [o.module for o in import_model(read_model(model)).operators] == ["layer1/0/relu", "layer2/1"]


def test_the_operator_graph_counts_work():
    body = "[flip] t = Transpose(w) [product] p = MatMul(x, t) [same] q = Identity(p) [act] y = Relu(q)"
    graph = imported(body, {"x": X}, {"w": noise(5, 3)}).to_networkx()
    assert list(graph.edges) == [("flip", "product"), ("product", "same"), ("same", "act")]
    assert dict(graph.nodes(data="flops")) == {"flip": 0, "product": 60, "same": 0, "act": 10}
    assert dict(graph.nodes(data="bytes")) == {"flip": 0, "product": 124, "same": 0, "act": 80}
    assert (graph.nodes["product"]["op"], graph.nodes["product"]["shapes"]) == ("MatMul", ((2, 5),))


def test_shape_arithmetic_folds_in_any_type():
    body = "s = Shape(x) d = Cast<to=11>(s) p = ReduceProd(d) n = Cast<to=7>(p) y = Reshape(x, n)"
    graph = imported(body, {"x": X}).graph
    assert len(graph.stages) == 1
    assert not graph.constants


def test_scalars_and_fills_are_inlined():
    body = "f = ConstantOfShape<value=float[1]{3}>(s) t = Mul(x, f) y = Add(t, c)"
    constants = {"s": [2, 4000], "c": np.float32(2)}
    assert not imported(body, {"x": noise(2, 1)}, constants).graph.constants
    check_text(body, {"x": noise(2, 1)}, constants)


def test_large_constants_stay_lazy_and_compact():
    body = "f = Cast<to=1>(w) t = Transpose(f) y = Add(x, t)"
    wide = imported(body, {"x": noise(1)}, {"w": noise(40, 50, dtype="float64")}).graph
    assert [type(constant) for constant in wide.constants.values()] == [Computed]
    half = {"w": noise(40, 50, dtype="float16")}
    compact = imported(body, {"x": noise(1)}, half).graph
    assert [tensor.dtype for tensor in compact.constants] == ["float16"]
    assert [stage.output.name for stage in compact.stages] == ["f", "t", "y"]
    check_text(body, {"x": noise(1)}, half)


@pytest.mark.parametrize("start", ["x", "w"])
def test_long_chains_need_no_recursion(start):
    body = f"t0 = Neg({start}) " + " ".join(f"t{n + 1} = Neg(t{n})" for n in range(2000))
    feeds = {"x": noise(2000)}
    assert not run(build(f"{body} y = Add(t2000, x)", feeds, {"w": feeds["x"]}), feeds)[0].any()


def test_int64_constants_past_32_bits():
    feeds, large = {"x": np.array([-5, 7])}, np.array(1 << 40)
    for constant in (large, np.array([1, large]), np.full((2000, 1), large)):
        check_text("y = Add(x, c) a = Less(x, c)", feeds, {"c": constant}, "y a")


def test_a_type_that_no_kernel_has():
    with pytest.raises(UnsupportedError, match="'x' holds strings or complex numbers"):
        imported("y = Identity(x)", {"x": np.ones(2, "complex64")})


def test_local_functions_with_attributes_and_absent_inputs():
    local = '<domain: "my", opset_import: ["": 21, "my": 1]>'
    model = parsed(f"""
        g (float[2, 3] x) => (float[2, 3] y) {{ [a] t = my.Outer<slope=0.5>(x) [b] y = my.Inner(t) }}
        {local} Inner <alpha: float = 0.25> (v, low) => (r) {{
            t = LeakyRelu<alpha: float = @alpha>(v) r = Clip(t, low)
        }}
        {local} Outer <slope> (v) => (r) {{ t = Neg(v) r = my.Inner<alpha: float = @slope>(t) }}
    """)
    assert np.allclose(run(model, {"x": X})[0], np.where(X > 0, -X / 8, -X))
    assert {stage.nodes for stage in import_model(read_model(model)).graph.stages} == {("a",), ("b",)}


def test_a_function_that_calls_itself_is_refused():
    model = parsed("""
        g (float[2] x) => (y) { y = my.F(x) }
        <domain: "my", opset_import: ["my": 1]> F (v) => (r) { r = my.F(v) }
    """)
    with pytest.raises(ModelError, match="call themselves"):
        import_model(read_model(model))


@pytest.mark.parametrize("condition", [True, False])
def test_if_takes_the_branch_of_a_known_condition(condition):
    model = parsed("""
        g (float[2, 3] x, bool c) => (float[2, 3] y) {
            t = Abs(x)
            y = If(c) <
                then_branch = a () => (float[2, 3] r) <float[3] w = {1, 2, 3}> { r = Mul(t, w) },
                else_branch = b () => (float[2, 3] r) { r = Sub(x, t) }
            >
        }
    """)
    check(model, {"x": X, "c": np.array(condition)})


def test_the_table_of_operators():
    table = supported_operators()
    assert (table["Relu"], table["If"], table["CenterCropPad"]) == ("lowering", "lowering", "function")
    assert "MaxRoiPool" not in table
