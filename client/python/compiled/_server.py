"""The fork server of a Python environment, and the calls that its workers run.

The daemon starts it with the command from `command`; see daemon/kernel/python.h.
"""

import contextlib
import ctypes
import functools
import gc
import hashlib
import os
import pickle
import re
import shlex
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from compiled import _inductor, triton_cache
from compiled._errors import Code

_STEERING_PREFIXES = ("INDUCTOR_", "TORCHINDUCTOR_", "TORCH_COMPILE_", "TRITON_")
_NEEDED_TO_IMPORT = re.compile("LD_.*|PYTHON.*|HOME|PATH|USER|LOGNAME")
_PACKAGES = ("torch", "triton", "compiled")

# A worker that started CUDA would hold a GPU's memory, and keep one client's devices for the next.
_WITHOUT_GPUS = {"CUDA_VISIBLE_DEVICES": "", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


class Setting(NamedTuple):
    """Where a call runs. A request is the pickle of one of these and of the pickled call."""

    directory: str
    variables: tuple[tuple[bytes, bytes], ...]
    search_path: tuple[str, ...]

    @staticmethod
    def here() -> "Setting":
        variables = _inductor.worker_variables() | _WITHOUT_GPUS
        if triton_cache.is_ours():  # a worker that asked the daemon could wait for itself
            variables.pop("TRITON_CACHE_MANAGER", None)
        encoded = tuple((os.fsencode(name), os.fsencode(text)) for name, text in variables.items())
        return Setting(os.getcwd(), encoded, tuple(map(str, sys.path)))

    def select(self, is_wanted: Callable[[str], object]) -> dict[str, str]:
        decoded = (map(os.fsdecode, variable) for variable in sorted(self.variables))
        return {name: value for name, value in decoded if is_wanted(name)}


@functools.lru_cache(1)
def steering(setting: Setting) -> dict[str, str]:
    """The variables that Inductor and Triton may read once, on import, and that steer a build.

    Directories differ between ranks, and are read anew by each job. Redis settings hold secrets.
    """
    tritons = triton_cache.variable_names()
    return setting.select(
        lambda name: (
            (name.startswith(_STEERING_PREFIXES) or name in tritons)
            and not re.search("_DIR$|_HOME$|REDIS", name)
        )
    )


@functools.cache
def _identity() -> str:
    """Changes when a package that the server has imported does."""
    own_code = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join([_inductor.toolchain().encode(), *own_code])).hexdigest()[:12]


@functools.lru_cache(1)
def command(setting: Setting) -> bytes:
    """The same for all the processes of an environment, whatever their script and rank."""
    roots = [os.path.dirname(sys.modules[name].__path__[0]) for name in _PACKAGES]
    search = dict.fromkeys(os.path.abspath(entry) for entry in (*setting.search_path[1:], *roots))
    variables = {
        **setting.select(_NEEDED_TO_IMPORT.fullmatch),
        **steering(setting),
        **_WITHOUT_GPUS,
        "PYTHONPATH": os.pathsep.join(search),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "TORCH_WARM_POOL": "0",
    }
    words = ["/usr/bin/env", "-i", *(f"{name}={variables[name]}" for name in sorted(variables))]
    words += [sys.executable, "-c", f"from {__name__} import serve; serve()"]
    words.append(_inductor.source_key().hex())
    return os.fsencode(f"# {sys.executable} {_identity()}\n{shlex.join(words)}")


def return_pickled(function: Callable[[], object]) -> bytes:
    return pickle.dumps(function())


def return_triton_files(function: Callable[[], object]) -> bytes:
    with triton_cache.recording() as archive:
        function()
    return archive.getvalue()


def with_triton_files(files: bytes, function: Callable[[], object]) -> object:
    with triton_cache.replaying(files):
        return function()


def _is_library(name: str) -> bool:
    root = name.partition(".")[0]
    path = getattr(sys.modules.get(root), "__file__", None) or ""
    return root in _PACKAGES or root in sys.stdlib_module_names or "-packages/" in path


@contextlib.contextmanager
def _entered(setting: Setting) -> Iterator[None]:
    os.chdir(setting.directory)
    sys.path[:] = setting.search_path
    present = set(os.environb.items())
    for variable, _ in present.difference(setting.variables):
        del os.environb[variable]
    os.environb.update(set(setting.variables) - present)
    tempfile.tempdir = None  # so that TMPDIR is read again
    known = set(sys.modules)
    try:
        yield
    finally:
        # The next client may have other modules of these names, or may have edited them.
        for name in sys.modules.keys() - known:
            if not _is_library(name):
                del sys.modules[name]
        os.chdir("/")


def _run(request: bytes) -> tuple[Code, bytes]:
    blame = Code.SYSTEM  # until the call itself runs
    try:
        setting, pickled = pickle.loads(request)
        with _entered(setting):
            function = pickle.loads(pickled)
            blame = Code.INPUT
            return Code.OK, function()
    except BaseException:
        return blame, traceback.format_exc().encode(errors="replace")


class _Bytes(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("data", ctypes.c_void_p))


_Call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Bytes), ctypes.POINTER(_Bytes))


def serve() -> NoReturn:
    _, torch_key, library = sys.argv
    result = b""  # outlives the call, until the worker has copied it

    def call(request: Any, reply: Any) -> int:
        nonlocal result
        code, result = _run(ctypes.string_at(request[0].data, request[0].size))
        reply[0] = _Bytes(len(result), ctypes.cast(ctypes.c_char_p(result), ctypes.c_void_p))
        return code

    gc.disable()
    _inductor.prepare_worker(bytes.fromhex(torch_key))
    gc.freeze()  # so that workers do not copy these pages
    gc.enable()
    functions = (
        ctypes.pythonapi.PyOS_BeforeFork,
        ctypes.pythonapi.PyOS_AfterFork_Child,
        _Call(call),
    )
    hooks = (ctypes.c_void_p * 3)(*(ctypes.cast(each, ctypes.c_void_p) for each in functions))
    sys.exit(ctypes.PyDLL(library).compiled_python_zygote(hooks))
