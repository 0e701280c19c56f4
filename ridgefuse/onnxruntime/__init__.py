"""Stands in for the `onnxruntime` module: `import ridgefuse.onnxruntime as ort`."""

from __future__ import annotations

from typing import Any

from ridgefuse import _version
from ridgefuse.api.graph import ModelLike
from ridgefuse.api.sessions import session as _session
from ridgefuse.api.sessions.options import (
    PROVIDERS,
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ridgefuse.api.sessions.session import ModelMetadata, NodeArg
from ridgefuse.api.sessions.values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]
__version__ = "1.22.0"  # of the interface that it follows, since programs compare it with what they need


class InferenceSession(_session.InferenceSession):
    """Like ONNX Runtime it passes over keywords that it does not know, so none goes to `compile`."""

    def __init__(
        self,
        path_or_bytes: ModelLike | bytes,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(path_or_bytes, sess_options, providers, provider_options)


def get_available_providers() -> list[str]:
    return list(PROVIDERS)


def get_device() -> str:
    """Programs take "GPU" to mean CUDA, whose memory Vulkan cannot reach."""
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Ridgefuse {_version.__version__}"


def _ignored(*arguments: object, **options: object) -> None:
    """It sets up something that only ONNX Runtime has."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = set_seed = _ignored
set_default_logger_severity = set_default_logger_verbosity = set_global_thread_pool_sizes = _ignored
