"""Vulkan: devices, memory, pipelines, execution and timestamps."""
