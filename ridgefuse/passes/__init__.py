"""Graph rewrites and the choices made by asking the cost model."""
