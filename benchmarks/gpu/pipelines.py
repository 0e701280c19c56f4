"""The runner's time to load a model with a cold and a warm pipeline cache. Run it under scripts/radeon.

That turns the driver's own cache off. A time is that of the whole process, so it includes the weights.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import ridgefuse as rf
from benchmarks import common
from benchmarks.speed.runner import ROOT, RUNNER

ROUNDS = 3


def load_seconds(bundle: Path, cache: Path) -> float:
    start = time.perf_counter()
    subprocess.run([RUNNER, "run", bundle, "--cache", cache], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", default=["yolo"], help="zoo names; default: yolo"
    )
    subprocess.run([ROOT / "scripts" / "runner", "native"], check=True, stdout=subprocess.DEVNULL)
    for entry in common.chosen_models(parser, parser.parse_args().models):
        with tempfile.TemporaryDirectory() as folder:
            rf.compile(entry.path, "portable", dims=entry.dims).save(bundle := Path(folder, "model.rfz"))
            caches = (Path(folder, f"{turn}.cache") for turn in range(ROUNDS))
            times = [(load_seconds(bundle, cache), load_seconds(bundle, cache)) for cache in caches]
        cold, warm = map(statistics.median, zip(*times, strict=True))
        print(f"{entry.name}: {cold:.2f} s cold, {warm:.2f} s warm, which is {warm / cold:.0%}")


if __name__ == "__main__":
    main()
