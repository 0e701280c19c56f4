"""Reports as terminal tables."""
