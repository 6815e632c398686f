"""Exports one greedy step of a language model for generate.c. The KV cache is its state."""

import compiled
import torch
from transformers import AutoModelForCausalLM, StaticCache


class NextToken(torch.nn.Module):
    def __init__(self, name: str, most_tokens: int):
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        config = self.model.config
        self.cache = StaticCache(config, max_cache_len=most_tokens)
        self.cache.early_initialization(
            1, config.num_key_value_heads, config.head_dim, torch.float32, torch.device("cpu")
        )

    def forward(self, token: torch.Tensor) -> torch.Tensor:
        return self.model(token.view(1, 1), past_key_values=self.cache).logits.argmax()


if __name__ == "__main__":
    step = NextToken("HuggingFaceTB/SmolLM2-135M", most_tokens=256).eval()
    with torch.no_grad():
        program = compiled.export(step, (torch.tensor(0),))
    program.save("generator.artifact")
