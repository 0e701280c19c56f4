"""Frames: typed bindings, the application's buffers and commands, and runs in flight."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ridgefuse.ir.manifest import Binding, If, Repeat, Requirements
from tests.runner.calls import bundle_of_plans, target_of
from tests.runner.session import ADDRESS, DESTINATION, SOURCE, STORAGE, Refused
from tests.runtime import images
from tests.runtime.images import X, chain, passing, stepped, stepped_inputs

pytestmark = pytest.mark.device
both_paths = pytest.mark.parametrize(("staging", "quirks"), [(False, ()), (True, ("incoherent",))])


@both_paths
def test_each_type_crosses_in_its_own_width(c, load, staging):
    for dtype in ("uint8", "bool", "float16", "int64", "float64", "bfloat16"):
        x = (np.arange(15).reshape(3, 5) * (2**40 if dtype == "int64" else 1)).astype(dtype)
        load(passing(dtype, x.shape, stored=dtype))
        c.feed(x=x)
        y, before = c.output("y", x.shape, dtype), int(c("copied_bytes"))
        c("run")
        assert_array_equal(y(), x, strict=True)
        assert int(c("copied_bytes")) - before == staging * 2 * (x.nbytes + 6)


def test_words_keep_their_meaning_whatever_the_width(c, load):
    for dtype, words in (
        ("uint8", np.int32([0, 255, 7])),
        ("int64", np.int32([-5, 0, 9])),
        ("float16", X[:3] / 4),
    ):
        load(passing(dtype, (3,), stored=dtype))
        c("words", c.memory(words), y := c.memory(0 * words))
        assert_array_equal(c.read(y, words.dtype), words)
    load(passing("uint8", (3,), stored="uint8"))
    with pytest.raises(Refused, match="'x' holds 256, which does not fit in uint8"):
        c("words", c.memory(np.int32([0, 256, 7])), y)


def test_a_wrong_binding_is_refused_and_the_right_one_stays(c, load):
    model = load(chain())
    with pytest.raises(Refused, match="no array was given for the input 'x'"):
        c("run")
    c.feed(x=X)
    y, host, buffer = c.output("y", X.shape), c.memory(X), c.memory(X, STORAGE)
    for words, complaint in [
        (("input", "x", "uint8", host, 0, 1024), "input: input 'x' must be float32, but was given uint8"),
        (("input", "x", "float", host, 0, 1024), "must be float32, but was given float$"),
        (
            ("input", "x", "float32", host, 0, 256),
            r"is float32 \[256\], which is 1024 bytes, but was given 256",
        ),
        (("output", "y", "float32", host, 0, 1020), "output 'y' .* but was given 1020"),
        (("input", "x", "float32", buffer, 0, 512), "but was given 512"),
        (("output", "y", "int32", buffer, 0, 1024), "must be float32"),
        (("input", "x", "float32", c.slot(), 0, 1024), "null pointer"),
        (("input", "y", "float32", host, 0, 1024), "no input named 'y'. It has 'x'."),
        (("set_shape", "x", 16, 16), "has 1 axes, but was given 2"),
        (("unbind", "z"), "no input or output named 'z'"),
        (("finish",), "no run to finish"),
        (("frame", model, 8), "no frame 8"),
    ]:
        with pytest.raises(Refused, match=complaint):
            c(*words)
    c("frame", model, 0)
    c("run")
    assert_array_equal(y(), X + 6)


@pytest.mark.parametrize(
    ("usage", "offset", "copies"),
    [
        (STORAGE, 0, 0),
        (STORAGE, 512, 0),
        (STORAGE | SOURCE | DESTINATION, 4, 2),
        (SOURCE | DESTINATION, 0, 2),
    ],
)
def test_the_applications_buffers_are_used_in_place_where_they_can_be(c, load, usage, offset, copies):
    load(chain())
    for x in (X, -X):
        c.bind("input", "x", x, usage, offset)
        y, before = c.bind("output", "y", 0 * X, usage, offset), int(c("copied_bytes"))
        c("run")
        assert_array_equal(c.read(y), np.pad(x + 6, (offset // 4, 0)))
        assert int(c("copied_bytes")) - before == copies * X.nbytes
    c.bind("input", "x", X, DESTINATION)
    with pytest.raises(Refused, match="Create it with VK_BUFFER_USAGE_TRANSFER_SRC_BIT"):
        c("run")


def test_a_buffer_is_reached_by_its_address(c, load, device):
    if not device.info.features.device_address:
        pytest.skip("the device has no addresses")
    source = """#version 450
    #extension GL_EXT_buffer_reference : require
    layout(local_size_x = 64) in;
    layout(buffer_reference, buffer_reference_align = 16) readonly buffer F { float at[]; };
    layout(push_constant) uniform Addresses { F x; };
    layout(binding = 0) writeonly buffer Y { float y[]; };
    void main() { y[gl_GlobalInvocationID.x] = -x.at[gl_GlobalInvocationID.x]; }"""
    manifest = chain(1).manifest
    bindings = (Binding(0, 0, X.nbytes, "address"), Binding(1, 0, X.nbytes, written=True))
    dispatch = msgspec.structs.replace(manifest.dispatches[0], bindings=bindings)
    load(images.image_of(msgspec.structs.replace(manifest, dispatches=(dispatch,)), [source], {3: X}))
    c.bind("input", "x", X, ADDRESS, 256)
    y = c.output("y", X.shape)
    c("run")
    assert_array_equal(y(), -X)


def test_one_buffer_may_be_an_input_and_an_output(c, load):
    load(chain(1))
    both = c.memory(np.concatenate([X, 0 * X[:64]]), STORAGE | SOURCE)
    c("input", "x", "float32", both, 0, X.nbytes)
    c("output", "y", "float32", both, 256, X.nbytes)
    c("run")
    assert_array_equal(c.read(both)[64:], X + 1)
    with pytest.raises(Refused, match="no output may overwrite the input 'x'"):
        c("time")


@both_paths
def test_two_frames_are_in_flight_and_follow_semaphores(c, load):
    model, between, semaphore = load(chain(submit=True)), c.memory(0 * X, STORAGE), c.slot()
    c.feed(x=X)
    c("output", "y", "float32", between, 0, X.nbytes)
    c("submit_with", "", semaphore)
    for words in (("run",), ("submit",), ("unbind", "x"), ("set_shape", "x", 256)):
        with pytest.raises(Refused, match="Call rf_frame_finish first"):
            c(*words)
    c("frame", model, 1)
    c("input", "x", "float32", between, 0, X.nbytes)
    y = c.output("y", X.shape)
    c("submit_with", semaphore, "")
    c("finish")
    assert_array_equal(y(), X + 12)
    c("submit")  # closing waits for both


@both_paths
def test_recorded_commands_are_replayed_on_new_contents(c, load):
    load(chain(pieces=2))
    x, y = c.bind("input", "x", X, STORAGE), c.output("y", X.shape)
    c("record")
    for values in (X, 2 * X):
        c("write", x, values.tobytes().hex())
        c("replay")
        assert_array_equal(y(), values + 6)


def test_only_steps_that_the_host_need_not_read_are_recorded(c, load):
    load(stepped(Repeat(9, (images.INCREMENT,), images.LENGTH), Repeat(2, (images.DOUBLE,))))
    c.feed(**stepped_inputs(0, 5))
    y = c.output("y", (), np.int32)
    c("record")
    c("replay")
    assert y() == 20

    load(stepped(If(images.ODD, (images.DOUBLE,), ())))
    c.feed(**stepped_inputs(1))
    for way in ("record", "submit"):
        with pytest.raises(Refused, match=r"must read the branch around 'double' .* Use rf_frame_run"):
            c(way)
    c("run")


def test_the_best_target_is_named_and_none_is_an_error(c, device, tmp_path):
    def needing(feature):
        manifest = msgspec.structs.replace(chain().manifest, requires=Requirements((feature,)))
        return replace(chain(), manifest=manifest), target_of(device.info, f"with {feature}")

    plans = needing("telepathy"), (chain(), target_of(device.info, "plain")), needing("foresight")
    c.load(bundle_of_plans(tmp_path, *plans, metadata={"names": "{0: 'caf\u00e9'}"}))
    assert (c("target"), c("metadata", "names"), c("metadata", "x")) == ("plain", "{0: 'caf\u00e9'}", "NULL")
    with pytest.raises(
        Refused, match=r"device: this bundle cannot run on .*'with telepathy'.*'with foresight'"
    ):
        c.load(bundle_of_plans(tmp_path, *plans[::2]))


def test_memory_that_holds_no_whole_bundle_is_refused(c, device, tmp_path):
    whole = bundle_of_plans(tmp_path, (chain(), target_of(device.info))).read_bytes()
    for part in (b"", whole[:21], whole[:-1], whole[-900:]):
        with pytest.raises(Refused, match="bundle: the memory that was given is not a Ridgefuse bundle"):
            c("load", c.device, c.memory(part))


def test_a_damaged_cache_is_refused_and_the_device_goes_on(c, load):
    load(chain())
    saved = bytes.fromhex(c("save_cache", c.device))
    c("load_cache", c.device, c.memory(saved))
    for damaged in (b"", saved[:-1], saved[1:], saved + b"\0", saved[:-1] + bytes([saved[-1] ^ 1])):
        with pytest.raises(Refused, match="input: the pipeline cache is cut short, altered"):
            c("load_cache", c.device, c.memory(damaged))
    load(chain())
    c.feed(x=X)
    y = c.output("y", X.shape)
    c("run")
    assert_array_equal(y(), X + 6)
