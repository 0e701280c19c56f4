"""The Windows build under Wine and the Arm build under qemu-user, as far as they go with no Vulkan.

It needs wine64 and qemu-user, so it runs only when it is named: scripts/test tests/runner/abroad.py
"""

import os
import subprocess
import zipfile

import numpy as np
import pytest

from tests.runner.build import build
from tests.runner.calls import bundle_of_plans, input_options, target_of
from tests.runtime.cases import MINIMUM
from tests.runtime.images import widened, widened_case

EMULATORS = {"windows": ["/usr/lib/wine/wine64"], "arm64": ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]}


@pytest.fixture(params=EMULATORS)
def run(request, tmp_path):
    (program,) = build(request.param).glob("ridgefuse-run*")
    environment = os.environ | {
        "WINEPREFIX": str(program.with_name("wine")),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=",  # or a new prefix offers to download them
    }

    def ran(*words):
        command = [*EMULATORS[request.param], program, "run", *words]
        with (tmp_path / "said").open("w") as said:  # Wine's server would hold a pipe open
            code = subprocess.run(command, env=environment, cwd=tmp_path, stderr=said, timeout=120).returncode
        return code, (tmp_path / "said").read_text()

    yield ran
    if request.param == "windows":
        subprocess.run(["/usr/lib/wine/wineserver64", "--kill"], env=environment)


def test_a_bundle_and_its_inputs_are_opened_and_checked(run, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    bundle = bundle_of_plans(
        tmp_path, *((image, target_of(MINIMUM)) for image in (widened(2, 10), widened()))
    )
    code, said = run(bundle.name, *input_options(tmp_path, widened_case(3, 7)[0]), "-o", "outputs")
    assert code == 3 and "Vulkan" in said, said
    assert (tmp_path / "outputs").is_dir()

    code, said = run(bundle.name, *input_options(tmp_path, {"b": np.zeros(101)}), "--zeros")
    assert code == 2 and "'columns' of at most 100" in said, said
    code, said = run(bundle.name, "--zeros", "--timings", f"./{bundle.name}")
    assert code == 2 and "which this command reads" in said, said
    bundle.write_bytes(bundle.read_bytes().replace(b"too many columns", b"too many colours"))
    code, said = run(bundle.name, "--zeros")
    assert code == 2 and "the checksum of plans/0/manifest.json is wrong" in said, said
