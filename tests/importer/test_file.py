import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from ridgefuse.errors import InputError, ModelError, UnsupportedError
from ridgefuse.importer import InputSpec, MissingWeights, import_model, limits, read_model
from tests.importer.harness import build, check, noise, run
from tests.interpreter import interpret

X, W = noise(2, 40), noise(40, 50)


def product():
    return build("y = MatMul(x, w)", {"x": X}, {"w": W})


def result(file):
    graph = import_model(file).graph
    return interpret(graph, {"x": X})[graph.outputs["y"]]


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "mes modèles" / "a model.onnx"
    path.parent.mkdir()
    onnx.save(product(), path, save_as_external_data=True, location="weights.data")
    return path


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"PK\3\4rest", "zip archive"),
    ],
)
def test_a_file_that_is_no_model_names_the_cause(tmp_path, contents, cause):
    (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(ModelError, match=rf"m\.onnx.*{cause}"):
        read_model(tmp_path / "m.onnx")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    data = build("y = Add(x, w)", {"x": noise(2)}, {"w": noise(2)}).SerializeToString()
    for length in range(len(data) - 1):
        (tmp_path / "m.onnx").write_bytes(data[:length])
        with pytest.raises(ModelError):
            read_model(tmp_path / "m.onnx")


def test_paths_that_are_no_files(tmp_path):
    with pytest.raises(ModelError, match="is a folder"):
        read_model(tmp_path)
    with pytest.raises(ModelError, match="does not exist"):
        read_model(tmp_path / "absent.onnx")
    with pytest.raises(InputError, match="not int"):
        read_model(3)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("[p] a = Add(x, b) [q] b = Relu(a) [r] y = Relu(b)", "cycle through the nodes 'p', 'q'$"),
        ("[p] y = Add(x, z)", "'p' reads 'z', which nothing defines"),
        ("y = Relu(x) [p] y = Abs(x)", "'p' defines 'y' a second time"),
        ("[p] x = Constant<value_int=1>() y = Relu(x)", "'p' defines 'x' a second time"),
        ("z = Relu(x)", "nothing defines the model's output 'y'"),
    ],
)
def test_broken_graphs(body, cause):
    with pytest.raises(ModelError, match=cause):
        read_model(build(body, {"x": X}))


def test_unsorted_nodes_run():
    assert np.array_equal(run(build("y = Neg(t) t = Abs(x)", {"x": X}), {"x": X})[0], -abs(X))


def test_limits_are_checked_before_allocating(monkeypatch):
    huge = product()
    huge.graph.initializer[0].dims[:] = [1 << 20, 1 << 20]
    with pytest.raises(ModelError, match=r"'w'.*8 GiB"):
        read_model(huge)
    with pytest.raises(ModelError, match="rank 25"):
        read_model(build("y = Relu(x)", {"x": np.zeros((1,) * 25, "float32")}))
    with pytest.raises(ModelError, match=r"'fill'.*8 GiB"):
        import_model(read_model(build("[fill] y = ConstantOfShape(s)", {}, {"s": [1 << 30, 1 << 30]})))
    monkeypatch.setattr(limits, "MAX_NODES", 1)
    with pytest.raises(ModelError, match="more than 1 nodes"):
        read_model(build("t = Abs(x) y = Neg(t)", {"x": X}))


def test_a_weight_with_too_little_data():
    model = product()
    model.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(ModelError, match=r"'w'.*holds 2 values"):
        read_model(model)


def test_opsets_outside_the_range():
    with pytest.raises(UnsupportedError, match="opset 999"):
        read_model(build("y = Relu(x)", {"x": X}, opset=999))
    with pytest.raises(UnsupportedError, match="opset 6 is too old"):
        import_model(read_model(build("y = Add(x, x)", {"x": X}, opset=6)))


def test_initializers_are_not_inputs():
    model = product()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, W.shape))
    assert read_model(model).inputs == (InputSpec("x", "float32", (2, 40)),)
    check(model, {"x": X})


def test_sparse_initializers():
    model = build("y = Add(x, w)", {"x": X})
    values = helper.make_tensor("w", TensorProto.FLOAT, [2], [5, 7])
    indices = helper.make_tensor("", TensorProto.INT64, [2, 2], [0, 3, 1, 39])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, X.shape))
    check(model, {"x": X})


def test_a_proto_may_change_after_it_is_read():
    model = product()
    file = read_model(model)
    model.graph.initializer[0].raw_data = bytes(W.nbytes)
    assert np.allclose(result(file), X @ W, atol=1e-5)
    assert read_model(model).key != file.key == read_model(product()).key


def test_external_data_loads_from_any_folder(external, monkeypatch):
    monkeypatch.chdir(external.parent)
    file = read_model(external.name)
    monkeypatch.chdir(external.parent.parent)
    assert file.name == "a model"
    assert np.allclose(result(file), X @ W, atol=1e-5)


def test_keys_follow_external_data(external):
    def keys(file):
        return [constant.key for constant in import_model(file).graph.constants.values()]

    before = read_model(external)
    assert keys(before) == keys(before) == keys(read_model(external))
    os.utime(data := external.parent / "weights.data", ns=(1, 1))
    assert keys(before) == keys(read_model(external))
    assert np.allclose(result(before), X @ W, atol=1e-5)
    data.with_name("new").write_bytes(data.read_bytes()[::-1])
    data.with_name("new").replace(data)
    os.utime(data, ns=(1, 1))
    assert keys(before) != keys(read_model(external))
    with pytest.raises(ModelError, match="has changed"):
        result(before)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(None, "missing"), (bytes(9), "cut short"), (b"version https://git-lfs...", "LFS")],
)
def test_absent_external_data_fails_only_when_read(external, contents, cause):
    data = external.parent / "weights.data"
    data.unlink() if contents is None else data.write_bytes(contents)
    file = read_model(external)
    assert import_model(file).graph.outputs["y"].shape == (2, 50)
    with pytest.raises(MissingWeights, match=rf"'w'.*weights\.data.*{cause}"):
        result(file)


def test_absent_indices_and_scalars_do_not_stop_an_import(tmp_path):
    constants = {"i": [1, 0, 1], "s": np.float32(2)}
    model = build("t = Gather(x, i) y = Pow(t, s)", {"x": X}, constants)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert np.allclose(result(read_model(tmp_path / "m.onnx")), X[[1, 0, 1]] ** 2)
    (tmp_path / "w").unlink()
    assert import_model(read_model(tmp_path / "m.onnx")).graph.outputs["y"].shape == (3, 40)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(external, tmp_path, way):
    outside = (external.parent / "weights.data").rename(tmp_path / "weights.data")
    (external.parent / "link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    location = {"parent": "../weights.data", "absolute": str(outside), "link": "link"}[way]
    model.graph.initializer[0].external_data[0].value = location
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        read_model(external)


def test_a_model_and_its_data_may_both_be_links(external, tmp_path):
    for name in (external.name, "weights.data"):
        (tmp_path / name).symlink_to(external.parent / name)
    assert np.allclose(result(read_model(tmp_path / external.name)), X @ W, atol=1e-5)
