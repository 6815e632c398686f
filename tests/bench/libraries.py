"""Matrix products through oneDNN, MKL and OpenBLAS. Each library needs a process of its own.

Each function takes `a` [batch, M, K], `b` [batch, K, N], which may be a transposed view, and the
name of their type. It returns what repeats the product and the array that gets it, or None if the
library has no such product.
"""

import ctypes
import functools
import sys
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

from harness import BUILD

DIRECTORY = Path(sys.prefix) / "libraries/lib"

# oneDNN needs a newer one than NumPy would load from the system.
ctypes.CDLL(str(DIRECTORY / "libstdc++.so.6"))

from limits import aligned  # noqa: E402

HELD_TO_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
FILES = {"oneDNN": "libdnnl.so", "MKL": "libmkl_rt.so", "OpenBLAS": "libopenblas.so.0"}
INSTALLED = [name for name, file in FILES.items() if (DIRECTORY / file).exists()]
ROUTINES = {"f32": "sgemm", "bf16": "gemm_bf16bf16f32", "f16": "gemm_f16f16f32"}
MOST_ARGUMENTS = 17

DNNL_TYPES = {"f16": 1, "bf16": 2, "f32": 3}
DNNL_SOURCE, DNNL_WEIGHTS, DNNL_DESTINATION = 1, 33, 17
DNNL_CPU, DNNL_IN_ORDER, DNNL_UNIMPLEMENTED, DNNL_QUERY_NAME = 1, 1, 3, 8


class DnnlArgument(ctypes.Structure):
    _fields_ = [("role", c_int), ("memory", c_void_p)]


@functools.cache
def _load(name):
    return ctypes.CDLL(str(DIRECTORY / FILES[name]))


def _repeated(routine, *arguments):
    call = ctypes.CDLL(str(BUILD / "tests/bench/call_repeatedly.so")).call_repeatedly
    words = (c_void_p * MOST_ARGUMENTS)(*(ctypes.cast(each, c_void_p) for each in arguments))
    words.kept = arguments
    return lambda repeats: call(routine, words, c_size_t(repeats))


def _steps(array):
    return [stride // array.itemsize for stride in array.strides]


def _blas(name, a, b, dtype):
    """BLAS is column-major, so it computes the transpose of the product. Sums stay in f32."""
    (batch, m, k), n = a.shape, b.shape[2]
    routine = getattr(_load(name), ROUTINES[dtype] + "_batch_strided" * (batch > 1) + "_", None)
    if not routine or (name == "OpenBLAS" and batch > 1):  # its batches crash in 0.3.34
        return None
    c = aligned((batch, m, n), "float32")

    def pointers(kind, *values):
        return [ctypes.pointer(kind(value)) for value in values]

    def matrix(x, leading):
        return [x.ctypes, *pointers(c_int, leading, *[x[0].size] * (batch > 1))]

    plain = b.flags.c_contiguous
    arguments = [b"N" if plain else b"T", b"N", *pointers(c_int, n, m, k), *pointers(c_float, 1)]
    arguments += [*matrix(b, n if plain else k), *matrix(a, k), *pointers(c_float, 0)]
    return _repeated(routine, *arguments, *matrix(c, n), *pointers(c_int, batch)), c


def _dnnl_create(what, *arguments):
    handle = c_void_p()
    status = getattr(_load("oneDNN"), f"dnnl_{what}")(byref(handle), *arguments)
    assert status in (0, DNNL_UNIMPLEMENTED), f"dnnl_{what} failed with {status}"
    return handle


@functools.cache
def _dnnl_stream():
    engine = _dnnl_create("engine_create", DNNL_CPU, c_size_t(0))
    return engine, _dnnl_create("stream_create", engine, DNNL_IN_ORDER)


def _onednn(a, b, dtype):
    library, (engine, stream) = _load("oneDNN"), _dnnl_stream()
    c = aligned((*a.shape[:2], b.shape[2]), a.dtype)
    arrays = {DNNL_SOURCE: a, DNNL_WEIGHTS: b, DNNL_DESTINATION: c}

    def describe(x):
        x = x if len(x) > 1 else x[0]
        sizes, steps = ((c_int64 * x.ndim)(*each) for each in (x.shape, _steps(x)))
        kind = DNNL_TYPES[dtype]
        return _dnnl_create("memory_desc_create_with_strides", x.ndim, sizes, kind, steps)

    source, weights, destination = layouts = [describe(x) for x in arrays.values()]
    choice = _dnnl_create(
        "matmul_primitive_desc_create", engine, source, weights, None, destination, None
    )
    if not choice:
        return None
    name = ctypes.c_char_p()
    library.dnnl_primitive_desc_query(choice, DNNL_QUERY_NAME, 0, byref(name))
    if name.value.startswith(b"ref"):  # scalar loops, which would take minutes
        return None
    memories = [
        (role, _dnnl_create("memory_create", layout, engine, x.ctypes))
        for (role, x), layout in zip(arrays.items(), layouts, strict=True)
    ]
    arguments = [_dnnl_create("primitive_create", choice), stream, len(memories)]
    return _repeated(library.dnnl_primitive_execute, *arguments, (DnnlArgument * 3)(*memories)), c


def prepare(name, a, b, dtype):
    return _onednn(a, b, dtype) if name == "oneDNN" else _blas(name, a, b, dtype)
