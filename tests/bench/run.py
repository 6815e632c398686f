"""Whole calls of a graph from C, beside Inductor's compiled function called directly."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import torch
import torch._inductor
from harness import BUILD, Report, ctl, median_seconds, private_daemon, seconds
from safetensors.torch import save_file
from torch.fx.experimental.proxy_tensor import make_fx

ROUND_SECONDS = 0.02


def scale(x):
    return (x * 2 + 1,)


def product(a, b):
    return (a @ b,)


def batched(a, b):
    return (torch.bmm(a, b),)


def layers(x, w):
    for _ in range(8):
        x = torch.relu(x @ w)
    return (x,)


def matrices(rows, width, dtype=torch.float32):
    return [torch.randn(rows, width).to(dtype), (torch.randn(width, width) / width**0.5).to(dtype)]


CASES = [
    ("one kernel, 16 elements", scale, [torch.randn(16)]),
    ("one kernel, 16M elements", scale, [torch.randn(1 << 24)]),
    ("8 layers of 4 x 16", layers, matrices(4, 16)),
    ("8 layers of 512 x 512", layers, matrices(512, 512)),
    ("256 products of 64 x 64", batched, [torch.randn(256, 64, 64), torch.randn(256, 64, 64)]),
    ("f32 product, 1024 square", product, matrices(1024, 1024)),
    ("bf16 product, 1024 square", product, matrices(1024, 1024, torch.bfloat16)),
]


def ours(graph: torch.fx.GraphModule, inputs: list[torch.Tensor], directory: Path) -> float:
    text, artifact, tensors = (directory / name for name in ("graph.txt", "artifact", "inputs"))
    text.write_text(graph.print_readable(print_output=False))
    names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
    save_file(dict(zip(names, inputs, strict=True)), tensors)
    ctl("submit", text, "-o", artifact)
    return float(subprocess.check_output([BUILD / "tests/bench/run_client", artifact, tensors]))


def per_call(call: Callable[[], object]) -> float:
    call()
    count = max(1, int(ROUND_SECONDS / seconds(call)))

    def many() -> None:
        for _ in range(count):
            call()

    return median_seconds(many, 9) / count


def theirs(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> float:
    function = torch._inductor.compile(graph, inputs)
    return per_call(lambda: function(*inputs))


def main() -> None:
    report = Report("Inductor")
    with private_daemon() as directory:
        for name, function, inputs in CASES:
            graph = make_fx(function)(*inputs)
            report.times(name, ours(graph, inputs, directory), theirs(graph, inputs))


if __name__ == "__main__":
    main()
