"""Counts read from a Program, and the time that a Target gives them."""
