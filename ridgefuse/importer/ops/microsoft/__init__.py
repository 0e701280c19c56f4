"""ONNX Runtime's own operators, each written with the lowerings of the standard ones that it stands for."""

from ridgefuse.importer.ops.microsoft import (  # noqa: F401 - registers the lowerings
    attention,
    blocks,
    embedding,
    fused,
    group_query,
    integer_products,
    norm,
    qlinear,
)
