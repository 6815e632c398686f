"""Generated code

Eighteen fused regions of real models, which the generator was tuned to, run at three sizes.
Twenty-four others, at odd shapes, were written last, and only one guided a change; their peer is
the faster of Inductor and eager PyTorch.

All take turns in one process for nine rounds, and none faults in pages. Ours is a whole
`compiled_run`, checked against eager; its large outputs lie in huge pages, which PyTorch's do not.
Inductor's is its vectorised kernels alone, unless it needs ATen too. Our bf16 regions round after
each op, as eager does; Inductor's do not. Each region's share of the bandwidth of `a + b` is
printed too.
"""

import argparse
from statistics import median

import odd_cases
import region_cases
from contenders import Ours, inductor_kernels, race, repeated, torch, trace
from figures import record, record_mean
from harness import private_daemon

SIZES = {"small": (64, 768), "medium": (512, 2048), "large": (4096, 4096)}  # tokens and width


def prepare(function, inputs, directory, dynamic=False):
    """Ours, the bytes that it must move, and Inductor's."""
    graph = trace(function, inputs, dynamic)
    theirs = inductor_kernels(graph, inputs, dynamic)
    ours = Ours(graph, inputs, directory)
    return ours, ours.check(function), theirs


def measure_region(case, size, directory):
    function, inputs = case(*SIZES[size])
    ours, traffic, theirs = prepare(function, inputs, directory)
    a, b, total = (torch.ones(SIZES[size]) for _ in range(3))
    ours, theirs, adding = race(ours, theirs, repeated(lambda: torch.add(a, b, out=total), []))
    name = f"{case.__name__}, {size}"
    row = record(name, via="C", ours=ours, peer="Inductor", theirs=theirs, target=0.95, detail=True)
    rate, peak = traffic / median(ours), 3 * total.nbytes / median(adding)
    print(f"    {rate / 1e9:.0f} GB/s, {rate / peak:.0%} of a + b")
    return row


def measure_odd(name, directory):
    function, make_inputs = odd_cases.CASES[name]
    inputs = make_inputs()
    ours, _, theirs = prepare(function, inputs, directory, name.endswith("dynamic"))
    ours, *peers = race(ours, theirs, repeated(function, inputs))
    best = min(peers, key=median)
    return record(name, via="C", ours=ours, peer="Inductor or eager", theirs=best, detail=True)


def main():
    parts = [*SIZES, "odd"]
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", action="append", choices=parts)
    parts = parser.parse_args().only or parts
    torch.manual_seed(0)

    regions = []
    with private_daemon() as directory:
        for size in (part for part in parts if part in SIZES):
            rows = [measure_region(case, size, directory) for case in region_cases.CASES]
            record_mean("{} regions, {} x {}".format(len(rows), *SIZES[size]), rows)
            regions += rows
        if regions:
            record_mean(f"All {len(regions)} regions", regions, target=1.5)
        if "odd" in parts:
            rows = [measure_odd(name, directory) for name in odd_cases.CASES]
            record_mean(f"{len(rows)} other regions, odd shapes", rows)


if __name__ == "__main__":
    main()
