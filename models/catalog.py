"""What the zoo holds, and valid inputs for each model. Needs only numpy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

ZOO_FOLDER = Path(__file__).resolve().parent / "zoo"

TOKENS = 128
PADDING_TOKENS = 19
BERT_VOCABULARY = 30522
GPT2_VOCABULARY = 50257
SMOLLM2_VOCABULARY = 49152
SMOLLM2_LAYERS = 30
SMOLLM2_CACHE_SHAPE = (1, 3, TOKENS - 1, 64)  # batch, key-value heads, past tokens, head width

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Entry:
    """One model of the zoo. `python -m models.export NAME` writes its file."""

    name: str
    make_inputs: Callable[[np.random.Generator], Arrays]
    dims: dict[str, int] = field(default_factory=dict)
    precision: Literal["fp32", "fp16", "int8"] = "fp32"
    small: bool = False  # quick enough for SwiftShader
    original: str = ""  # the model that ONNX Runtime's tools rewrote into this one, in their own operators

    @property
    def path(self) -> Path:
        return ZOO_FOLDER / f"{self.name}.onnx"

    def inputs(self, seed: int = 0) -> Arrays:
        """Valid inputs, in the model's order, for the dimensions in `dims`."""
        return self.make_inputs(np.random.default_rng(seed))


def image(rng: np.random.Generator, size: int = 224, dtype: DTypeLike = np.float32) -> Arrays:
    """A normalised picture with structure at every scale.

    White noise would not do: it averages out in a global pool, so all inputs give nearly one output.
    """
    cell_sizes = (1, 4, 16, 64, size)
    picture = np.zeros((1, 3, size, size))
    for cell_size in cell_sizes:
        cell_of_pixel = np.arange(size) // cell_size
        cells = rng.standard_normal((1, 3, cell_of_pixel[-1] + 1, cell_of_pixel[-1] + 1))
        picture += cells[:, :, cell_of_pixel][:, :, :, cell_of_pixel]
    return {"input": np.ascontiguousarray(picture / np.sqrt(len(cell_sizes)), dtype=dtype)}


def _padded_mask() -> NDArray[np.int64]:
    mask = np.ones((1, TOKENS), np.int64)
    mask[:, -PADDING_TOKENS:] = 0
    return mask


def _bert_sentence(rng: np.random.Generator) -> Arrays:
    first_word, start_token, end_token = 1000, 101, 102  # in BERT's uncased vocabulary; 0 pads
    mask = _padded_mask()
    ids = rng.integers(first_word, BERT_VOCABULARY, (1, TOKENS), np.int64) * mask
    ids[0, 0], ids[0, -PADDING_TOKENS - 1] = start_token, end_token
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _gpt2_prompt(rng: np.random.Generator) -> Arrays:
    ids = rng.integers(0, GPT2_VOCABULARY, (1, TOKENS), np.int64)
    return {"input_ids": ids, "attention_mask": _padded_mask()}


def cache_names(prefix: str) -> list[str]:
    """The names of SmolLM2's key-value cache tensors, layer by layer."""
    return [f"{prefix}.{layer}.{part}" for layer in range(SMOLLM2_LAYERS) for part in ("key", "value")]


def _smollm2_step(rng: np.random.Generator) -> Arrays:
    inputs: Arrays = {
        "input_ids": rng.integers(0, SMOLLM2_VOCABULARY, (1, 1), np.int64),
        "attention_mask": _padded_mask()[:, ::-1].copy(),  # generation pads on the left
        "position_ids": np.array([[TOKENS - PADDING_TOKENS - 1]], np.int64),
    }
    for name in cache_names("past_key_values"):
        inputs[name] = rng.standard_normal(SMOLLM2_CACHE_SHAPE, np.float32)
    return inputs


_ONE_SENTENCE: Mapping[str, int] = {"batch_size": 1, "sequence_length": TOKENS}

ZOO: dict[str, Entry] = {
    entry.name: entry
    for entry in (
        Entry("resnet18", image, small=True),
        Entry("resnet18-bn", image, small=True),
        Entry("resnet18-fp16", partial(image, dtype=np.float16), precision="fp16", small=True),
        Entry("resnet18-int8", image, precision="int8", small=True),
        Entry("resnet50", image, {"batch": 1}),
        Entry("mobilenetv2", image, small=True),
        Entry("squeezenet", image, {"batch": 1}, small=True),
        Entry("efficientnet-b0", image, small=True),
        Entry("convnext-t", image),
        Entry("deit-tiny", image, {"batch": 1}, small=True),
        Entry("unet", partial(image, size=192)),
        Entry("yolo", partial(image, size=416)),
        Entry("minilm", _bert_sentence, dict(_ONE_SENTENCE), small=True),
        Entry("minilm-int8", _bert_sentence, dict(_ONE_SENTENCE), precision="int8", small=True),
        Entry("distilgpt2", _gpt2_prompt),
        Entry("smollm2-step", _smollm2_step),
        Entry("minilm-optimised", _bert_sentence, dict(_ONE_SENTENCE), original="minilm"),
        Entry("squeezenet-extended", image, {"batch": 1}, original="squeezenet"),
        Entry("resnet18-qoperator", image, precision="int8", original="resnet18"),
    )
}
# What the benchmarks run unless they are given names. The others would time these networks a second time.
BENCHMARKED: dict[str, Entry] = {name: entry for name, entry in ZOO.items() if not entry.original}
