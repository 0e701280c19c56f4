"""Argument parsing for the ridgefuse command."""
