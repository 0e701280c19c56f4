"""Bundles: a compiled model in one uncompressed zip archive. docs/bundles.md describes the format."""

from __future__ import annotations

import hashlib
import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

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

FORMAT = 1
SUFFIX = ".rfz"
_INDEX = "bundle.json"
# In place of a model's prediction, a bundle of calibration kernels has this entry.
CALIBRATION = "calibration.json"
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


def write_bundle(compiled: Compiled, path: Path, reads: Iterable[Path] = ()) -> None:
    """`reads` are the files that it was made from."""
    documents = {"prediction.json": compiled.prediction, "target.json": compiled.target}
    write_image(compiled.image, documents, path, reads)


def write_image(
    image: Image, documents: Mapping[str, msgspec.Struct], path: Path, reads: Iterable[Path] = ()
) -> None:
    """`documents` are the JSON entries that follow the manifest, by name. The runner needs target.json."""
    with writing(path, BUNDLE, reads) as file, zipfile.ZipFile(file, "w") as archive:
        checksums = {}
        for name, data in _entries(image, documents):
            checksums[name] = hashlib.sha256(data).hexdigest()
            # A bare ZipInfo has a fixed date, so equal models give equal files.
            archive.writestr(zipfile.ZipInfo(name), data)
        archive.writestr(zipfile.ZipInfo(_INDEX), msgspec.json.encode(_Index(FORMAT, __version__, checksums)))


def _entries(image: Image, documents: Mapping[str, msgspec.Struct]) -> Iterator[tuple[str, bytes]]:
    for name, document in {"manifest.json": image.manifest, **documents}.items():
        yield name, _json(document)
    for number, (glsl, spirv) in enumerate(zip(image.glsl, image.spirv, strict=True)):
        yield f"shaders/{number}.glsl", glsl.encode()
        yield f"shaders/{number}.spv", spirv
    for number in _constants(image.manifest):
        yield f"weights/{number}.bin", image.constant(number).tobytes()


def _json(value: msgspec.Struct) -> bytes:
    """As it would be once read back, when a 0 in a float's place has become 0.0."""
    return msgspec.json.encode(msgspec.convert(msgspec.to_builtins(value), type(value)))


def _constants(manifest: Manifest) -> list[int]:
    return [number for number, buffer in enumerate(manifest.buffers) if buffer.role == "constant"]


def manifest_checksum(path: Path) -> str:
    """By it, the runner's timings say which bundle they are of."""
    with _reading(repr(str(path))), zipfile.ZipFile(path) as archive:
        return _parsed(archive, _INDEX, _Index).sha256["manifest.json"]


def read_bundle(path: Path) -> Compiled:
    """Every entry is checked now. The file stays open, and weights are read from it at upload."""
    return _read(path, _contents)


def read_calibration(path: Path, kind: type[T]) -> T:
    """The CALIBRATION entry of a bundle of calibration kernels."""

    def contents(archive: zipfile.ZipFile, _: str) -> T:
        with archive:
            return _parsed(archive, CALIBRATION, kind)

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
    if header.format != FORMAT:
        advice = "Upgrade Ridgefuse" if header.format > FORMAT else "Compile the model again"
        raise ModelError(
            f"{what} has format {header.format}, from Ridgefuse {header.version}, "
            f"and version {__version__} reads format {FORMAT}. {advice}."
        )
    _check_sums(archive, _parsed(archive, _INDEX, _Index).sha256)


def _contents(archive: zipfile.ZipFile, what: str) -> Compiled:
    def constant(number: int) -> Array:
        with _reading(what):
            return np.frombuffer(archive.read(f"weights/{number}.bin"), np.uint8)

    if "prediction.json" not in archive.namelist():
        raise ModelError(f"{what} holds calibration kernels, and no model. Time it with ridgefuse-run.")
    manifest = _parsed(archive, "manifest.json", Manifest)
    prediction = _parsed(archive, "prediction.json", Prediction)
    if len(prediction.kernels) != len(manifest.dispatches):
        raise ValueError("its prediction is of other kernels")
    if any(port.dtype not in PORT_TYPES for port in (*manifest.inputs, *manifest.outputs)):
        raise ValueError("an input or output has an unknown type")
    for number in _constants(manifest):
        archive.getinfo(f"weights/{number}.bin")
    shaders = range(len(manifest.shaders))
    glsl = tuple(archive.read(f"shaders/{number}.glsl").decode() for number in shaders)
    spirv = tuple(archive.read(f"shaders/{number}.spv") for number in shaders)
    return Compiled(
        Image(manifest, glsl, spirv, constant), prediction, completed(_parsed(archive, "target.json", Target))
    )


def _check_sums(archive: zipfile.ZipFile, checksums: dict[str, str]) -> None:
    if sorted(archive.namelist()) != sorted([*checksums, _INDEX]):
        raise ValueError("its entries are not those of its index")
    for name, checksum in checksums.items():
        with archive.open(name) as entry:
            if hashlib.file_digest(entry, "sha256").hexdigest() != checksum:  # type: ignore[call-overload]
                raise ValueError(f"the checksum of {name} is wrong")
