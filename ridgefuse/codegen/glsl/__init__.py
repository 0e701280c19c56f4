"""A Program as GLSL, and then as SPIR-V."""
