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
PIPER_PHONEMES = 25
KOKORO_TOKENS = 8
SILERO_FRAMES = 3000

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
    varies: bool = False  # its time depends on its data, or on the sizes that it is given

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


def _piper_phrase(rng: np.random.Generator) -> Arrays:
    """Phonemes between a start and an end, with a blank after each. Both noise scales are 0."""
    ids = np.zeros((1, PIPER_PHONEMES), np.int64)
    ids[0, ::2] = [1, *rng.integers(14, 130, PIPER_PHONEMES // 2 - 1), 2]
    return {
        "input": ids,
        "input_lengths": np.array([PIPER_PHONEMES]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def _kokoro_phrase(rng: np.random.Generator) -> Arrays:
    ids = np.pad(rng.integers(43, 160, (1, KOKORO_TOKENS - 2), np.int64), ((0, 0), (1, 1)))
    style = 0.15 * rng.standard_normal((1, 256), np.float32)
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def _scan(shape: tuple[int, ...], rng: np.random.Generator) -> Arrays:
    """Dark strokes on a light page."""
    strokes = rng.random((shape[2] // 4, shape[3] // 4)) < 0.3
    return {"x": np.broadcast_to(1 - 2 * np.kron(strokes, np.ones((4, 4))), shape).astype(np.float32, "C")}


def _vowels(rng: np.random.Generator) -> Arrays:
    """Harmonics that glide and swell at the pace of syllables, with pauses, in frames of 16 kHz samples."""
    frame, context, rate = 512, 64, 16000
    seconds = np.arange(SILERO_FRAMES * frame + context) / rate

    def wandering(low: float, high: float, step_s: float) -> NDArray[np.float64]:
        knots = np.arange(0, seconds[-1] + step_s, step_s)
        return np.interp(seconds, knots, rng.uniform(low, high, knots.size))

    pitch, formant = wandering(90, 220, 0.3), wandering(400, 900, 0.15)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    voice = sum(np.sin(n * phase) / (1 + ((n * pitch - formant) / 150) ** 2) for n in range(1, 12))
    loudness = wandering(-0.1, 0.3, 0.12).clip(0) * (wandering(-1, 1.5, 2) > 0)
    samples = voice * loudness + 0.003 * rng.standard_normal(seconds.size)
    frames = np.lib.stride_tricks.sliding_window_view(samples, frame + context)[::frame]
    state = np.zeros((1, 1, 128), np.float32)
    return {"input": np.ascontiguousarray(frames, np.float32), "h": state, "c": state}


def _numbered(*sizes: int) -> dict[str, int]:
    """Open dimensions, as PaddlePaddle's exporter names them."""
    return {f"DynamicDimension.{number}": size for number, size in enumerate(sizes)}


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
        Entry("yolo-nms", partial(image, size=416), varies=True),
        Entry("piper", _piper_phrase, {"batch_size": 1, "phonemes": PIPER_PHONEMES}, varies=True),
        Entry("kokoro", _kokoro_phrase, {"sequence_length": KOKORO_TOKENS}, varies=True),
        Entry("silero", _vowels, {"seq_len": SILERO_FRAMES}, varies=True),
        Entry("squeezenet-open", image, {"batch": 1, "height": 224, "width": 224}, varies=True),
        Entry("ocr-detector", partial(_scan, (1, 3, 256, 256)), _numbered(1, 256, 256), varies=True),
        Entry("ocr-reader", partial(_scan, (1, 3, 48, 320)), _numbered(1, 320), varies=True),
    )
}
# What the benchmarks run unless they are given names. The others would time a network a second time,
# or take a time that depends on their data.
BENCHMARKED: dict[str, Entry] = {
    name: entry for name, entry in ZOO.items() if not (entry.original or entry.varies)
}
