"""A variant as a file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from onnx import ModelProto, TensorProto

from ridgefuse._version import __version__
from ridgefuse.files.outputs import (
    OPTIMIZER,
    VARIANT,
    VARIANT_DATA,
    VARIANT_DATA_HEADING,
    check_outputs,
    writing,
)
from ridgefuse.importer.file import tensors_of
from ridgefuse.optimizer.editing import copied
from ridgefuse.optimizer.store import SMALLEST_EXTERNAL_BYTES

MOST_INLINE_BYTES = 2_000_000_000  # protobuf's limit, less room for the graph
_ALIGNMENT = 4096


def sign(model: ModelProto) -> ModelProto:
    """By this, a later run knows that it may replace the file."""
    model.producer_name, model.producer_version = OPTIMIZER, __version__
    return model


def save_variant(model: ModelProto, path: Path, reads: Sequence[Path]) -> None:
    """One file, or beside it NAME.data too where the weights are more than one can hold."""
    if sum(tensor.ByteSize() for tensor in tensors_of(model)) <= MOST_INLINE_BYTES:
        with writing(path, VARIANT, reads) as file:
            file.write(model.SerializeToString())
        return
    data_path, model = path.with_name(f"{path.name}.data"), copied(model)
    check_outputs([(path, VARIANT), (data_path, VARIANT_DATA)], reads)
    with writing(path, VARIANT) as file, writing(data_path, VARIANT_DATA) as data:
        data.write(VARIANT_DATA_HEADING)
        for tensor in tensors_of(model):
            if len(raw := tensor.raw_data) >= SMALLEST_EXTERNAL_BYTES:
                data.write(bytes(-data.tell() % _ALIGNMENT))
                for key, value in (
                    ("location", data_path.name),
                    ("offset", data.tell()),
                    ("length", len(raw)),
                ):
                    tensor.external_data.add(key=key, value=str(value))
                data.write(raw)
                tensor.data_location = TensorProto.EXTERNAL
                tensor.ClearField("raw_data")
        file.write(model.SerializeToString())
