"""C and C++ kernels beside ccache, the plain compiler and Inductor's own commands.

Usage: kernel_builds.py [hits] [misses] [inductor]. INDUCTOR_CAPTURE names a directory in which the
captured kernels are kept between runs.
"""

import ctypes
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import BUILD, Report, format_seconds, private_daemon, seconds

BINDINGS = "// Python bindings to call kernel():"

TINY = "int kernel(int x) { return x + NUMBER; }\n"
SOFTMAX = """\
#include <math.h>
#include <stddef.h>
#include <stdint.h>

void kernel(float *restrict out, const float *restrict in, size_t rows, size_t width)
{
    for (size_t row = 0; row < rows; row++, in += width, out += width) {
        float top = -INFINITY, sum = 0;
        for (size_t i = 0; i < width; i++)
            top = in[i] > top ? in[i] : top;
        for (size_t i = 0; i < width; i++)
            sum += out[i] = expf(in[i] - top);
        for (size_t i = 0; i < width; i++)
            out[i] *= NUMBER / sum;
    }
}
"""
SORT = """\
#define UNSHARED NUMBER
#include <algorithm>
#include <vector>

extern "C" float kernel(const float *in, int count)
{
    std::vector<float> copy(in, in + count);
    std::sort(copy.begin(), copy.end());
    return copy[count / 2];
}
"""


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


def words(strings):
    return (ctypes.c_char_p * (len(strings) + 1))(*map(str.encode, strings), None)


def kernel_of(compiler, path, flags, source=None, entries=()):
    language = int(not path.endswith(".c"))
    text = source and source.encode()
    return Kernel(language, text, path.encode(), compiler.encode(), words(flags), words(entries))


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

    def build(self, kernels, expected_source):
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


def medians(repeats, *actions):
    """Takes turns, so that drift touches all alike."""
    turns = [[seconds(action) for action in actions] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*turns, strict=True)]


def hits():
    report = Report("ccache")
    with private_daemon() as directory:
        os.chdir(directory)
        os.environ["CCACHE_DIR"] = str(directory / "ccache")
        Path("k.c").write_text(SOFTMAX.replace("NUMBER", "1"))
        time.sleep(2.5)  # Neither cache trusts the stamp of a file that was just written.
        client, kernels = Client(), [kernel_of("gcc", "k.c", ["-O3"])]
        client.build(kernels, b"compiled")
        ccache = spawner("ccache", "gcc", "-O3", "-fPIC", "-c", "k.c", "-o", "k.o")
        link = spawner("gcc", "-shared", "k.o", "-o", "theirs.so")
        command = ["submit", "k.c", "-o", "ours.so", "--compiler", "gcc", "--", "-O3"]
        cli = spawner(str(BUILD / "bin/compilectl"), *command)
        ccache()
        ours = medians(1000, lambda: client.build(kernels, b"cache"))[0]
        report.times("a hit through the library", ours, medians(200, ccache)[0], 5)
        report.times(
            "a hit through the CLI (peer: and link)",
            *medians(100, cli, lambda: (ccache(), link())),
            2,
        )
        statistics_text = subprocess.check_output(["ccache", "--print-stats"], text=True)
        assert "direct_cache_hit\t300" in statistics_text


def lone_miss(client, compiler, path, text, repeats):
    kernels = [kernel_of(compiler, path, ["-O3"])]
    plain = spawner(compiler, "-O3", "-fPIC", "-shared", path, "-o", "plain.so")
    ours, theirs = [], []
    for number in range(repeats):
        Path(path).write_text(text.replace("NUMBER", str(number + 1)))
        ours.append(seconds(lambda: client.build(kernels, b"compiled")))
        theirs.append(seconds(plain))
    return statistics.median(ours), statistics.median(theirs)


def misses():
    report = Report("plain")
    cases = [
        ("one line of C", "gcc", "tiny.c", TINY, 40),
        ("softmax in C", "gcc", "softmax.c", SOFTMAX, 30),
        ("softmax in C", "clang", "softmax.c", SOFTMAX, 20),
        ("std::sort", "g++", "sort.cc", SORT, 7),
    ]
    with private_daemon() as directory:
        os.chdir(directory)
        client = Client()
        for name, compiler, path, text, repeats in cases:
            if not shutil.which(compiler):
                continue
            ours, theirs = lone_miss(client, compiler, path, text, repeats)
            report.row(
                f"a lone miss: {name}, {compiler}",
                format_seconds(ours),
                format_seconds(theirs),
                f"{theirs / ours:.2f}x",
                report.verdict("+10% +2 ms", ours <= theirs * 1.1 + 0.002),
            )


def capture(directory):
    if not (directory / "commands.json").exists():
        script = Path(__file__).with_name("capture_inductor.py")
        subprocess.run([sys.executable, script, directory], check=True)
    return json.loads((directory / "commands.json").read_text())


def without(command, *options):
    """Drops each option with its value."""
    pairs = zip(["", *command], command, strict=False)
    return [word for before, word in pairs if word not in options and before not in options]


def run_on_all_cores(commands):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(partial(subprocess.run, check=True, capture_output=True), commands))


def inductor():
    with tempfile.TemporaryDirectory() as fresh, private_daemon() as directory:
        commands = capture(Path(os.environ.get("INDUCTOR_CAPTURE", fresh)))
        assert all("-include" in command for command in commands), "no precompiled header"

        # A caller of the daemon gets a function's address, and needs no Python module around it.
        # Inductor throws away the hundreds of warnings that its headers draw, hence -w.
        sources = [Path(command[1]).read_text().partition(BINDINGS)[0] for command in commands]
        assert any("at::vec" in source for source in sources), "Inductor did not vectorise"
        bare_commands = []
        for number, (command, source) in enumerate(zip(commands, sources, strict=True)):
            path = directory / f"{number}.cpp"
            path.write_text(source)
            bare_commands.append([command[0], str(path), *command[2:], "-w"])
        client = Client()

        def build(salt, expected_source=b"compiled"):
            kernels = [
                kernel_of(
                    command[0],
                    command[1],
                    [*without(command[2:], "-o", "-include"), "-w"],
                    f"{source}// {salt}\n",
                    ["kernel"],
                )
                for command, source in zip(commands, sources, strict=True)
            ]
            return seconds(lambda: client.build(kernels, expected_source))

        cold = build("cold")
        ours = statistics.median(build(salt) for salt in range(3))
        theirs = seconds(lambda: run_on_all_cores(commands))
        bare = seconds(lambda: run_on_all_cores(bare_commands))
        report = Report("Inductor")
        report.times(f"a Llama step's {len(commands)} kernels", ours, theirs, 5)
        report.times("  peer without bindings and with -w too", ours, bare)
        report.times("  ours with the prelude still to precompile", cold, theirs)
        report.times("  ours from the cache", build(0, b"cache"), theirs)


if __name__ == "__main__":
    home = Path.cwd()
    for part in (hits, misses, inductor):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
            os.chdir(home)
