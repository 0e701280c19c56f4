"""Ridgefuse under ONNX Runtime's name. Tools such as `quantization` are still its own, if it is there."""

from pkgutil import extend_path

from ridgefuse.onnxruntime import *  # noqa: F403

from . import capi as capi

__path__ = extend_path(__path__, __name__)  # noqa: F405
