"""Checking a plan against ONNX Runtime."""
