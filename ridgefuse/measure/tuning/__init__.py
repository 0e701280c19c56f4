"""Measuring rival schedules of a model's kernels."""
