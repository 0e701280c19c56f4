"""A model loaded on a device: its commands are recorded once, and a run only replays them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ridgefuse.errors import InputError
from ridgefuse.ir.manifest import Image
from ridgefuse.runtime import forks
from ridgefuse.runtime.commands import Stream
from ridgefuse.runtime.context import Scope
from ridgefuse.runtime.dispatches import BoundDispatches
from ridgefuse.runtime.loader import Handle
from ridgefuse.runtime.memory import DeviceRange
from ridgefuse.runtime.pipelines import Pipeline
from ridgefuse.runtime.ports import Ports, Tensors
from ridgefuse.runtime.statistics import shader_statistics
from ridgefuse.runtime.steps import Part, Steps
from ridgefuse.runtime.tensors import DeviceTensor, Slot
from ridgefuse.runtime.timing import Timer, Timing
from ridgefuse.runtime.transfer import download

_MOST_QUEUED = 32  # submissions in flight, so that a long loop neither fills memory nor outlasts Ctrl-C
_UNSHARED = nullcontext()


class Executable:
    """Made by `Device.load`. Threads may share one; their calls take turns."""

    def __init__(
        self,
        scope: Scope,
        image: Image,
        regions: Sequence[DeviceRange],
        state: Mapping[int, Slot],
        pipelines: Sequence[Pipeline],
    ) -> None:
        self.manifest = image.manifest
        self._spirv = image.spirv  # not the image, which may hold all the weights
        self._scope = scope
        self._regions = regions
        self._stream = Stream(scope)
        self._ports = Ports(scope, self._stream, self.manifest, regions, state)
        self._bound = BoundDispatches(scope, self.manifest, pipelines, regions)
        self._steps = Steps(self.manifest)
        self._recorded = {part: self._record(part) for part in self._steps.parts}
        self._timer = Timer(scope, self._stream, self._bound, self._steps, self._ports)
        scope.defer(self._stream.settle)  # closing first waits for the device
        self._lock = threading.Lock()
        self._runs = 0
        self._closed = False
        self._finaliser = weakref.finalize(self, scope.context.release, scope)
        self._finaliser.atexit = False  # the device closes what is left, in the right order

    def _record(self, part: Part) -> Handle:
        looping = bool(self.manifest.steps)
        with self._stream.record(repeated=looping) as commands:
            for at, piece in enumerate(part.pieces):
                # A new command buffer orders nothing, so its first dispatch needs a barrier too.
                if at or looping or any(piece):
                    self._bound.record_barrier(commands, part.pieces[at - 1] if at else None, piece)
                self._bound.record(commands, piece)
        return commands

    @property
    def _turn(self) -> AbstractContextManager[object]:
        forks.refuse_inherited()
        return self._lock

    def _guard(self, inputs: Tensors | None = None, keeps: bool = False) -> AbstractContextManager[object]:
        """What keeps device tensors in their places. Take it within `_turn`."""
        self._check_open()
        ports = self._ports
        if not ports.shared and (keeps or (inputs and DeviceTensor in map(type, inputs.values()))):
            ports.shared = True
        return self._scope.context.tensor_lock if ports.shared else _UNSHARED

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("this model has been closed. Compile or open it again.")
        self._scope.context.check_usable()

    def _begin(self, inputs: Tensors | None) -> None:
        self._stream.settle()  # an interrupted run may still be reading its inputs
        self._runs += 1
        if inputs is None:
            self._ports.clear_way()
        else:
            self._ports.write(inputs)

    def run(
        self, inputs: Tensors, outputs: Collection[str] | None = None, on_device: Collection[str] = ()
    ) -> dict[str, Any]:
        """Run on arrays or DeviceTensors, and return `outputs`, or all: as new arrays, unless `on_device`."""
        with self._turn, self._guard(inputs, bool(on_device)):
            ports, stream = self._ports, self._stream
            choice = ports.choose(outputs, on_device)
            self._begin(inputs)
            words, after, batch, queued = ports.words, ports.after(choice), [ports.before], 0
            try:
                for parts, then in self._steps.submissions(words.dimensions, words.size):
                    batch += map(self._recorded.__getitem__, parts)
                    if then != "more":
                        stream.finish([*batch, after if then == "end" else ports.peek])
                        words.look()
                    elif (queued := queued + 1) % _MOST_QUEUED:
                        stream.submit(batch)
                    else:
                        stream.finish(batch)
                    batch = []
            except BaseException:
                if ports.shared:  # another plan may be next to use its memory
                    stream.settle()
                raise
            return ports.read(choice)

    def time(self, inputs: Tensors | None = None) -> Timing:
        """Time every dispatch of one run.

        None ignores faults, and keeps the last inputs: at first zeros, with each dimension at its most.
        """
        with self._turn, self._guard(inputs):
            self._begin(inputs)
            return self._timer.time(check=inputs is not None)

    def step(self, inputs: Tensors) -> Iterator[int]:
        """Run one dispatch at a time, yielding its index once `read` can see what it wrote."""
        with self._turn, self._guard(inputs):
            self._begin(inputs)
            run, words = self._runs, self._ports.words
            self._stream.execute([self._ports.before])
        submissions = self._steps.submissions(words.dimensions, words.size)
        while True:
            with self._turn:
                self._check_stepping(run)
                parts, then = next(submissions)
            for piece in (piece for part in parts for piece in part.pieces):
                with self._turn, self._guard():
                    self._check_stepping(run)
                    self._ports.clear_way()
                    self._stream.execute([self._timer.alone(piece)])
                if piece.number == self.manifest.dispatches[piece.dispatch].pieces - 1:
                    yield piece.dispatch
            if then != "more":
                with self._turn:
                    self._check_stepping(run)
                    self._stream.execute([self._ports.peek])
                    words.look()
            if then == "end":
                return

    def _check_stepping(self, run: int) -> None:
        self._check_open()
        if run != self._runs:
            raise InputError("the model was run while it was being stepped through. Start the steps again.")

    def read(self, buffer: int, offset: int, bytes: int) -> bytes:
        """A range of any buffer, as the last run or step left it."""
        with self._turn:
            self._check_open()
            regions = self._regions
            if not (0 <= buffer < len(regions) and 0 <= offset <= offset + bytes <= regions[buffer].bytes):
                raise InputError(f"buffer {buffer} has no bytes {offset} to {offset + bytes}")
            return download(self._scope, self._stream, regions[buffer].part(offset, bytes))

    def size(self, offset: int) -> int:
        """A word of the sizes buffer, as the last run left it."""
        return self._ports.words.size(offset)

    def statistics(self) -> list[dict[str, int]] | None:
        """The driver's figures for each shader, or None where it gives none."""
        return shader_statistics(self._scope.context, self.manifest, self._spirv)

    def close(self) -> None:
        if forks.inherited():
            return
        with self._lock:
            self._closed = True
            self._finaliser()

    def __enter__(self) -> Executable:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
