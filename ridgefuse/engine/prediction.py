"""What a plan is predicted to cost, as plain data: what reports show and bundles store. Times are in ms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

from ridgefuse.costmodel.roofline import Bound
from ridgefuse.importer.file import Cut
from ridgefuse.target.schema import Basis, Counts, Roofs

Grounds = Literal["fixed", "assumed", "given", "observed"]  # by the model, default, the user or a profile


class TargetSummary(Struct, frozen=True):
    name: str
    calibrated: bool
    stale: str | None
    roofs: Roofs
    source: str = ""  # who measured the roofs of an uncalibrated Target, if anybody did
    memory_bytes: int | None = None

    @property
    def basis(self) -> Basis:
        return "calibrated" if self.calibrated else "published" if self.source else "assumed"


class Control(Struct, frozen=True):
    """A branch or a loop, and what the prediction takes a run to do there."""

    node: str
    kind: Literal["if", "repeat", "while"]
    taken: int  # a loop's trips; 1 for a branch's `then`, and 0 for its `else`
    basis: Grounds
    # The numbers of two kernels: one runs whenever the node is reached, and one on each trip or in `then`.
    before: int
    inside: int


class Once(Struct, frozen=True):
    """One dispatch of a kernel in a model with control flow."""

    flops: int
    bytes: int
    between: int  # the bytes that are touched until its loop comes round to it again


class KernelPrediction(Struct, frozen=True):
    """Work and times are those of all its `runs` together. `counts` are of one."""

    name: str
    nodes: tuple[str, ...]
    flops: int
    bytes: int  # each input and output once
    intensity: float
    bound: Bound
    dominant: str  # the term that takes most of the time
    predicted_ms: float
    interval_ms: tuple[float, float]
    precision: str
    level: str
    ridge: float
    roofline_ms: float  # the textbook floor
    predicted_roof_percent: float
    dispatch_ms: float
    issue_ms: dict[str, float]  # by class of instruction
    memory_ms: dict[str, float]  # by level
    occupancy: float
    coalescing: float  # the fewest memory lines that its accesses could touch, over those that they do
    schedule: str
    layouts: dict[str, str]  # by tensor name
    inputs: tuple[str, ...]  # activations only
    outputs: tuple[str, ...]
    shader: int  # identical layers share one
    counts: Counts
    waits: bool = True  # at a barrier, for the kernels before it
    runs: int = 1  # its dispatches in one run of the model
    once: Once | None = None
    # These five are empty in a bundle of format 1.
    algorithm: str = ""
    layer: str = ""  # the shapes of its main node, in words
    filter: tuple[int, ...] | None = None  # a convolution's
    shapes: dict[str, tuple[int, ...]] = {}  # of its own activations, and of its main node's tensors
    dtypes: dict[str, str] = {}


class NodePrediction(Struct, frozen=True):
    name: str
    op: str
    module: str
    kernels: tuple[str, ...]  # empty when it is folded away
    predicted_ms: float  # its share of those kernels
    flops: int  # these two are what it would need on its own
    bytes: int


class UnsupportedNode(Struct, frozen=True):
    name: str
    op: str
    reason: str


class Decision(Struct, frozen=True):
    """A fusion that was weighed. The fused side's figures are None where it cannot be built."""

    id: int
    kind: str
    nodes: tuple[str, ...]
    first: tuple[str, ...]
    second: tuple[str, ...]
    fused: bool
    forced: bool
    reason: str
    apart_ms: float
    fused_ms: float | None
    bytes_saved: int | None
    intensity_apart: float
    intensity_fused: float | None
    fragile: bool  # the other side would win if a roof moved by 30%
    pattern: int  # the same for every repeat of one pair of kernels
    parts: tuple[str, str] = ("", "")  # which part each side is, of a node that is split over kernels
    kernels: tuple[int, ...] = ()  # the numbers of those that its sides went into


class Alternative(Struct, frozen=True):
    ms: float
    weight_bytes: int
    scratch_bytes: int

    @property
    def bytes(self) -> int:
        return self.weight_bytes + self.scratch_bytes


class AlgorithmDecision(Struct, frozen=True):
    """A choice of algorithm for a layer, or of types for the model."""

    kind: str
    nodes: tuple[str, ...]  # none for the whole model
    chosen: str
    options: dict[str, Alternative | None]  # None where it cannot be built
    forced: bool  # a quicker one did not fit in `max_memory`


class LayoutDecision(Struct, frozen=True):
    tensor: str
    nodes: tuple[str, ...]
    chosen: str
    options_ms: dict[str, float | None]  # the kernels that touch it, in each layout priced; None if illegal
    conversion: bool
    sketched_ms: dict[str, float | None] = {}  # roughly, where the sketch promised too little to price it


class Memory(Struct, frozen=True):
    """Device memory, in bytes."""

    weights: int
    arena: int
    live: int  # the most activation bytes that are live at once
    ports: int
    peak: int


class Transfer(Struct, frozen=True):
    """An input or an output of the model."""

    name: str
    tensor: str  # as the kernels name it
    is_input: bool
    dtype: str
    bytes: int  # that are copied


class Span(Struct, frozen=True):
    """A live dimension's bounds, and the size that it is priced at."""

    name: str
    least: int
    most: int
    size: int
    formula: str = ""  # of the other dimensions, where the model needs it to follow from them


class Pinned(Struct, frozen=True):
    """A dimension that was to be live, and the node that needs it fixed."""

    dimension: str
    size: int
    node: str

    def __str__(self) -> str:
        cause = f"node {self.node!r}" if self.node else "the planner"
        return f"{cause} pins {self.dimension!r} at {self.size}: each size needs a plan of its own"


class ComputedSize(Struct, frozen=True):
    """An extent that a run computes from its data, and the size that it is priced at."""

    name: str
    most: int
    size: int
    basis: Grounds
    offset: int  # in the sizes buffer
    may_outgrow: bool
    pinned_by: str = ""  # a node that needs it fixed


class Turn(Struct, frozen=True):
    """One run of a model with a cache, which holds `context` tokens and takes some more."""

    context: int
    tokens: int
    sizes: dict[str, int]
    run_ms: float = 0.0
    interval_ms: tuple[float, float] = (0.0, 0.0)
    roof_ms: float = 0.0  # its kernels' bytes, at the speed of the device's memory
    dispatches: int = 0


class Generation(Struct, frozen=True):
    caches: dict[str, str]  # the input that each of these outputs is fed to
    first: Turn | None  # a prompt of the typical length
    steps: tuple[Turn, ...]
    peak_bytes: int  # with all its plans on the device
    steady: tuple[str, ...] = ()  # float inputs with no axis of tokens, such as an encoder's keys

    @property
    def fed_on_device(self) -> tuple[str, ...]:
        return (*self.caches.values(), *self.steady)

    @property
    def turns(self) -> tuple[Turn, ...]:
        return (self.first, *self.steps) if self.first else self.steps


class Work(Struct, frozen=True):
    """One dispatch."""

    counts: Counts
    flops: int
    bytes: int


class Rung(Struct, frozen=True):
    """A plan's work at one size of one dimension. The others are typical, or follow from it."""

    dimension: str
    sizes: dict[str, int]
    works: tuple[Work, ...]  # by shader
    runs: tuple[int, ...]  # by kernel
    port_bytes: tuple[int, ...]


class Point(Struct, frozen=True):
    size: int
    predicted_ms: float
    interval_ms: tuple[float, float]
    transfer_ms: float
    plan: int  # which of the model's plans runs it: 0 for the main one, and n for the nth of `splits`


class Curve(Struct, frozen=True):
    """Time against one dimension's size, with the others typical."""

    dimension: str
    points: tuple[Point, ...]


class Prediction(Struct, frozen=True):
    model: str
    target: TargetSummary
    options: dict[str, str | bool | int | tuple[str, ...] | None]
    predicted_ms: float
    interval_ms: tuple[float, float]
    transfer_ms: float
    memory: Memory
    kernels: tuple[KernelPrediction, ...]
    nodes: tuple[NodePrediction, ...]
    unsupported: tuple[UnsupportedNode, ...]
    decisions: tuple[Decision, ...]
    layouts: tuple[LayoutDecision, ...]
    cut: Cut = field(default_factory=Cut)
    control: tuple[Control, ...] = ()
    algorithms: tuple[AlgorithmDecision, ...] = ()
    ports: tuple[Transfer, ...] = ()
    dims: tuple[Span, ...] = ()
    pins: tuple[Pinned, ...] = ()
    splits: tuple[Span, ...] = ()  # the parts of a range that have plans of their own
    curves: tuple[Curve, ...] = ()
    ladder: tuple[Rung, ...] = ()  # what prices other sizes where there are no Programs, as in a bundle
    computed: tuple[ComputedSize, ...] = ()
    generation: Generation | None = None

    @property
    def peak_bytes(self) -> int:
        return self.generation.peak_bytes if self.generation else self.memory.peak

    @property
    def sizes(self) -> dict[str, int]:
        return {span.name: span.size for span in self.dims}

    def holds(self, sizes: Mapping[str, int]) -> bool:
        """Whether these sizes of its dimensions are within their bounds."""
        return all(span.least <= sizes.get(span.name, span.size) <= span.most for span in self.dims)

    @property
    def apart_ms(self) -> float:
        """The kernels one after another, as a profile times them. In a plain run some may overlap."""
        return sum(kernel.predicted_ms for kernel in self.kernels)

    @property
    def run_ms(self) -> float:
        """Kernels and transfers together."""
        return self.predicted_ms + self.transfer_ms
