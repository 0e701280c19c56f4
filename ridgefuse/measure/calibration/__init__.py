"""Measuring a device's roofs and fitting its costs."""
