"""Ridgefuse compiles ONNX models into fused Vulkan kernels and predicts their time."""
