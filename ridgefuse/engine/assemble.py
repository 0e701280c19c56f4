"""A plan as an Image: its buffers, packed constants, shaders and dispatches."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.codegen.glsl.shader import to_glsl, workgroup_grid
from ridgefuse.codegen.glsl.spirv import declare, float_controls
from ridgefuse.codegen.glsl.support import check_compilable
from ridgefuse.engine.resize import Resizer
from ridgefuse.engine.steps import steps_of
from ridgefuse.ir.constants import Constant
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.faults import MESSAGES
from ridgefuse.ir.flow import NewSize, controls, parts
from ridgefuse.ir.layout import port_bytes
from ridgefuse.ir.live import Live
from ridgefuse.ir.manifest import (
    MOST_PIECES,
    Binding,
    Buffer,
    Dimension,
    Dispatch,
    Fault,
    Image,
    Manifest,
    Port,
    Requirements,
    Run,
    Shader,
    Step,
)
from ridgefuse.ir.program import FAULT_WORDS, SIZES, STATUS, Program
from ridgefuse.ir.size import symbols_of
from ridgefuse.ir.types import stored
from ridgefuse.passes.memory.arenas import ALIGNMENT
from ridgefuse.passes.memory.weights import Packed, packed_of
from ridgefuse.passes.plan import KernelPlan, Sizing
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.target.schema import Target

# Half of the 640 ms after which Linux resets an Intel GPU that one submission keeps busy. Windows allows 2 s.
_SUBMISSION_MS = 320
# How many times faster than the device a Target may be that was never measured on it.
_UNCALIBRATED_HOPE = 10


def submission_ms(target: Target) -> float:
    """The most predicted time that one submission may hold."""
    return _SUBMISSION_MS / max(1 + target.error.p90, 1 if target.calibrated else _UNCALIBRATED_HOPE)


class Assembler:
    """Collects dispatches. The caller says where each activation lives, in `places`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.live, self.sizing = Live(), Sizing()
        self._at_capacity = Resizer({}, target)
        self._whole: set[Program] = set()  # those that are dispatched at their capacity, and end early
        self.buffers: list[Buffer] = []
        self.dispatches: list[Dispatch] = []
        self.places: dict[Tensor, tuple[int, int]] = {}  # a buffer, and an offset in it
        self.packed: dict[int, Packed] = {}
        self.faults: list[Fault] = []
        self.shaders: dict[Program, tuple[int, list[str]]] = {}  # each one's number and header
        self.steps: tuple[Step, ...] = ()
        self._by_key: dict[str, int] = {}
        self._status: int | None = None
        self._sizes: int | None = None
        self._pending: list[Binding] = []  # what dispatches have touched since the last barrier
        self._submitted_ms = 0.0

    def buffer(self, buffer: Buffer) -> int:
        self.buffers.append(buffer)
        return len(self.buffers) - 1

    def lay_out_sizes(self, live: Live, sizing: Sizing) -> None:
        self.live, self.sizing = live, sizing
        symbols = {symbol for extent in sizing.extents for symbol in symbols_of([extent])}
        self._at_capacity = Resizer({symbol: symbol.high for symbol in symbols}, self.target)
        if sizing.bytes:
            self._sizes = self.buffer(Buffer("sizes", sizing.bytes))
            self.places |= dict.fromkeys(sizing.tables, (self._sizes, 0))

    def size_word(self) -> tuple[int, int]:
        """A new place in the sizes buffer, which a kernel can bind."""
        if self._sizes is None:
            self._sizes = self.buffer(Buffer("sizes", 0))
        offset = self.buffers[self._sizes].bytes
        self.buffers[self._sizes] = Buffer("sizes", offset + ALIGNMENT)
        return self._sizes, offset

    def run(self, kernels: Sequence[tuple[str, Priced]], constants: Mapping[Tensor, Constant]) -> Run:
        """Kernels that may follow any others, or themselves."""
        first, self._submitted_ms = len(self.dispatches), 0.0
        for name, kernel in kernels:
            self.add(name, kernel, constants)
        self.dispatches[first] = replace(self.dispatches[first], barrier=True)
        share = sum(self._most_ms(kernel) for _, kernel in kernels) / submission_ms(self.target)
        return Run(first, len(kernels), min(share, 1))

    def add(self, name: str, kernel: Priced, constants: Mapping[Tensor, Constant]) -> None:
        group, program = kernel.group, kernel.choice.program
        own = dict(
            zip((*group.kernel.inputs, *group.kernel.outputs), (*group.inputs, *group.outputs), strict=True)
        )
        starts: dict[str, tuple[int, int]] = {}
        bindings = []
        for region_name, view, first_word, words, written in program.bindings:
            region = program.regions[region_name]
            if region_name not in starts:
                if region_name == STATUS:
                    starts[region_name] = self._status_words(kernel)
                elif region_name == SIZES:
                    starts[region_name] = self._sizes or 0, 0
                elif region.tensor:
                    starts[region_name] = self.places[own[region.tensor]]
                else:
                    starts[region_name] = self._constant(packed_of(region, group, constants)), 0
            buffer, offset = starts[region_name]
            bindings.append(Binding(buffer, offset + 4 * first_word, 4 * words, view, written))

        header = [f"{name}, predicted {kernel.ms:.4g} ms on {self.target.name}", *group.nodes]
        shader, _ = self.shaders.setdefault(program, (len(self.shaders), header))
        launch = program.launch.workgroup
        submit, pieces = self._submissions(self._most_ms(kernel), launch.extent)
        if pieces > 1:  # an indirect dispatch cannot start part of the way through its workgroups
            self._whole.add(program)
        indirect = None if pieces > 1 else self.sizing.grids.get(launch.live)
        touched = bindings + [Binding(self._sizes or 0, indirect or 0, 12)] * (indirect is not None)
        barrier = any(_conflict(a, b) for a in touched for b in self._pending) or len(self._pending) > 64
        self._pending = touched if barrier else self._pending + touched
        grid = workgroup_grid(launch.extent, self.target.device.limits.workgroups_per_axis)
        self.dispatches.append(
            Dispatch(name, shader, tuple(bindings), grid, group.nodes, barrier, submit, pieces, indirect)
        )

    def _most_ms(self, kernel: Priced) -> float:
        return self._at_capacity.choice(kernel.choice).estimate.ms

    def _submissions(self, ms: float, workgroups: int) -> tuple[bool, int]:
        """Whether a kernel starts a new submission, and over how many it is spread."""
        bound_ms = submission_ms(self.target)
        submit = self._submitted_ms > 0 and self._submitted_ms + ms > bound_ms
        # A piece with fewer workgroups than the device has units would take no less time.
        rounds = -(-workgroups // self.target.machine.units)
        pieces = max(min(math.ceil(ms / bound_ms), rounds, MOST_PIECES), 1)
        self._submitted_ms = ms / pieces + (0 if submit else self._submitted_ms)
        return submit, pieces

    def ignore_faults(self) -> None:
        """Let the kernels added so far flag what they will, with nothing checking it."""
        self.faults.clear()
        self.buffers = [Buffer("arena", b.bytes) if b.role == "status" else b for b in self.buffers]

    def manifest(self, inputs: Sequence[Port] = (), outputs: Sequence[Port] = ()) -> Manifest:
        programs = list(self.shaders)
        features = {name for program in programs for name in (*program.features, *self._controls(program))}
        shapes = {program.matrix_shape for program in programs if program.matrix_shape}
        requires = Requirements(
            tuple(sorted(features)),
            max((program.launch.invocation.extent for program in programs), default=1),
            max((program.shared_bytes for program in programs), default=0),
            max((program.loop_trips for program in programs), default=0),
            tuple(sorted(shapes, key=str)),
        )
        shaders = [
            Shader(f"shader{number}", program.launch.lane.extent if program.launch.lane else 0)
            for number, program in enumerate(programs)
        ]
        lists = self.buffers, shaders, self.dispatches, inputs, outputs, self.faults
        dimensions = tuple(Dimension(s.name, *bounds, s.offset) for s, bounds in self.live.bounds.items())
        return Manifest(*map(tuple, lists), requires, dimensions, self.steps)  # type: ignore[arg-type, call-arg]

    def glsl(self) -> tuple[str, ...]:
        per_axis = self.target.device.limits.workgroups_per_axis
        return tuple(
            to_glsl(program, per_axis, header, indirect=program not in self._whole)
            for program, (_, header) in self.shaders.items()
        )

    def image(self, inputs: Sequence[Port] = (), outputs: Sequence[Port] = ()) -> Image:
        manifest, glsl, packed = self.manifest(inputs, outputs), self.glsl(), self.packed
        check_compilable(manifest.requires.features, self.target)
        # Without its comments, one kernel is one cache entry whichever model it is in.
        bare = ["\n".join(line for line in text.split("\n") if not line.startswith("//")) for text in glsl]
        spirv = map(declare, compile_glsl(bare), map(self._controls, self.shaders))
        return Image(manifest, glsl, tuple(spirv), lambda buffer: packed[buffer].value())

    def _controls(self, program: Program) -> list[str]:
        return float_controls(program.features, self.target.device.features)

    def _constant(self, packed: Packed) -> int:
        key = packed.key
        if key not in self._by_key:
            self._by_key[key] = self.buffer(Buffer("constant", 4 * packed.words, key))
            self.packed[self._by_key[key]] = packed
        return self._by_key[key]

    def _status_words(self, kernel: Priced) -> tuple[int, int]:
        if self._status is None:
            self._status = self.buffer(Buffer("status", 0))
        offset = self.buffers[self._status].bytes
        self.buffers[self._status] = Buffer("status", offset + ALIGNMENT)
        nodes = ", ".join(map(repr, kernel.group.nodes))
        for kind in kernel.choice.program.faults:
            word = offset + 4 * FAULT_WORDS.index(kind)
            if size := self.sizing.tables.get(kernel.group.outputs[0]):
                self.faults.append(_size_fault(word, size, outgrown=kind == "capacity"))
            elif kind == "shapes":
                self.faults.append(Fault(word, f"{MESSAGES[kind]}, which needs {self.live.needs()}", kind))
            else:
                self.faults.append(Fault(word, f"{MESSAGES[kind]}, in {nodes}"))
        return self._status, offset


@dataclass(frozen=True)
class Assembly:
    assembler: Assembler
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def image(self) -> Image:
        return self.assembler.image(self.inputs, self.outputs)


def assemble(plan: KernelPlan, names: Sequence[str]) -> Assembly:
    """`names` are those of the plan's kernels."""
    assembler, graph = Assembler(plan.target), plan.graph
    arenas = [assembler.buffer(Buffer("arena", size)) for size in plan.arenas.sizes]
    assembler.places = {
        tensor: (arenas[arena], offset) for tensor, (arena, offset) in plan.arenas.places.items()
    }
    assembler.lay_out_sizes(graph.live, plan.sizing)
    fed = {tensor.name: tensor for tensor in graph.inputs}
    for output, name in graph.appended.items():
        state = Buffer("state", port_bytes(fed[name]), name)
        assembler.places[fed[name]] = assembler.places[graph.outputs[output]] = assembler.buffer(state), 0
    for tensor in (*graph.inputs, *graph.outputs.values()):
        if tensor not in assembler.places:
            buffer = Buffer("input" if tensor in graph.inputs else "output", port_bytes(tensor))
            assembler.places[tensor] = assembler.buffer(buffer), 0
    assembler.places |= {word: assembler.size_word() for part in parts(plan.flow) for word in controls(part)}
    assembler.places |= {tensor: assembler.places[owner] for tensor, owner in plan.aliases.items()}
    named = list(zip(names, plan.kernels, strict=True))
    assembler.steps = steps_of(
        plan.flow,
        assembler.places,
        plan.sizing.extents,
        lambda span: assembler.run(named[span.start : span.stop], graph.constants),
    )
    for name, kernel in () if plan.flow else named:
        assembler.add(name, kernel, graph.constants)

    def port(name: str, declared: Tensor, tensor: Tensor, offsets: Iterable[int | None]) -> Port:
        buffer, live = assembler.places[tensor][0], tuple(offsets)
        shape = tensor.capacity if assembler.buffers[buffer].role == "state" else declared.capacity
        dtype = graph.port_types.get(name, declared.dtype)
        return Port(name, dtype, shape, buffer, live if set(live) - {None} else (), stored(dtype))

    inputs = [
        port(
            tensor.name,
            tensor,
            tensor,
            (s.offset if s else None for s in graph.live.axes.get(tensor.name, ())),
        )
        for tensor in graph.inputs
    ]
    outputs = [
        port(name, declared, graph.outputs[name], map(plan.sizing.extents.get, declared.shape))
        for name, declared in plan.outputs.items()
    ]
    return Assembly(assembler, tuple(inputs), tuple(outputs))


def _size_fault(word: int, size: NewSize, *, outgrown: bool) -> Fault:
    name, low, high = size.symbol.name, size.symbol.low, size.symbol.high
    begins = f"node {size.node!r} computes a size"
    if outgrown:
        option = shlex.quote(f"{name}=0..{2 * high}")
        advice = f"Compile the model with more room, such as --dim {option}"
        return Fault(word, f"{begins} past its bound of {high}. {advice}", "capacity", name)
    if low == high and size.needy:
        option = shlex.quote(f"{name}=SIZE")
        cause = f"other than {high}, and node {size.needy!r} needs it fixed. Set it with --dim {option}"
    else:
        cause = f"outside {low}..{high}" + f", or one that node {size.needy!r} cannot take" * bool(size.needy)
    return Fault(word, f"{begins} {cause}", "shapes", name)


def _conflict(a: Binding, b: Binding) -> bool:
    overlap = a.buffer == b.buffer and a.offset < b.offset + b.bytes and b.offset < a.offset + a.bytes
    return overlap and (a.written or b.written)
