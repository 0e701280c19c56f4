import json

import msgspec
import pytest
from msgspec.structs import replace

from ridgefuse.errors import InputError
from ridgefuse.measure.calibration.via_runner.files import read_device
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.schema import FORMAT, KERNELS_VERSION, Calibration
from ridgefuse.target.store import (
    builtin_names,
    generic_target,
    resolve_target,
    save_target,
    store_target,
    stored_problems,
    stored_target,
    stored_targets,
)

FIGURES = {"units": 20, "lanes_per_unit": 128, "clock_mhz": 1500, "memory_gb_per_s": 200}
CALIBRATION = {
    "kernels_version": KERNELS_VERSION,
    "quick": False,
    "reference_ms": 1.0,
    "curves": {"bandwidth": [[1.0, 2.5]]},
}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RIDGEFUSE_CACHE", str(tmp_path / "cache"))


def card(version="1", name="Card", driver="maker"):
    return DeviceInfo(Identity(name, "discrete", 1, 2, driver, version))


def calibrated(info, created="2026-01-01", name="mine"):
    calibration = msgspec.convert(CALIBRATION | {"created": created}, Calibration)
    return replace(generic_target(info), name=name, calibration=calibration)


def written(tmp_path, content):
    path = tmp_path / "card.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


@pytest.mark.parametrize("name", builtin_names())
def test_a_saved_target_reads_back_equal(tmp_path, name):
    save_target(resolve_target(name.upper()), tmp_path / "saved")
    assert resolve_target(str(tmp_path / "saved")) == resolve_target(name)


def test_a_few_figures_make_a_target_named_after_its_file(tmp_path):
    target = resolve_target(written(tmp_path, FIGURES))
    assert (target.name, target.calibrated) == ("card", False)
    assert target.roofs.flops_per_second["fp32"] == 7.68e12


def test_gflops_may_stand_for_the_clock(tmp_path):
    by_clock = resolve_target(written(tmp_path, FIGURES))
    assert resolve_target(written(tmp_path, FIGURES | {"clock_mhz": None, "fp32_gflops": 7680})) == by_clock


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_files_as_editors_save_them(tmp_path, encoding):
    fields = FIGURES | {"name": "größe", "units": 20.0}
    text = json.dumps(fields, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    target = resolve_target(written(tmp_path, text.encode(encoding)))
    assert (target.name, target.machine.units) == ("größe", 20)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FIGURES | {"cache": 4}, "unknown field `cache`.*cache_mb"),
        (FIGURES | {"limits": {"threads": 4}}, "unknown field `threads`"),
        (FIGURES | {"name": "two\nlines"}, "control characters"),
        (FIGURES | {"units": 0}, "units"),
        (FIGURES | {"units": "20"}, "units"),
        (FIGURES | {"clock_mhz": 1.5}, "clock_mhz"),
        (FIGURES | {"clock_mhz": None}, "give `clock_mhz` or `fp32_gflops`"),
        (FIGURES | {"fp32_gflops": 100}, "7680"),
        (FIGURES | {"base_clock_mhz": 2000}, "above the boost"),
        (FIGURES | {"features": {"subgroup_size": 64}}, "subgroup_size"),
        (FIGURES | {"cache_mb": float("nan")}, "not a finite number"),
        (FIGURES | {"format": FORMAT + 1, "novelty": 1}, "Upgrade"),
        ({"units": 4}, "missing required field `lanes_per_unit`"),
        ({"name": "cut", "roofs": {}}, "ridgefuse calibrate"),
        ([FIGURES], "one JSON object"),
        (b'{"units": 1, "units": 2}', "'units' appears twice"),
        (b'{"units": 1', "not valid JSON.*line 1"),
        (b"", "is empty"),
        (b'{"units": 1,}', "no comma before"),
        (b"// mine\n{}", "no comments"),
        (b'{"name": "gr\xf6\xdfe"}', "UTF-8"),
        (b"[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"card.json.*{cause}"):
        resolve_target(written(tmp_path, content))


def test_a_target_with_no_fp32_roof_is_refused(tmp_path):
    fields = msgspec.to_builtins(resolve_target("t4"))
    fields["roofs"]["flops_per_second"] = {}
    with pytest.raises(InputError, match="no fp32 rate"):
        resolve_target(written(tmp_path, fields))


def test_an_unknown_name_lists_the_known_ones():
    store_target(calibrated(card()))
    with pytest.raises(InputError, match=r"'h10'.*h100.*portable, mine"):
        resolve_target("h10")


def test_a_missing_file_or_a_folder_cannot_be_read(tmp_path):
    for spec in ("absent.json", tmp_path, str(tmp_path / "absent")):
        with pytest.raises(InputError, match="cannot read the target"):
            resolve_target(spec)


def test_a_stored_target_is_found_by_its_device_and_its_name():
    target = calibrated(card(name="../Card: β"))
    assert stored_target(target.device) is None
    assert store_target(target).parent.name == "targets"
    assert stored_target(target.device) == resolve_target("MINE") == target
    assert stored_target(card(name="../Card: γ")) is None
    assert stored_target(card(name="../Card: β", driver="other")) is None


def test_another_driver_version_finds_the_newest_target_stale():
    old, new = calibrated(card("1"), "2026-01-01"), calibrated(card("2"), "2026-02-01")
    store_target(new)
    store_target(old)
    assert stored_targets() == [new, old]
    assert stored_target(card("1")) == old
    assert old.staleness(card("1")) is None
    assert "version 2, not 3" in stored_target(card("3")).staleness(card("3"))


def test_a_damaged_stored_file_is_ignored_and_explained():
    path = store_target(calibrated(card()))
    path.write_bytes(path.read_bytes()[:200])
    assert stored_target(card()) is None
    [problem] = stored_problems()
    assert path.name in problem
    assert store_target(calibrated(card())) == path
    assert stored_problems() == []
    assert [kept.stat().st_size for kept in path.parent.glob("*.unread-*")] == [200]


def test_a_cache_that_cannot_be_made_says_how_to_move_it(tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert stored_targets() == []
    with pytest.raises(InputError, match="RIDGEFUSE_CACHE"):
        store_target(calibrated(card()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_runners_description_as_a_shell_saves_it(tmp_path, encoding):
    text = msgspec.json.encode({"format": 1, "device": card()}).decode()
    assert read_device(written(tmp_path, text.encode(encoding))) == card()
