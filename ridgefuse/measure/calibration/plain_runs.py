"""What only whole runs show, by the host's clock: copies, a submission, and kernels that share a barrier.

A timed run copies nothing, and has a barrier after every dispatch.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Image, Manifest, Port, Shader
from ridgefuse.measure.calibration.roofs import SIZE, micro_of
from ridgefuse.passes.memory.arenas import ALIGNMENT

TRANSFER_BYTES = 8 << 20
# Each is one workgroup that works about as long as a dispatch takes.
SMALL_KERNELS, _SMALL_TRIPS = 64, 128
DISPATCHES = {"bare": 1, "upload": 1, "download": 1, "apart": SMALL_KERNELS, "paired": SMALL_KERNELS}
NAMES = tuple(DISPATCHES)
# Less than this is within the noise of two runs' times.
_LEAST_CONCURRENCY = 0.15


class PlainRuns(NamedTuple):
    upload_bytes_per_second: float
    download_bytes_per_second: float
    bare_ms: float  # of a run that does almost nothing
    concurrency: float


def plain_images() -> dict[str, Image]:
    """One does almost nothing, two copy much, and two run small kernels: alone at a barrier, or in pairs."""
    micros = micro_of("", "EMPTY", 1, 0, SIZE, 1), micro_of("", "CHAIN", 0, 0, SIZE, _SMALL_TRIPS)
    empty, small = compile_glsl([micro.source for micro in micros])

    def image(spirv: bytes, sent: int, received: int, kernels: int = 1, together: int = 1) -> Image:
        dispatches = tuple(
            Dispatch(
                "plain",
                0,
                (Binding(0, 0, 16 * SIZE), Binding(1, number % 2 * ALIGNMENT, 4, written=True)),
                (1, 1, 1),
                barrier=number % together == 0,
            )
            for number in range(kernels)
        )
        manifest = Manifest(
            (Buffer("input", sent), Buffer("output", received)),
            (Shader("plain"),),
            dispatches,
            (Port("x", "float32", (sent // 4,), 0),),
            (Port("y", "float32", (received // 4,), 1),),
        )
        return Image(manifest, ("",), (spirv,), lambda _: np.zeros(0))

    little = 16 * SIZE
    images = (
        image(empty, little, little),
        image(empty, TRANSFER_BYTES, little),
        image(empty, little, TRANSFER_BYTES),
        image(small, little, little, SMALL_KERNELS),
        image(small, little, little, SMALL_KERNELS, 2),
    )
    return dict(zip(NAMES, images, strict=True))


def read_plain_runs(walls_ms: Mapping[str, float]) -> PlainRuns:
    bare_ms = walls_ms["bare"]
    up_ms, down_ms, apart_ms, paired_ms = (
        max(walls_ms[name] - bare_ms, walls_ms[name] / 10) for name in NAMES[1:]
    )
    concurrency = min(2 * (1 - paired_ms / apart_ms), 1)
    return PlainRuns(
        1e3 * TRANSFER_BYTES / up_ms,
        1e3 * TRANSFER_BYTES / down_ms,
        bare_ms,
        concurrency if concurrency >= _LEAST_CONCURRENCY else 0,
    )
