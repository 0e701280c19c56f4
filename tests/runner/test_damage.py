"""Bundles that are cut, altered, newer or inconsistent, under the sanitisers."""

import json
import zipfile
from functools import reduce
from operator import getitem

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgefuse.ir.manifest import Manifest
from tests.runner.calls import call, entries_of, indexed, outputs_of, refusal, zipped
from tests.runtime.images import X, chain

BINDING = ("dispatches", 0, "bindings", 0)


@pytest.fixture(scope="module")
def entries():
    return entries_of(chain(2)) | {"shaders/0.glsl": b"never read"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


def opening(program, bundle):
    """With no driver, a bundle that opens ends with code 3."""
    return call(program, "run", bundle, "--zeros", driver=False)


def refused(program, bundle):
    return refusal(program, "run", bundle, "--zeros", driver=False)


def with_value(entries, path, value):
    manifest = json.loads(entries["manifest.json"])
    reduce(getitem, path[:-1], manifest)[path[-1]] = value
    return indexed(entries | {"manifest.json": json.dumps(manifest).encode()})


def paths_in(value):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    return [(key, *rest) for key, member in members for rest in [(), *paths_in(member)]]


def zipped_64(folder, entries):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 100)
        return zipped(folder, entries)


def test_checksums_agree_at_every_length(sanitized, folder, entries):
    extras = {f"extra/{length}": bytes(range(length)) for length in range(130)}
    assert opening(sanitized, zipped(folder, indexed(entries | extras))).returncode == 3


@pytest.mark.device
def test_zips_64_bit_extensions_and_a_comment_are_read(sanitized, tmp_path, entries):
    bundle = zipped_64(tmp_path, indexed(entries))
    whole = bundle.read_bytes()
    assert b"PK\6\6" in whole
    bundle.write_bytes(whole[:-2] + b"\5\0hello")
    np.testing.assert_array_equal(outputs_of(sanitized, bundle, {"x": X})["y"], X + 3)


@pytest.mark.device
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("telepathy", 1),
        ("matrices", [{"m": 8, "n": 8, "k": 8, "operands": "", "accumulator": "", "telepathy": 1}]),
    ],
)
def test_an_unknown_requirement_is_refused_by_both_replayers(sanitized, folder, entries, key, value):
    changed = with_value(entries, ("requires", key), value)
    said = refusal(sanitized, "run", zipped(folder, changed), "--zeros", code=3)
    assert '"telepathy", which only a newer runner may know' in said
    with pytest.raises(msgspec.ValidationError, match="telepathy"):
        msgspec.json.decode(changed["manifest.json"], type=Manifest)


def test_a_cut_bundle_is_refused(sanitized, folder, entries):
    bundle = zipped(folder, indexed(entries))
    whole = bundle.read_bytes()
    for part in (b"", whole[:10], whole[: len(whole) // 2], whole[:-1], whole[1:], whole[:99] + whole[-600:]):
        bundle.write_bytes(part)
        assert "cut short" in refused(sanitized, bundle)


@pytest.mark.parametrize("name", ["manifest.json", "target.json", "shaders/0.spv", "shaders/0.glsl"])
def test_an_altered_or_missing_entry_is_refused(sanitized, folder, entries, name):
    whole = indexed(entries)
    altered = whole | {name: whole[name][:-1] + b" "}
    assert f"checksum of {name}" in refused(sanitized, zipped(folder, altered))
    del whole[name]
    assert f"no entry {name}" in refused(sanitized, zipped(folder, whole))


@pytest.mark.device
@pytest.mark.parametrize("staging", [False, True])
def test_altered_weights_are_refused(sanitized, tmp_path, staging):
    whole = indexed(entries_of(chain(2), staging=staging))
    whole["weights/4.bin"] = whole["weights/4.bin"][:-1] + b" "
    assert "checksum of weights/4.bin" in refusal(sanitized, "run", zipped(tmp_path, whole), "--zeros")


def test_other_formats_and_archives_are_refused(sanitized, folder, entries):
    def said(contents, **options):
        return refused(sanitized, zipped(folder, contents, **options))

    assert "format 3, from Ridgefuse 9.0, and" in said(indexed(entries, format=3, version="9.0", sha256=None))
    assert "Compile the model again" in said(indexed(entries, format=0))
    assert "no entry bundle.json" in said(entries)
    assert "not those of its index" in said(indexed(entries) | {"stowaway": b""})
    assert "not those of its index" in said(indexed(entries, sha256={}))
    assert "other than checksums" in said(indexed(entries, sha256=["a"]))
    assert "compressed" in said(indexed(entries), compression=zipfile.ZIP_DEFLATED)


@pytest.mark.parametrize(
    ("name", "change", "complaint"),
    [
        ("manifest.json", lambda data: data[:-1], "not JSON"),
        ("manifest.json", lambda data: b"[" * 100_000, "not JSON"),
        ("manifest.json", lambda data: b"[]", '"buffers" is not a list'),
        ("shaders/0.spv", lambda data: b"", "SPIR-V"),
        ("shaders/0.spv", lambda data: data[:-1], "SPIR-V"),
        ("shaders/0.spv", lambda data: data + b"\0\0\xff\xff", "SPIR-V"),
        ("weights/3.bin", lambda data: data + b"more", "larger than its buffer"),
    ],
)
def test_a_wrong_entry_with_a_right_checksum_is_refused(sanitized, folder, entries, name, change, complaint):
    assert complaint in refused(sanitized, zipped(folder, indexed(entries | {name: change(entries[name])})))


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ((*BINDING, "offset"), 256, "outside buffer 0"),
        ((*BINDING, "offset"), -256, "whole number"),
        ((*BINDING, "offset"), 2**64 - 256, "whole number"),
        ((*BINDING, "bytes"), 1028, "outside buffer 0"),
        ((*BINDING, "bytes"), 0, "no whole element"),
        ((*BINDING, "buffer"), 5, "outside buffer 5"),
        ((*BINDING, "buffer"), 2**32, "outside buffer 4294967296"),
        ((*BINDING, "view"), "image", "known name"),
        (("dispatches", 0, "bindings", 2, "offset"), 4, "no multiple of 256"),
        (("dispatches", 0, "shader"), 1, "has no shader"),
        (("dispatches", 0, "workgroups"), [1, 1], "three axes"),
        (("dispatches", 0, "workgroups", 0), 0.5, "whole number"),
        (("dispatches", 0, "pieces"), 0, "pieces"),
        (("dispatches", 0, "pieces"), 2**40, "pieces"),
        (("buffers", 2, "bytes"), 2049, "number of words"),
        (("buffers", 2, "role"), "constant", "no entry weights/2.bin"),
        (("shaders", 0, "subgroup_size"), 48, "full subgroups"),
        (("inputs", 0, "shape"), [257], "does not fit"),
        (("inputs", 0, "shape"), [2**31, 2**31], "does not fit"),
        (("inputs", 0, "shape"), [2**32, 2**32], "does not fit"),
        (("outputs", 0, "shape"), [1] * 65, "too many axes"),
        (("outputs", 0, "buffer"), 5, "does not fit"),
        (("outputs", 0, "dtype"), "complex64", "unknown type complex64"),
        (("faults",), [{"offset": 0, "message": ""}], "no word of the status buffer"),
    ],
)
def test_a_wrong_manifest_with_a_right_checksum_is_refused(
    sanitized, folder, entries, path, value, complaint
):
    assert complaint in refused(sanitized, zipped(folder, with_value(entries, path, value)))


@settings(max_examples=80)
@given(data=st.data())
def test_a_value_of_any_other_type_is_refused_wherever_it_is_read(sanitized, folder, entries, data):
    manifest = json.loads(entries["manifest.json"])
    path = data.draw(st.sampled_from(paths_in(manifest)))
    values = [None, True, -1, 1e300, "", [[]], {}]
    value = data.draw(
        st.sampled_from([v for v in values if type(v) is not type(reduce(getitem, path, manifest))])
    )
    unread = "nodes" in path
    assert opening(sanitized, zipped(folder, with_value(entries, path, value))).returncode == (
        3 if unread else 2
    )


@settings(max_examples=150)
@given(
    wide=st.booleans(), back=st.integers(1, 800), patch=st.sampled_from([b"\0", b"\1", b"\x7f", b"\xff" * 4])
)
def test_damage_to_the_zip_directory_is_refused_or_harmless(sanitized, folder, entries, wide, back, patch):
    bundle = (zipped_64 if wide else zipped)(folder, indexed(entries))
    whole = bytearray(bundle.read_bytes())
    whole[len(whole) - back : len(whole) - back + len(patch)] = patch
    bundle.write_bytes(whole)
    done = opening(sanitized, bundle)
    assert ("no Vulkan driver" if done.returncode == 3 else "model.rfz") in done.stderr
