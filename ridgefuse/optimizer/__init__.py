"""Finds a quicker variant of an ONNX model within an error budget. `search.py` has the steps in order."""
