import dataclasses
import json
import zipfile

import msgspec
import numpy as np
import pytest

import ridgefuse as rf
from ridgefuse.engine.bundle import read_bundle, write_bundle
from ridgefuse.files import cache
from tests.api import tiny

pytestmark = pytest.mark.device


@pytest.fixture
def bundle(tmp_path):
    rf.compile(tiny.dense()).save(tmp_path / "m.rfz")
    return tmp_path / "m.rfz"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            if (new := change(name, data)) is not None:
                archive.writestr(name, new)


def forbid_planning(monkeypatch):
    monkeypatch.setattr("ridgefuse.passes.pipeline.make_plan", lambda *_: pytest.fail("it planned"))


def check(model):
    np.testing.assert_allclose(model.run(tiny.rows())["y"], tiny.dense_result(tiny.rows()), atol=1e-5)


def test_a_bundle_runs_with_no_planner_and_no_shader_compiler(bundle, monkeypatch):
    forbid_planning(monkeypatch)
    monkeypatch.setenv("PATH", "")
    model = rf.open(bundle)
    check(model)
    with pytest.raises(rf.InputError, match=r"shape \[2, 8\]"):
        model.run(tiny.rows(1))


def test_bundles_are_uncompressed_and_repeat_byte_for_byte(bundle, tmp_path):
    first = bundle.read_bytes()
    rf.compile(tiny.dense()).save(tmp_path / "again.rfz")
    rf.open(bundle).save(bundle)
    assert first == bundle.read_bytes() == (tmp_path / "again.rfz").read_bytes()
    with zipfile.ZipFile(bundle) as archive:
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}


@pytest.mark.parametrize("suffix", [".bin", ".spv", "manifest.json"])
@pytest.mark.parametrize("change", [lambda data: data[:-1] + b" ", lambda data: None])
def test_an_altered_or_missing_entry_is_refused(bundle, suffix, change):
    rewrite(bundle, lambda name, data: change(data) if name.endswith(suffix) else data)
    with pytest.raises(rf.ModelError, match="altered"):
        rf.open(bundle)


def test_a_cut_or_damaged_file_is_refused_or_unchanged(bundle):
    whole, manifest = bundle.read_bytes(), read_bundle(bundle)[0].image.manifest
    for length in (0, 10, len(whole) // 2, len(whole) - 1):
        bundle.write_bytes(whole[:length])
        with pytest.raises(rf.ModelError, match="cut short"):
            read_bundle(bundle)
    for place in range(len(whole) - 500, len(whole), 3):  # the archive's own directory
        bundle.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        try:
            assert read_bundle(bundle)[0].image.manifest == manifest
        except rf.ModelError as error:
            assert "altered" in str(error)


def test_plans_share_their_weights_and_shaders_and_keep_the_metadata(tmp_path):
    model = tiny.dense()
    model.metadata_props.add(key="names", value="cat, dög")
    rf.compile(model, "portable").save(tmp_path / "one.rfz")
    (plan,) = read_bundle(tmp_path / "one.rfz")
    other = dataclasses.replace(plan, target=msgspec.structs.replace(plan.target, name="other"))
    write_bundle([plan, other, plan], tmp_path / "three.rfz")

    def shared(path):
        with zipfile.ZipFile(path) as archive:
            return [name for name in archive.namelist() if name.startswith(("shaders/", "weights/"))]

    assert shared(tmp_path / "three.rfz") == shared(tmp_path / "one.rfz")
    opened = rf.open(tmp_path / "three.rfz")
    check(opened)
    assert opened.metadata == {"names": "cat, dög"} and opened.target.name == "portable"
    opened.save(tmp_path / "again.rfz")
    assert (tmp_path / "again.rfz").read_bytes() == (tmp_path / "three.rfz").read_bytes()


def test_a_newer_format_is_refused(bundle):
    newer = json.dumps({"format": 99, "version": "9.0"})
    rewrite(bundle, lambda name, data: newer if name == "bundle.json" else data)
    with pytest.raises(rf.ModelError, match="Upgrade"):
        rf.open(bundle)


def test_a_warm_compile_plans_nothing(own_cache, tmp_path, monkeypatch):
    path = tiny.saved(tiny.dense(), tmp_path)
    rf.compile(path).close()
    forbid_planning(monkeypatch)
    model = rf.compile(path)
    check(model)
    model.save(tmp_path / "m.rfz")
    check(rf.open(tmp_path / "m.rfz"))


def test_only_paths_are_cached_and_each_change_has_its_own_entry(own_cache, tmp_path):
    rf.compile(tiny.dense())
    assert not (own_cache / "plans").exists()
    path = tiny.saved(tiny.dense(), tmp_path)
    rf.compile(path)
    rf.compile(path, layout="plain")
    rf.compile(tiny.saved(tiny.dense(relu_name="other"), tmp_path))
    assert len(list((own_cache / "plans").iterdir())) == 3


@pytest.mark.parametrize("shelf", ["plans", "weights"])
@pytest.mark.parametrize("harm", [lambda entry: entry.write_bytes(bytes(99)), lambda entry: entry.unlink()])
def test_a_damaged_or_missing_entry_is_rebuilt(own_cache, tmp_path, shelf, harm):
    path = tiny.saved(tiny.dense(), tmp_path)
    rf.compile(path).close()
    (entry,) = (own_cache / shelf).iterdir()
    whole = entry.read_bytes()
    harm(entry)
    check(rf.compile(path))
    assert entry.read_bytes() == whole


def test_the_oldest_entry_goes_when_the_cache_is_full(own_cache, tmp_path, monkeypatch):
    path = tiny.saved(tiny.dense(), tmp_path)
    first = rf.compile(path)
    (oldest,) = (own_cache / "plans").iterdir()
    monkeypatch.setattr(cache, "LIMIT_BYTES", oldest.stat().st_size * 3 // 2)
    monkeypatch.setattr(cache, "_room_bytes", {})
    rf.compile(path, layout="plain")
    assert not oldest.exists() and len(list((own_cache / "plans").iterdir())) == 1
    for entry in (own_cache / "weights").iterdir():
        entry.unlink()
    first.save(tmp_path / "m.rfz")
    check(rf.open(tmp_path / "m.rfz"))


def test_a_cache_that_cannot_be_written_is_no_error(own_cache, tmp_path):
    own_cache.write_text("a file, not a folder")
    check(rf.compile(tiny.saved(tiny.dense(), tmp_path)))
