"""Probes on the real device, and on devices that say one thing and do another."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from ridgefuse.codegen.glsl.compiler import compile_glsl, compiler_supports
from ridgefuse.errors import DeviceError
from ridgefuse.runtime import probes
from ridgefuse.runtime.loader import OutOfMemoryError, vk
from ridgefuse.runtime.physical import PhysicalDevice
from ridgefuse.target.device import DeviceInfo, Features, Identity, Limits
from tests.runtime.test_device import OPEN, python

# Each shipped shader's source, and what is defined in it.
SOURCES = {
    "probe_loop": ("probe_loop", ""),
    "probe_subgroup": ("probe_subgroup", ""),
    "probe_shuffle": ("probe_subgroup", "SHUFFLE"),
    "probe_matrix_float16": ("probe_matrix", ""),
    "probe_matrix_int8": ("probe_matrix", "BYTES"),
}


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("RIDGEFUSE_CACHE", str(tmp_path))


def from_sources(device, monkeypatch, old="", new=""):
    """What the probes find if they are compiled now, with `old` replaced as a faulty driver might."""
    shipped = probes.shipped

    def compiled(file_name):
        name, defined = SOURCES[file_name.removesuffix(".spv")]
        if name == "probe_matrix" and not compiler_supports("GL_KHR_cooperative_matrix"):
            return shipped(file_name)
        source = shipped(f"{name}.glsl").decode().replace(old, new)
        return compile_glsl([source.replace("\n", f"\n#define {defined or 'PLAIN'}\n", 1)])[0]

    monkeypatch.setattr(probes, "shipped", compiled)
    return probes.probed(device._context.physical.claimed, b"", device._load)


def with_matrices(device):
    if not (device.info.features.matrices and compiler_supports("GL_KHR_cooperative_matrix")):
        pytest.skip("there are no cooperative matrices")
    return device._context.physical.claimed


def test_subgroups_that_are_not_full_fail_the_probe():
    index = np.arange(128)
    full = np.stack([np.full(128, 32), np.full(128, 4), index % 4, index // 4], axis=1)
    narrower_than_claimed = np.stack([np.full(128, 32), np.full(128, 16), index // 8, index % 8], axis=1)
    assert probes.are_full(full, 32)
    assert not probes.are_full(narrower_than_claimed, 32)


@pytest.mark.parametrize(
    ("full", "shuffling", "subgroups", "expected"),
    [
        ({8, 16, 32}, {8, 16, 32}, 64, (32, (8, 16, 32), True)),
        ({8, 16, 32}, {8, 16, 32}, 8, (32, (16, 32), True)),
        ({8, 16}, {8, 16, 32}, 64, (16, (8, 16), True)),
        ({8, 16, 32}, {16}, 64, (16, (), True)),
        ({8, 16, 32}, (), 64, (32, (8, 16, 32), False)),
        ((), {8, 16, 32}, 64, (0, (), False)),
    ],
)
def test_each_size_is_probed(full, shuffling, subgroups, expected):
    def load(image):
        size, index = image.manifest.shaders[0].subgroup_size, np.arange(128)
        words = [0, 1000, 0]
        if size:
            real = size if size in full else 4
            words = np.stack(
                np.broadcast_arrays(size, 128 // size, *divmod(index, real), size in shuffling), 1
            )
        return nullcontext(SimpleNamespace(run=lambda _: {"words": words}))

    claimed = Features(32, (8, 16, 32), subgroup_shuffle=True, subgroup_arithmetic=True)
    found = probes.probed(DeviceInfo(Identity("x"), Limits(subgroups=subgroups), claimed), b"", load).features
    assert (found.subgroup_size, found.subgroup_sizes, found.subgroup_shuffle) == expected
    assert found.subgroup_arithmetic == found.subgroup_shuffle


@pytest.mark.device
def test_size_control_offers_every_power_of_two(device):
    real = device._context.physical
    physical = PhysicalDevice(real.instance, real.handle)
    physical.enabled = real.enabled | {"subgroupSizeControl"}
    physical._size_control = SimpleNamespace(
        minSubgroupSize=real.subgroup_size // 2,
        maxSubgroupSize=real.subgroup_size * 2,
        maxComputeWorkgroupSubgroups=16,
        requiredSubgroupSizeStages=vk.VK_SHADER_STAGE_COMPUTE_BIT,
    )
    size, claimed = real.subgroup_size, physical.claimed
    assert claimed.features.subgroup_sizes == (size // 2, size, 2 * size)
    assert claimed.limits.subgroups == 16 and claimed.limits.invocations <= 16 * size


@pytest.mark.device
def test_probes_need_no_compiler(device, tmp_path):
    assert python(OPEN, PATH=str(tmp_path)).startswith(str(device.info))


@pytest.mark.device
def test_probes_are_cached(device):
    physical = device._context.physical
    first = probes.probed(physical.claimed, physical.fingerprint, device._load)
    assert probes.probed(physical.claimed, physical.fingerprint, load=None) == first == device.info


@pytest.mark.device
def test_shipped_probes_behave_as_their_sources(device, monkeypatch):
    expected = device.info
    assert from_sources(device, monkeypatch) == expected


@pytest.mark.device
def test_a_software_driver_passes_them_all(device):
    if device.identity.kind != "software":
        pytest.skip("a GPU's driver may rightly fail one")
    assert device.info.features == device._context.physical.claimed.features


@pytest.mark.device
def test_wrong_shuffles_are_found(device, monkeypatch):
    size = device.info.features.subgroup_size
    found = from_sources(device, monkeypatch, "CHECK(subgroupShuffleXor,", "CHECK(subgroupShuffle,").features
    assert (found.subgroup_size, found.subgroup_shuffle, found.matrices) == (size, False, ())


@pytest.mark.device
@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("LayoutColumnMajor", "LayoutRowMajor", []),
        ("TOTAL(SUM(0))", "TOTAL(SUM(1))", ["float16"]),  # within the tolerance of floats alone
    ],
)
def test_wrong_matrices_are_dropped(device, monkeypatch, old, new, kept):
    with_matrices(device)
    assert [shape.operands for shape in from_sources(device, monkeypatch, old, new).features.matrices] == kept


@pytest.mark.device
def test_matrices_that_do_not_compile_are_dropped_but_a_lack_of_memory_is_not_remembered(device):
    claimed = with_matrices(device)

    def failing(error):
        def load(image):
            if b"cooperative_matrix" in image.spirv[0]:
                raise error
            return device._load(image)

        return load

    with pytest.raises(OutOfMemoryError):
        probes.probed(claimed, b"", failing(OutOfMemoryError()))
    found = probes.probed(claimed, b"", failing(DeviceError())).features
    assert not found.matrices
    assert replace(found, cooperative_matrix=()) == replace(claimed.features, cooperative_matrix=())
