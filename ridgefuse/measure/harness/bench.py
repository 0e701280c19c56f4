"""Generated kernels on a device, outside any model: checked against numpy, and timed one after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ridgefuse.engine.assemble import Assembler
from ridgefuse.errors import DeviceError
from ridgefuse.ir.constants import Constant, Loadable
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import Tensor, lookup
from ridgefuse.ir.index import unflatten
from ridgefuse.ir.layout import Layout
from ridgefuse.ir.manifest import Buffer, Image, Port
from ridgefuse.ir.stage import Stage, define
from ridgefuse.ir.types import Array, is_float
from ridgefuse.measure.harness.cache_state import touching
from ridgefuse.passes.memory.arenas import ALIGNMENT
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.runtime import Device
from ridgefuse.target.schema import Target

DISPATCHES = 2  # for each kernel: one that touches its inputs, and its own
_CHECKED_ELEMENTS = 24
_TOLERANCE = 2e-3  # of the largest checked value
_PAIRS_TOLERANCE = 2e-2  # where parts of a sum are kept in float16
_NOISE_PERIOD = (1 << 18) + 3
Kernels = Sequence[tuple[Priced, Mapping[Tensor, Constant]]]
Places = Mapping[Tensor, tuple[int, int]]  # where a kernel's activations lie: a buffer, and an offset in it


@dataclass(frozen=True, eq=False)
class Trial:
    """A kernel, and the stage whose values it must give. Tensors named w... are weights."""

    name: str
    stage: Stage
    kernel: Priced

    @property
    def label(self) -> str:
        return f"{self.name} ({self.kernel.choice.schedule})"

    @property
    def output_layout(self) -> Layout:
        return self.kernel.layouts[self.kernel.group.activations.index(self.stage.output)]


def noise(words: int, period: int = _NOISE_PERIOD) -> Array:
    """Floats from 0.5 to 1.5. As integers they are large and positive, and as pairs of float16 under 2."""
    values = np.random.default_rng(0).random(period, np.float32) + np.float32(0.5)
    values.view(np.float16)[::2] = values[::-1].copy()
    return _repeated(values, words)


def _repeated(values: Array, size: int) -> Array:
    return np.tile(values, -(-size // values.size))[:size]


def weights_of(stage: Stage, period: int = _NOISE_PERIOD) -> dict[Tensor, Constant]:
    """Values repeat after `period` elements. Indices never do, since they decide what memory is read."""

    def values(tensor: Tensor) -> Callable[[], Array]:
        def make() -> Array:
            random = np.random.default_rng(1)
            if is_float(tensor.dtype):
                flat = _repeated((noise(period, period) - 1).astype(tensor.dtype), tensor.size)
            elif tensor.dtype == "int8":
                flat = _repeated(random.integers(1, 100, period, np.int8), tensor.size)
            else:
                flat = random.integers(1, tensor.size, tensor.size).astype(tensor.dtype)
            return flat.reshape(tensor.shape)

        return make

    # The output's name keeps apart the weights of different trials, so that none finds them in a cache.
    return {
        tensor: Loadable(
            f"noise {period} for {stage.output.name} {tensor}", tensor.shape, tensor.dtype, values(tensor)
        )
        for tensor in stage.inputs
        if tensor.name.startswith("w")
    }


class Bench:
    """Kernels that all read one buffer and write another, each just after its inputs were touched.

    Each writes where others wrote before it, as in a model's arena. Touching that too would bring it to the
    core that is about to write it, which makes a kernel that mostly moves memory a quarter quicker.
    """

    def __init__(self, device: Device, target: Target, kernels: Kernels) -> None:
        image, self.places = bench_image(target, kernels)
        self.data = noise(image.manifest.buffers[0].bytes // 4)
        self.executable = device.load(image)

    def steps(self) -> Iterator[int]:
        """Run each kernel once, on noise, and yield its number."""
        for dispatch in self.executable.step({"x": self.data}):
            if dispatch % DISPATCHES == DISPATCHES - 1:
                yield dispatch // DISPATCHES

    def time_ms(self) -> Sequence[float]:
        return self.executable.time(None).kernel_ms[DISPATCHES - 1 :: DISPATCHES]

    def close(self) -> None:
        self.executable.close()


def bench_image(target: Target, kernels: Kernels) -> tuple[Image, list[Places]]:
    """A Bench's image. Kernels read buffer 0, which is its input, and write buffer 1."""
    assembler, used = Assembler(target), []
    assembler.buffers = [Buffer("input", 0), Buffer("arena", 0)]
    places: list[Places] = []
    for number, (kernel, constants) in enumerate(kernels):
        ends, assembler.places = [0, 0], {}
        for tensor, layout in zip(kernel.group.activations, kernel.layouts, strict=True):
            buffer = int(tensor in kernel.group.outputs)
            assembler.places[tensor] = buffer, ends[buffer]
            ends[buffer] += -(-layout.bytes(tensor) // ALIGNMENT) * ALIGNMENT
        assembler.add(f"k{number}", kernel, constants)
        places.append(assembler.places)
        used.append([max(end, ALIGNMENT) for end in ends])
    sizes = [max(ends) for ends in zip(*used, strict=True)]
    assembler.buffers[:2] = Buffer("input", sizes[0]), Buffer("arena", sizes[1])
    # The inputs are noise, so the faults that they raise mean nothing.
    assembler.ignore_faults()
    image = assembler.image([Port("x", "float32", (sizes[0] // 4,), 0)])
    touched = [[(0, read)] for read, _ in used]
    return touching(image, touched, target.device.limits.binding_bytes), places


def load_trials(
    device: Device,
    target: Target,
    trials: Sequence[Trial],
    excuse: Callable[[Collection[str], DeviceError], None] | None = None,
) -> Bench:
    """Load the trials and run each once. A wrong result is a DeviceError.

    That is raised, or else given to `excuse` with the classes of work that the trial uses.
    """
    weights = [weights_of(trial.stage) for trial in trials]
    bench = Bench(device, target, [(trial.kernel, own) for trial, own in zip(trials, weights, strict=True)])
    try:
        for number in bench.steps():
            trial, places = trials[number], bench.places[number]
            output, layout = trial.stage.output, trial.output_layout
            chosen, expected = expected_values(trial, places, bench.data, weights[number])
            stored = bench.executable.read(*places[output], layout.bytes(output))
            used = trial.kernel.choice.counts.instructions
            try:
                check_values(trial.label, layout.decode(stored, output).reshape(-1)[chosen], expected, used)
            except DeviceError as error:
                if excuse is None:
                    raise
                excuse(used, error)
    except BaseException:
        bench.close()
        raise
    return bench


def expected_values(
    trial: Trial, places: Places, data: Array, weights: Mapping[Tensor, Constant]
) -> tuple[Array, Array]:
    """A few row-major positions in the trial's output, and their values when buffer 0 holds `data`."""
    stage, values = trial.stage, {tensor: constant.value() for tensor, constant in weights.items()}
    for tensor, layout in zip(trial.kernel.group.activations, trial.kernel.layouts, strict=True):
        buffer, offset = places[tensor]
        if buffer == 0:
            values[tensor] = layout.decode(data[offset // 4 :][: layout.bytes(tensor) // 4].tobytes(), tensor)
    size = math.prod(stage.shape)
    chosen = np.random.default_rng(2).integers(0, size, _CHECKED_ELEMENTS, np.int32)
    chosen[:2] = 0, size - 1
    table = Tensor("chosen", chosen.shape, "int32")
    sample = define(
        "sample", chosen.shape, lambda s: stage.at(unflatten(lookup(table[s], size), stage.shape))
    )
    return chosen, evaluate(sample, {**values, table: chosen}).astype(np.float64)


def check_values(label: str, found: Array, expected: Array, used: Collection[str]) -> None:
    """`used` are the kernel's classes of work."""
    tolerance = _PAIRS_TOLERANCE if "fma16" in used else _TOLERANCE
    if not np.abs(found - expected).max() <= tolerance * np.abs(expected).max():
        raise DeviceError(f"the device gave a wrong result in calibration: {label}")
