"""What the runner must decide for itself, on the cases that Python is tested on. No device is used."""

import json
import struct
import subprocess
from graphlib import TopologicalSorter

import msgspec
import pytest
from msgspec.structs import replace

from ridgefuse.engine.choice import chosen_for
from ridgefuse.engine.compiled import Compiled
from ridgefuse.ir.manifest import Image, Requirements
from ridgefuse.target.device import DeviceInfo, Features, Identity
from tests.runner.build import ROOT
from tests.runner.calls import bundle_of_plans, call, target_of
from tests.runtime.cases import CLOCK_CASES, FITS, LIMIT_CASES, MINIMUM, TIME_CASES

NO_CODE = struct.pack("<6I", 0x07230203, 0, 0, 0, 0, 1 << 16)


def image(manifest):
    count = len(manifest.shaders)
    return Image(manifest, ("",) * count, (NO_CODE,) * count, None)


@pytest.fixture
def decide(sanitized):
    return lambda *words: call(sanitized.with_name("decide"), *words, driver=False)


def judged(decide, readings, count, confirmed=False):
    document = msgspec.to_builtins(readings)
    for reading in document["readings"]:
        reading["stamps"] = list(map(str, reading["stamps"]))
    return list(map(float, decide("times", json.dumps(document), count, int(confirmed)).stdout.split()))


@pytest.mark.parametrize(("readings", "before", "believed", "after"), CLOCK_CASES)
def test_which_stamps_are_believed(decide, readings, before, believed, after):
    assert judged(decide, readings, 4, before)[:2] == [believed, after]


@pytest.mark.parametrize(("readings", "expected"), TIME_CASES)
def test_times_from_readings(decide, readings, expected):
    assert judged(decide, readings, len(expected))[2:] == pytest.approx(expected)


@pytest.mark.parametrize(("manifest", "info", "cause"), LIMIT_CASES)
def test_each_cause_is_named(decide, tmp_path, manifest, info, cause):
    bundle = bundle_of_plans(tmp_path, (image(manifest), target_of(info)))
    done = decide("plans", msgspec.json.encode(info).decode(), bundle)
    assert cause in done.stderr if cause else done.returncode == 0


def gpu(name, kind, subgroup_size, **features):
    return DeviceInfo(Identity(name, kind), features=Features(subgroup_size, **features))


# Each with the features that its plans use.
PLANNED = {
    "portable": (MINIMUM, ()),
    "cpu": (gpu("cpu", "software", 8), ("int64",)),
    "phone": (gpu("phone", "integrated", 16), ()),
    "better phone": (gpu("better phone", "integrated", 16), ("float16",)),
    "wide phone": (gpu("wide phone", "integrated", 64), ()),
    "card": (gpu("card", "discrete", 32), ("float16", "int64")),
}


@pytest.mark.parametrize(
    ("info", "chosen"),
    [
        (gpu("phone", "integrated", 16, float16=True), "phone"),
        (gpu("new", "integrated", 16, float16=True), "better phone"),
        (gpu("new", "integrated", 16), "phone"),
        (gpu("new", "integrated", 64, float16=True), "wide phone"),
        (gpu("new", "discrete", 64, float16=True, int64=True), "card"),
        (gpu("card", "discrete", 32), "portable"),
        (gpu("new", "software", 4, int64=True), "cpu"),
        (gpu("new", "software", 16, float16=True), "portable"),
    ],
)
def test_both_choose_one_target(decide, tmp_path, info, chosen):
    plans = [
        (image(replace(FITS, requires=Requirements(features))), target_of(planned, name))
        for name, (planned, features) in PLANNED.items()
    ] * 2
    own = chosen_for([Compiled(each, None, target) for each, target in plans], info).plans
    assert [plan.target.name for plan in own] == [chosen] * 2
    done = decide("plans", msgspec.json.encode(info).decode(), bundle_of_plans(tmp_path, *plans))
    assert done.stdout == f"{chosen} 2"


def test_no_files_include_or_call_each_other_in_a_circle(runner):
    """Folders are layers, and the entry points lie above them all."""
    sources, layers = ROOT / "runner" / "src", ["base", "bundle", "device", "model", "frame", "src"]
    owners, wants = {}, {}
    for source in sources.rglob("*.[ch]"):
        included = [line.split('"')[1] for line in source.read_text().splitlines() if '#include "' in line]
        for header in filter(lambda path: path.exists(), map(sources.joinpath, included)):
            assert layers.index(header.parent.name) <= layers.index(source.parent.name), (source, header)
        wants[source] = {sources / name for name in included}
    for source in sources.rglob("*.c"):
        built = runner.parent / f"CMakeFiles/ridgefuse_objects.dir/src/{source.relative_to(sources)}.o"
        for name, kind, *_ in map(
            str.split, subprocess.check_output(["nm", "-gP", built], text=True).splitlines()
        ):
            if kind == "U":
                wants[source].add(name)
            else:
                owners[name] = source
    graph = {source: {owners.get(each, each) for each in wanted} for source, wanted in wants.items()}
    assert len(owners) > 100
    TopologicalSorter(graph).prepare()
