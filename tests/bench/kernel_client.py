"""What the kernel benchmarks share: libcompiled's calls, the peers' processes and fresh sources."""

import ctypes
import itertools
import os
import shutil
import subprocess
from pathlib import Path

from harness import BUILD, seconds

CORES = len(os.sched_getaffinity(0))
LANGUAGES = {".c": 0, ".cc": 1, ".cpp": 1, ".cu": 2}


class Kernel(ctypes.Structure):
    """compiled_kernel."""

    _fields_ = [
        ("language", ctypes.c_int),
        ("source", ctypes.c_char_p),
        ("path", ctypes.c_char_p),
        ("compiler", ctypes.c_char_p),
        ("flags", ctypes.POINTER(ctypes.c_char_p)),
        ("entries", ctypes.POINTER(ctypes.c_char_p)),
        ("architecture", ctypes.c_char_p),
        ("label", ctypes.c_char_p),
    ]


def _words(strings):
    return (ctypes.c_char_p * (len(strings) + 1))(*map(str.encode, strings), None)


def kernel_of(compiler, path, flags, source=None, entries=(), architecture=None):
    return Kernel(
        LANGUAGES[Path(path).suffix],
        source and source.encode(),
        path.encode(),
        compiler and compiler.encode(),
        _words(flags),
        _words(entries),
        architecture and architecture.encode(),
    )


class Client:
    def __init__(self):
        self.library = ctypes.CDLL(str(BUILD / "lib/libcompiled.so"))
        self.error = ctypes.create_string_buffer(2048)
        self.library.compiled_connect.restype = ctypes.POINTER(ctypes.c_int)
        self.library.compiled_submit_kernel.restype = ctypes.POINTER(ctypes.c_int)
        self.library.compiled_job_wait.restype = ctypes.c_bool
        self.library.compiled_job_source.restype = ctypes.c_char_p
        self.handle = self.library.compiled_connect(None, self.error)
        assert self.handle, self.error.raw[4:].rstrip(b"\0")

    def build(self, kernels, expected_source=b"compiled"):
        submit = self.library.compiled_submit_kernel
        for job in [submit(self.handle, ctypes.byref(each), self.error) for each in kernels]:
            built = self.library.compiled_job_wait(job, -1, self.error)
            assert built, self.error.raw[4:].rstrip(b"\0")
            assert self.library.compiled_job_source(job) == expected_source
            self.library.compiled_job_free(job)


def spawner(*command):
    """With less overhead than subprocess, which would count against the shorter time."""
    program, environment = shutil.which(command[0]), dict(os.environb)
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]

    def run():
        child = os.posix_spawn(program, command, environment, file_actions=quiet)
        assert os.waitpid(child, 0)[1] == 0, command

    return run


def submitter(*arguments):
    return spawner(str(BUILD / "bin/compilectl"), "submit", *arguments)


def on_all_cores(paths, *command):
    """Runs the command for each path, which `{}` stands for."""
    xargs = ["xargs", f"-P{CORES}", "-I{}", *command]
    return lambda: subprocess.run(xargs, input="\n".join(paths), text=True, check=True)


numbers = itertools.count(1)


def renew(templates):
    """Writes each file as no cache has seen it."""
    for path, template in templates.items():
        Path(path).write_text(template.replace("NUMBER", str(next(numbers))))


def in_turns(repeats, *actions, before=lambda: None):
    """The samples of each action. They take turns, so that drift touches all alike."""
    columns = [[] for _ in actions]
    for _ in range(repeats):
        for column, action in zip(columns, actions, strict=True):
            before()
            column.append(seconds(action))
    return columns
