"""Bundles: a compiled model in one uncompressed zip archive. docs/bundles.md describes the format."""

from __future__ import annotations

import hashlib
import struct
import zipfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from ridgefuse._version import __version__
from ridgefuse.engine.compiled import Compiled
from ridgefuse.engine.prediction import Prediction
from ridgefuse.errors import ModelError
from ridgefuse.files.outputs import BUNDLE, writing
from ridgefuse.ir.manifest import Image, Manifest
from ridgefuse.ir.types import PORT_TYPES, Array
from ridgefuse.target.schema import Target
from ridgefuse.target.stale import completed

FORMAT = 2
SUFFIX = ".rfz"
_INDEX, _CONTENTS = "bundle.json", "contents.json"
# In place of a model's prediction, a bundle of calibration kernels has this entry.
_CALIBRATION = "calibration.json"
# What zipfile and msgspec raise on damaged data.
_DAMAGE = (
    zipfile.BadZipFile,
    EOFError,
    ValueError,
    KeyError,
    OSError,
    RuntimeError,
    OverflowError,
    struct.error,
)
T = TypeVar("T")


class _Header(msgspec.Struct):
    """The part of the index that no later format may change."""

    format: int
    version: str


class _Index(_Header):
    sha256: dict[str, str]  # of every other entry


class _Plan(msgspec.Struct):
    """Where a plan's parts are. Plans that name one `target` serve the same devices, at different sizes."""

    manifest: str
    target: str
    prediction: str | None
    shaders: list[int]  # the number in each one's entries' names
    weights: list[int]  # likewise, for each constant buffer


class _Contents(msgspec.Struct):
    plans: Annotated[list[_Plan], msgspec.Meta(min_length=1)]
    metadata: dict[str, str]


def write_bundle(plans: Sequence[Compiled], path: Path, reads: Iterable[Path] = ()) -> None:
    """One model, compiled for each of some Targets. `reads` are the files that it was made from."""
    parts = [(plan.image, plan.target, plan.prediction) for each in plans for plan in each.plans]
    _write(_entries(parts, plans[0].metadata), path, reads)


def write_image(image: Image, target: Target, path: Path, calibration: msgspec.Struct | None = None) -> None:
    """A bundle of kernels that are no model."""
    extra = [(_CALIBRATION, _json(calibration))] if calibration else []
    _write(chain(_entries([(image, target, None)], {}), extra), path, ())


def _write(entries: Iterable[tuple[str, bytes]], path: Path, reads: Iterable[Path]) -> None:
    with writing(path, BUNDLE, reads) as file, zipfile.ZipFile(file, "w") as archive:
        checksums = {}
        for name, data in entries:
            checksums[name] = hashlib.sha256(data).hexdigest()
            # A bare ZipInfo has a fixed date, so equal models give equal files.
            archive.writestr(zipfile.ZipInfo(name), data)
        archive.writestr(zipfile.ZipInfo(_INDEX), msgspec.json.encode(_Index(FORMAT, __version__, checksums)))


def _entries(
    parts: Sequence[tuple[Image, Target, Prediction | None]], metadata: Mapping[str, str]
) -> Iterator[tuple[str, bytes]]:
    targets: dict[bytes, int] = {}
    shaders: dict[tuple[str, bytes], int] = {}
    weights: dict[Hashable, tuple[int, Image, int]] = {}  # its number, and where to get it
    plans, documents = [], {}
    for place, (image, target, prediction) in enumerate(parts):
        plan = _Plan(
            f"plans/{place}/manifest.json",
            f"targets/{targets.setdefault(_json(target), len(targets))}.json",
            f"plans/{place}/prediction.json" if prediction else None,
            [shaders.setdefault(code, len(shaders)) for code in zip(image.glsl, image.spirv, strict=True)],
            [],
        )
        for number in _constants(image.manifest):
            buffer = image.manifest.buffers[number]
            name = buffer if buffer.key else (place, number)
            plan.weights.append(weights.setdefault(name, (len(weights), image, number))[0])
        plans.append(plan)
        documents[plan.manifest] = _json(image.manifest)
        if plan.prediction and prediction:
            documents[plan.prediction] = _json(prediction)

    yield _CONTENTS, _json(_Contents(plans, dict(metadata)))
    yield from documents.items()
    for text, number in targets.items():
        yield f"targets/{number}.json", text
    for (glsl, spirv), number in shaders.items():
        yield f"shaders/{number}.glsl", glsl.encode()
        yield f"shaders/{number}.spv", spirv
    for number, image, buffer_number in weights.values():
        yield f"weights/{number}.bin", image.constant(buffer_number).tobytes()


def _json(value: msgspec.Struct) -> bytes:
    """As it would be once read back, when a 0 in a float's place has become 0.0."""
    return msgspec.json.encode(msgspec.convert(msgspec.to_builtins(value), type(value)))


def _constants(manifest: Manifest) -> list[int]:
    return [number for number, buffer in enumerate(manifest.buffers) if buffer.role == "constant"]


def manifest_checksums(path: Path) -> list[str]:
    """By them, the runner's timings say which bundle and plan they are of."""
    with _reading(repr(str(path))), zipfile.ZipFile(path) as archive:
        checksums = _parsed(archive, _INDEX, _Index).sha256
        return [checksums[plan.manifest] for plan in _contents(archive).plans]


def read_bundle(path: Path) -> tuple[Compiled, ...]:
    """Every entry is checked now. The file stays open, and weights are read from it at upload."""

    def plans(archive: zipfile.ZipFile, what: str) -> tuple[Compiled, ...]:
        contents = _contents(archive)
        names = {plan.target for plan in contents.plans}
        targets = {name: completed(_parsed(archive, name, Target)) for name in names}
        return tuple(
            Compiled(*_plan(archive, plan, what), targets[plan.target], contents.metadata)
            for plan in contents.plans
        )

    return _read(path, plans)


def read_calibration(path: Path, kind: type[T]) -> T:
    """What `write_image` was given."""

    def contents(archive: zipfile.ZipFile, _: str) -> T:
        with archive:
            return _parsed(archive, _CALIBRATION, kind)

    return _read(path, contents)


def _read(path: Path, contents: Callable[[zipfile.ZipFile, str], T]) -> T:
    what = repr(str(path))
    if not path.is_file():
        raise ModelError(f"{what} {'is not a regular file' if path.exists() else 'does not exist'}")
    with _reading(what):
        archive = zipfile.ZipFile(path)
        try:
            _check(archive, what)
            return contents(archive, what)
        except BaseException:
            archive.close()
            raise


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise ModelError(f"{what} cannot be read: {error.strerror}") from None
    except (*_DAMAGE, msgspec.MsgspecError) as error:
        raise ModelError(
            f"{what} is not a Ridgefuse bundle, or is cut short or altered ({error}).\n"
            f"Copy it again, or make it anew: ridgefuse compile MODEL.onnx -o MODEL{SUFFIX}"
        ) from None


def _parsed(archive: zipfile.ZipFile, name: str, kind: type[T]) -> T:
    return msgspec.json.decode(archive.read(name), type=kind)


def _check(archive: zipfile.ZipFile, what: str) -> None:
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
        raise ValueError("it has compressed entries")
    header = _parsed(archive, _INDEX, _Header)
    if not 1 <= header.format <= FORMAT:
        advice = "Upgrade Ridgefuse" if header.format > FORMAT else "Compile the model again"
        raise ModelError(
            f"{what} has format {header.format}, from Ridgefuse {header.version}, "
            f"and version {__version__} reads formats 1 to {FORMAT}. {advice}."
        )
    _check_sums(archive, _parsed(archive, _INDEX, _Index).sha256)


def _contents(archive: zipfile.ZipFile) -> _Contents:
    if _parsed(archive, _INDEX, _Header).format > 1:
        return _parsed(archive, _CONTENTS, _Contents)
    # Format 1 holds one plan, whose own numbers name its entries.
    manifest = _parsed(archive, "manifest.json", Manifest)
    prediction = "prediction.json" if "prediction.json" in archive.namelist() else None
    shaders = list(range(len(manifest.shaders)))
    return _Contents([_Plan("manifest.json", "target.json", prediction, shaders, _constants(manifest))], {})


def _plan(archive: zipfile.ZipFile, plan: _Plan, what: str) -> tuple[Image, Prediction]:
    if plan.prediction is None:
        raise ModelError(f"{what} holds calibration kernels, and no model. Time it with ridgefuse-run.")
    manifest = _parsed(archive, plan.manifest, Manifest)
    prediction = _parsed(archive, plan.prediction, Prediction)
    if len(prediction.kernels) != len(manifest.dispatches):
        raise ValueError("its prediction is of other kernels")
    if any(port.dtype not in PORT_TYPES for port in (*manifest.inputs, *manifest.outputs)):
        raise ValueError("an input or output has an unknown type")
    if (len(plan.shaders), len(plan.weights)) != (len(manifest.shaders), len(_constants(manifest))):
        raise ValueError("its contents list other shaders or weights than its manifest")
    entries = [archive.getinfo(f"weights/{number}.bin") for number in plan.weights]
    weights = dict(zip(_constants(manifest), entries, strict=True))

    def constant(number: int) -> Array:
        with _reading(what):
            return np.frombuffer(archive.read(weights[number]), np.uint8)

    glsl = tuple(archive.read(f"shaders/{number}.glsl").decode() for number in plan.shaders)
    spirv = tuple(archive.read(f"shaders/{number}.spv") for number in plan.shaders)
    return Image(manifest, glsl, spirv, constant), prediction


def _check_sums(archive: zipfile.ZipFile, checksums: dict[str, str]) -> None:
    if sorted(archive.namelist()) != sorted([*checksums, _INDEX]):
        raise ValueError("its entries are not those of its index")
    for name, checksum in checksums.items():
        with archive.open(name) as entry:
            if hashlib.file_digest(entry, "sha256").hexdigest() != checksum:  # type: ignore[call-overload]
                raise ValueError(f"the checksum of {name} is wrong")
