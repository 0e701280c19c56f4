"""Predictions over many models, shapes, targets and options, made by worker processes."""
