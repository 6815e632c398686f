"""Matrix products

Squares, the layers of transformers, 1 to 64 rows, odd sizes and batches, with the second operand
both as [K,N] and as [N,K]. A case is named M x N x K. Ours is a whole `compiled_run`, and its peer
the fastest of oneDNN, MKL and OpenBLAS that has the type; loops in C call both. Nobody packs an
operand ahead of the call, and operands stay in the caches that they fit. MKL leaves the sums of
`bf16` and `f16` in `f32`. The `avx2` rows have that target, and the libraries held to AVX2.

Each contender has a process, is checked against sums in `f64`, and is stopped while the others take
their turns. So does the peak, a loop of fused multiply-adds with the same vectors on every core.

`SHAPES` picks from `square`, `layers`, `rows`, `odd` and `batched`, or is `quick` for a few of
each, or names sizes such as `64x768x768`. `TYPES` picks from `f32`, `bf16` and `f16`, and `TARGETS`
from `native` and `avx2`.
"""

import contextlib
import itertools
import os
import re
from pathlib import Path
from statistics import median
from typing import NamedTuple

import libraries  # before NumPy
import limits
import numpy as np
from figures import format_ratio, record, record_mean
from harness import check_close, private_daemon
from turns import Process, chosen, enter, race, turn

ROUNDS, ROUND_SECONDS = 5, 0.005
TOLERANCES = {"f32": 2e-5, "bf16": 8e-3, "f16": 1e-3}
LARGE = 2 * 1024**3  # operations
OUT_OF_THE_RACE = 3  # times the fastest library's time

# A process that is continued may find both its threads on one core, for longer than a round.
BOUND = {"OMP_PROC_BIND": "true"}

SHAPES = {
    "square": "64x64x64 128x128x128 256x256x256 512x512x512 1024x1024x1024 2048x2048x2048",
    "layers": "128x576x576 128x1536x576 197x1152x384 512x768x768 512x3072x768 512x768x3072",
    "rows": "1x1536x576 1x4096x4096 4x2048x2048 8x2048x2048 16x768x3072 24x1536x384 64x2048x2048",
    "odd": "37x53x71 127x883x328 333x777x555 1001x1003x997 3136x64x147 49x2047x511",
    "batched": "256x64x64x64 48x128x128x64 6x1500x64x1500 72x1x64x512",
}
QUICK = "1024x1024x1024 512x3072x768 1x1536x576 24x1536x384 127x883x328 48x128x128x64"


class Case(NamedTuple):
    dtype: str
    transposed: bool
    batch: int
    m: int
    n: int
    k: int

    @property
    def operations(self):
        return 2 * self.batch * self.m * self.n * self.k

    def __str__(self):
        batch = f"{self.batch} of " * (self.batch > 1)
        return f"{batch}{self.m} x {self.n} x {self.k}, {'[N,K]' if self.transposed else '[K,N]'}"


def chosen_sizes():
    groups = {**SHAPES, "quick": QUICK}
    words = os.environ.get("SHAPES", "").split() or SHAPES
    for shape in " ".join(groups.get(word, word) for word in words).split():
        if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2,3}", shape):
            raise SystemExit(f"SHAPES has no {shape}, only {', '.join(groups)} and [Bx]MxNxK")
        yield [1, *map(int, shape.split("x"))][-4:]


def narrow(x, dtype):
    """NumPy has no bf16, so integers hold its bits."""
    if dtype == "bf16":
        return (x.view(np.uint32) >> 16).astype(np.uint16)
    return x.astype(np.float16 if dtype == "f16" else np.float32)


def widen(x):
    is_bf16 = x.dtype == np.uint16
    return ((x.astype(np.uint32) << 16).view(np.float32) if is_bf16 else x).astype(np.float64)


def sample(x):
    """Some rows of the first and last matrix."""
    return widen(x[sorted({0, len(x) - 1})][:, np.linspace(0, x.shape[1] - 1, 5, dtype=int)])


def save_operands(case, directory):
    """Returns a sample of their product."""
    random = np.random.default_rng(0)
    a, b = (
        narrow(random.random((case.batch, *shape), np.float32) - 0.5, case.dtype)
        for shape in ((case.m, case.k), (case.n, case.k) if case.transposed else (case.k, case.n))
    )
    np.save(directory / "a.npy", a)
    np.save(directory / "b.npy", b)
    ends = widen(b[sorted({0, case.batch - 1})])
    return np.einsum("bmk,bnk->bmn" if case.transposed else "bmk,bkn->bmn", sample(a), ends)


def load_operand(file):
    stored = np.load(file, mmap_mode="r")
    operand = limits.aligned(stored.shape, stored.dtype)
    operand[...] = stored
    return operand


def enter_library(name, case, directory):
    a, b = load_operand(directory / "a.npy"), load_operand(directory / "b.npy")
    if prepared := libraries.prepare(name, a, b.mT if case.transposed else b, case.dtype):
        run, c = prepared
        enter(lambda repeats, _kept=(a, b, c): run(repeats))
        run(1)
        return sample(c)
    return None


def enter_ours(target, case, directory):
    from contenders import Ours, describe, torch, trace

    def tensor(x):
        x = torch.from_numpy(x).squeeze(0)
        return x.view(torch.bfloat16) if case.dtype == "bf16" else x

    a, b = load_operand(directory / "a.npy"), load_operand(directory / "b.npy")
    c, inputs = np.empty((case.batch, case.m, case.n), a.dtype), [tensor(a), tensor(b)]
    product = torch.bmm if case.batch > 1 else torch.mm
    graph = trace(lambda a, b: (product(a, b.transpose(-2, -1) if case.transposed else b),), inputs)
    ours = Ours(graph, inputs, directory, *["--target", target] * (target != "native"))
    enter(ours)
    ours(1, describe([tensor(c)]))
    return sample(c)


def measure(case, target, processes, directory):
    """Its row, and its row against the peak if it is large. No row if no library can multiply."""
    expected = save_operands(case, directory)
    results = {
        name: processes[name](enter_library, name, case, directory) for name in libraries.INSTALLED
    }
    peers = {
        name: min(processes[name](turn, ROUND_SECONDS) for _ in range(2))
        for name in results
        if results[name] is not None
    }
    if not peers:
        return None, None
    results["ours"] = processes["ours"](enter_ours, target, case, directory)
    for name in ("ours", *peers):
        check_close(f"{case} from {name}", results[name], expected, TOLERANCES[case.dtype])

    names = [name for name in peers if peers[name] < OUT_OF_THE_RACE * min(peers.values())]
    is_large = case.dtype == "f32" and case.operations >= LARGE and case.m >= 512
    racing = {name: processes[name] for name in ["ours", *names, *["peak"] * is_large]}
    times = race(racing, ROUNDS, ROUND_SECONDS)
    best = min(names, key=lambda name: median(times[name]))
    title = f"{title_of(case.dtype, target)}, {case}"

    def row(peer, theirs, **settings):
        return record(
            title, via="C", ours=times["ours"], peer=peer, theirs=theirs, detail=True, **settings
        )

    against_best = row(best, times[best], target=0.9)
    medians = peers | {name: median(each) for name, each in times.items()}
    rates = (f"{name} {case.operations / medians[name] / 1e9:.0f}" for name in ("ours", *peers))
    peak = f"; the peak is {limits.describe_peak(times['peak'])}" if is_large else ""
    print(f"    GFLOP/s: {', '.join(rates)}{peak}")
    if not is_large:
        return against_best, None
    return against_best, row("limit: the peak", limits.at_peak(case.operations, times["peak"]))


def title_of(dtype, target):
    return dtype if target == "native" else f"{dtype}, {target}"


def sweep(target, types, sizes, directory):
    with contextlib.ExitStack() as stack:
        environment = BOUND | (libraries.HELD_TO_AVX2 if target == "avx2" else {})
        names = ["ours", *libraries.INSTALLED, "peak"]
        processes = {name: stack.enter_context(Process(**environment)) for name in names}
        processes["peak"](limits.enter_peak, target)
        for dtype in types:
            cases = [Case(dtype, t, *size) for size, t in itertools.product(sizes, (False, True))]
            pairs = [measure(case, target, processes, directory) for case in cases]
            rows, large = ([row for row in each if row] for each in zip(*pairs, strict=True))
            title = title_of(dtype, target)
            if rows:
                record_mean(f"{title}: {len(rows)} products", rows, peer="The fastest library")
                worst = min(rows, key=lambda row: row.ratio)
                print(f"    The worst is {worst.case}, at {format_ratio(worst.ratio)}")
            if large:
                record_mean(f"{title}: {len(large)} large products", large, target=0.85)


def main():
    sizes, types = list(chosen_sizes()), chosen("TYPES", TOLERANCES)
    has_wider = "avx512vl" in Path("/proc/cpuinfo").read_text()
    with private_daemon() as directory:
        for target in chosen("TARGETS", ["native", *["avx2"] * has_wider]):
            sweep(target, types, sizes, directory)


if __name__ == "__main__":
    main()
