"""The small Llama whose training step several benchmarks compile."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def train_one_step(backend="inductor", **settings):
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=1024,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=4,
        use_cache=False,
        **settings,
    )
    model = torch.compile(LlamaForCausalLM(config), backend=backend)
    tokens = torch.randint(config.vocab_size, (4, 64))
    model(input_ids=tokens, labels=tokens).loss.backward()
