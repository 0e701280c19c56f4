"""What `optimize` found, and a variant's error, for people and as JSON."""
