"""Measurements of Ridgefuse on the model zoo. Run each as `python -m benchmarks.NAME`."""
