"""The pipeline from a model to something that runs."""
