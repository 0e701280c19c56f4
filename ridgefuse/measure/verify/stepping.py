"""A bundle's or a compiled model's inner tensors, read from the device between its kernels."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from ridgefuse.engine.variant import Variant
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.layout import Layout
from ridgefuse.measure.verify.distance import Arrays, relative_error
from ridgefuse.runtime import Device


class DeviceEngine:
    def __init__(self, device: Device, fitting: Callable[[Arrays], Variant]) -> None:
        self.name, self._device, self._fitting = device.identity.name, device, fitting

    def run(self, sample: Arrays, expected: Arrays) -> tuple[Arrays, Arrays]:
        """Tensors that fusion leaves in registers are not among the inner ones."""
        variant = self._fitting(sample)
        manifest, executable, values = variant.manifest, variant.on(self._device), {}
        feeds = {port.name: sample[port.name] for port in manifest.inputs}
        outputs = executable.run(feeds)
        for number in executable.step(feeds):
            kernel = variant.prediction.kernels[number]
            for name in expected.keys() & kernel.outputs:
                layout, wanted = _layout(kernel.layouts[name]), expected[name]
                tensor = Tensor(name, wanted.shape, "float16" if layout.packed else "float32")
                # A manifest does not say which binding is which output, but no other is anywhere near it.
                arrays = [
                    layout.decode(executable.read(each.buffer, each.offset, each.bytes), tensor)
                    for each in manifest.dispatches[number].bindings
                    if each.written
                    and len(layout.order) == tensor.rank
                    and each.bytes == layout.bytes(tensor)
                ]
                if arrays:
                    values[name] = min(arrays, key=partial(relative_error, expected=wanted))
        return outputs, values


def _layout(text: str) -> Layout:
    """The one that prints so."""
    digits = re.findall(r"\b(?:([nchw])|d(\d+))\b(?:/\d+|%(\d+))?", text)
    axes = [int(number) if number else "nchw".index(letter) for letter, number, _ in digits]
    if digits and (block := digits[-1][2]):
        return Layout(tuple(axes[:-1]), axes[-1], int(block), text.endswith("packed"))
    return Layout(tuple(axes), packed=text.endswith("packed"))
