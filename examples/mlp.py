"""The model behind mlp.txt and mlp.safetensors. Running it in this directory writes both again."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.fx.traceback import annotate, preserve_node_meta


class Mlp(torch.nn.Module):
    def forward(self, x: torch.Tensor, scale: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        with annotate({"layer": "norm", "pp_stage": 0}):
            variance = x.pow(2).mean(-1, keepdim=True)
            hidden = x * torch.rsqrt(variance + 1e-6) * scale
        with annotate({"layer": "linear", "pp_stage": 1}):
            hidden = torch.mm(hidden, weight)
        with annotate({"layer": "head", "pp_stage": 1}):
            hidden = torch.nn.functional.silu(hidden)
            return torch.softmax(hidden, -1)


def main() -> None:
    torch.manual_seed(0)
    inputs = {"x": torch.randn(8, 64), "scale": torch.rand(64), "weight": torch.randn(64, 16) / 8}
    with preserve_node_meta():
        exported = torch.export.export(Mlp(), tuple(inputs.values()))
    for node in exported.graph.nodes:
        annotations = node.meta.get("custom", {})
        node.meta["custom"] = {key: annotations[key] for key in annotations if key[0] != "_"}
    text = exported.graph_module.print_readable(print_output=False)
    Path("mlp.txt").write_text(text.replace(str(Path.cwd()), "examples").rstrip() + "\n")
    save_file(inputs, "mlp.safetensors")


if __name__ == "__main__":
    main()
