"""A user's sample inputs, checked against a model before any work is done on them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from ridgefuse.engine.arrays import Inputs, named_arrays
from ridgefuse.errors import InputError, UnsupportedError
from ridgefuse.importer import ModelFile
from ridgefuse.importer.dimensions import bind
from ridgefuse.measure.verify.distance import Arrays

Samples = Mapping[str, Arrays]  # by what messages call each: its file, or its place in a list


def checked_samples(file: ModelFile, samples: Mapping[str, Inputs]) -> Samples:
    """In the model's types. Their shapes may differ wherever the model's are open."""
    checked = {}
    for label, sample in samples.items():
        with blaming(label):
            arrays = named_arrays(file.inputs, sample, cut=file.cut)
            bind(file, {}, {name: array.shape for name, array in arrays.items()}, {})
            for name, array in arrays.items():
                if array.dtype.kind == "f" and np.isnan(array).any():
                    raise InputError(f"input {name!r} holds NaN")
        checked[label] = arrays
    return checked


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Names the sample with which something failed."""
    try:
        yield
    except (InputError, UnsupportedError) as error:
        raise InputError(f"{label} does not fit the model: {error}") from None
