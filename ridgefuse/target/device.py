"""What a device is and what it allows. The defaults are Vulkan 1.1's guaranteed minimums."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

DeviceKind = Literal["discrete", "integrated", "virtual", "software", "other"]
Positive = Annotated[int, Meta(gt=0)]
_LARGEST_BINDING_BYTES = (1 << 31) - 256  # shaders and drivers compute offsets in signed 32-bit integers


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
    # Subgroups in a workgroup that relies on their size, where the size can be chosen.
    subgroups: Positive | None = None
    memory_bytes: Positive | None = None  # None where it is not known, as for a GPU that shares the host's

    def __post_init__(self) -> None:
        # Here it holds alike for a driver's claim and for any file, so the planner and the runtime agree.
        force_setattr(self, "binding_bytes", min(self.binding_bytes, _LARGEST_BINDING_BYTES))


class MatrixShape(Struct, frozen=True, forbid_unknown_fields=True):
    """One cooperative-matrix product that the device offers."""

    m: int
    n: int
    k: int
    operands: str
    accumulator: str

    @property
    def of_bytes(self) -> bool:
        return self.operands == "int8"

    @property
    def row_words(self) -> int:
        """The words that hold an operand's `k` values."""
        return self.k // (4 if self.of_bytes else 2)

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} {self.operands}"


class Features(Struct, frozen=True, forbid_unknown_fields=True):
    # The size of the full subgroups that a pipeline is sure of, by size control or a passed probe; else 0.
    subgroup_size: Annotated[int, Meta(ge=0)] = 0
    # All the sizes of which that holds, where a pipeline may choose among several.
    subgroup_sizes: tuple[Positive, ...] = ()
    subgroup_shuffle: bool = False
    subgroup_arithmetic: bool = False
    int64: bool = False
    float16: bool = False
    int8_dot: bool = False
    int8_dot_emulated: bool = False  # it works, but the device has no instruction for it
    device_address: bool = False
    preserve_nan: bool = False
    # What a shader may demand of float16: NaN and infinities kept, subnormals kept, and ties rounded to even.
    float16_nan: bool = False
    float16_denormals: bool = False
    float16_rounding: bool = False
    cooperative_matrix: tuple[MatrixShape, ...] = ()
    # Device-local memory is host visible and cached, so inputs and outputs need no staging.
    unified_memory: bool = False

    @property
    def full_subgroup_sizes(self) -> tuple[int, ...]:
        """Every size that a shader may rely on, smallest first."""
        return tuple(sorted({self.subgroup_size, *self.subgroup_sizes} - {0}))

    @property
    def exact_float16(self) -> bool:
        """Whether the device's own conversion to float16 is that of IEEE 754."""
        return self.float16 and self.float16_nan and self.float16_denormals and self.float16_rounding

    @property
    def matrices(self) -> tuple[MatrixShape, ...]:
        """The cooperative products that kernels use: with 32-bit sums, and rows of whole vectors."""
        return tuple(
            shape
            for shape in dict.fromkeys(self.cooperative_matrix)
            if (shape.operands, shape.accumulator) in (("float16", "float32"), ("int8", "int32"))
            and (self.int8_dot if shape.of_bytes else self.float16)
            and shape.m % 4 == shape.n % 4 == shape.k % 8 == 0 < min(shape.m, shape.n, shape.k)
            and self.subgroup_size
            and self.subgroup_shuffle
        )


class DeviceInfo(Struct, frozen=True, forbid_unknown_fields=True):
    identity: Identity
    limits: Limits = Limits()
    features: Features = Features()
