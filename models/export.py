"""Writes the zoo to models/zoo/: `python -m models.export [NAME ...]`.

Needs the packages of models/requirements.txt, and not Ridgefuse itself.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from models.catalog import ZOO, ZOO_FOLDER, Entry
from models.recipes import RECIPES

# A thousand times the fp32 tolerance: a kernel that ignores its input cannot pass by luck.
LEAST_SENSITIVITY = 0.1
# Unrelated outputs of one size differ by 1.4. Far more means that activations explode.
MOST_SENSITIVITY = 3.0


class UselessModelError(Exception):
    """A model's outputs could not tell a right engine from a wrong one."""


def sensitivity(entry: Entry, path: Path) -> float:
    """The least relative L2 change of any output between two inputs, in ONNX Runtime."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    first, second = (
        [output.astype(np.float64) for output in session.run(None, entry.inputs(seed))] for seed in (0, 1)
    )
    pairs = zip(first, second, strict=True)
    # Outputs of different shapes count as wholly changed.
    return float(
        np.min([np.linalg.norm(a - b) / np.linalg.norm(a) if a.shape == b.shape else 1 for a, b in pairs])
    )


def export(entry: Entry) -> float:
    """Makes one model and returns its sensitivity. A model that fails the check is not kept."""
    ZOO_FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ZOO_FOLDER) as folder:
        draft = Path(folder) / entry.path.name
        RECIPES[entry.name](entry, draft)
        change = sensitivity(entry, draft)
        if not LEAST_SENSITIVITY <= change <= MOST_SENSITIVITY:  # also catches NaN
            raise UselessModelError(f"another input changes an output by {change:.2g} of its size")
        entry.path.with_suffix(".onnx.data").unlink(missing_ok=True)
        for weights in Path(folder).glob("*.data"):
            weights.replace(ZOO_FOLDER / weights.name)
        draft.replace(entry.path)
    return change


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m models.export", description="Write the model zoo.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(ZOO)}")
    names = parser.parse_args().names or list(ZOO)
    if unknown := [name for name in names if name not in ZOO]:
        parser.error(f"not in the zoo: {', '.join(unknown)}. Choose from: {', '.join(ZOO)}")

    status = 0
    for name in names:
        try:
            change = export(ZOO[name])
        except ModuleNotFoundError as error:
            print(
                f"error: {name} needs {error.name}: pip install -r models/requirements.txt", file=sys.stderr
            )
            status = 1
        except UselessModelError as error:
            print(f"error: {name} was not written: {error}", file=sys.stderr)
            status = 1
        else:
            print(f"{ZOO[name].path}: another input changes each output by {change:.0%} or more", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
