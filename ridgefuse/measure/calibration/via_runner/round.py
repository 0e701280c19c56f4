"""One round of calibration as a single image, so that a runner with no logic can time it.

The image has one output, which holds every microbenchmark's results and a sample of every trial's.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.errors import DeviceError
from ridgefuse.ir.index import constant, unflatten
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Image, Port, Shader
from ridgefuse.ir.types import Array, is_float, per_word
from ridgefuse.measure.calibration.optional import Wrong, classes_of
from ridgefuse.measure.calibration.via_runner.image import Draft
from ridgefuse.measure.harness.bench import (
    DISPATCHES,
    Places,
    Trial,
    bench_image,
    check_values,
    expected_values,
    noise,
    weights_of,
)
from ridgefuse.measure.harness.micro import Micro
from ridgefuse.measure.results import Progress
from ridgefuse.passes.memory.arenas import ALIGNMENT
from ridgefuse.target.schema import Counts, Target

# Values repeat, so that they pack well, with prime periods, so that a kernel's strides seldom match them.
_WEIGHT_PERIOD, _INPUT_PERIOD = 13, 251


class PlacedMicro(Struct, frozen=True):
    micro: Micro
    dispatch: int  # the first of its repeats
    first_word: int  # of its results
    words: int


class PlacedTrial(Struct, frozen=True):
    name: str
    label: str
    counts: Counts
    dispatch: int
    dtype: str  # as which the output is read, to find the values at `items`
    items: tuple[int, ...]
    expected: tuple[float, ...]


class Round(Struct, frozen=True):
    """Where everything is in the image's dispatches and output, and what that must hold."""

    dispatches: int
    words: int
    micros: tuple[PlacedMicro, ...]
    parts: tuple[tuple[PlacedTrial, ...], ...]

    def check(self, output: Array) -> Wrong:
        """Raises DeviceError at the first wrong result that no optional feature is to blame for."""
        wrong = Wrong()
        for placed in self.micros:
            try:
                placed.micro.check(output[placed.first_word :][: placed.words].view(np.float32))
            except DeviceError as error:
                wrong.note(classes_of(placed.micro), error)
        for trial in (trial for part in self.parts for trial in part):
            try:
                found = output.view(trial.dtype)[[*trial.items]]
                check_values(trial.label, found, np.array(trial.expected), trial.counts.instructions)
            except DeviceError as error:
                wrong.note(trial.counts.instructions, error)
        return wrong

    def micro_times(self, dispatch_ms: Array) -> dict[Micro, Array]:
        return {p.micro: dispatch_ms[:, p.dispatch : p.dispatch + p.micro.repeats] for p in self.micros}

    def part_times(self, dispatch_ms: Array) -> list[Array]:
        return [dispatch_ms[:, [trial.dispatch for trial in part]] for part in self.parts]


def round_image(
    target: Target, micros: Sequence[Micro], parts: Sequence[Sequence[Trial]], output: str, progress: Progress
) -> tuple[Image, Round]:
    """The microbenchmarks and then the parts, each starting a submission, as a local round has them."""
    trials = [trial for part in parts for trial in part]
    progress("Compiling kernels", 0, 1)
    bench, places = bench_image(target, [(t.kernel, weights_of(t.stage, _WEIGHT_PERIOD)) for t in trials])
    builder = _Builder(bench, target)
    large = builder.draft.large_constants()
    for done, number in enumerate(large):
        progress("Packing weights", done, len(large))
        builder.dispatches += builder.draft.fill(number, bench.constant(number))
    builder.dispatches += builder.draft.fill(0, builder.data)
    placed_micros = builder.add_micros(micros)

    placed_parts, number = [], 0
    for part in parts:
        start, placed = len(builder.dispatches), []
        for trial in part:
            progress("Working out results", number, len(trials))
            own = bench.manifest.dispatches[DISPATCHES * number :][:DISPATCHES]
            placed.append(builder.add_trial(trial, own, places[number]))
            number += 1
        builder.dispatches[start] = replace(builder.dispatches[start], submit=True)
        placed_parts.append(tuple(placed))

    requires, words = bench.manifest.requires, builder.draft.buffers[builder.output].bytes // 4
    features = {*requires.features, *(feature for micro in micros for feature in micro.features)}
    manifest = replace(
        bench.manifest,
        dispatches=tuple(builder.dispatches),
        inputs=(),
        outputs=(Port(output, "int32", (words,), builder.output),),
        requires=replace(requires, features=tuple(sorted(features))),
    )
    return builder.draft.image(manifest), Round(
        len(builder.dispatches), words, placed_micros, (*placed_parts,)
    )


class _Builder:
    def __init__(self, bench: Image, target: Target) -> None:
        self.draft, self.limits = Draft(bench), target.device.limits
        self.dispatches: list[Dispatch] = []
        self.data = noise(bench.manifest.buffers[0].bytes // 4, _INPUT_PERIOD)
        self.output = self.draft.buffer(Buffer("output", 0))
        self._samples: dict[Trial, tuple[Binding, Array, Array]] = {}  # the reference's trials recur

    def add_micros(self, micros: Sequence[Micro]) -> tuple[PlacedMicro, ...]:
        most_bytes = max(micro.data_bytes for micro in micros)
        ones, placed = self.draft.buffer(Buffer("arena", most_bytes)), []
        self.dispatches += self.draft.fill(ones, np.ones(most_bytes // 4, np.float32))
        for micro, spirv in zip(micros, compile_glsl([micro.source for micro in micros]), strict=True):
            grids = micro.grids(self.limits.workgroups_per_axis)
            results = self._results(grids[0][0] * grids[0][1])
            shader = self.draft.shader(Shader(micro.name, micro.subgroup_size), "", spirv)
            bindings = Binding(ones, 0, micro.data_bytes, micro.view), results
            self.dispatches += [
                Dispatch(micro.name, shader, bindings, grid, submit=not place)
                for place, grid in enumerate(grids)
            ]
            first = len(self.dispatches) - micro.repeats
            placed.append(PlacedMicro(micro, first, results.offset // 4, results.bytes // 4))
        return tuple(placed)

    def add_trial(self, trial: Trial, dispatches: Sequence[Dispatch], places: Places) -> PlacedTrial:
        """The last of `dispatches` is the trial's own."""
        tensor, layout = trial.stage.output, trial.output_layout
        sharing = per_word(tensor.dtype) if layout.packed else 1
        if trial not in self._samples:
            chosen, expected = expected_values(
                trial, places, self.data, weights_of(trial.stage, _WEIGHT_PERIOD)
            )
            indices = (unflatten(constant(int(element)), tensor.shape) for element in chosen)
            positions = np.array(
                [layout.position(index, tensor.shape).offset for index in indices], np.uint32
            )
            self._samples[trial] = self.draft.constant(positions // sharing), positions % sharing, expected
        words, lanes, expected = self._samples[trial]
        kept = self._results(len(expected))
        self.dispatches += [*dispatches[:-1], replace(dispatches[-1], name=trial.name)]
        timed = len(self.dispatches) - 1
        stored = Binding(*places[tensor], layout.bytes(tensor))
        self.dispatches.append(self.draft.dispatch("gather", 1, words, stored, kept))
        items = (kept.offset // 4 + np.arange(len(lanes))) * sharing + lanes
        dtype = tensor.dtype if sharing > 1 else "float32" if is_float(tensor.dtype) else "int32"
        counts = trial.kernel.choice.counts
        return PlacedTrial(
            trial.name, trial.label, counts, timed, dtype, tuple(items.tolist()), tuple(expected.tolist())
        )

    def _results(self, words: int) -> Binding:
        offset = self.draft.buffers[self.output].bytes
        self.draft.buffers[self.output] = Buffer("output", offset + -(-4 * words // ALIGNMENT) * ALIGNMENT)
        return Binding(self.output, offset, 4 * words, written=True)
