"""What a device is and what it allows. The defaults are Vulkan 1.1's guaranteed minimums."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

DeviceKind = Literal["discrete", "integrated", "virtual", "software", "other"]
Positive = Annotated[int, Meta(gt=0)]


class Identity(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    kind: DeviceKind = "other"
    vendor_id: int = 0
    device_id: int = 0
    driver: str = ""
    driver_version: str = ""


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    workgroups_per_axis: Positive = 65_535
    invocations: Positive = 128
    shared_bytes: Positive = 16 << 10
    storage_bindings: Positive = 4
    texel_bindings: Positive = 16
    binding_bytes: Positive = 128 << 20
    texel_elements: Positive = 65_536
    allocation_bytes: Positive = 1 << 30
    offset_alignment: Positive = 256
    # Loop trips that one invocation may make in all, where a driver silently stops after some number.
    loop_trips: Positive | None = 65_535


class MatrixShape(Struct, frozen=True, forbid_unknown_fields=True):
    """One cooperative-matrix product that the device offers."""

    m: int
    n: int
    k: int
    operands: str
    accumulator: str


class Features(Struct, frozen=True, forbid_unknown_fields=True):
    # The size of the full subgroups that a pipeline is sure of, by size control or a passed probe; else 0.
    subgroup_size: Annotated[int, Meta(ge=0)] = 0
    subgroup_shuffle: bool = False
    subgroup_arithmetic: bool = False
    int64: bool = False
    float16: bool = False
    int8_dot: bool = False
    device_address: bool = False
    preserve_nan: bool = False
    cooperative_matrix: tuple[MatrixShape, ...] = ()
    # Device-local memory is host visible and cached, so inputs and outputs need no staging.
    unified_memory: bool = False

    @property
    def half_matrix(self) -> MatrixShape | None:
        """The cooperative product that kernels use: float16 into float32, with rows of whole vectors."""
        usable = (
            shape
            for shape in self.cooperative_matrix
            if (shape.operands, shape.accumulator) == ("float16", "float32")
            and shape.m % 4 == shape.n % 4 == shape.k % 8 == 0 < min(shape.m, shape.n, shape.k)
        )
        return next(usable, None) if self.subgroup_size and self.subgroup_shuffle and self.float16 else None


class DeviceInfo(Struct, frozen=True, forbid_unknown_fields=True):
    identity: Identity
    limits: Limits = Limits()
    features: Features = Features()
