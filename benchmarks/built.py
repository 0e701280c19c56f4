"""The networks of models/builders.py as benchmark models, for a machine that has not exported the zoo."""

import numpy as np

from models import builders
from models.catalog import TOKENS, Arrays, Entry, image
from ridgefuse.files import replacing

_VOCABULARY = 1000


def _sentence(rng: np.random.Generator) -> Arrays:
    ids = rng.integers(0, _VOCABULARY, (1, TOKENS), np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


BUILT = {
    "built-resnet18": (lambda: builders.resnet18(batch="batch"), image),
    "built-mobilenetv2": (lambda: builders.mobilenet_v2(batch="batch"), image),
    "built-encoder": (lambda: builders.encoder(TOKENS, vocabulary=_VOCABULARY, batch="batch"), _sentence),
}


def built(name: str) -> Entry:
    """Its file is written into the zoo's folder, unless it is there."""
    build, make_inputs = BUILT[name]
    entry = Entry(name, make_inputs, {"batch": 1})
    if not entry.path.exists():
        entry.path.parent.mkdir(exist_ok=True)
        with replacing(entry.path) as file:
            file.write(build().SerializeToString())
    return entry
