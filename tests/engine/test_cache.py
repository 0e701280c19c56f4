import os

import numpy as np
import onnx
import pytest

import ridgefuse as rf
from ridgefuse.files import cache, read_cached, write_cached
from tests.api import tiny


@pytest.mark.device
def test_weights_of_the_same_size_and_date_are_told_apart(own_cache, tmp_path):
    path, data, x = tmp_path / "m.onnx", tmp_path / "m.data", tiny.rows()
    onnx.save(tiny.dense(), path, save_as_external_data=True, location=data.name, size_threshold=0)
    models = []  # they stay open, since a device shares constants by key too
    for factor in (1, 2):
        data.write_bytes((factor * tiny.WEIGHTS).tobytes())
        os.utime(data, ns=(0, 0))
        models.append(rf.compile(path))
    for factor, model in enumerate(models, start=1):
        np.testing.assert_allclose(model.run(x)["y"], factor * tiny.dense_result(x), atol=1e-5)
    data.write_bytes(tiny.WEIGHTS.tobytes())
    rf.compile(path).close()
    assert len(list((own_cache / "plans").iterdir())) == 2


def test_all_entries_share_one_cap_and_other_files_stay(own_cache, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 100_000)
    others = [own_cache / name for name in ("targets/" + "0" * 32, "pipelines/train.py", "plans/mine.rfz")]
    for path in others:
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(200_000))
        os.utime(path, (0, 0))
    keys = [(("spirv", "pipelines", "probes")[n % 3], f"{n:064x}") for n in range(40)]
    for age, key in enumerate(keys):
        write_cached(*key, bytes(10_000))
        os.utime(own_cache.joinpath(*key), (age, age))
        assert read_cached(*keys[0])
    assert [key for key in keys if read_cached(*key)] == [keys[0], *keys[-8:]]
    assert all(path.exists() for path in others)


@pytest.mark.device
def test_ranges_share_one_copy_of_the_weights_in_whatever_order_shapes_come(own_cache, tmp_path):
    weights = np.random.default_rng(0).standard_normal((192, 1536), np.float32)
    ports = {"x": ("float32", ["n", 192])}, {"y": ("float32", ["n", 1536])}
    path = tiny.saved(tiny.model([tiny.node("MatMul", "x w", "y")], *ports, w=weights), tmp_path)

    def run(*sizes):
        with rf.compile(path) as model:
            for rows in sizes:
                x = np.random.default_rng(rows).standard_normal((rows, 192), np.float32)
                np.testing.assert_allclose(model.run(x)["y"], x @ weights, atol=1e-3)

    run(128, 17, 40)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ridgefuse.passes.pipeline.make_plan", lambda *_, **__: pytest.fail("it planned"))
        run(128, 40, 17)
    entries = set((own_cache / "weights").iterdir())
    run(128, 40, 300, 700)  # two more capacities
    assert set((own_cache / "weights").iterdir()) == entries
    assert len(entries) == 2  # the first shape's, and the ranges'
    assert max(plan.stat().st_size for plan in (own_cache / "plans").iterdir()) < weights.nbytes
    assert all(entry.stat().st_size > weights.nbytes for entry in entries)
