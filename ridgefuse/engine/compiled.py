"""A model as code that a device can load."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ridgefuse.engine.prediction import Prediction
from ridgefuse.ir.manifest import Image
from ridgefuse.runtime import Device, Executable, StateTable
from ridgefuse.runtime.pipelines import Progress
from ridgefuse.target.schema import Target


@dataclass(frozen=True, eq=False)
class Compiled:
    """A plan as a bundle holds it."""

    image: Image
    prediction: Prediction
    target: Target
    metadata: Mapping[str, str] = field(default_factory=dict)  # the model's own
    parts: tuple[Compiled, ...] = ()  # plans for parts of its ranges, which are quicker there
    resident: frozenset[str] = frozenset()  # the weights that it was planned to share

    @property
    def plans(self) -> tuple[Compiled, ...]:
        """In the order in which a run tries them."""
        return (*self.parts, self)

    @property
    def weights(self) -> frozenset[str]:
        """Their keys."""
        buffers = (buffer for plan in self.plans for buffer in plan.image.manifest.buffers)
        return frozenset(buffer.key for buffer in buffers if buffer.role == "constant")

    def load(
        self, device: Device, progress: Progress | None = None, state: StateTable | None = None
    ) -> Executable:
        staging = not self.target.device.features.unified_memory
        return device.load(self.image, staging=staging, progress=progress, state=state)
