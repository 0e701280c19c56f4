"""What a device replays: buffers, bindings and dispatches, with no compiler logic left in them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct
from numpy.typing import NDArray

from ridgefuse.target.device import MatrixShape

OFFSET_ALIGNMENT = 256  # no device may ask for more
MOST_PIECES = 1 << 16
WORTH_SHARING_BYTES = 1 << 16  # no kernel is slowed to spare a second copy of a smaller constant

Role = Literal["constant", "arena", "input", "output", "status", "sizes", "state"]
# A storage buffer, a uniform buffer, a device address, and the formats of uniform texel buffers.
View = Literal["storage", "uniform", "address", "r32f", "rgba32f", "r32i", "rgba32i"]


class Buffer(Struct, frozen=True):
    """Memory of a whole number of words, never empty.

    A status buffer is zeroed before each run. So is the one sizes buffer, into which the host then writes the
    dimensions. Kernels derive its other int32 words: extents, counts of workgroups, trips and conditions.
    A state buffer holds an input, and an output that appends to it in place.
    """

    role: Role
    bytes: int
    # Names a constant's contents: equal keys may share one copy on a device. The plans of one model share
    # the state buffers that have equal keys.
    key: str = ""


class Binding(Struct, frozen=True):
    """A range of a buffer, at an offset that is a multiple of 256.

    A dispatch's address bindings are, in their order, the 8-byte members of its push constants.
    Its other bindings are numbered 0, 1, ... in descriptor set 0, in their order.
    """

    buffer: int
    offset: int
    bytes: int
    view: View = "storage"
    written: bool = False


class Shader(Struct, frozen=True):
    name: str
    subgroup_size: int = 0  # the size of the full subgroups that it relies on, if any


class Dispatch(Struct, frozen=True):
    name: str
    shader: int
    bindings: tuple[Binding, ...]
    workgroups: tuple[int, int, int]
    nodes: tuple[str, ...] = ()
    barrier: bool = True  # it must wait for all earlier dispatches
    submit: bool = False  # it starts a new submission, so that none outlasts a driver's watchdog
    # For the same reason its workgroups run in this many ranges, each after the first in a new submission.
    # The shader cannot tell, unless it reads the first two of gl_NumWorkGroups.
    pieces: int = 1
    # Where in the sizes buffer the three counts of workgroups lie that a run needs: at most `workgroups`.
    indirect: int | None = None


class Port(Struct, frozen=True):
    """A model's input or output: a buffer of row-major elements of the type `element`, with no gaps.

    An empty tensor still has a buffer. Outputs may share one, with each other or with an input.
    `shape` gives the strides, and the most that each extent can be. Past a live extent it holds anything.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    buffer: int
    # For each axis, where in the sizes buffer its extent lies, or None if it is fixed. Empty if all are.
    live: tuple[int | None, ...] = ()
    # The type in which elements lie in the buffer, as numpy has them. Empty for 32-bit words: float32 for
    # floats, and else int32. The host converts, as a cast does, only where that is not `dtype`.
    stored: str = ""

    @property
    def element(self) -> str:
        return self.stored or ("float32" if "float" in self.dtype else "int32")


class Dimension(Struct, frozen=True):
    """An extent of the inputs that may differ from run to run. All axes with its offset must agree."""

    name: str
    least: int
    most: int
    offset: int  # in the sizes buffer


class Fault(Struct, frozen=True):
    """A word of the status buffer, and what it means when a run leaves it non-zero."""

    offset: int
    message: str
    # "shapes" if these sizes need another plan. "capacity" if the computed extent called `size` outgrew its
    # room, and then the word holds the extent that was needed. Under "shapes", it holds one more than `size`.
    kind: Literal["value", "shapes", "capacity"] = "value"
    size: str = ""


class Run(Struct, frozen=True, tag="run", tag_field="step"):
    first: int
    count: int  # of dispatches
    # Their predicted time, over the most that one submission may hold. Its Runs' shares stay within 1.
    share: float = 0.0


class If(Struct, frozen=True, tag="if", tag_field="step"):
    condition: int  # an offset in the sizes buffer, whose word holds unless it is 0
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]


class Repeat(Struct, frozen=True, tag="repeat", tag_field="step"):
    trips: int  # with `live`, the most that there can be
    body: tuple[Step, ...]
    live: int | None = None  # where in the sizes buffer their number lies when the loop begins


class While(Struct, frozen=True, tag="while", tag_field="step"):
    condition: int  # as an If's; it is read before each trip
    body: tuple[Step, ...]
    most_trips: int
    message: str  # the error of a run that needs more


Step = Run | If | Repeat | While


class Requirements(Struct, frozen=True, forbid_unknown_fields=True):
    """What the shaders need. The limits that buffers, bindings and dispatches need follow from those."""

    features: tuple[str, ...] = ()  # names of fields of a device's Features
    invocations: int = 1
    shared_bytes: int = 0
    loop_trips: int = 0
    matrices: tuple[MatrixShape, ...] = ()  # the cooperative products that they use


class Manifest(Struct, frozen=True):
    buffers: tuple[Buffer, ...]
    shaders: tuple[Shader, ...]
    dispatches: tuple[Dispatch, ...]
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    faults: tuple[Fault, ...] = ()
    requires: Requirements = Requirements()
    dimensions: tuple[Dimension, ...] = ()
    # The order of the dispatches, if not each once. Every Run begins with a barrier. The host stops at any
    # fault that it finds when it reads a word.
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Image:
    """A manifest with its code and constants: all that a device needs."""

    manifest: Manifest
    glsl: tuple[str, ...]
    spirv: tuple[bytes, ...]
    # The contents of the constant buffer of that number: a contiguous array, at most the buffer's size.
    # It is called at upload, one buffer at a time, so that the host never holds all of them.
    constant: Callable[[int], NDArray[Any]]
