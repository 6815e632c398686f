"""Running a graph

A whole `compiled_run`, with its checks and the release of its outputs, beside the same function in
eager PyTorch. They take turns in one process, for nine rounds. The graph is small, so the peer's
time is mostly Python's and the dispatcher's.

`compilectl run` takes a 256 MB safetensors file through a compiled layer norm to another file, five
times. Its peer is `cp` of that file; both stay in the page cache.
"""

import subprocess

from contenders import Ours, race, repeated, torch, trace
from figures import record
from harness import ctl, private_daemon, samples
from region_cases import randn
from safetensors.torch import save_file


def layers(x, weight):
    for _ in range(8):
        x = torch.relu(x @ weight)
    return (x,)


def normalise(x):
    return (torch.nn.functional.layer_norm(x, x.shape[-1:]),)


def measure(name, function, inputs, directory):
    ours = Ours(trace(function, inputs), inputs, directory)
    ours.check(function)
    ours, theirs = race(ours, repeated(function, inputs))
    record(name, via="C", ours=ours, peer="Eager PyTorch", theirs=theirs)


def measure_command(directory):
    x = randn(16384, 4096)
    graph = trace(normalise, [x])
    text, inputs, outputs = (directory / name for name in ("large.txt", "inputs", "outputs"))
    text.write_text(graph.print_readable(print_output=False))
    save_file({graph.graph.find_nodes(op="placeholder")[0].name: x}, inputs)
    ctl("submit", text)

    def afresh(action):
        outputs.unlink(missing_ok=True)
        return samples(action, 1)[0]

    ours = [afresh(lambda: ctl("run", text, "-i", inputs, "-o", outputs)) for _ in range(5)]
    copy = ["cp", "--reflink=never", inputs, outputs]
    theirs = [afresh(lambda: subprocess.run(copy, check=True)) for _ in range(5)]
    record("A 256 MB file through a graph", via="CLI", ours=ours, peer="limit: cp", theirs=theirs)


def main():
    torch.manual_seed(0)
    with private_daemon() as directory:
        small = [randn(4, 16), randn(16, 16) / 4]
        measure("8 layers of 4 x 16", layers, small, directory)
        measure_command(directory)


if __name__ == "__main__":
    main()
