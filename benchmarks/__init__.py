"""Measurements of Ridgefuse, by the question that each answers. `python -m benchmarks` lists them."""
