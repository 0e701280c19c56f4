"""Arithmetic that a device may list and get wrong. Calibration then goes on without it."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from ridgefuse.errors import DeviceError
from ridgefuse.measure.harness.micro import Micro
from ridgefuse.target.classes import ROOFS, classes, matrix_classes
from ridgefuse.target.schema import Target

# By class, the likeliest to blame first.
_OPTIONAL = {
    "matrix": "float16 cooperative matrices",
    "matrix8": "int8 cooperative matrices",
    "dot": "int8 dot products",
    "fma16": "float16 arithmetic",
}


class Wrong(dict[str, str]):
    """What went wrong, by the class of work that is to blame."""

    def note(self, used: Collection[str], error: DeviceError) -> None:
        """Raises the error, unless one of the `used` classes can be done without."""
        blamed = next((name for name in _OPTIONAL if name in used), None)
        if blamed is None:
            raise error
        self.setdefault(blamed, str(error))


def classes_of(micro: Micro) -> list[str]:
    return [name for name, roof in ROOFS.items() if roof == micro.name]


def without(target: Target, wrong: Mapping[str, str]) -> Target:
    """The Target without the features that those classes need, and without their costs and roofs."""
    features = target.device.features
    features = replace(
        features,
        float16=features.float16 and "fma16" not in wrong,
        int8_dot=features.int8_dot and "dot" not in wrong,
        cooperative_matrix=tuple(s for s in features.cooperative_matrix if matrix_classes(s)[0] not in wrong),
    )
    kept = classes(features)
    lost = {roof for name, roof in ROOFS.items() if name not in kept}
    flops = {roof: rate for roof, rate in target.roofs.flops_per_second.items() if roof not in lost}
    return replace(
        target,
        device=replace(target.device, features=features),
        roofs=replace(target.roofs, flops_per_second=flops),
        costs_ns={name: ns for name, ns in target.costs_ns.items() if name in kept},
    )


def warn(wrong: Mapping[str, str]) -> None:
    for name, why in wrong.items():
        logging.getLogger("ridgefuse").warning("plans will not use %s, since %s", _OPTIONAL[name], why)
