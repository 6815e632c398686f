"""Every way in which PyTorch prints a graph reads as that graph."""

import contextlib
import io
import json
import math
import subprocess

import pytest
import torch
import torch._dynamo.testing
from torch.fx import traceback


def read(build_dir, text, *options):
    command = [build_dir / "bin/compilectl", "graph", "-", *options]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def nodes(build_dir, text, *options):
    done = read(build_dir, text, "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["nodes"]


def summary(read_nodes):
    return [
        (node["name"], node["annotations"]) for node in read_nodes if node["op"] == "call_function"
    ]


def summary_of_fx(graph):
    calls = [node for node in graph.nodes if node.op == "call_function"]
    return [(node.name, node.meta.get("custom", {})) for node in calls]


class Annotated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4))

    def forward(self, x, scale=2):
        with traceback.annotate({"pp_stage": 0, "odd": 'it\'s "é" # File: }\n'}):
            with traceback.annotate({"nested": {"a": [1, 2.5, None]}, "empty": {}}):
                y = self.layers(x)
            y = y.t()[:, ::2].masked_fill(y[0, 0] > 0, -math.inf)
        return {"y": y.flatten() * scale, "nothing": None}


@pytest.fixture(scope="module")
def exported():
    with traceback.preserve_node_meta():
        return torch.export.export(
            Annotated(), (torch.randn(7, 4), 2), dynamic_shapes=({0: torch.export.Dim.AUTO}, None)
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"colored": True, "include_stride": True, "include_device": True},
        {"expanded_def": True, "additional_meta": ["seq_nr"]},
    ],
    ids=["plain", "decorated", "expanded"],
)
def test_print_readable(build_dir, exported, options):
    for module in (exported.graph_module, exported.module()):
        text = module.print_readable(print_output=False, **options)
        assert summary(nodes(build_dir, text)) == summary_of_fx(module.graph)


def sizes_of_all_kinds(x, extra):
    size = x.shape[0]
    with traceback.annotate({"pp_stage": 1}):
        y = x[1 : size // 2].sum(0) * (size / 3) + max(size, 7) + math.ceil(size / 3)
    index = x.argmax().item()
    torch._check((index < 500) | (index == 700))
    return y + int(size * 0.5) + size % 3 + extra - size**2, x.nonzero() + index


def test_a_log_of_aot_graphs(build_dir):
    backend = torch._dynamo.testing.AotEagerAndRecordGraphs()
    settings = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}
    log = io.StringIO()
    try:
        with contextlib.redirect_stderr(log), torch._dynamo.config.patch(settings):
            torch._logging.set_logs(aot_graphs=True, aot_joint_graph=True)
            compiled = torch.compile(sizes_of_all_kinds, backend=backend, dynamic=True)
            compiled(torch.randn(8, 3, requires_grad=True), 5)[0].sum().backward()
    finally:
        torch._logging.set_logs()

    text = log.getvalue()
    titles = [line.split(": ")[1] for line in read(build_dir, text, "--list").stdout.splitlines()]
    assert [title.split()[0] for title in titles] == ["Joint", "Forward", "Backward"]
    assert "pick one with --graph" in read(build_dir, text).stderr
    assert any(node.get("backward") for node in nodes(build_dir, text, "--graph", "1"))
    for number, module in (("2", backend.fw_graphs[0]), ("3", backend.bw_graphs[0])):
        assert summary(nodes(build_dir, text, "--graph", number)) == summary_of_fx(module.graph)
