"""The time to make a model's pipelines with a cold and a warm cache. Run it under scripts/radeon.

That turns the driver's own cache off. The null Radeon makes no fences, so no model loads there, in Python
or in the runner: this makes the pipelines alone.
"""

import argparse
import os
import tempfile
import time

import ridgefuse as rf
from benchmarks import common
from ridgefuse.runtime import open_device
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.pipelines import Recipe, create_pipeline, recipes


def seconds(wanted: set[Recipe]) -> float:
    with Scope(open_device()._context) as scope:
        start = time.perf_counter()
        for recipe in wanted:
            create_pipeline(scope, recipe)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=["yolo"], help="default: yolo")
    for entry in common.chosen_models(parser, parser.parse_args().models):
        with tempfile.TemporaryDirectory() as os.environ["RIDGEFUSE_CACHE"]:
            image = rf.plan(entry.path, "rx7900xtx", dims=entry.dims)._planned.assembly.image()
            wanted = set(recipes(image.manifest, image.spirv))
            cold, warm = seconds(wanted), seconds(wanted)
        print(f"{entry.name}: {cold:.2f} s cold, {warm:.2f} s warm, which is {warm / cold:.0%}")


if __name__ == "__main__":
    main()
