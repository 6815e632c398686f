"""The machine's peak in f32 and its memory bandwidth, as contenders in a race."""

import ctypes
import os
from statistics import median

import numpy as np
from harness import BUILD
from turns import enter, enter_step

OPERATIONS = 10**8  # in one call
BYTES = 2**29
THREADS = len(os.sched_getaffinity(0))


def _library(target):
    return ctypes.CDLL(str(BUILD / f"tests/bench/limits-{target}.so"))


def aligned(shape, dtype):
    """An empty array that starts a cache line. NumPy asks for huge pages for a large one."""
    size = np.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def enter_peak(target="native"):
    multiply_add = _library(target).multiply_add
    enter(lambda n: multiply_add(ctypes.c_size_t(n * OPERATIONS), ctypes.c_float(0.5), THREADS))


def enter_bandwidth():
    read_memory, data = _library("native").read_memory, aligned([BYTES // 4], np.float32)
    data.fill(1)
    enter_step(lambda: read_memory(data.ctypes, ctypes.c_size_t(BYTES), THREADS))


def at_peak(operations, times):
    """The seconds that the operations would have taken in each of the peak's rounds."""
    return [time * operations / OPERATIONS for time in times]


def at_bandwidth(size, times):
    return [time * size / BYTES for time in times]


def describe_peak(times):
    return f"{OPERATIONS / median(times) / 1e9:.0f} GFLOP/s"


def describe_bandwidth(times):
    return f"{BYTES / median(times) / 1e9:.0f} GB/s"
