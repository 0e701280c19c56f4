"""Ridgefuse as an ONNX backend: a module with the functions of `onnx.backend.base.Backend`."""

from ridgefuse.api.onnx_backend import Backend

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
