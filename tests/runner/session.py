"""The library's functions, called one by one in a C application under the sanitisers. script.c obeys."""

import os
import subprocess
from itertools import count

import numpy as np

from tests.runner.calls import SIGNS, WITH_DRIVER

# Vulkan's bits for a buffer's usage.
SOURCE, DESTINATION, TEXELS, STORAGE, ADDRESS = 1, 2, 4, 0x20, 0x20000


class Refused(Exception):
    def __init__(self, message, kind):
        super().__init__(f"{['bundle', 'input', 'device'][int(kind) - 1]}: {message}")


class Session:
    def __init__(self, application, *quirks):
        self._process = subprocess.Popen(
            [application, "-", "script", *quirks],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | WITH_DRIVER,
        )
        self._slots = count()
        self.device = self.new_device()

    def __call__(self, *words):
        print(*words, sep="\t", file=self._process.stdin, flush=True)
        line = self._process.stdout.readline().rstrip("\n")
        if line[-2:-1] == "!":
            raise Refused(line[:-2], line[-1])
        assert line.endswith("=") and not any(sign in line for sign in SIGNS), line + self._rest()
        return line[:-1]

    def _rest(self):
        return self._process.communicate()[0]

    def close(self):
        """Nothing of Vulkan's is left, and no sanitiser or layer has a word to say."""
        if self._process.returncode is None:
            assert (self._rest(), self._process.returncode) == ("0\n", 0)

    def slot(self):
        return next(self._slots)

    def new_device(self):
        self("device", slot := self.slot())
        return slot

    def memory(self, data, usage=0):
        """A slot with these bytes: a VkBuffer, if it has a `usage`."""
        data = data if isinstance(data, bytes) else data.tobytes()
        self("make", slot := self.slot(), len(data), usage)
        self("write", slot, data.hex())
        return slot

    def read(self, slot, dtype=np.float32):
        return np.frombuffer(bytes.fromhex(self("read", slot)), dtype)

    def load(self, bundle, device=None):
        """From memory. Its frame 0 becomes the current one."""
        model = self.memory(bundle.read_bytes())
        self("load", self.device if device is None else device, model)
        self("frame", model, 0)
        return model

    def feed(self, **arrays):
        for name, array in arrays.items():
            self("input", name, array.dtype.name, self.memory(array), 0, array.nbytes)
            self("set_shape", name, *array.shape)

    def bind(self, side, name, array, usage=0, offset=0):
        slot = self.memory(bytes(offset) + array.tobytes(), usage)
        self(side, name, array.dtype.name, slot, offset, array.nbytes)
        return slot

    def output(self, name, shape, dtype=np.float32):
        """Binds room for that shape, and gives a function that reads what the last run left."""
        slot = self.bind("output", name, np.zeros(shape, dtype))

        def result():
            live = tuple(map(int, self("shape", name, len(shape)).split()))
            return self.read(slot, dtype)[: int(np.prod(live))].reshape(live)

        return result
