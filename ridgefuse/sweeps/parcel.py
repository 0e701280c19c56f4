"""A model cut down to what planning reads, so that it can be sent to a worker that shares no files."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.message import Message
from onnx import TensorProto, numpy_helper

from ridgefuse.engine.source import Source
from ridgefuse.importer import MissingWeights, ModelFile
from ridgefuse.importer.weights import dtype_name, is_external, read_tensor

# Planning reads scalars, scales, zero points and indices. Larger tensors than these are layers' weights.
_MOST_FLOATS = 1 << 12
_MOST_NARROW_INTEGERS = 1 << 20
_SENT, _ABSENT = "sent", "absent"  # the two files of external data that a packed model names


@dataclass(frozen=True)
class Parcel:
    model: bytes
    data: bytes  # the small tensors that were in external files

    @contextmanager
    def opened(self) -> Iterator[Source]:
        with TemporaryDirectory(prefix="ridgefuse-") as name:
            (Path(name) / _SENT).write_bytes(self.data)
            (path := Path(name) / "model.onnx").write_bytes(self.model)
            yield Source.read(path)


def pack(file: ModelFile) -> Parcel:
    """Changes `file.proto`, so the file is of no use afterwards."""
    proto, data = file.proto, bytearray()
    large = [weight for weight in proto.graph.initializer if _stays_behind(weight)]
    for weight in large:
        weight.CopyFrom(TensorProto(name=weight.name, data_type=weight.data_type, dims=weight.dims))
    for tensor in filter(is_external, _tensors(proto)) if file.data_files else ():
        try:
            raw = numpy_helper.from_array(read_tensor(tensor, file.data_files)).raw_data
        except MissingWeights:
            _place(tensor, _ABSENT, 0)
        else:
            _place(tensor, _SENT, len(data))
            data += raw
    for weight in large:
        _place(weight, _ABSENT, 0)
    return Parcel(proto.SerializeToString(deterministic=True), bytes(data))


def _stays_behind(weight: TensorProto) -> bool:
    dtype, size = dtype_name(weight.data_type), math.prod(weight.dims)
    if "float" in dtype:
        return size > _MOST_FLOATS
    return dtype.endswith(("int4", "int8")) and size > _MOST_NARROW_INTEGERS


def _place(tensor: TensorProto, location: str, offset: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="offset", value=str(offset))


def _tensors(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors(part)
