"""The zoo's language models: transformers' definitions, behind plain tensor arguments."""

from torch import Tensor, nn
from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

from models.catalog import GPT2_VOCABULARY, SMOLLM2_LAYERS, SMOLLM2_VOCABULARY


class DistilGpt2(nn.Module):
    """The logits of a whole prompt."""

    def __init__(self) -> None:
        super().__init__()
        self.lm = GPT2LMHeadModel(GPT2Config(n_layer=6, vocab_size=GPT2_VOCABULARY))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.lm(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits


class SmolLm2Step(nn.Module):
    """One decoding step of SmolLM2-135M: the next token's logits, and the cache grown by one."""

    def __init__(self) -> None:
        super().__init__()
        config = LlamaConfig(
            vocab_size=SMOLLM2_VOCABULARY,
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=SMOLLM2_LAYERS,
            num_attention_heads=9,
            num_key_value_heads=3,
            max_position_embeddings=8192,
            rms_norm_eps=1e-5,
            rope_parameters={"rope_type": "default", "rope_theta": 100_000.0},
            tie_word_embeddings=True,
        )
        self.lm = LlamaForCausalLM(config)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, position_ids: Tensor, *past: Tensor
    ) -> tuple[Tensor, ...]:
        cache = DynamicCache(config=self.lm.config)
        for layer in range(SMOLLM2_LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.lm(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        ).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))
