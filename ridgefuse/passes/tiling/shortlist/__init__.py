"""Rough counts for every schedule of a kernel at once, so that only the best few are built and counted."""
