"""Exports a chat model with its real weights and a key-value cache: `python -m models.chat FOLDER`.

It writes model.onnx, model-int4.onnx and tokenizer.json there, for examples/chat.py and
the generation benchmark. Needs the packages of models/requirements.txt, and not Ridgefuse itself.
"""

import argparse
from pathlib import Path

import onnx
import torch
from onnx import numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache


class Decoder(nn.Module):
    """The logits of some tokens, and the cache grown by them."""

    def __init__(self, lm: nn.Module) -> None:
        super().__init__()
        self.lm = lm

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, position_ids: Tensor, past: list[Tensor]
    ) -> tuple[Tensor, ...]:
        cache = DynamicCache(config=self.lm.config)
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.lm(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        ).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def export(lm: nn.Module, path: Path) -> None:
    config = lm.config
    names = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    past = [torch.zeros(2, config.num_key_value_heads, 5, config.head_dim) for _ in names]
    tokens, mask, positions = (torch.ones(2, length, dtype=torch.int64) for length in (3, 8, 3))
    new = {0: "batch_size", 1: "sequence_length"}
    torch.onnx.export(
        Decoder(lm).eval(),
        (tokens, mask, positions, past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{n}" for n in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=(
            new,
            {0: "batch_size", 1: "total_sequence_length"},
            new,
            [{0: "batch_size", 2: "past_sequence_length"}] * len(names),
        ),
        verbose=False,
    )


def quantise(source: Path, path: Path) -> None:
    """Four bits for every product, in blocks of 32 with a scale each, as llama.cpp's Q4_0 has them."""
    model = onnx.load(source)
    # The quantiser takes only stored weights, and a tied head multiplies by the embedding's transpose.
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in [n for n in model.graph.node if n.op_type == "Transpose" and n.input[0] in weights]:
        turned = numpy_helper.to_array(weights[node.input[0]]).T
        model.graph.initializer.append(numpy_helper.from_array(turned, node.output[0]))
        model.graph.node.remove(node)
    quantiser = MatMulNBitsQuantizer(model, bits=4, block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path), use_external_data_format=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models.chat", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    arguments = parser.parse_args()
    folder = arguments.folder
    AutoTokenizer.from_pretrained(arguments.model).save_pretrained(folder)
    export(AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32), folder / "model.onnx")
    quantise(folder / "model.onnx", folder / "model-int4.onnx")


if __name__ == "__main__":
    main()
