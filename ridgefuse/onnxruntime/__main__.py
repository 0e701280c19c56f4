"""Runs a program whose `import onnxruntime` then gets Ridgefuse."""

import runpy
import sys
from pathlib import Path

_USAGE = "usage: python -m ridgefuse.onnxruntime (SCRIPT | -m MODULE) [ARGUMENT...]"
# A folder on the path, and no entry in sys.modules, since multiprocessing hands the path to its children.
_SHADOW = str(Path(__file__).with_name("shadow"))


def main(words: list[str]) -> None:
    if words[:1] in (["-h"], ["--help"]):
        print(_USAGE)
    elif len(words) > 1 and words[0] == "-m":
        sys.path.insert(0, _SHADOW)
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words and Path(words[0]).exists():
        # `python -m` put the current folder first, where `python SCRIPT` has the script's.
        sys.path[: 0 if sys.flags.safe_path else 1] = _SHADOW, str(Path(words[0]).resolve().parent)
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")
    else:
        cause = f"{words[0]!r} is not a script" if words else "no script was named"
        print(f"error: {cause}\n{_USAGE}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main(sys.argv[1:])
