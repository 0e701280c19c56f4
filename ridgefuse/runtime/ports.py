"""A run's inputs and outputs: host arrays that are copied, and device tensors that mostly are not."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgefuse.errors import DeviceError, InputError
from ridgefuse.ir.manifest import Manifest, Port
from ridgefuse.ir.types import Array, Shape, past_word
from ridgefuse.runtime.boxes import CopyBox, Storage, corner
from ridgefuse.runtime.commands import Stream
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.loader import Handle
from ridgefuse.runtime.memory import DeviceRange
from ridgefuse.runtime.sizes import InputShapes
from ridgefuse.runtime.staging import Staging
from ridgefuse.runtime.tensors import DeviceTensor, Lease, Mover, Slot
from ridgefuse.runtime.words import Words

Tensors = Mapping[str, Any]  # arrays and DeviceTensors
_MOST_CHOICES = 64


def check_range(port: Port, array: Array) -> None:
    """Refuse a value that a port narrower than its type would wrap."""
    if array.itemsize > np.dtype(port.element).itemsize and (value := past_word(array)) is not None:
        raise InputError(
            f"input {port.name!r} holds {value}, which does not fit in the 32 bits that kernels compute with"
        )


class _Placed:
    """A port in its memory."""

    def __init__(self, port: Port, slot: Slot, *, appends: bool) -> None:
        self.port, self.name, self.slot, self.storage = port, port.name, slot, Storage.of(port)
        self.appends = appends  # it is one of a state buffer's two ports
        self.whole = CopyBox(slot.region, self.storage, port.shape)
        self.mapped = self.whole.host() if slot.region.block.cached else None
        # Whether its copy through staging memory is the same at every size.
        self.fixed = not port.live or self.storage.hull((0,) * len(port.shape)) == port.shape

    def box(self, shape: Shape) -> CopyBox:
        return CopyBox(self.slot.region, self.storage, shape)

    def hull(self, shape: Shape) -> CopyBox:
        return self.whole if self.fixed else self.box(self.storage.hull(shape))


@dataclass(eq=False)
class OutputChoice:
    """The outputs that a run is asked for. Each comes with the number of its shape among `shaped`."""

    names: dict[str, Any]  # in the model's order
    shaped: list[Port]
    on_device: list[tuple[str, Slot, Storage, int, bool]]
    mapped: list[tuple[_Placed, int]]
    staged: list[tuple[_Placed, int]]
    # The copies that go with the run. Those of live outputs do only while they stay the same.
    expected: tuple[CopyBox, ...] | None
    needed: tuple[CopyBox, ...] | None = None


def _appended(manifest: Manifest) -> set[int]:
    """The state buffers in which one output goes on from the input."""
    inputs = {port.buffer: port for port in manifest.inputs if manifest.buffers[port.buffer].role == "state"}
    buffers = [port.buffer for port in manifest.outputs]
    return {
        port.buffer
        for port in manifest.outputs
        if (fed := inputs.get(port.buffer)) and fed.shape == port.shape and fed.live != port.live
        if buffers.count(port.buffer) == 1
    }


class Ports:
    def __init__(
        self,
        scope: Scope,
        stream: Stream,
        manifest: Manifest,
        regions: Sequence[DeviceRange],
        state: Mapping[int, Slot],
    ) -> None:
        self._context, self._stream = scope.context, stream
        self.words = Words(scope, manifest, regions)
        self.shared = bool(state)  # its memory may hold device tensors, so runs need `Context.tensor_lock`
        self._shapes = InputShapes(manifest)
        self._mover = Mover(scope.context, stream)
        self._uploads = Staging(scope, stream, "upload", self.words)
        self._downloads = Staging(scope, stream, "readback", self.words)
        self._peek = Staging(scope, stream, "readback", self.words)

        own = {port.buffer for port in (*manifest.inputs, *manifest.outputs)}.difference(state)
        self._lease = Lease(scope.context, {regions[number].block for number in own})
        self._own = {number: Slot(regions[number], self._lease) for number in own}
        scope.defer(self._close)
        slots, appended = {**self._own, **state}, _appended(manifest)
        self._inputs, self._outputs = (
            [_Placed(port, slots[port.buffer], appends=port.buffer in appended) for port in ports]
            for ports in (manifest.inputs, manifest.outputs)
        )
        written = {each.buffer for d in manifest.dispatches for each in d.bindings if each.written}
        written.update(number for number in slots if manifest.buffers[number].role == "output")
        self._overwritten = [slots[number] for number in written.intersection(slots) - appended]
        self._steady = set(self._own.values()).difference(self._overwritten)  # they keep what they are fed
        self._choices: dict[tuple[object, ...], OutputChoice] = {}

        self._uploads.reserve(p.whole for p in self._inputs if p.fixed and p.mapped is None)
        self._uploads.prepare(())  # timing may come before any inputs
        self._downloads.reserve(p.whole for p in self._outputs if p.fixed and p.mapped is None)

    def _close(self) -> None:
        """Tensors that are still alive keep the memory that they lie in."""
        if not any(slot.living() for slot in self._own.values()):
            self._lease.end()
        self._mover.close()
        vars(self).clear()

    @property
    def before(self) -> Handle:
        """The commands that start a run with the last inputs."""
        if self._uploads.boxes is None:  # the last inputs found no memory
            self._uploads.prepare(())
        return self._uploads.commands

    @property
    def peek(self) -> Handle:
        """The commands after which the host can look at the words."""
        self._peek.prepare(())
        return self._peek.commands

    def write(self, inputs: Tensors) -> None:
        """Take a run's inputs, and move away every device tensor that the run would overwrite."""
        dimensions = self._shapes.dimensions(inputs)
        arrays: list[tuple[_Placed, Array]] = []
        arriving: list[tuple[_Placed, DeviceTensor]] = []
        leaving: list[DeviceTensor] = []
        for placed in self._inputs:
            value = inputs[placed.name]
            if type(value) is not DeviceTensor:
                arrays.append((placed, value))
            elif placed.slot.holds() is value and value._slot:
                continue
            elif self._checked(placed, value)._storage.element != placed.storage.element:
                arrays.append((placed, np.asarray(value)))
            elif value._slot is not placed.slot or value._storage != placed.storage:
                arriving.append((placed, value))
            elif placed.appends:
                leaving += placed.slot.endangered(placed.box(value.shape))
        for placed, array in arrays:
            if array.itemsize > placed.storage.element.itemsize:
                check_range(placed.port, array)

        if self.shared:
            for slot in (*self._overwritten, *[placed.slot for placed, _ in (*arrays, *arriving)]):
                leaving += slot.endangered()
            if leaving or arriving:
                self._mover.move(leaving, [(tensor, placed.box(tensor.shape)) for placed, tensor in arriving])
            for placed, tensor in arriving:
                if placed.slot in self._steady:
                    placed.slot.holds = weakref.ref(tensor)
        self._upload(arrays)
        self.words.write(dimensions)

    def _checked(self, placed: _Placed, tensor: DeviceTensor) -> DeviceTensor:
        what = f"the device tensor given for input {placed.name!r}"
        if (context := tensor._context(what)) is not self._context:
            if context.lost or context.closed:
                raise InputError(f"{what} was on a device that is lost or closed. Compute it again.")
            raise InputError(
                f"{what} is on another device, {context.physical.identity.name}. "
                "Pass it through the host: np.asarray(tensor)"
            )
        if tensor.dtype != placed.storage.dtype:
            raise InputError(
                f"input {placed.name!r} must be {placed.port.dtype}, but was given {tensor.dtype}"
            )
        return tensor

    def _upload(self, arrays: Sequence[tuple[_Placed, Array]]) -> None:
        uploads, staged, copies = self._uploads, [], self._context.copies
        for placed, array in arrays:
            if placed.mapped is None:
                staged.append((placed.hull(array.shape), array))
                continue
            np.copyto(target := corner(placed.mapped, array.shape), array, casting="unsafe")
            copies.to_device_bytes += target.nbytes
            if not placed.slot.region.block.coherent:
                placed.box(array.shape).reach().flush()
        uploads.prepare(tuple([box for box, _ in staged]))
        if staged:
            for (_, array), target in zip(staged, uploads.arrays, strict=True):
                np.copyto(corner(target, array.shape), array, casting="unsafe")
            for region in uploads.copies:
                region.flush()
            copies.to_device_bytes += uploads.bytes

    def clear_way(self) -> None:
        """Move away every device tensor that running again with the last inputs would overwrite."""
        if self.shared:
            again = {box.region for box in self._uploads.boxes or ()}
            leaving = [tensor for slot in self._overwritten for tensor in slot.endangered()]
            for placed in self._inputs:
                if placed.slot.region in again:
                    leaving += placed.slot.endangered()
                elif placed.appends:
                    shape = _live_shape(placed.port, self.words.dimensions.__getitem__)
                    leaving += placed.slot.endangered(placed.box(shape))
            if leaving:
                self._mover.move(leaving)

    def vacate(self) -> list[DeviceRange]:
        """Move every device tensor away, and give the staging memory."""
        slots = {placed.slot for placed in (*self._inputs, *self._outputs)}
        if leaving := [tensor for slot in slots for tensor in slot.endangered()]:
            self._mover.move(leaving)
        return [*self._uploads.rooms(), *self._downloads.rooms()]

    def choose(self, outputs: Collection[str] | None, on_device: Collection[str]) -> OutputChoice:
        key = outputs if outputs is None else tuple(outputs), tuple(on_device)
        if not (choice := self._choices.get(key)):
            if len(self._choices) >= _MOST_CHOICES:
                self._choices.clear()
            choice = self._choices[key] = self._choice(outputs, set(on_device))
        return choice

    def _choice(self, outputs: Collection[str] | None, on_device: set[str]) -> OutputChoice:
        known = [placed.name for placed in self._outputs]
        for name in on_device.difference(known):
            raise InputError(f"the model has no output named {name!r}. It has {', '.join(map(repr, known))}.")
        choice, numbers = OutputChoice({}, [], [], [], [], None), dict[object, int]()
        for placed in self._outputs:
            if outputs is not None and placed.name not in outputs:
                continue
            choice.names[placed.name] = None
            number = numbers.setdefault((placed.port.shape, placed.port.live), len(numbers))
            if number == len(choice.shaped):
                choice.shaped.append(placed.port)
            if placed.name in on_device:
                choice.on_device.append((placed.name, placed.slot, placed.storage, number, placed.appends))
            else:
                (choice.staged if placed.mapped is None else choice.mapped).append((placed, number))
        if all(placed.fixed for placed, _ in choice.staged):
            choice.expected = choice.needed = tuple(placed.whole for placed, _ in choice.staged)
        return choice

    def after(self, choice: OutputChoice) -> Handle:
        """The commands that end a run."""
        if not choice.expected:
            return self.peek
        self._downloads.prepare(choice.expected)
        return self._downloads.commands

    def read(self, choice: OutputChoice) -> dict[str, Any]:
        """Call it once a run that ended with `after` has been looked at."""
        shapes = [_live_shape(port, self.words.size) if port.live else port.shape for port in choice.shaped]
        result, copies = choice.names.copy(), self._context.copies
        with np.errstate(over="ignore"):  # a float16 output overflows to infinity, as it does elsewhere
            for placed, number in choice.mapped:
                assert placed.mapped is not None
                if not placed.slot.region.block.coherent:
                    placed.box(shapes[number]).reach().invalidate()
                source = corner(placed.mapped, shapes[number])
                result[placed.name] = source.astype(placed.storage.dtype, order="C")
                copies.to_host_bytes += source.nbytes
            if choice.staged:
                for (placed, number), array in zip(
                    choice.staged, self._download(choice, shapes), strict=True
                ):
                    result[placed.name] = corner(array, shapes[number]).astype(
                        placed.storage.dtype, order="C"
                    )
        for name, slot, storage, number, longest in choice.on_device:
            result[name] = slot.hand_out(storage, shapes[number], longest)
        return result

    def _download(self, choice: OutputChoice, shapes: Sequence[Shape]) -> list[Array]:
        downloads, copies = self._downloads, self._context.copies
        needed = tuple([placed.hull(shapes[number]) for placed, number in choice.staged])
        copies.to_host_bytes += downloads.bytes if choice.expected else 0
        if needed != choice.expected:
            downloads.prepare(needed)
            self._stream.execute([downloads.commands])
            copies.to_host_bytes += downloads.bytes
            choice.expected = needed if needed == choice.needed else None
        choice.needed = needed
        for region in downloads.copies:
            region.invalidate()
        return downloads.arrays


def _live_shape(port: Port, word: Callable[[int], int]) -> Shape:
    shape = list(port.shape)
    for axis, offset in enumerate(port.live):
        if offset is not None:
            size = shape[axis] = word(offset)
            if not 0 <= size <= port.shape[axis]:
                raise DeviceError(
                    f"the run left {port.name!r} with {size} on axis {axis}, which has room for "
                    f"{port.shape[axis]}. Compile the model again."
                )
    return tuple(shape)
