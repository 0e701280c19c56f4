"""Whisper transcribes English speech: python examples/transcribe.py FOLDER speech.wav

FOLDER is a copy of Xenova/whisper-tiny, of which it reads tokenizer.json, onnx/encoder_model.onnx and
onnx/decoder_model_merged.onnx. It needs: pip install "tokenizers>=1"
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from scipy import signal
from scipy.io import wavfile
from tokenizers import Tokenizer

import ridgefuse as rf

RATE, WINDOW, HOP, BANDS, SECONDS, MOST_TOKENS = 16_000, 400, 160, 80, 30, 448
OPENING = "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"


def samples(path: str) -> np.ndarray:
    rate, sound = wavfile.read(path)
    if sound.dtype.kind != "f":
        bounds = np.iinfo(sound.dtype)
        sound = (sound.astype(float) - bounds.min) / (bounds.max - bounds.min + 1) * 2 - 1
    return signal.resample_poly(sound.reshape(len(sound), -1).mean(axis=1), RATE, rate)


def log_mel(sound: np.ndarray) -> np.ndarray:
    """Half a minute as Whisper reads it. The bands are even up to 1 kHz, and logarithmic from there."""
    padded = np.pad(np.pad(sound, (0, SECONDS * RATE - len(sound))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:-1]
    power = np.abs(np.fft.rfft(frames * signal.get_window("hann", WINDOW))) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(RATE / 2000) / np.log(6.4), BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    bands = [np.interp(hertz, edges[n : n + 3], [0, 2 / (edges[n + 2] - edges[n]), 0]) for n in range(BANDS)]
    logs = np.log10(np.maximum(bands @ power.T, 1e-10))
    return (np.maximum(logs, logs.max() - 8)[None] / 4 + 1).astype(np.float32)


def transcribe(features: np.ndarray) -> list[int]:
    heard = encoder.run(features, on_device="last_hidden_state")["last_hidden_state"]
    feeds = {name: np.zeros((1, shape[1], 0, shape[3]), np.float32) for name, shape in pasts.items()}
    feeds["encoder_hidden_states"] = heard
    tokens = new = [tokenizer.token_to_id(name) for name in OPENING]
    while len(tokens) < MOST_TOKENS and tokens[-1] != tokenizer.token_to_id("<|endoftext|>"):
        is_step = new is not tokens
        outputs = decoder.run(feeds | {"input_ids": [new], "use_cache_branch": [is_step]}, on_device=presents)
        # Only the first run computes the keys and values of the sound. Later ones give empty tensors.
        feeds |= {past: outputs[name] for name, past in presents.items() if outputs[name].size}
        new = [int(outputs["logits"][0, -1].argmax())]
        tokens = tokens + new
    return tokens


folder, sound = Path(sys.argv[1]), samples(sys.argv[2])
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
merged = folder / "onnx" / "decoder_model_merged.onnx"
pasts = {
    each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim]
    for each in onnx.load(merged, load_external_data=False).graph.input
    if each.name.startswith("past")
}
presents = {name.replace("past_key_values", "present"): name for name in pasts}
encoder = rf.compile(folder / "onnx" / "encoder_model.onnx", outputs="last_hidden_state")
decoder = rf.compile(
    merged,
    dims={"past_decoder_sequence_length": rf.Dim(max=MOST_TOKENS, typical=64)},
    outputs=["logits", *presents],
)
for first in range(0, len(sound), SECONDS * RATE):
    print(tokenizer.decode(transcribe(log_mel(sound[first : first + SECONDS * RATE]))).strip())
