"""Ridgefuse compiles ONNX models into fused Vulkan kernels and predicts their time."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ridgefuse._version import __version__ as __version__
from ridgefuse.errors import DeviceError, InputError, ModelError, RidgefuseError, UnsupportedError

__all__ = [
    "DeviceError",
    "DeviceTensor",
    "Dim",
    "Graph",
    "ImageInput",
    "InferenceSession",
    "InputError",
    "Model",
    "ModelError",
    "Optimized",
    "Plan",
    "Profile",
    "RidgefuseError",
    "Target",
    "UnsupportedError",
    "backend",
    "compile",
    "load",
    "open",
    "optimize",
    "plan",
    "sweep",
    "tune",
]

# Loaded on first use: onnx and numpy take far longer to import than `ridgefuse --help` may.
_HOMES = {
    "Graph": "api.graph",
    "load": "api.graph",
    "ImageInput": "importer.images",
    "Plan": "api.planning",
    "plan": "api.planning",
    "Model": "api.model",
    "compile": "api.model",
    "open": "api.model",
    "DeviceTensor": "runtime",
    "Dim": "importer",
    "Optimized": "api.optimizing",
    "optimize": "api.optimizing",
    "Profile": "api.profile",
    "InferenceSession": "api.sessions.session",
    "sweep": "api.sweep",
    "Target": "target.schema",
    "tune": "api.tuning",
}

if _TYPE_CHECKING:
    from ridgefuse import backend
    from ridgefuse.api.graph import Graph, load
    from ridgefuse.api.model import Model, compile, open
    from ridgefuse.api.optimizing import Optimized, optimize
    from ridgefuse.api.planning import Plan, plan
    from ridgefuse.api.profile import Profile
    from ridgefuse.api.sessions.session import InferenceSession
    from ridgefuse.api.sweep import sweep
    from ridgefuse.api.tuning import tune
    from ridgefuse.importer import Dim
    from ridgefuse.importer.images import ImageInput
    from ridgefuse.runtime import DeviceTensor
    from ridgefuse.target.schema import Target
else:

    def __getattr__(name: str) -> object:
        if name == "backend":
            return _import_module("ridgefuse.backend")
        if name not in _HOMES:
            raise AttributeError(f"module 'ridgefuse' has no attribute {name!r}")
        return getattr(_import_module(f"ridgefuse.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
