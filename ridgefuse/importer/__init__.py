"""ONNX to operator graph and stages."""
