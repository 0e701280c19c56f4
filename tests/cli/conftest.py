import json
import shlex
from types import SimpleNamespace

import numpy as np
import pytest

from ridgefuse.cli import main
from tests.api import tiny
from tests.api.fixtures import calibrations, own_cache

__all__ = ["calibrations", "own_cache"]


@pytest.fixture
def command(tmp_path, own_cache, monkeypatch, capsys):
    """Runs a command line in a folder with m.onnx, open.onnx, odd.onnx and x.npy."""
    monkeypatch.chdir(tmp_path)
    tiny.saved(tiny.dense(), tmp_path, "m.onnx")
    tiny.saved(tiny.dense("batch"), tmp_path, "open.onnx")
    tiny.saved(tiny.with_unknown_operator(), tmp_path, "odd.onnx")
    np.save("x.npy", tiny.rows())

    def run(line, code=0):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in line and out else None)

    return run
