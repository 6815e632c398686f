"""Generated code beside Inductor's, on fused regions of real models.

Usage: regions.py [--build-only] [--size NAME]... [WORD...]

Both run in this process, on the same inputs and OpenMP threads, in alternating rounds. Neither
allocates: ours is compiled_run with its pool, and Inductor's is its kernels alone, called with the
buffers of an earlier run. Inductor's builds are kept in the build directory.
"""

import argparse
import ctypes
import os
import statistics
from pathlib import Path

from harness import BUILD, Report, ctl, format_seconds, private_daemon, seconds

os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(BUILD / "bench/inductor"))
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
import torch._inductor
from region_cases import CASES
from torch._inductor.codecache import PyCodeCache
from torch.fx.experimental.proxy_tensor import make_fx

# Tokens and width: in the second-level cache, in the third, and in memory.
SIZES = {"small": (64, 768), "medium": (512, 2048), "large": (4096, 4096)}
ROUNDS = 9
ROUND_SECONDS = 0.008

client = ctypes.CDLL(str(BUILD / "tests/bench/regions_client.so"))
client.compiled_program_open.restype = ctypes.c_void_p
client.run_repeatedly.restype = ctypes.c_bool


def array(values):
    return (ctypes.c_size_t * len(values))(*values)


class Ours:
    def __init__(self, graph, directory: Path):
        text, artifact = directory / "graph.txt", directory / "artifact"
        text.write_text(graph.print_readable(print_output=False, include_stride=True))
        ctl("submit", text, "-o", artifact)
        self.program = ctypes.c_void_p(client.compiled_program_open(bytes(artifact), None))

    def run(self, inputs, repeats, results=None):
        data = array([tensor.data_ptr() for tensor in inputs])
        to = array([tensor.data_ptr() for tensor in results]) if results else None
        sizes = array([tensor.nbytes for tensor in results]) if results else None
        assert client.run_repeatedly(self.program, data, ctypes.c_size_t(repeats), to, sizes)

    def close(self):
        client.compiled_program_free(self.program)


class Theirs:
    def __init__(self, graph, inputs):
        function = torch._inductor.compile(graph, inputs)
        module = PyCodeCache.modules[-1]
        source = Path(module.__file__).read_text()
        assert "at::vec" in source, "Inductor's kernels are not vectorised"
        assert "extern_kernels." not in source and "= torch.ops." not in source

        self.calls = []
        for name, kernel in list(vars(module).items()):
            if name.startswith("cpp_fused"):
                setattr(
                    module, name, lambda *args, k=kernel: self.calls.append((k, args)) or k(*args)
                )
        function(*inputs)
        assert self.calls

    def run(self, repeats):
        for _ in range(repeats):
            for kernel, args in self.calls:
                kernel(*args)


def check(ours, function, inputs):
    """Compares with eager. Returns the bytes that must be read and written."""
    copies = [x.clone() for x in inputs]
    expected = function(*copies)
    results = [torch.empty_like(x) for x in expected]
    changed = [x for x, copy in zip(inputs, copies, strict=True) if not torch.equal(x, copy)]
    ours.run(inputs, 1, results)
    for actual, eager in zip([*results, *inputs], [*expected, *copies], strict=True):
        tolerance = 3e-2 if actual.dtype == torch.bfloat16 else 1e-4
        torch.testing.assert_close(actual, eager, rtol=tolerance, atol=10 * tolerance)
    return sum(x.nbytes for x in [*inputs, *changed, *results])


def alternate(*runs):
    """The median seconds of one call of each."""
    for run in runs:
        run(2)
    repeats = [max(1, int(4 * ROUND_SECONDS / seconds(lambda r=run: r(4)))) for run in runs]
    rounds = [
        [seconds(lambda r=run, n=n: r(n)) / n for run, n in zip(runs, repeats, strict=True)]
        for _ in range(ROUNDS)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


class Addition:
    """PyTorch's own a + b: the bandwidth that tensors of this size get, wherever they lie."""

    def __init__(self, shape):
        self.a, self.b, self.total = (torch.ones(shape) for _ in range(3))
        self.bytes = 3 * self.total.nbytes

    def run(self, repeats):
        for _ in range(repeats):
            torch.add(self.a, self.b, out=self.total)


def measure(case, size, addition, directory, build_only):
    torch.manual_seed(0)
    function, inputs = case(*SIZES[size])
    graph = make_fx(function, tracing_mode="fake")(*inputs)
    theirs = Theirs(graph, inputs)
    if build_only:
        return None
    ours = Ours(graph, directory)
    traffic = check(ours, function, inputs)
    *times, adding = alternate(lambda n: ours.run(inputs, n), theirs.run, addition.run)
    ours.close()
    return *times, traffic / times[0], addition.bytes / adding


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-only", action="store_true", help="only fill Inductor's cache")
    parser.add_argument("--size", action="append", choices=SIZES)
    parser.add_argument("words", nargs="*", help="keep the cases with one of these in their name")
    options = parser.parse_args()
    cases = [c for c in CASES if any(word in c.__name__ for word in options.words or [""])]

    report, ratios = Report("Inductor"), []
    with private_daemon() as directory:
        for size in options.size or SIZES:
            addition = Addition(SIZES[size])
            print(
                f"{size}: {SIZES[size]}, with the bandwidth reached and its share of that of a + b"
            )
            for case in cases:
                if result := measure(case, size, addition, directory, options.build_only):
                    ours, theirs, rate, peak = result
                    ratios.append(theirs / ours)
                    name = f"  {case.__name__:<24}{rate / 1e9:>5.0f} GB/s{rate / peak:>6.0%}"
                    report.row(
                        name, format_seconds(ours), format_seconds(theirs), f"{ratios[-1]:.2f}x"
                    )
    if ratios:
        for name, ratio, target in [
            ("geometric mean", statistics.geometric_mean(ratios), 1.5),
            ("worst", min(ratios), 0.95),
        ]:
            report.row(name, "", "", f"{ratio:.2f}x", Report.verdict(f"{target}x", ratio >= target))


if __name__ == "__main__":
    main()
