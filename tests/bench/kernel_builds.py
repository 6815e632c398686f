"""C and C++ kernels

Hits are validated in full, beside ccache's direct mode; a miss is a source that no cache has seen.
The 200 kernels are loops over `<math.h>` at `-O3 -march=native`; through C they name their entries,
and so share batches. Peers get all cores, through `xargs`. Inductor's kernels for a Llama training
step are captured in the run and built with its flags, warnings included. Its commands also compile
a Python binding for each kernel, which our callers do not need. With an empty cache, both sides
also precompile the header.
"""

import contextlib
import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from figures import record
from harness import private_daemon, samples, seconds
from kernel_client import (
    CORES,
    Client,
    in_turns,
    kernel_of,
    numbers,
    on_all_cores,
    renew,
    spawner,
    submitter,
)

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
LOOP = """\
#include <math.h>

void kernel(float *restrict out, const float *a, const float *b, long count)
{{
    for (long i = 0; i < count; i++) {{
        out[i] = NUMBER + {expression};
    }}
}}
"""


def settle():
    time.sleep(2.1)  # Neither cache trusts the stamp of a file that was just written.


def ccache_hits():
    lines = subprocess.check_output(["ccache", "--print-stats"], text=True).splitlines()
    return int(dict(line.split() for line in lines)["direct_cache_hit"])


def time_hit(client, case, path, flags, repeats, **marks):
    """Returns ccache's command."""
    kernels = [kernel_of("gcc", path, flags)]
    ccache = spawner("ccache", "gcc", *flags, "-fPIC", "-c", path, "-o", "theirs.o")
    client.build(kernels)
    ccache()
    before = ccache_hits()
    ours = samples(lambda: client.build(kernels, b"cache"), repeats)
    record(case, via="C", ours=ours, peer="ccache", theirs=samples(ccache, repeats), **marks)
    assert ccache_hits() == before + repeats
    return ccache


def time_miss(client, compiler, path, template, flags, repeats):
    kernels = [kernel_of(compiler, path, flags)]
    plain = spawner(compiler, *flags, "-fPIC", "-shared", path, "-o", "theirs.so")
    return in_turns(
        repeats, lambda: client.build(kernels), plain, before=lambda: renew({path: template})
    )


def record_miss(case, compiler, ours, theirs):
    record(case, via="C", ours=ours, peer=compiler, theirs=theirs)


def hits(client):
    renew({"k.c": SOFTMAX})
    settle()
    ccache = time_hit(client, "Hit", "k.c", ["-O3"], 300, target=5)
    link = spawner("gcc", "-shared", "theirs.o", "-o", "theirs.so")
    cli = submitter("k.c", "-o", "ours.so", "--compiler", "gcc", "--", "-O3")
    ours, theirs = in_turns(100, cli, lambda: (ccache(), link()))
    record("Hit", via="CLI", ours=ours, peer="ccache and link", theirs=theirs, target=2)


def misses(client):
    record_miss("Miss, one line of C", "gcc", *time_miss(client, "gcc", "k.c", TINY, ["-O3"], 60))
    record_miss("Miss, `std::sort`", "g++", *time_miss(client, "g++", "k.cc", SORT, ["-O3"], 7))


def expression(choices, depth):
    if depth == 0:
        return choices.choice(["a[i]", "b[i]", f"{choices.random():.3f}f"])
    forms = ["({} + {})", "({} * {})", "({} - {})", "fmaxf({}, {})", "({} / expf({}))"]
    return choices.choice(forms).format(*(expression(choices, depth - 1) for _ in range(2)))


def many(client):
    choices, flags = random.Random(1), ["-O3", "-march=native"]
    files = {f"k{n}.c": LOOP.format(expression=expression(choices, 3)) for n in range(200)}
    kernels = [kernel_of("gcc", path, flags, entries=["kernel"]) for path in files]
    cli = submitter(*files, "--compiler", "gcc", "--", *flags)
    plain = on_all_cores(files, "gcc", *flags, "-fPIC", "-shared", "{}", "-o", "{}.so")
    library, ours, theirs = in_turns(
        2, lambda: client.build(kernels), cli, plain, before=lambda: renew(files)
    )
    record("200 kernels, misses", via="C", ours=library, peer="gcc", theirs=theirs)
    record("200 kernels, misses", via="CLI", ours=ours, peer="gcc", theirs=theirs)

    ccache = on_all_cores(files, "ccache", "gcc", *flags, "-fPIC", "-c", "{}", "-o", "{}.o")
    settle()
    cli(), ccache()
    ours, theirs = in_turns(3, cli, ccache)
    record("200 kernels, hits", via="CLI", ours=ours, peer="ccache", theirs=theirs, detail=True)


def large(client):
    choices = random.Random(2)
    weights = ",\n".join(f"{choices.random():.7f}f" for _ in range(350_000))
    table = f"const float weights[] = {{ NUMBER,\n{weights} }};\n"
    for n in range(1000):
        header = Path(f"include{n % 8}/part{n % 25}/h{n}.h")
        header.parent.mkdir(parents=True, exist_ok=True)
        functions = (
            f"static inline int f{n}_{i}(int x) {{ return x * {i}; }}\n" for i in range(20)
        )
        header.write_text(f"#ifndef H{n}\n#define H{n}\n{''.join(functions)}#endif\n")
    includes = "".join(f"#include <part{n % 25}/h{n}.h>\n" for n in range(1000))
    headers = f"#define UNSHARED NUMBER\n{includes}{TINY}"
    flags = ["-O2", *(f"-Iinclude{n}" for n in range(8))]
    renew({"table.c": table, "headers.c": headers})
    settle()
    time_hit(client, "Hit, 4 MB of source", "table.c", ["-O2"], 20, detail=True)
    time_hit(client, "Hit, 1,000 headers", "headers.c", flags, 30)
    record_miss("Miss, 4 MB of source", "gcc", *time_miss(client, "gcc", "k.c", table, ["-O2"], 3))
    record_miss("Miss, 1,000 headers", "gcc", *time_miss(client, "gcc", "k.c", headers, flags, 5))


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
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(partial(subprocess.run, check=True, capture_output=True), commands))


def inductor(client):
    """INDUCTOR_CAPTURE names a directory in which the captured kernels are kept between runs."""
    captured = capture(Path(os.environ.get("INDUCTOR_CAPTURE", "capture")).resolve())
    commands = captured["kernels"]
    assert all("-include" in command for command in commands), "no precompiled header"
    sources = [Path(command[1]).read_text().partition(BINDINGS)[0] for command in commands]
    assert any("at::vec" in source for source in sources), "Inductor did not vectorise"

    def build():
        salt = f"// {next(numbers)}\n"
        kernels = [
            kernel_of(compiler, path, without(flags, "-o", "-include"), source + salt, ["kernel"])
            for (compiler, path, *flags), source in zip(commands, sources, strict=True)
        ]
        return seconds(lambda: client.build(kernels))

    header = seconds(lambda: run_on_all_cores(captured["header"]))
    cold, ours = build(), [build() for _ in range(5)]
    theirs = samples(lambda: run_on_all_cores(commands), 2)
    case, peer = f"Llama's {len(commands)} kernels", "Inductor's commands"
    record(case, via="C", ours=ours, peer=peer, theirs=theirs, target=5)
    record(f"{case}, empty cache", via="C", ours=[cold], peer=peer, theirs=[header + theirs[0]])


if __name__ == "__main__":
    for part in (hits, misses, many, large, inductor):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with private_daemon() as directory, contextlib.chdir(directory):
                os.environ["CCACHE_DIR"] = str(directory / "ccache")
                part(Client())
