"""Runs functions in new processes that have Inductor imported, but neither hooked nor used."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# Inductor's import may ask whether there is a GPU. Asked the usual way, no child could use it.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch._inductor.compile_fx", "triton", "absent_gpu"])


def _enter(variables, function, arguments):
    import compiled

    os.environ.clear()
    os.environ.update(variables)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{directory}/inductor"
        os.environ["TRITON_HOME"] = directory
        os.environ.pop("TRITON_CACHE_DIR", None)
        assert compiled.enable()
        return function(*arguments)


def start(function, *arguments):
    """A future. The drop-in is on, and Inductor's and Triton's directories are empty."""
    pool = ProcessPoolExecutor(1, _context)
    future = pool.submit(_enter, dict(os.environ), function, arguments)
    pool.shutdown(wait=False)
    return future


def run(function, *arguments):
    return start(function, *arguments).result()


def in_a_fork(check):
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def child_processes():
    return [
        pid
        for task in Path("/proc/self/task").glob("*/children")
        for pid in task.read_text().split()
    ]
