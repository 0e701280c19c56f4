"""The inner modules from which programs import classes, and the errors that they catch."""

import sys

from ridgefuse import errors
from ridgefuse.onnxruntime import *  # noqa: F403

InvalidArgument = errors.InputError
NoSuchFile = NoModel = InvalidProtobuf = InvalidGraph = errors.ModelError
NotImplemented = errors.UnsupportedError
EPFail = EngineError = errors.DeviceError
Fail = RuntimeException = errors.RidgefuseError

for _name in ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection"):
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
