"""Runs one stage on a device in chosen layouts and with a chosen schedule."""

import numpy as np

from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.engine.assemble import Assembler
from ridgefuse.ir.constants import literal
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.layout import plain
from ridgefuse.ir.manifest import Buffer, Port
from ridgefuse.passes.fusion.groups import group_of
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.passes.tiling.search import Tiler


def encode(array, layout):
    """An array's words. Padding holds NaN, which would spoil any result that read it."""
    tensor = Tensor("x", array.shape, array.dtype.name)
    word = "float32" if array.dtype.kind == "f" else "int32"
    word = array.dtype if layout.packed or array.itemsize == 8 else word
    stored = np.full(layout.bytes(tensor), 0xFF, np.uint8).view(word)
    numbers = np.arange(stored.size, dtype=np.int32).tobytes()
    unpacked = type(layout)(layout.order, layout.block_axis, layout.block)
    stored[unpacked.decode(numbers, Tensor("x", array.shape, "int32"))] = array
    return stored.view(np.int32)


class Bench:
    """`arrays` are the stage's inputs. Those named w* are weights."""

    def __init__(self, stage, arrays, target, layouts=None):
        self.stage, self.arrays, self.tiler = stage, arrays, Tiler(target)
        self.constants = {tensor: literal(array) for tensor, array in arrays.items() if tensor.name[0] == "w"}
        self.group = group_of(stage, self.constants)
        self.layouts = {t: (layouts or {}).get(t, plain(t.rank)) for t in self.group.activations}
        self.nest = nest_of(self.group.kernel, tuple(self.layouts.values()))

    def run(self, device, schedule=None):
        layouts, tiler = tuple(self.layouts.values()), self.tiler
        choice = tiler.price(self.nest, schedule) if schedule else tiler.choose(self.group.kernel, layouts)
        assembler, ports, output = Assembler(tiler.target), {}, self.stage.output
        for tensor, layout in self.layouts.items():
            number = assembler.buffer(Buffer("output" if tensor is output else "input", layout.bytes(tensor)))
            assembler.places[tensor] = number, 0
            ports[tensor] = Port(tensor.name, "int32", (layout.bytes(tensor) // 4,), number)
        assembler.add("kernel", Priced(self.group, layouts, choice), self.constants)
        result = ports.pop(output)
        with device.load(assembler.image(list(ports.values()), [result])) as executable:
            words = executable.run({t.name: encode(self.arrays[t], self.layouts[t]) for t in ports})
        return self.layouts[output].decode(words[output.name].tobytes(), output)
