"""Compiling graphs

The step is the Core ATen forward and backward of a four-layer Llama. Both compilers have built a
small graph first, and have none of its kernels; Inductor's time leaves out its tracing. The large
graph is ten copies of the step, with its stack traces. Ours are whole commands, while the Python
peers have their graph or text in memory already. The joint graph is of 250 layers that write
through views.

Growth compares 50,000 nodes with ten times the cost of 5,000, for six shapes such as deep views,
many annotations and thousands of inputs and symbols. Memory is the workers' peak, without the C
compiler's.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from figures import record, record_mean
from functorch.compile import make_boxed_func
from graph_shapes import SHAPES, annotated_chain
from harness import BUILD, ctl, private_daemon, samples, seconds
from llama import train_one_step
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import aot_export_module
from torch._inductor.compile_fx import compile_fx, compile_fx_inner

aten = torch.ops.aten
REPEATS = 5


def saved(directory, text):
    path = directory / f"graph{len(list(directory.iterdir()))}.txt"
    path.write_text(text)
    return path


def timed(*arguments):
    """One command, without the time that Python would take to read its output."""
    command = [BUILD / "bin/compilectl", *arguments]
    return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def repeated(*arguments):
    return [timed(*arguments) for _ in range(REPEATS)]


def printed(module):
    return module.print_readable(print_output=False, include_stride=True)


def llama_graphs():
    """The forward and the backward graph, each with its inputs."""
    graphs = []

    def keep(graph, _):
        return make_boxed_func(lambda *inputs: graphs.append((graph, inputs)) or graph(*inputs))

    backend = aot_autograd(fw_compiler=keep, decompositions=core_aten_decompositions())
    train_one_step(backend, attn_implementation="eager")
    assert len(graphs) == 2
    return graphs


def inductor_seconds(graph, inputs):
    """Leaves out the tracing that Inductor begins with."""
    times = []

    def inner(*arguments, **options):
        results = []
        times.append(seconds(lambda: results.append(compile_fx_inner(*arguments, **options))))
        return results[0]

    compile_fx(graph, [x.detach() for x in inputs], inner_compile=inner)
    return sum(times)


def compile_step(directory, graphs):
    torch.compile(lambda x: x.abs() * 2)(torch.ones(64))
    ours = sum(timed("submit", saved(directory, printed(graph))) for graph, _ in graphs)
    theirs = sum(inductor_seconds(*each) for each in graphs)
    record("Llama step", via="CLI", ours=[ours], peer="Inductor", theirs=[theirs], target=10)


def ten_copies(modules):
    graph, outputs, attributes = torch.fx.Graph(), [], {}
    for module in modules * 10:
        outputs += graph.graph_copy(module.graph, {})
        attributes |= {
            n.target: getattr(module, n.target) for n in module.graph.find_nodes(op="get_attr")
        }
    graph.output(outputs)
    for placeholder in graph.find_nodes(op="placeholder"):
        placeholder.target = placeholder.name
    return torch.fx.GraphModule(attributes, graph)


def document_of(module, path):
    """With whole stack traces, each once, as the backend sends them."""
    document, first = json.loads(ctl("graph", path, "--json")), {}
    traces = {node.name: node.stack_trace for node in module.graph.nodes}
    for number, node in enumerate(document["nodes"]):
        trace = node["stack_trace"] = traces.get(node["name"])
        node["annotations"] = {"module": f"LABEL.{number // 10}"}
        if trace and first.setdefault(trace, node["name"]) != node["name"]:
            node["stack_trace_of"] = first[node.pop("stack_trace")]
    return json.dumps(document)


def large_graph(directory, module):
    size = f"{round(len(module.graph.nodes), -3):,} nodes"

    def row(case, ours, peer, action, repeats=REPEATS):
        record(f"{case}, {size}", via="CLI", ours=ours, peer=peer, theirs=samples(action, repeats))

    text = saved(directory, printed(module))
    row(
        "Read, check and print",
        repeated("graph", text),
        "FX, only printing",
        lambda: printed(module),
        3,
    )
    document = document_of(module, text)
    path = saved(directory, document)
    whole = ctl("graph", path, "--json")
    expanded = json.loads(whole)
    row(
        "The same as JSON",
        repeated("graph", path, "--json"),
        "json, not checking",
        lambda: (json.loads(document), json.dumps(expanded)),
    )

    timed("submit", path)
    relabelled = [saved(directory, document.replace("LABEL", str(i))) for i in range(REPEATS)]
    row(
        "New labels",
        [timed("submit", each) for each in relabelled],
        "limit: json.loads",
        lambda: json.loads(document),
    )
    row("Hit", repeated("submit", path), "limit: json.loads", lambda: json.loads(document))
    row(
        "Explain and report",
        [timed("explain", path) + timed("report", path) for _ in range(REPEATS)],
        "limit: two hits",
        lambda: (timed("submit", path), timed("submit", path)),
    )


class Writes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(8))

    def forward(self, x):
        for _ in range(250):
            x = x.sin() + self.gain
            x[:, :4].mul_(0.5)
        return (x.sum(),)


def joint(directory):
    module, x = Writes(), torch.ones(4, 8)
    path = saved(directory, str(torch.export.export(module, (x,))))
    theirs = seconds(lambda: aot_export_module(module, (x,), trace_joint=True, output_loss_index=0))
    ours = repeated("graph", path, "--joint")
    record(
        "Functionalize and differentiate", via="CLI", ours=ours, peer="AOTAutograd", theirs=[theirs]
    )


def build_in_fx(calls):
    graph = torch.fx.Graph()
    x = graph.placeholder("x")
    for layer in range(calls // 2):
        half = graph.call_function(aten.mul.Tensor, (x, 0.5))
        x = graph.call_function(aten.add.Tensor, (x, half))
        half.meta["custom"] = x.meta["custom"] = {"layer": layer}
    graph.output(x)


def builder(calls=50_000):
    ours = subprocess.check_output([BUILD / "tests/bench/build_graph", str(calls)]).split()
    record(
        f"Build {calls:,} nodes",
        via="C",
        ours=list(map(float, ours)),
        peer="FX",
        theirs=samples(lambda: build_in_fx(calls), 3),
    )


def peak_worker_bytes():
    pids = [worker["pid"] for worker in json.loads(ctl("status", "--json"))["workers"]]
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    return 1024 * max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses)


def cost(text):
    with private_daemon() as directory:
        timed("submit", saved(directory, annotated_chain(2)))
        return {"s": timed("submit", saved(directory, text)), "B": peak_worker_bytes()}


def growth():
    costs = {shape.__name__: (cost(shape(5_000)), cost(shape(50_000))) for shape in SHAPES}
    for case, unit in ("Compile 50,000 nodes", "s"), ("Memory for that", "B"):
        rows = [
            record(
                f"{case}: {name.replace('_', ' ')}",
                via="CLI",
                ours=[large[unit]],
                peer="limit: 10 x 5,000 nodes",
                theirs=[10 * small[unit]],
                unit=unit,
                detail=True,
            )
            for name, (small, large) in costs.items()
        ]
        record_mean(f"{case}, {len(rows)} shapes", rows, target=1)


def model():
    with private_daemon() as directory:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(directory / "inductor")
        timed("submit", saved(directory, annotated_chain(2)))
        graphs = llama_graphs()
        large = ten_copies([graph for graph, _ in graphs])
        compile_step(directory, graphs)
        large_graph(directory, large)
        joint(directory)


if __name__ == "__main__":
    for part in model, growth, builder:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
