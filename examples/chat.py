"""Chat with a language model whose cache stays on the device: python examples/chat.py FOLDER/model.onnx

`python -m models.chat FOLDER` exports one. It needs: pip install "tokenizers>=1"
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from tokenizers import Tokenizer

import ridgefuse as rf

CONTEXT, PROMPT, REPLY = 2048, 128, 200  # the most tokens: in all, in one run, and in one answer

path = Path(sys.argv[1])
tokenizer = Tokenizer.from_file(str(path.with_name("tokenizer.json"))).compile()
inputs = onnx.load(path, load_external_data=False).graph.input
shapes = {each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in inputs}
pasts = {name.replace("past_key_values", "present"): name for name in shapes if name.startswith("past")}
cache = {name: np.zeros((1, shapes[name][1], 0, shapes[name][3]), np.float32) for name in pasts.values()}
dims = {
    "batch_size": 1,
    "sequence_length": rf.Dim(min=1, max=PROMPT, typical=32),
    "past_sequence_length": rf.Dim(max=CONTEXT, typical=256),
    "total_sequence_length": rf.Dim(max=CONTEXT + PROMPT, typical=256 + 32),
}
model = rf.compile(path, dims=dims)


def read(tokens: list[int]) -> int:
    """Add tokens to the cache, and give the likeliest to follow them."""
    for first in range(0, len(tokens), PROMPT):
        part, past = tokens[first : first + PROMPT], next(iter(cache.values())).shape[2]
        feeds = {"input_ids": [part], "attention_mask": np.ones((1, past + len(part)), np.int64)}
        if "position_ids" in shapes:
            feeds["position_ids"] = np.arange(past, past + len(part))[None]
        outputs = model.run(feeds | cache, on_device=pasts)
        cache.update({name: outputs[present] for present, name in pasts.items()})
    return int(outputs["logits"][0, -1].argmax())


opening = "<|im_start|>system\nYou are a helpful assistant."
print("> ", end="", flush=True)
for line in sys.stdin:
    turn = f"{opening}<|im_end|>\n<|im_start|>user\n{line.strip()}<|im_end|>\n<|im_start|>assistant\n"
    token, opening, reply, shown = read(tokenizer.encode(turn).ids), "", [], 0
    while token != tokenizer.token_to_id("<|im_end|>") and len(reply) < REPLY:
        reply.append(token)
        text = tokenizer.decode(reply).rstrip("\ufffd")  # a character may span tokens
        print(text[shown:], end="", flush=True)
        token, shown = read([token]), len(text)
    print("\n> ", end="", flush=True)
