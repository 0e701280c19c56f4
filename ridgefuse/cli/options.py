"""The arguments that commands share, and their text turned into the library's values."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Option

from ridgefuse.cli.names import Texts as Texts
from ridgefuse.cli.names import only_input, spelled_as
from ridgefuse.errors import InputError
from ridgefuse.files.outputs import BUNDLE

if TYPE_CHECKING:
    from ridgefuse.engine.source import Source
    from ridgefuse.importer.ranges import Dim
    from ridgefuse.passes.options import Options

File = Path | None
T = TypeVar("T")
# A name, which may hold anything, and its sizes, up to the end or to what separates them from the next name.
_ASSIGNMENT = re.compile(r"(.*?)=([0-9xX×*.@,\s\[\]()]*)(?:$|[,;\s]\s*(?=.+=))", re.DOTALL)
_SIZE = re.compile(r"\s*([0-9]{1,18})\s*(?:\.\.\s*([0-9]{1,18})\s*(?:@\s*([0-9]{1,18})\s*)?)?")

Model = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file.", readable=False)]
Runnable = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file or a bundle.", readable=False)]
Shapes = Annotated[Texts, Option("--shape", metavar="NAME=1x3x224x224", help="An input's shape. Repeatable.")]
Dims = Annotated[
    Texts,
    Option("--dim", metavar="NAME=N|1..512[@128]", help="A size, or a range @ its typical size."),
]
SeveralShapes = Annotated[
    Texts, Option("--shape", metavar="NAME=1x3x224x224", help="Repeat a name to try several shapes.")
]
SeveralDims = Annotated[Texts, Option("--dim", metavar="NAME=N[,N]", help="Sizes to try. Repeatable.")]
Values = Annotated[
    Texts, Option("--value", metavar="NAME=VALUE|FILE.npy", help="Fix an input's value. Repeatable.")
]
Keep = Annotated[
    Texts, Option("--keep", metavar="NAME", help="Compute only this output or inner tensor. Repeatable.")
]
Target = Annotated[
    str | None,
    Option("--target", metavar="NAME|FILE", help="What to plan for. By default the device's calibration."),
]
Fusion = Annotated[str | None, Option("--fusion", metavar="auto|rules|none", help="What decides fusion.")]
Layout = Annotated[str | None, Option("--layout", metavar="auto|plain", help="plain keeps ONNX's order.")]
Precision = Annotated[str | None, Option("--precision", metavar="fp32|fp16", help="By default fp32.")]
FastMath = Annotated[
    bool,
    Option("--fast-math", help="Allow rewrites whose rounding errors reach beyond an output's own inputs."),
]
Targets = Annotated[Texts, Option("--target", metavar="NAME|FILE", help="Repeatable.")]
Fusions = Annotated[Texts, Option("--fusion", metavar="auto|rules|none", help="Repeatable.")]
Layouts = Annotated[Texts, Option("--layout", metavar="auto|plain", help="Repeatable.")]
Precisions = Annotated[Texts, Option("--precision", metavar="fp32|fp16", help="Repeatable.")]
Fuse = Annotated[
    Texts, Option("--fuse", metavar="NODE[,NODE]", help="Force nodes, or a node and its producer, together.")
]
Split = Annotated[
    Texts, Option("--split", metavar="NODE[,NODE]", help="Force nodes, or a node and its producers, apart.")
]
MaxMemory = Annotated[
    str | None, Option("--max-memory", metavar="200MB", help="Take slower algorithms until the peak fits.")
]
Assume = Annotated[
    Texts, Option("--assume", metavar="NODE=TRIPS|then|else", help="What a loop or a branch does in a run.")
]
Device = Annotated[str | None, Option("--device", metavar="INDEX|NAME", help="An index or a part of a name.")]
Dump = Annotated[File, Option("--dump", metavar="DIR", help="Write each pass's text and each kernel's GLSL.")]
Inputs = Annotated[
    Texts, Option("--input", "-i", metavar="NAME=FILE.npy", help="An input, or an .npz of them. Repeatable.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]
Html = Annotated[File, Option("--html", metavar="FILE", help="Write a self-contained report.")]
Csv = Annotated[File, Option("--csv", metavar="FILE", help="Write a row for each kernel.")]
Trace = Annotated[File, Option("--trace", metavar="FILE", help="Write a trace for Perfetto.")]
Graph = Annotated[File, Option("--graph", metavar="FILE.onnx", help="Write the fused graph, for Netron.")]
Roofline = Annotated[File, Option("--roofline", metavar="FILE", help="Draw the roofline, as .svg or .png.")]
AllKernels = Annotated[bool, Option("--all", help="List every kernel.")]
Gains = Annotated[bool, Option("--gains", help="Price fp16, a larger batch and more, as --html does.")]
MaxMs = Annotated[float | None, Option("--max-ms", metavar="MS", help="Exit 1 if a whole run is over this.")]
Budget = Annotated[
    float | None, Option("--budget-ms", metavar="MS", help="Judge each row: meets, misses or too close.")
]
Baseline = Annotated[
    File, Option("--baseline", metavar="FILE.json", help="Exit 1 if slower than this earlier --json output.")
]
Tolerance = Annotated[
    float | None,
    Option(
        "--tolerance", metavar="PERCENT", help="For --baseline. By default 5 if predicted, 10 if measured."
    ),
]


def read_source(model: Path, shapes: Texts, dims: Texts, values: Texts, keep: Texts) -> Source:
    from ridgefuse.cli.values import kept_names, read_values
    from ridgefuse.engine.source import Source
    from ridgefuse.importer.cut import value_names

    if is_bundle(model):
        raise InputError(f"{str(model)!r} is a bundle, which this command does not take. Give the ONNX file.")
    sizes = [pair for text in dims or () for pair in parse_dimensions(text)]
    given = [pair for text in shapes or () for pair in parse_shapes(text)]
    source = Source.read(model)
    names = [spec.name for spec in source.file.inputs]
    open_names = [extent for spec in source.file.inputs for extent in spec.shape if isinstance(extent, str)]
    source = source.cut(read_values(values, names), keep and kept_names(keep, value_names(source.file)))
    left = [spec.name for spec in source.file.inputs]
    named = [
        (spelled_as(names, name) or only_input(left, "--shape NAME=1x3x224x224"), shape)
        for name, shape in given
    ]
    bound = [(spelled_as(open_names, name), size) for name, size in sizes]
    return source.bound(_unique("--dim", bound), _unique("--shape", named))


def by_name(texts: Texts, read: Callable[[str], Sequence[tuple[str, T]]]) -> dict[str, list[T]]:
    values = defaultdict(list)
    for text in texts or ():
        for name, value in read(text):
            values[name.strip()].append(value)
    return values


def sizes_to_try(shapes: Texts, dims: Texts) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each combination: what sets it apart from the others, and its --shape and --dim."""
    shaped = [
        [f"{n}={'x'.join(map(str, s))}" for s in each] for n, each in by_name(shapes, parse_shapes).items()
    ]
    sized = [[f"{n}={size}" for size in each] for n, each in by_name(dims, parse_dimensions).items()]
    axes = [list(dict.fromkeys(axis)) for axis in (*shaped, *sized)]
    for texts in map(list, product(*axes)):
        label = " ".join(text.removeprefix("=") for text, axis in zip(texts, axes, strict=True) if axis[1:])
        yield label, texts[: len(shaped)], texts[len(shaped) :]


def target_words(target: str | None, device: str | None) -> list[str]:
    """With them, another command gets the same target."""
    return ["--target", target] if target else ["--device", device] if device else []


def refuse_planning(**given: object) -> None:
    """For a bundle."""
    if names := [flag(name) for name, value in given.items() if value]:
        raise InputError(f"a bundle is already planned, so {names[0]} does not apply. Give the ONNX file.")


def files_read(sources: Iterable[Source], *targets: str | None) -> list[Path | None]:
    """The files of these models and targets."""
    from ridgefuse.target.store import target_file

    return [*(path for source in sources for path in source.file.paths), *map(target_file, targets)]


def planning_options(
    fusion: str | None,
    layout: str | None,
    precision: str | None,
    fast_math: bool,
    fuse: Texts = None,
    split: Texts = None,
    assume: Texts = None,
    max_memory: str | None = None,
) -> Options:
    from ridgefuse.api.planning import options_for

    return options_for(None, fusion, layout, precision, fuse, split, fast_math, assume, max_memory)


def choices(texts: Texts) -> list[str | None]:
    """An option may be repeated, or list its values with commas. None stands for its default."""
    values = (
        value
        for text in texts or ()
        for value in ([text] if Path(text).is_file() else map(str.strip, text.split(",")))
    )
    return [*dict.fromkeys(values)] or [None]


def is_bundle(model: Path) -> bool:
    """By its name, or else by how it begins."""
    try:
        return model.suffix.lower() == ".rfz" or (model.is_file() and BUNDLE.recognises(model))
    except OSError:
        return False


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def parse_dimensions(text: str) -> list[tuple[str, int | Dim]]:
    """From `n=3,m=1..8@2`. A name comes once for each size in `n=1,2`."""
    from ridgefuse.importer.ranges import Dim

    found: list[tuple[str, int | Dim]] = []
    for name, sizes in _assignments(text):
        for size in sizes.rstrip(", ").split(","):
            if not (name.strip() and (match := _SIZE.fullmatch(size))):
                raise InputError(
                    "--dim takes a name and a whole number or a range, such as batch=1 or seq=1..512@128, "
                    f"but was given {text!r}"
                )
            least, most, typical = match.groups()
            usual = None if typical is None else int(typical)
            found.append(
                (name, int(least) if most is None else Dim(min=int(least), max=int(most), typical=usual))
            )
    return found


def parse_shapes(text: str) -> list[tuple[str, tuple[int, ...]]]:
    """From `x=1x3`, `x = (1, 3)` or `x=1x3,y=4`. A name that is left out is empty."""
    shapes = []
    for name, sizes in _assignments(text):
        listed = sizes.strip("[]() ").removesuffix(",")
        parts = re.split(r"\s*[xX×*,]\s*|\s+", listed) if listed else []
        if not all(re.fullmatch("[0-9]{1,18}", part) for part in parts):
            raise InputError(f"--shape takes a name and sizes, such as x=1x3x224x224, but was given {text!r}")
        shapes.append((name, tuple(map(int, parts))))
    return shapes


def _assignments(text: str) -> list[tuple[str, str]]:
    """Each name, and the text of its sizes."""
    pairs, start = [], 0
    while found := _ASSIGNMENT.match(text, start):
        pairs.append((found[1], found[2]))
        start = found.end()
    name, _, sizes = text[start:].rpartition("=")
    return pairs if pairs and start == len(text) else [*pairs, (name, sizes)]


def _unique(option: str, pairs: Sequence[tuple[str, T]]) -> dict[str, T]:
    values: dict[str, T] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name!r} both {values[name]} and {value}")
    return values
