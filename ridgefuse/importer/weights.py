"""ONNX tensors as lazy constants, whether their data is in the model or in files beside it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from hashlib import file_digest
from pathlib import Path
from stat import S_ISREG

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper
from xxhash import xxh3_128

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer.limits import check_shape
from ridgefuse.importer.refusals import MissingWeights
from ridgefuse.ir.constants import Loadable, digest
from ridgefuse.ir.types import Array, DType

LFS_POINTER = b"version https://git-lfs"


class DataFile:
    """A file of external data. Its tensors are read later, so it must stay as it was when the model was."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = _stamp(path)
        self._digest: str | None = None

    def digest(self) -> str:
        """Of its contents, and empty if they cannot be read. Size and date do not tell two files apart."""
        if self._digest is None:
            digest = _contents_digest(self.path)
            if digest:
                self.check_unchanged()
            self._digest = digest
        return self._digest

    def check_unchanged(self) -> None:
        if (stamp := _stamp(self.path)) == self._stamp and self._digest != "":
            return
        if not self._digest or _contents_digest(self.path) != self._digest:
            raise ModelError(
                f"{str(self.path)!r}, which holds weights, has changed since the model was read. "
                "Load the model again."
            )
        self._stamp = stamp


def dtype_name(element_type: int) -> DType:
    try:
        return helper.tensor_dtype_to_np_dtype(element_type).name
    except KeyError:
        raise UnsupportedError(f"{element_type} is not a known ONNX element type") from None


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def check_tensor(tensor: TensorProto) -> None:
    """Refuse a tensor that is too large, or whose data is not of its size."""
    dtype = dtype_name(tensor.data_type)
    check_shape(f"the weight {tensor.name!r}", tensor.dims, dtype)
    if is_external(tensor):
        _span(tensor)
    elif np.dtype(dtype).isbuiltin == 1 and np.dtype(dtype).kind in "biuf":
        if tensor.HasField("raw_data"):
            held = len(tensor.raw_data) / np.dtype(dtype).itemsize
        else:
            held = len(getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)))
        if held != math.prod(tensor.dims):
            shape = list(tensor.dims)
            raise ModelError(f"the weight {tensor.name!r} has the shape {shape}, but holds {held:g} values")


def locate(tensors: Iterable[TensorProto], model_path: Path | None) -> dict[str, DataFile]:
    """The files that hold external data, by their names in the model. None of them is opened."""
    folder = (model_path.absolute().parent if model_path else Path.cwd()).resolve()
    # Model caches link a model and its data into one other folder, which is the model's too.
    homes = [folder, model_path.resolve().parent] if model_path else [folder]
    files: dict[str, DataFile] = {}
    for tensor in filter(is_external, tensors):
        location = _span(tensor)[0]
        if location not in files:
            path = Path(os.path.realpath(folder / location))
            if Path(location).is_absolute() or not any(map(path.is_relative_to, homes)):
                raise ModelError(
                    f"the weight {tensor.name!r} is stored in {location!r}, outside the model's folder. "
                    "Save the model again with its data beside it."
                )
            files[location] = DataFile(path)
    return files


def source(tensor: TensorProto, key: str, files: Mapping[str, DataFile]) -> Loadable:
    """`key` must tell this tensor from every other one of any model."""
    read = partial(read_tensor, tensor, files)
    return Loadable(digest(key), tuple(tensor.dims), dtype_name(tensor.data_type), read)


def read_tensor(tensor: TensorProto, files: Mapping[str, DataFile]) -> Array:
    if is_external(tensor):
        data = _read_external(tensor, files)
        dtype = np.dtype(dtype_name(tensor.data_type))
        if dtype.isbuiltin == 1 and dtype.kind in "iuf" and len(data) == _bytes(tensor):
            return np.frombuffer(data, dtype).reshape(tuple(tensor.dims))
        tensor = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise ModelError(f"the data of the weight {tensor.name!r} is damaged: {error}") from None


def read_sparse(tensor: SparseTensorProto, files: Mapping[str, DataFile]) -> Array:
    values, indices = read_tensor(tensor.values, files), read_tensor(tensor.indices, files)
    what, shape = f"the sparse weight {tensor.values.name!r}", tuple(tensor.dims)
    check_shape(what, shape, values.dtype.name)
    dense = np.zeros(shape, values.dtype)
    try:
        dense.reshape(-1)[np.ravel_multi_index(indices.T, shape) if indices.ndim == 2 else indices] = values
    except (ValueError, TypeError, IndexError):
        raise ModelError(f"{what} has indices that do not fit its shape {list(shape)}") from None
    return dense


def _bytes(tensor: TensorProto) -> int:
    """A tensor's size when stored: the types of fewer than 8 bits are packed."""
    dtype = dtype_name(tensor.data_type)
    packed = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4": 4, "float6": 6}
    bits = packed.get(dtype.split("_")[0], 8 * np.dtype(dtype).itemsize)
    return (math.prod(tensor.dims) * bits + 7) // 8


def _span(tensor: TensorProto) -> tuple[str, int, int]:
    """The file, offset and length of external data."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, size = entries.get("location", ""), _bytes(tensor)
    try:
        offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or size
    except ValueError:
        offset = length = -1
    if not isinstance(location, str) or not location or "\0" in location or offset < 0 or length != size:
        raise ModelError(f"the weight {tensor.name!r} of {size} bytes has invalid external data: {entries}")
    return location, offset, length


def _contents_digest(path: Path) -> str:
    """Every start pays for this, so the hash is one that keeps up with reading."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file_digest(file, xxh3_128).hexdigest()
    return ""


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Its size first, and then all else that a write or a replacement moves. None if it is absent."""
    try:
        status = path.stat()
    except OSError:
        return None
    stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return stamp if S_ISREG(status.st_mode) else None


def _read_external(tensor: TensorProto, files: Mapping[str, DataFile]) -> bytes:
    location, offset, length = _span(tensor)
    file = files[location]
    where = f"the weight {tensor.name!r} is stored in {str(file.path)!r}"
    stamp = _stamp(file.path)
    if stamp is None:
        raise MissingWeights(f"{where}, which is missing. Put that file beside the model.")
    try:
        with file.path.open("rb") as stream:
            if stream.read(len(LFS_POINTER)) == LFS_POINTER:
                raise MissingWeights(f"{where}, which is a Git LFS pointer. Fetch it: git lfs pull")
            if offset + length > stamp[0]:
                raise MissingWeights(f"{where}, which is cut short at {stamp[0]} bytes. Fetch it again.")
            stream.seek(offset)
            data = stream.read(length)
    except OSError as error:
        raise MissingWeights(f"{where}, which cannot be read: {error.strerror}") from None
    file.check_unchanged()
    return data
