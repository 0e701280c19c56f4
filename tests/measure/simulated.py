"""A GPU that runs nothing, and answers with times made from a Target's costs.

Its timestamps are coarse, its times are noisy, and its clock is slow until it has been kept busy.
"""

import math

import numpy as np
from msgspec.structs import replace

from ridgefuse.costmodel.timing import estimate
from ridgefuse.errors import DeviceError
from ridgefuse.target.builtin import generic_target
from ridgefuse.target.classes import MATRIX_PRODUCT
from ridgefuse.target.schema import KERNELS_VERSION, Calibration, Counts

TICK_MS, NOISE, SPIKES = 0.008, 0.02, 0.02
# The clock is full from this share of time spent busy, of which the governor remembers about so long.
SLOWEST, BUSY_ENOUGH, MEMORY_MS = 0.3, 0.7, 100
CALL_MS, LOAD_MS = 0.4, 500  # it idles while the host prepares a run, or compiles
WARM = Calibration("", KERNELS_VERSION, False, 1)  # a real device keeps activations in its caches


class SimulatedLoader:
    """Stands in for `on_device.Loader`. Work of the `wrong` classes gives wrong results."""

    def __init__(self, truth, wrong=()):
        self.truth, self.wrong = replace(truth, calibration=WARM), set(wrong)
        self.assumed = generic_target(truth.device)
        self.random, self.busy, self.now_ms = np.random.default_rng(0), 0.0, 0.0
        self.longest_ms, self.micro_ms = 0.0, {}

    def prepare(self, micros):
        self._pass(LOAD_MS, 0)

    def micro(self, micro, stack):
        if micro.name in self.wrong:
            raise DeviceError(f"the {micro.name} microbenchmark is wrong")
        ms = self.micro_ms[micro.name] = self._micro_ms(micro)
        sweep_ms = [self._reading_ms(micro.data_bytes, micro.data_bytes)] * bool(micro.sweep)
        return lambda: self._stamped([*sweep_ms, *[ms] * micro.repeats])

    def suite(self, target, trials, wrong, stack):
        self._pass(LOAD_MS, 0)
        counts = [trial.kernel.choice.counts for trial in trials]
        for each in counts:
            if self.wrong.intersection(each.instructions):
                wrong.note(each.instructions, DeviceError("a trial is wrong"))
        times_ms = [estimate(each, self.truth).ms for each in counts]
        return lambda: self._stamped(times_ms)

    def plain(self, image, stack):
        roofs, (sent, received) = self.truth.roofs, (each.bytes for each in image.manifest.buffers)
        host_ms = 1e3 * (sent / roofs.upload_bytes_per_second + received / roofs.download_bytes_per_second)
        waiting = [dispatch.barrier for dispatch in image.manifest.dispatches]
        kernels = sum(1 if waits else 1 - self.truth.machine.concurrency for waits in waiting)
        busy_ms = kernels * roofs.dispatch_us / 1e3 * (2 if len(waiting) > 1 else 1)

        def run_ms():
            self._pass(CALL_MS, 0)
            return [self._run(busy_ms) + (host_ms + roofs.submit_us / 1e3) * self.random.lognormal(0, NOISE)]

        return run_ms

    def _micro_ms(self, micro):
        truth, (kind, *_) = self.truth, micro.defines
        sizes = dict(each.split() for each in micro.defines if " " in each)
        size, trips = int(sizes["SIZE"]), int(sizes["TRIPS"])

        def priced(**each_trip):
            instructions = {name: count * trips for name, count in each_trip.items()}
            return estimate(Counts(instructions, micro.workgroups, size, 32, 0, ()), truth).ms

        dispatch_ms, total = truth.roofs.dispatch_us / 1e3, micro.work * micro.workgroups
        match kind:
            case "EMPTY":
                return dispatch_ms
            case "FP32":
                return priced(fma=256, barrier="BARRIERS" in micro.defines)
            case "FP16":
                return priced(fma16=128)
            case "INT8":
                return priced(dot=128)
            case "CHAIN":
                return priced(fma=16)
            case "MATRIX":
                return priced(**{micro.name: micro.work / trips / 2 / MATRIX_PRODUCT})
            case "SHARED":
                return dispatch_ms + 1e3 * total / truth.roofs.shared_bytes_per_second
            case "STORAGE" | "TEXELS":
                return self._reading_ms(total, micro.data_bytes)
        assert kind == "CHASE"
        loads_ms = trips * truth.roofs.level(micro.data_bytes).latency_ns / 1e6
        if "STAGED" not in micro.defines:
            return dispatch_ms + loads_ms
        hidden_ms = min(truth.machine.prefetch * (priced(fma=128) - dispatch_ms), loads_ms)
        return priced(fma=128, barrier=2) + loads_ms - hidden_ms * ("AHEAD" in micro.defines)

    def _reading_ms(self, total, working_set):
        roofs = self.truth.roofs
        return roofs.dispatch_us / 1e3 + 1e3 * total / roofs.level(working_set).bytes_per_second

    def _stamped(self, times_ms):
        self._pass(CALL_MS * self.random.uniform(0.5, 1.5), 0)
        stamps = [self.now_ms]
        for ms in times_ms:
            self._run(ms)
            stamps.append(self.now_ms)
        return np.diff(np.floor(np.array(stamps) / TICK_MS)) * TICK_MS

    def _run(self, ms):
        clock = min(SLOWEST + (1 - SLOWEST) * self.busy / BUSY_ENOUGH, 1)
        ms *= self.random.lognormal(0, NOISE) * (2 if self.random.random() < SPIKES else 1) / clock
        self.longest_ms = max(self.longest_ms, ms)
        self._pass(ms, 1)
        return ms

    def _pass(self, ms, load):
        self.now_ms += ms
        self.busy = load + (self.busy - load) * math.exp(-ms / MEMORY_MS)
