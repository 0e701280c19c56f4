"""Published programs, unmodified, on ONNX Runtime and through `python -m ridgefuse.onnxruntime`.

Their answers must be equal, and their scores within 1e-3. It needs: pip install rapidocr magika
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import common

ROOT = Path(__file__).parents[2]
SCORE_TOLERANCE = 1e-3
LINES = ("Fused Vulkan kernels", "Invoice 2041: $1,250.00", "The quick brown fox jumps over the lazy dog")
FILES = ("README.md", "pyproject.toml", "ridgefuse/errors.py", "scripts/test", "docs/accuracy.png")
Answers = list[tuple[str, float]]  # each with its score


def rapidocr() -> Callable[[], Answers]:
    import numpy as np
    import rapidocr
    from PIL import Image, ImageDraw, ImageFont

    page = Image.new("RGB", (736, 256), "white")
    for row, line in enumerate(LINES):
        ImageDraw.Draw(page).text((24, 32 + 64 * row), line, "black", ImageFont.load_default(30))
    # Its wheel's own models are named, so that it downloads none.
    models = Path(rapidocr.__file__).with_name("models")
    paths = {
        f"{kind}.model_path": next(models.glob(f"*_{kind.lower()}_*.onnx")) for kind in ("Det", "Cls", "Rec")
    }
    engine = rapidocr.RapidOCR(params={key: str(path) for key, path in paths.items()})

    def read() -> Answers:
        found = engine(np.asarray(page))
        lines = zip(found.txts, found.boxes, found.scores, strict=True)
        return [(f"{text} at {box.round().tolist()}", float(score)) for text, box, score in lines]

    return read


def magika() -> Callable[[], Answers]:
    from magika import Magika

    engine = Magika()
    paths = [*(ROOT / name for name in FILES), *sorted((ROOT / "runner" / "src").glob("*.c"))[:3]]
    return lambda: [(str(found.output.label), found.score) for found in engine.identify_paths(paths)]


CLIENTS = {"rapidocr": rapidocr, "magika": magika}


def work(name: str) -> None:
    import onnxruntime

    start = time.perf_counter()
    client = CLIENTS[name]()
    client()
    first = time.perf_counter()
    answers = client()
    seconds = [first - start, time.perf_counter() - first]
    print(json.dumps({"answers": answers, "seconds": seconds, "engine": onnxruntime.get_build_info()}))


def compare(name: str) -> dict[str, object]:
    def through(*words: str) -> dict:
        command = [sys.executable, *words, "-m", "benchmarks", "clients", "--work", name]
        return json.loads(subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1])

    theirs, ours = through(), through("-m", "ridgefuse.onnxruntime")
    assert ours["engine"].startswith("Ridgefuse") and theirs["answers"]
    (texts, scores), (their_texts, their_scores) = (
        zip(*each["answers"], strict=True) for each in (ours, theirs)
    )
    error = max(abs(a - b) for a, b in zip(scores, their_scores, strict=False))
    same = texts == their_texts and error <= SCORE_TOLERANCE
    return {"client": name, "same": same, "score_error": error, "ridgefuse": ours, "onnxruntime": theirs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--client", action="append", choices=CLIENTS, help="default: all")
    parser.add_argument("--work", choices=CLIENTS, help=argparse.SUPPRESS)
    parser.add_argument("--json", type=common.output_file)
    arguments = parser.parse_args()
    if arguments.work:
        work(arguments.work)
        return 0
    rows = [compare(name) for name in arguments.client or CLIENTS]
    device, host = common.describe_device(), common.describe_host()
    common.print_table(
        f"Seconds to the first answers, and for them again. {device}, on {host}",
        ["Client", "Answers", "Same", "Score error", "First", "Again", "ONNX Runtime, first", "Again"],
        (
            [
                row["client"],
                str(len(row["ridgefuse"]["answers"])),
                "yes" if row["same"] else "NO",
                f"{row['score_error']:.1e}",
                *(f"{s:.3g}" for engine in ("ridgefuse", "onnxruntime") for s in row[engine]["seconds"]),
            ]
            for row in rows
        ),
    )
    if arguments.json:
        common.write_json(arguments.json, {"device": device, "host": host, "rows": rows})
    return int(not all(row["same"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
