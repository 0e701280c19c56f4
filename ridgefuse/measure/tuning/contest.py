"""Rival schedules of one kernel on a device, in the conditions that the kernel has inside its model.

All read the values that the model gave the kernel. Before each one runs, other memory pushes the weights
out of the caches, and its activations are touched as the kernel before would have left them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ridgefuse.engine.assemble import Assembler
from ridgefuse.engine.planned import Planned
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.manifest import Buffer, Port
from ridgefuse.ir.types import Array
from ridgefuse.measure.harness.cache_state import WORKGROUP_BYTES, touching
from ridgefuse.measure.verify.kernels import TOLERANCES, agree, roundings_of
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.passes.tiling.search import Choice
from ridgefuse.runtime import Device

# Where the Target knows of no larger cache, touching this much empties any.
_EVICTING_BYTES = 32 << 20


class Contest:
    def __init__(
        self,
        device: Device,
        planned: Planned,
        kernel: Priced,
        choices: Sequence[Choice],
        stored: Mapping[Tensor, bytes],
    ) -> None:
        """`stored` holds the kernel's activation inputs, as they lie in the model's memory."""
        target, constants = planned.plan.target, planned.plan.graph.constants
        self._kernel, self._layouts = kernel, dict(zip(kernel.group.activations, kernel.layouts, strict=True))
        assembler = Assembler(target)
        read = {t: assembler.buffer(Buffer("input", len(data))) for t, data in stored.items()}
        # Each rival writes zeroed memory of its own, so none can pass on what another computed.
        self._written = [
            {t: assembler.buffer(Buffer("arena", self._layouts[t].bytes(t))) for t in kernel.group.outputs}
            for _ in choices
        ]
        for number, (choice, written) in enumerate(zip(choices, self._written, strict=True)):
            assembler.places = {tensor: (buffer, 0) for tensor, buffer in (read | written).items()}
            assembler.add(f"rival{number}", replace(kernel, choice=choice), constants)
        evicting = [assembler.buffer(Buffer("arena", _evicting_bytes(planned)))] if assembler.packed else []
        ports = [Port(str(n), "int32", (len(stored[tensor]) // 4,), n) for tensor, n in read.items()]
        touched = [[*evicting, *written.values(), *read.values()] for written in self._written]
        # The model ran on these values without a fault, and a rival is judged by its outputs.
        assembler.ignore_faults()
        sized = [[(number, assembler.buffers[number].bytes) for number in buffers] for buffers in touched]
        image = touching(assembler.image(ports), sized, target.device.limits.binding_bytes)
        self._stride = len(touched[0]) + 1
        self._executable = device.load(image, staging=not target.device.features.unified_memory)
        self._inputs: dict[str, Array] | None = {
            str(number): np.frombuffer(stored[tensor], np.int32) for tensor, number in read.items()
        }

    def times_ms(self, rounds: int) -> Array:
        """By round and rival."""
        if self._inputs is not None:
            self._executable.run(self._inputs)
            self._inputs = None
        every = slice(self._stride - 1, None, self._stride)
        return np.array([self._executable.time(None).kernel_ms[every] for _ in range(rounds)])

    def agreeing(self) -> list[bool]:
        """Whether each rival's outputs are those of the first, once all have been timed."""
        kernel = self._kernel.group.kernel
        rounds = roundings_of(self._kernel)
        expected = self._outputs(0)
        is_half = any(tensor.dtype == "float16" for tensor in (*kernel.inputs, *kernel.outputs))
        tolerance = TOLERANCES["float16" if is_half else "float32"]
        return [
            all(
                agree(*pair, tolerance, rounds=rounds)
                for pair in zip(self._outputs(n), expected, strict=True)
            )
            for n in range(len(self._written))
        ]

    def close(self) -> None:
        self._executable.close()

    def _outputs(self, rival: int) -> list[Array]:
        return [
            self._layouts[t].decode(self._executable.read(buffer, 0, self._layouts[t].bytes(t)), t)
            for t, buffer in self._written[rival].items()
        ]


def _evicting_bytes(planned: Planned) -> int:
    """Between two uses of a weight lies the rest of the model, of which more than the caches hold is moot."""
    caches = [2 * (level.capacity_bytes or 0) for level in planned.plan.target.roofs.memory]
    size = min(planned.prediction.memory.peak, max(_EVICTING_BYTES, *caches))
    size = min(size, planned.plan.target.device.limits.binding_bytes)
    return max(size - size % WORKGROUP_BYTES, WORKGROUP_BYTES)
