"""Predictions and measurements, laid out for people and for programs."""
