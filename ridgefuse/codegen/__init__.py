"""Skeletons that build Programs, the GLSL printer and the shader compiler."""
