"""A plan checked against ONNX Runtime, kernel by kernel, with its fusion unchanged.

Each kernel is judged on the values that the device itself gave it. So an error is not inherited from
an earlier kernel, and neither is a quantiser's value that was rounded the other way.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from msgspec import Struct

from ridgefuse.engine.arrays import check_ports
from ridgefuse.engine.compiled import Compiled
from ridgefuse.engine.planned import Planned
from ridgefuse.engine.variant import Variant
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import Op, Tensor
from ridgefuse.ir.faults import MESSAGES
from ridgefuse.ir.fixing import Fixer
from ridgefuse.ir.flow import new_sizes
from ridgefuse.ir.manifest import Manifest
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.stage import Box, Stage
from ridgefuse.ir.types import Array, arithmetic, is_float
from ridgefuse.measure.inputs import valid_inputs
from ridgefuse.measure.results import Progress, silent
from ridgefuse.measure.verify.distance import FLOAT16_MAX, gaps_of, relative_error
from ridgefuse.measure.verify.reference import reference_values, require_runtime
from ridgefuse.measure.verify.variants import is_quantised
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.runtime import Device, Executable, RunFault

# Relative L2 errors: some hundreds of float32's rounding errors, and some tens of float16's.
TOLERANCES = {"float32": 1e-4, "float16": 2e-2}
# Where a kernel rounds to whole steps, values that lie at a tie may go either way. This share of its
# elements is excused, as long as integers are off by one, and floats by this much in all.
_FLIPPED_SHARE = 0.01
_FLIPPED_ERROR = 2e-2


class OutputCheck(Struct, frozen=True):
    name: str
    error: float  # against the reference's run of the whole model
    # None where one flipped rounding may rightly change it, so that only its kernels are judged.
    tolerance: float | None
    ok: bool


class Difference(Struct, frozen=True):
    kernel: str | None  # None for an output that no kernel writes
    nodes: tuple[str, ...]
    tensor: str
    error: float
    tolerance: float
    overflow: bool  # its values are beyond the range of float16


class Verification(Struct, frozen=True):
    ok: bool
    device: str
    kernels: int
    tensors: int  # how many were compared
    worst_error: float  # of any of them, given its own inputs
    outputs: tuple[OutputCheck, ...]
    first_difference: Difference | None
    quantised: bool = False  # if so, `ok` says nothing of how near the model is to its original


def verify(
    device: Device,
    planned: Planned,
    given: Mapping[str, Array],
    *,
    tolerance: float | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Verification:
    """Inputs that are not `given` are made up. `tolerance` replaces the one for the model's type."""
    require_runtime()
    source, found = planned.source, planned.live.sizes_in({name: a.shape for name, a in given.items()})
    planned, prediction = planned.running({symbol.name: size for symbol, size in found.items()})
    variant = Variant(Compiled(planned.assembly.image(), prediction, planned.plan.target))
    with variant.on(device, lambda done, total: progress("compiling", done, total)) as executable:
        ports = variant.inputs_at(prediction.sizes)
        check_ports(ports, given)

        def attempt(arrays: Mapping[str, Array]) -> dict[str, Array] | RunFault:
            """An overflow of float16 is a finding, and no sign of bad inputs."""
            try:
                return executable.run(arrays)
            except RunFault as fault:
                if not str(fault).startswith(MESSAGES["half_overflow"]):
                    raise
                return fault

        inputs = valid_inputs(ports, source.whole.graph, given, attempt, seed)
        outputs = attempt(inputs)
        if isinstance(outputs, RunFault):
            return _overflowed(device, planned, executable.manifest, outputs, tolerance)
        sizes = {symbol: prediction.sizes[symbol.name] for symbol in planned.live.bounds}
        sizes |= {new.symbol: executable.size(new.symbol.offset) for new in new_sizes(planned.plan.flow)}
        stored = _stored_tensors(planned, executable, inputs, Fixer(sizes), progress)
    planned = planned.fixed(sizes)
    judge = _Judge(planned, inputs, stored, tolerance)
    cuts = judge.named_values()
    progress("running ONNX Runtime", 0, 2)
    local = reference_values(source.file, inputs, cuts)
    progress("running ONNX Runtime", 1, 2)
    whole = reference_values(source.file, inputs, {})
    tensors = [(tensor, stored[tensor], local[tensor.name]) for tensor in stored if tensor.name in cuts]
    # Outputs come from an ordinary run, which shows a missing barrier that stepping would hide.
    tensors += [(planned.plan.graph.outputs[name], array, local[name]) for name, array in outputs.items()]
    first = next(filter(None, (judge.difference(*entry, cuts) for entry in tensors)), None)
    checks = tuple(judge.output(name, array, whole[name]) for name, array in outputs.items())
    return Verification(
        ok=first is None and all(check.ok for check in checks),
        device=device.identity.name,
        kernels=len(planned.plan.kernels),
        tensors=len({tensor for tensor, _, _ in tensors}),
        worst_error=max((relative_error(actual, expected) for _, actual, expected in tensors), default=0.0),
        outputs=checks,
        first_difference=first,
        quantised=is_quantised(source.file),
    )


def _overflowed(
    device: Device, planned: Planned, manifest: Manifest, fault: RunFault, tolerance: float | None
) -> Verification:
    """The run gave no results to compare. Status words are in the kernels' order, so `fault` is the first."""
    number = next(
        number
        for number, dispatch in enumerate(manifest.dispatches)
        for binding in dispatch.bindings
        if manifest.buffers[binding.buffer].role == "status"
        and binding.offset <= fault.offset < binding.offset + binding.bytes
    )
    kernel, written = planned.prediction.kernels[number], planned.plan.kernels[number].group.outputs
    tensor = next((tensor for tensor in written if tensor.dtype == "float16"), written[0])
    limit = TOLERANCES["float16"] if tolerance is None else tolerance
    return Verification(
        ok=False,
        device=device.identity.name,
        kernels=len(manifest.dispatches),
        tensors=0,
        worst_error=math.inf,
        outputs=tuple(OutputCheck(port.name, math.inf, limit, ok=False) for port in manifest.outputs),
        first_difference=Difference(kernel.name, kernel.nodes, tensor.name, math.inf, limit, overflow=True),
    )


def _stored_tensors(
    planned: Planned, executable: Executable, inputs: Mapping[str, Array], fix: Fixer, progress: Progress
) -> dict[Tensor, Array]:
    """Every tensor that kernels write, read after its last writer and before its memory is used again."""
    kernels, places = planned.plan.kernels, planned.assembly.assembler.places
    last = {tensor: number for number, kernel in enumerate(kernels) for tensor in kernel.group.outputs}
    stored = {}
    for number in executable.step(inputs):
        group = kernels[number].group
        for tensor, layout in zip(group.activations, kernels[number].layouts, strict=True):
            if last.get(tensor) == number:
                room = Tensor(tensor.name, tensor.capacity, tensor.dtype)
                whole = layout.decode(executable.read(*places[tensor], layout.bytes(tensor)), room)
                stored[fix.tensor(tensor)] = _part(whole, (0,) * tensor.rank, fix.shape(tensor.shape))
        progress("checking kernels", number + 1, len(kernels))
    return stored


class _Judge:
    def __init__(
        self,
        planned: Planned,
        inputs: Mapping[str, Array],
        stored: Mapping[Tensor, Array],
        tolerance: float | None,
    ) -> None:
        self.planned, self.kernels = planned, planned.plan.kernels
        self.stored = stored
        graph = planned.plan.graph
        self.values = {**{t: graph.input_array(t, inputs[t.name]) for t in graph.inputs}, **stored}
        self.writers: defaultdict[Tensor, list[int]] = defaultdict(list)
        for number, kernel in enumerate(self.kernels):
            for tensor in kernel.group.outputs:
                self.writers[tensor].append(number)
        types = {stage.output.dtype for stage in planned.imported.graph.stages}
        self.is_half = planned.plan.options.precision == "fp16" or "float16" in types
        self.tolerance = (
            TOLERANCES["float16" if self.is_half else "float32"] if tolerance is None else tolerance
        )
        self.roundings = [roundings_of(kernel) for kernel in self.kernels]

    def named_values(self) -> dict[str, Array]:
        """The stored tensors that are values of the ONNX model too, in the types that they have there."""
        source, operators = self.planned.source, self.planned.imported.operators
        names = {name for node in source.file.nodes.values() for name in node.output}
        known = {(t.name, t.shape): t.dtype for o in operators for t in o.outputs if t.name in names}
        with np.errstate(over="ignore"):
            return {
                tensor.name: array.astype(known[tensor.name, tensor.shape])
                for tensor, array in self.stored.items()
                if (tensor.name, tensor.shape) in known
            }

    def output(self, name: str, actual: Array, expected: Array) -> OutputCheck:
        error = relative_error(actual, expected)
        if any(self.roundings) or actual.dtype.kind != "f":
            return OutputCheck(name, error, None, ok=actual.shape == expected.shape)
        return OutputCheck(name, error, self.tolerance, ok=error <= self.tolerance)

    def difference(
        self, tensor: Tensor, actual: Array, expected: Array, compared: Mapping[str, Array]
    ) -> Difference | None:
        suspects = self._suspects(tensor, compared)
        if self._agree(actual, expected, suspects):
            return None
        error, tolerance = (
            relative_error(actual, expected),
            self.tolerance if actual.dtype.kind == "f" else 0.0,
        )
        if not suspects:
            return Difference(None, (), tensor.name, error, tolerance, overflow=False)
        overflowing = (n for n in suspects if self.is_half and self._overflows(n, tensor, expected))
        overflow = next(overflowing, None)
        culprit = (
            next(filter(self._misbehaves, suspects[:-1]), suspects[-1]) if overflow is None else overflow
        )
        kernel = self.planned.prediction.kernels[culprit]
        return Difference(kernel.name, kernel.nodes, tensor.name, error, tolerance, overflow is not None)

    def _suspects(self, tensor: Tensor, compared: Mapping[str, Array]) -> list[int]:
        """A tensor's writers, and those of what they read that the reference has no value for."""
        found: set[int] = set()
        stack = [tensor]
        while stack:
            for number in set(self.writers.get(stack.pop(), ())) - found:
                found.add(number)
                stack += [read for read in self.kernels[number].group.inputs if read.name not in compared]
        return sorted(found)

    def _agree(self, actual: Array, expected: Array, kernels: Iterable[int]) -> bool:
        rounds = max((self.roundings[number] for number in kernels), default=0)
        return agree(actual, expected, self.tolerance, rounds=rounds)

    def _overflows(self, number: int, tensor: Tensor, expected: Array) -> bool:
        written = [self.stored[output] for output in self.kernels[number].group.outputs]
        if np.isfinite(expected).all() and not all(np.isfinite(array).all() for array in written):
            return True
        beyond = np.isfinite(expected) & (np.abs(expected.astype(np.float64)) > FLOAT16_MAX)
        return number in self.writers[tensor] and tensor.dtype == "float16" and bool(beyond.any())

    def _misbehaves(self, number: int) -> bool:
        """Whether a kernel differs from its own description, as numpy evaluates that."""
        group, constants = self.kernels[number].group, self.planned.plan.graph.constants
        arrays = {
            own: constants[tensor].value() if tensor in constants else self.values[tensor]
            for own, tensor in zip(group.kernel.inputs, group.inputs, strict=True)
        }
        for own, _, value in (step.writes[0] for step in group.kernel.earlier):
            arrays[own] = evaluate(Stage(own, value), arrays)
        for (own, start, value), tensor in zip(group.kernel.writes, group.outputs, strict=True):
            expected = evaluate(Stage(own, value, group.nodes, Box(start, group.kernel.shape)), arrays)
            if not self._agree(_part(self.stored[tensor], start, group.kernel.shape), expected, [number]):
                return True
        return False


def _part(array: Array, start: Sequence[int], shape: Sequence[int]) -> Array:
    return np.asarray(array[tuple(slice(at, at + extent) for at, extent in zip(start, shape, strict=True))])


def roundings_of(kernel: Priced) -> int:
    """1 if it rounds values to whole steps, and 2 if it rounds what it has rounded before."""

    def rounded(nodes: Iterable[Node]) -> list[Op]:
        return [node for node in nodes if isinstance(node, Op) and node.name == "round"]

    if any(rounded(walk(node.args)) for node in rounded(kernel.group.kernel.nodes)):
        return 2
    return any(
        node.name in ("round", "floor", "ceil", "bits")
        or (node.name == "cast" and arithmetic(node.dtype) == "int")
        for node in kernel.group.kernel.nodes
        if isinstance(node, Op) and is_float(node.args[0].dtype)
    )


def agree(actual: Array, expected: Array, tolerance: float, *, rounds: int) -> bool:
    """Floats within a relative L2 `tolerance` and integers exactly, but for flips where a kernel `rounds`.

    Where it does so twice, one step of the first rounding may be several of the second.
    """
    error, is_real = relative_error(actual, expected), actual.dtype.kind == "f"
    if error <= (tolerance if is_real else 0):
        return True
    if not rounds or error == math.inf:
        return False
    gaps, scale = gaps_of(actual, expected)
    excused = math.ceil(_FLIPPED_SHARE * gaps.size)
    if not is_real:
        is_small = gaps.max() <= 1 or (rounds > 1 and error <= _FLIPPED_ERROR)
        return bool(is_small and np.count_nonzero(gaps) <= excused)
    rest = np.sort(gaps)[:-excused]
    return error <= _FLIPPED_ERROR + tolerance and float(np.linalg.norm(rest)) <= tolerance * scale
