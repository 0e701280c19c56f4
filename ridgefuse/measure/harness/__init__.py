"""Running and timing kernels outside any model."""
