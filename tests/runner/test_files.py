"""The program's arguments, its inputs' files and its outputs' files."""

import os

import numpy as np
import pytest

from ridgefuse.ir.manifest import Buffer, Manifest, Port
from tests.runner.calls import bundle_of, call, identity, input_options, outputs_of, refusal
from tests.runtime.images import chain, image_of, passing

HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
FINITE = np.unique(HALVES[np.isfinite(HALVES)].astype(np.float64))
TIES = (FINITE[1:] + FINITE[:-1]) / 2
CONVERSIONS = [
    ("bool", np.array([[True, False], [False, True]])),
    ("int8", np.array([-128, 127], np.int8)),
    ("uint8", np.array([0, 255], np.uint64)),
    ("int16", np.array([-32768, 32767], ">i4")),
    ("uint16", np.array([0, 65535], np.uint16)),
    ("int32", np.array([-(2**31), 2**31 - 1], np.int32)),
    ("int64", np.array([-(2**31), -1, 2**31 - 1], np.int64)),
    ("float16", HALVES),
    ("float16", np.stack([TIES, np.nextafter(TIES, np.inf), np.nextafter(TIES, -np.inf)])),
    ("float32", HALVES),
    ("float32", np.array([0.1, -np.inf, np.nan, 1e-44, 3.4e38], ">f8")),
    ("float32", np.arange(24, dtype=np.float32).reshape(2, 3, 4).T),
    ("float32", np.array(2.5, np.float32)),
    ("float32", np.zeros((3, 0), np.float32)),
]


@pytest.mark.device
def test_every_type_converts_as_in_numpy(sanitized, tmp_path):
    inputs = {f"x{number}": given for number, (_, given) in enumerate(CONVERSIONS)}
    ports = tuple(Port(f"x{n}", dtype, given.shape, n) for n, (dtype, given) in enumerate(CONVERSIONS))
    buffers = tuple(Buffer("input", max(4, 4 * given.size)) for given in inputs.values())
    bundle = bundle_of(tmp_path, image_of(Manifest(buffers, (), (), ports, ports), []))
    outputs = outputs_of(sanitized, bundle, inputs)
    for port in ports:
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(
                outputs[port.name], inputs[port.name].astype(port.dtype), strict=True
            )


@pytest.mark.device
def test_a_float16_output_overflows_to_infinity(runner, tmp_path):
    x = np.array([65519.996, 65520, -1e30, 2.0**-25, 2.0**-25 * 1.001], np.float32)
    manifest = Manifest(
        (Buffer("input", 20),), (), (), (Port("x", "float32", (5,), 0),), (Port("y", "float16", (5,), 0),)
    )
    y = outputs_of(runner, bundle_of(tmp_path, image_of(manifest, [])), {"x": x})["y"]
    assert y.tolist() == [65504, np.inf, -np.inf, 0, 2.0**-24]


@pytest.mark.parametrize(
    ("dtype", "given", "complaint"),
    [
        ("float32", np.zeros(3, np.float32), "must have the shape [2], but was given [3]"),
        ("float32", np.zeros((1, 2), np.float32), "was given [1, 2]"),
        ("float32", np.zeros(2, np.uint8), "must be float32, but was given uint8"),
        ("int32", np.zeros(2, bool), "must be int32, but was given bool"),
        ("float32", np.array([0, 1e39]), "1e+39, which does not fit in float32"),
        ("float16", np.array([0, 65520.0]), "does not fit in float16"),
        ("int64", np.array([0, 2**63], np.uint64), "does not fit in int64"),
        ("int32", np.array([0, -(2**63)]), "does not fit"),
        ("int32", np.array([0, 2**64 - 1], np.uint64), "does not fit"),
        ("uint8", np.array([0, -1]), "does not fit in uint8"),
        ("int8", np.array([0, 128]), "does not fit in int8"),
        ("float32", np.array([None, 1]), "not a .npy file of numbers"),
        ("float32", np.zeros(2, np.complex64), "not a .npy file of numbers"),
        ("float32", np.zeros(2, [("a", "<f4")]), "not a .npy file of numbers"),
    ],
)
def test_a_wrong_array_is_refused(sanitized, tmp_path, dtype, given, complaint):
    bundle = bundle_of(tmp_path, identity(dtype, (2,)))
    assert complaint in refusal(
        sanitized, "run", bundle, *input_options(tmp_path, {"x": given}), driver=False
    )


@pytest.mark.device
def test_a_port_of_words_refuses_what_they_cannot_hold(sanitized, tmp_path):
    for given in (np.array([0, 2**31]), np.array([0, 1e39])):
        bundle = bundle_of(tmp_path, identity(given.dtype.name, (2,)))
        assert "which does not fit in" in refusal(
            sanitized, "run", bundle, *input_options(tmp_path, {"x": given})
        )


@pytest.mark.device
def test_types_in_their_own_width_keep_every_bit(sanitized, tmp_path):
    for dtype in ("int64", "uint64", "float64", "bfloat16", "float8_e5m2"):
        x = np.random.default_rng(0).integers(0, 256, 24, np.uint8).view(dtype)
        bundle = bundle_of(tmp_path, passing(dtype, x.shape, stored=dtype))
        assert outputs_of(sanitized, bundle, {"x": x})["y"].tobytes() == x.tobytes()


@pytest.mark.device
def test_a_cache_is_written_used_and_refused_once_damaged(sanitized, tmp_path):
    cache = tmp_path / "shaders.cache"
    run = ("run", bundle_of(tmp_path, chain()), "--zeros", "--cache", cache)
    assert call(sanitized, *run).returncode == call(sanitized, *run).returncode == 0
    cache.write_bytes(cache.read_bytes()[:-1])
    assert "shaders.cache" in refusal(sanitized, *run)


def test_a_cut_array_is_refused(sanitized, tmp_path):
    run = (
        "run",
        bundle_of(tmp_path, identity("float32", (2,))),
        *input_options(tmp_path, {"x": np.zeros(2)}),
    )
    whole = (tmp_path / "input0.npy").read_bytes()
    for length in (0, 7, 9, 40, 128, len(whole) - 1):
        (tmp_path / "input0.npy").write_bytes(whole[:length])
        assert "input0.npy" in refusal(sanitized, *run, driver=False)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "needs a command"),
        ("walk", "is not a command"),
        ("run", "needs a bundle"),
        ("run absent.rfz", "cannot be read"),
        ("run .", "not a Ridgefuse bundle"),
        ("describe --zeros", "was not expected"),
        ("run model.rfz", "no array was given for the input 'x'"),
        ("run model.rfz --input", "needs a value"),
        ("run model.rfz --input z=z.npy", "It has 'x'."),
        ("run model.rfz --input x=absent.npy", "cannot be read"),
        ("run model.rfz --input x=a.npy --input x=b.npy", "given twice"),
        ("run model.rfz --zeros --runs 3", "needs --timings"),
        ("run model.rfz --zeros --timings t.json --runs 0", "number of runs"),
        ("run model.rfz --zeros --timings t.json --runs 2x", "number of runs"),
        ("run model.rfz --zeros --timings absent/t.json", "cannot be written"),
        ("run model.rfz --zeros --timings pipe", "not a regular file"),
        ("run model.rfz --zeros -o model.rfz", "not a folder"),
    ],
)
def test_misuse_is_refused_before_a_device_is_opened(sanitized, tmp_path, monkeypatch, words, complaint):
    bundle_of(tmp_path, identity("float32", (2,)))
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.chdir(tmp_path)
    assert complaint in refusal(sanitized, *words.split(), driver=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.rfz", "pipe"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("run model.rfz --zeros --timings model.rfz", "which this command reads"),
        ("run model.rfz --zeros --timings sub/../link.rfz", "which this command reads"),
        ("run link.rfz --zeros --timings hard.json", "which this command reads"),
        ("run model.rfz --input x=y.npy --timings y.npy", "which this command reads"),
        ("run model.rfz --input x=y.npy -o .", "which this command reads"),
        ("run model.rfz --input x=link.npy -o sub/..", "which this command reads"),
        ("run model.rfz --zeros --timings y.npy", "is not a file of timings"),
        ("run model.rfz --zeros --timings target.json", "is not a file of timings"),
        ("run model.rfz --zeros --timings device.json", "is not a file of timings"),
        ("run model.rfz --zeros -o sub", "is not a .npy file"),
        ("run model.rfz --zeros -o empty --timings sub/../empty/y.npy", "where an output goes"),
        ("run model.rfz --zeros --cache y.npy", "is not a pipeline cache"),
        ("run model.rfz --zeros --cache new --timings ./new", "where an output goes"),
        ("describe -o model.rfz", "is not a device's description"),
        ("describe -o target.json", "is not a device's description"),
    ],
)
def test_no_output_destroys_a_file(sanitized, tmp_path, monkeypatch, words, complaint):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    monkeypatch.chdir(tmp_path)
    bundle = bundle_of(tmp_path, identity("float32", (2,)))
    np.save("y.npy", np.ones(2))
    (tmp_path / "empty").mkdir()
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "y.npy").write_text("notes")
    (tmp_path / "target.json").write_text('{"format": 1, "device": {}, "roofs": {}}')
    (tmp_path / "device.json").write_text('{"format": 1, "device": {}}')
    (tmp_path / "link.rfz").symlink_to(bundle)
    (tmp_path / "link.npy").symlink_to("y.npy")
    (tmp_path / "hard.json").hardlink_to(bundle)
    before = contents()
    assert complaint in refusal(sanitized, *words.split(), driver=False)
    assert contents() == before


@pytest.mark.device
def test_an_output_replaces_an_empty_file_or_one_of_its_own_kind(runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bundle_of(tmp_path, identity("float32", (2,)))
    (tmp_path / "t.json").touch()
    for words in ("run model.rfz --zeros -o . --timings t.json --runs 1", "describe -o device.json") * 2:
        assert call(runner, *words.split()).returncode == 0
    assert np.load("y.npy").tolist() == [0, 0]


def test_help_and_a_missing_driver(sanitized):
    assert "--timings" in call(sanitized, "--help", driver=False).stdout
    assert "no Vulkan driver" in refusal(sanitized, "describe", code=3, driver=False)


@pytest.mark.device
def test_zeros_stand_in_for_inputs_that_were_not_given(runner, tmp_path):
    assert outputs_of(runner, bundle_of(tmp_path, identity("int64", (2,))), {}, "--zeros")["y"].tolist() == [
        0,
        0,
    ]


@pytest.mark.device
def test_any_name_stays_inside_the_folder_and_apart_from_the_others(sanitized, tmp_path):
    names = {
        "present.0.key": "present.0.key",
        "../escape": "___escape@1",
        "y": "y",
        "Y": "Y@3",
        "": "@4",
        "..": "__@5",
        "a\\b:c": "a_b_c@6",
        "NUL.x": "NUL_x@7",
        "y" * 300: "y" * 100 + "@8",
        "\x1b[2J%n\x9b": "__2J_n__@9",
        "Y@3": "Y_3@10",
        f"{tmp_path}/absolute": None,
    }
    bundle = bundle_of(tmp_path, identity("int32", (1,), ("a=b",), names))
    (tmp_path / "outputs").mkdir()
    (tmp_path / "outputs" / "y.npy").symlink_to(tmp_path / "linked")
    outputs = outputs_of(sanitized, bundle, {"a=b": np.array([7])})
    assert len(outputs) == len(names) and set(outputs) > set(names.values()) - {None}
    assert all(value.tolist() == [7] for value in outputs.values())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["input0.npy", "model.rfz", "outputs"]
    assert "?[2J%n?: int32 [1]\n" in call(sanitized, "run", bundle, "--zeros").stdout
