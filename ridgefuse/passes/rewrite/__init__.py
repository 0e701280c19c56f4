"""Passes from stages to stages: algorithms, types, and cuts that meet a target's limits."""
