"""ONNX Runtime's interface. `ridgefuse.onnxruntime` offers it as a module."""
