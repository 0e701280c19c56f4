"""An open device: what it can do, and loading models onto it."""

from __future__ import annotations

from copy import copy
from functools import cached_property

from msgspec.structs import replace

from ridgefuse.errors import DeviceError
from ridgefuse.ir.manifest import Image
from ridgefuse.ir.types import Array
from ridgefuse.runtime.buffers import ConstantTable, place_buffers
from ridgefuse.runtime.commands import Stream
from ridgefuse.runtime.context import Copies, DeviceContext, Scope
from ridgefuse.runtime.executable import Executable
from ridgefuse.runtime.physical import PhysicalDevice
from ridgefuse.runtime.pipelines import Pipeline, Progress, Recipe, acquiring, recipes
from ridgefuse.runtime.probes import probed
from ridgefuse.runtime.requirements import unmet
from ridgefuse.runtime.statistics import shader_statistics
from ridgefuse.runtime.tensors import DeviceTensor, StateTable, uploaded
from ridgefuse.target.device import DeviceInfo


class Device:
    """Made by `open_device`. Threads may share one."""

    def __init__(self, physical: PhysicalDevice) -> None:
        self.identity = physical.identity
        self.validating = physical.instance.validation_api > 0
        self._context = DeviceContext(physical)
        self._constants: ConstantTable = {}
        self._pipelines: dict[Recipe, Pipeline] = {}

    @cached_property
    def info(self) -> DeviceInfo:
        """Its limits and features. The first use of a new driver runs the probes."""
        physical = self._context.physical
        return probed(physical.claimed, physical.fingerprint, self._load)

    @property
    def live_objects(self) -> int:
        """How many Vulkan objects the loaded models own."""
        return len(self._context.objects)

    @property
    def usable(self) -> bool:
        """False once it is lost or closed. `open_device` then opens it anew."""
        return not (self._context.lost or self._context.closed)

    @property
    def copies(self) -> Copies:
        """What the runs and device tensors have copied until now."""
        return copy(self._context.copies)

    def load(
        self,
        image: Image,
        *,
        staging: bool = False,
        progress: Progress | None = None,
        state: StateTable | None = None,
    ) -> Executable:
        """`staging` hides device memory from the host. `progress` is told of pipelines: (done, all).

        The plans of one model are loaded with one `state`.
        """
        self._refuse_unmet(image, self.info)
        return self._load(image, staging, progress, state)

    def tensor(self, array: Array) -> DeviceTensor:
        """A copy of the array, which runs on this device accept."""
        return uploaded(self._context, array)

    def statistics(self, image: Image) -> list[dict[str, int]] | None:
        """As `Executable.statistics`, but it only compiles: nothing is allocated or run."""
        physical = self._context.physical
        self._refuse_unmet(image, physical.claimed, check_loops=False)
        return shader_statistics(self._context, image.manifest, image.spirv)

    def close(self) -> None:
        """Destroy the device and all that is loaded on it. It happens by itself at exit."""
        self._context.close()

    def _refuse_unmet(self, image: Image, info: DeviceInfo, *, check_loops: bool = True) -> None:
        if not check_loops:
            info = replace(info, limits=replace(info.limits, loop_trips=None))
        reasons = unmet(image.manifest, info)
        if len(image.spirv) != len(image.manifest.shaders):
            reasons.append(f"it has {len(image.manifest.shaders)} shaders but SPIR-V for {len(image.spirv)}")
        if reasons:
            causes = "".join(f"\n  {reason}" for reason in reasons)
            raise DeviceError(
                f"this plan cannot run on {self.identity.name}:{causes}\n"
                "Compile the model for this device (without --target), or use another --device."
            )

    def _load(
        self,
        image: Image,
        staging: bool = False,
        progress: Progress | None = None,
        state: StateTable | None = None,
    ) -> Executable:
        table = StateTable() if state is None else state
        context, wanted = self._context, recipes(image.manifest, image.spirv)
        scope = Scope(context)
        try:
            with context.sharing():
                context.roots.add(scope)
                with acquiring(scope, wanted, self._pipelines, progress), Scope(context) as temporary:
                    placed = place_buffers(
                        scope, Stream(temporary), image, self._constants, table, staging=staging
                    )
                return Executable(scope, image, *placed, [self._pipelines[recipe] for recipe in wanted])
        except BaseException:
            context.release(scope)
            raise
