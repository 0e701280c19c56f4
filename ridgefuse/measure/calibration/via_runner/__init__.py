"""Calibrating a device that only the C runner reaches."""
