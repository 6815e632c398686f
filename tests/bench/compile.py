"""The time to compile graphs: a Llama training step beside Inductor, and how it grows with size.

Usage: compile.py [llama] [growth]. Both compilers have built a small graph before they are timed,
so neither pays for its start, its probes or a precompiled header. No kernel is in a cache.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

from harness import Report, ctl, format_seconds, private_daemon, seconds

MATRIX = "f32[64, 256]"
ROW = "f32[64, 1]"


class Text:
    """A graph as print_readable() would write it."""

    def __init__(self):
        self.lines = []

    def call(self, type_name, target, *arguments):
        name = f"n{len(self.lines)}"
        listed = ", ".join(map(str, arguments))
        self.lines.append(f'        {name}: "{type_name}" = torch.ops.aten.{target}({listed})')
        return name

    def finish(self, outputs):
        head = f'    def forward(self, x: "{MATRIX}", w: "f32[256, 256]"):'
        tail = f"        return ({', '.join(outputs)},)"
        return "\n".join(["class Model(torch.nn.Module):", head, *self.lines, tail, ""])


def layers(nodes, scale=lambda layer: 0.5):
    """Pre-norm residual blocks, each of which also gives an output."""
    text, x, outputs = Text(), "x", []
    while len(text.lines) < nodes:
        mean = text.call(ROW, "mean.dim", text.call(MATRIX, "mul.Tensor", x, x), [-1], True)
        rstd = text.call(ROW, "rsqrt.default", text.call(ROW, "add.Tensor", mean, 1e-6))
        y = text.call(MATRIX, "mm.default", text.call(MATRIX, "mul.Tensor", x, rstd), "w")
        y = text.call(MATRIX, "_softmax.default", text.call(MATRIX, "silu.default", y), -1, False)
        y = text.call(MATRIX, "mul.Tensor", y, scale(len(outputs)))
        x = text.call(MATRIX, "add.Tensor", x, y)
        outputs.append(rstd)
    return text.finish([x, *outputs])


def varied_layers(nodes):
    """Every twentieth block needs a kernel of its own."""
    return layers(nodes, lambda layer: 1 / (3 + layer // 20))


def chain(nodes):
    """Pointwise ops alone, so that all of them could be fused."""
    text, x = Text(), "x"
    while len(text.lines) < nodes:
        x = text.call(MATRIX, "abs.default", text.call(MATRIX, "mul.Tensor", x, x))
    return text.finish([x])


def submit(directory, text):
    path = directory / "graph.txt"
    path.write_text(text)
    return seconds(lambda: ctl("submit", path))


def peak_worker_bytes():
    pids = [worker["pid"] for worker in json.loads(ctl("status", "--json"))["workers"]]
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    return 1024 * max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses)


def growth():
    print(f"{'':<16}{'5,000 nodes':>20}{'50,000 nodes':>20}{'growth':>16}")
    for family in layers, varied_layers, chain:
        figures = []
        for nodes in 5_000, 50_000:
            with private_daemon() as directory:
                submit(directory, chain(2))
                figures.append((submit(directory, family(nodes)), peak_worker_bytes()))
        cells = [f"{format_seconds(time):>12}{memory / 2**20:>5.0f} MB" for time, memory in figures]
        ratios = [f"{large / small:>7.1f}x" for small, large in zip(*figures, strict=True)]
        print(f"{family.__name__:<16}{''.join(cells + ratios)}", flush=True)


def llama_graphs():
    """The forward and the backward graph in Core ATen, each with its inputs."""
    from functorch.compile import make_boxed_func
    from llama import train_one_step
    from torch._decomp import core_aten_decompositions
    from torch._dynamo.backends.common import aot_autograd

    graphs = []

    def keep(graph, _):
        text = graph.print_readable(print_output=False, include_stride=True)
        return make_boxed_func(
            lambda *inputs: graphs.append((graph, inputs, text)) or graph(*inputs)
        )

    backend = aot_autograd(fw_compiler=keep, decompositions=core_aten_decompositions())
    train_one_step(backend, attn_implementation="eager")
    assert len(graphs) == 2
    return graphs


def inductor_seconds(graph, inputs):
    """Leaves out the tracing that Inductor begins with."""
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner

    times = []

    def timed(*arguments, **options):
        results = []
        times.append(seconds(lambda: results.append(compile_fx_inner(*arguments, **options))))
        return results[0]

    compile_fx(graph, [x.detach() for x in inputs], inner_compile=timed)
    return sum(times)


def llama():
    with tempfile.TemporaryDirectory() as cache, private_daemon() as directory:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        import torch

        graphs = llama_graphs()
        torch.compile(lambda x: x.abs() * 2)(torch.ones(64))
        submit(directory, chain(2))
        ours = [submit(directory, text) for _, _, text in graphs]
        theirs = [inductor_seconds(graph, inputs) for graph, inputs, _ in graphs]

    report = Report("Inductor")
    for name, (graph, _, _), *times in zip(
        ["forward", "backward"], graphs, ours, theirs, strict=True
    ):
        report.times(f"Llama {name}, {len(graph.graph.nodes)} nodes", *times)
    report.times("both", sum(ours), sum(theirs), 10)


if __name__ == "__main__":
    for part in llama, growth:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
