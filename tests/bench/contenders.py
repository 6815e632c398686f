"""Ways to run one function in this process, on the same inputs and OpenMP threads, and their race.

None of them faults in pages: ours has its pool, and malloc is told to keep what PyTorch frees.
"""

import ctypes
import os
from pathlib import Path

from harness import BUILD, ctl, seconds

os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(BUILD / "bench/inductor"))
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
import torch._inductor.cpu_vec_isa
from torch._inductor.codecache import PyCodeCache
from torch.fx.experimental.proxy_tensor import make_fx

ROUNDS = 9
ROUND_SECONDS = 0.008
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4

ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)

client = ctypes.CDLL(str(BUILD / "tests/bench/regions_client.so"))
client.compiled_program_open.restype = ctypes.c_void_p
client.run_repeatedly.restype = ctypes.c_bool


class Memory(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    ]


def describe(tensors):
    def array(values):
        return (ctypes.c_int64 * len(values))(*values)

    each = [Memory(x.data_ptr(), x.nbytes, array(x.shape), array(x.stride())) for x in tensors]
    return (Memory * len(each))(*each)


def trace(function, inputs, dynamic=False):
    return make_fx(function, tracing_mode="symbolic" if dynamic else "fake")(*inputs)


class Ours:
    """Whole calls of compiled_run."""

    def __init__(self, graph, inputs, directory: Path, *options):
        text, artifact = directory / "graph.txt", directory / "artifact"
        text.write_text(graph.print_readable(print_output=False, include_stride=True))
        ctl("submit", text, "-o", artifact, *options)
        self.program = ctypes.c_void_p(client.compiled_program_open(bytes(artifact), None))
        self.inputs, self.given = inputs, describe(inputs)

    def __del__(self):
        client.compiled_program_free(self.program)

    def __call__(self, repeats, results=None):
        assert client.run_repeatedly(self.program, self.given, ctypes.c_size_t(repeats), results)

    def check(self, function):
        """Compares the outputs and inputs with eager's. Returns the bytes read and written."""
        copies = [x.new_empty_strided(x.shape, x.stride()).copy_(x) for x in self.inputs]
        expected = function(*copies)
        results = [torch.empty_like(x) for x in expected]
        changed = [x for x, copy in zip(self.inputs, copies, strict=True) if not x.equal(copy)]
        self(1, describe(results))
        for actual, eager in zip([*results, *self.inputs], [*expected, *copies], strict=True):
            if not eager.is_floating_point():
                assert torch.equal(actual, eager)
                continue
            tolerance = 3e-2 if eager.itemsize == 2 else 1e-4
            typical = eager.flatten()[:4096].float().abs().mean().item()
            torch.testing.assert_close(actual, eager, rtol=tolerance, atol=tolerance * typical)
        return sum(x.nbytes for x in [*self.inputs, *changed, *results])


def repeated(function, inputs):
    def run(repeats):
        for _ in range(repeats):
            function(*inputs)

    return run


def inductor_kernels(graph, inputs, dynamic=False):
    """Its kernels alone, on the buffers of an earlier call; the whole call if it needs ATen too."""
    if dynamic:
        function = torch.compile(graph.forward, dynamic=True)
        function(*inputs)
    else:
        function = torch._inductor.compile(graph, inputs)
    module = PyCodeCache.modules[-1]
    source = Path(module.__file__).read_text()
    assert torch._inductor.cpu_vec_isa.pick_vec_isa(), "Inductor would not vectorise"
    wrapper = source[source.index("def call(") :]
    if "aten." in wrapper or "extern_kernels." in wrapper:
        return repeated(function, inputs)

    calls = []
    for name, kernel in list(vars(module).items()):
        if name.startswith("cpp_fused"):
            setattr(module, name, lambda *args, k=kernel: calls.append((k, args)) or k(*args))
    function(*inputs)
    assert calls

    def run(repeats):
        for _ in range(repeats):
            for kernel, args in calls:
                kernel(*args)

    return run


def race(*runs):
    """For each, the seconds of one call in every round. They take turns."""
    for run in runs:
        run(1)
    repeats = [max(1, int(2 * ROUND_SECONDS / seconds(lambda r=run: r(2)))) for run in runs]
    rounds = [
        [seconds(lambda r=run, n=n: r(n)) / n for run, n in zip(runs, repeats, strict=True)]
        for _ in range(ROUNDS)
    ]
    return list(zip(*rounds, strict=True))
