"""ONNX to operator graph and stages."""

from ridgefuse.importer.file import InputSpec, ModelFile, read_model
from ridgefuse.importer.imported import Imported
from ridgefuse.importer.model import import_model
from ridgefuse.importer.ranges import Dim
from ridgefuse.importer.refusals import MissingWeights, NeedsValues, OpenDimensions
from ridgefuse.importer.schemas import supported_operators

__all__ = [
    "Dim",
    "Imported",
    "InputSpec",
    "MissingWeights",
    "ModelFile",
    "NeedsValues",
    "OpenDimensions",
    "import_model",
    "read_model",
    "supported_operators",
]
