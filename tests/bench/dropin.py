"""Inductor drop-in

`COMPILED_INDUCTOR=1` beside Inductor alone: one run each in a new process, with bit-identical
results, on small models from transformers. A first call includes PyTorch's tracing. Both sides have
their probes and precompiled header unless the row says otherwise; with Inductor's directory empty,
our cache is warm. We build no line tables; Inductor does. Means are of GPT-2, Llama training and
ResNet-18. Four ranks get the same Triton kernels that Inductor generates for an H100, and wait for
their pools to start; no GPU runs them. The C library is called through ctypes.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dropin_models
import kernel_client
from figures import record, record_mean
from harness import ctl, private_daemon, samples, seconds

WITH_TARGETS = ("gpt2", "llama", "resnet")
DEFAULT = (*WITH_TARGETS, "deep", "triton", "client")
RANKS = 4
CALLS = 2000


def first_call(name):
    from torch._inductor import async_compile, cpu_vec_isa

    results, waits = [], []
    wait = async_compile.AsyncCompile.wait
    async_compile.AsyncCompile.wait = lambda *both: waits.append(seconds(partial(wait, *both)))
    call = dropin_models.prepare(name)
    whole = seconds(lambda: results.extend(call()))
    assert cpu_vec_isa.pick_vec_isa(), "Inductor is not vectorising"
    digest = hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in results))
    return {"whole": whole, "wait": sum(waits), "results": digest.hexdigest()}


def generate_kernels():
    """Inductor's kernels for a transformer block and a convolutional one, at several sizes."""
    import absent_gpu
    import torch
    from torch.nn import functional as f

    def blocks(x, weight, scale, image, filters):
        heads = (f.rms_norm(x, scale.shape, scale) @ weight).unflatten(-1, (4, -1)).transpose(1, 2)
        scores = (heads @ heads.mT * 0.125).tril().softmax(-1)
        x = x + (scores @ heads).transpose(1, 2).flatten(2)
        hidden = f.layer_norm(x, scale.shape, scale, scale) @ weight
        x = (f.silu(hidden) * f.gelu(x)) @ weight
        image = f.max_pool2d(f.group_norm(f.conv2d(image, filters), 2).relu(), 2)
        return x.log_softmax(-1), x.sum((0, 1)), image.mean((2, 3))

    kernels = []
    for length, width in ((128, 256), (512, 768), (1024, 2048)):
        shapes = [(4, length, width), (width, width), (width,), (8, 3, length, 64), (16, 3, 3, 3)]
        kernels += absent_gpu.generate(blocks, *map(torch.empty, shapes))
    return [
        (f"kernel_{i}", source.replace(name, f"kernel_{i}"))
        for i, (name, source) in enumerate(kernels)
    ]


def rank(path, index):
    """Says when it is ready, and compiles at the word to start."""
    import absent_gpu
    from torch._inductor import async_compile, codecache
    from torch._inductor.runtime import triton_compat

    codecache.torch_key(), triton_compat.triton_key()  # generating the kernels would have
    print(flush=True)
    input()
    async_compile.AsyncCompile.wait_pool_ready()
    absent_gpu.compile_on_rank(json.loads(Path(path).read_text()), int(index))
    print(flush=True)


def call_the_pool():
    from torch._inductor import async_compile

    pool = async_compile.AsyncCompile.process_pool()
    return samples(lambda: pool.submit(int).result(), CALLS)


def start(action, *arguments, directory, ours):
    """Inductor keeps its precompiled header under TMPDIR, whatever its cache directory is."""
    variables = {**os.environ, "TMPDIR": str(directory), "COMPILED_INDUCTOR": str(int(ours))}
    variables.pop("TORCHINDUCTOR_CACHE_DIR", None)
    command = [sys.executable, __file__, "--child", action.__name__, *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=variables, stdin=pipe, stdout=pipe, text=True)


def run(action, *arguments, **settings):
    child = start(action, *arguments, **settings)
    output = child.communicate()[0]
    assert child.returncode == 0
    return json.loads(output.splitlines()[-1])


def compare(title, measure, calls, **settings):
    ours, theirs = calls
    assert ours["results"] == theirs["results"], "the results differ"
    figures = {"ours": [ours[measure]], "theirs": [theirs[measure]]}
    return record(title, via="Python", peer="Inductor", **figures, **settings)


def compare_models(root, names):
    def empty():
        return [tempfile.mkdtemp(dir=root) for _ in range(2)]

    def first_calls(name, directories):
        sides = zip(directories, (True, False), strict=True)
        return [run(first_call, name, directory=each, ours=ours) for each, ours in sides]

    primed, waits, wholes = empty(), [], []
    compare("First call, DistilBERT, nothing cached", "whole", first_calls("distilbert", primed))
    for name in names:
        title, calls = dropin_models.CASES[name].title, first_calls(name, primed)
        if name not in WITH_TARGETS:
            compare(f"First call, {title}", "whole", calls)
            continue
        waits.append(compare(f"Wait for C++, {title}", "wait", calls, target=4, detail=True))
        wholes.append(compare(f"First call, {title}", "whole", calls, target=1.5, detail=True))
        if name != "resnet":  # which would show nothing new, for half a minute
            calls = first_calls(name, empty())
            compare(f"Inductor's directory empty, {title}", "whole", calls, target=4)
    if waits:
        record_mean("Wait for C++ kernels, mean", waits, target=4)
        record_mean("First call, mean", wholes, target=1.5)


def time_ranks(root, kernels, ours):
    directory = tempfile.mkdtemp(dir=root)
    ranks = [start(rank, kernels, i, directory=directory, ours=ours) for i in range(RANKS)]
    for each in ranks:
        each.stdout.readline()
    began = time.perf_counter()
    for each in ranks:
        print(file=each.stdin, flush=True)
    for each in ranks:
        each.stdout.readline()
    taken = time.perf_counter() - began
    for each in ranks:
        each.communicate()
        assert each.returncode == 0
    return [taken]


def compare_ranks(root):
    path = root / "kernels.json"
    kernels = run(generate_kernels, directory=root, ours=False)
    path.write_text(json.dumps(kernels))
    ours, theirs = (time_ranks(root, path, each) for each in (True, False))
    title = f"{RANKS} ranks, {len(kernels)} Triton kernels"
    record(title, via="Python", ours=ours, peer="four SubprocPools", theirs=theirs, target=3)
    assert json.loads(ctl("status", "--json"))["counters"]["stores"] == len(kernels) + 1  # a digest


def compare_clients(root):
    import compiled
    from compiled import _client, _native

    def in_turns(title, ours, theirs):
        turns = [(seconds(ours), seconds(theirs)) for _ in range(CALLS)]
        ours, theirs = zip(*turns, strict=True)
        record(title, via="Python", ours=ours, peer="limit: the C library", theirs=theirs)

    library = kernel_client.Client()
    in_turns("Ping", compiled.ping, partial(library.library.compiled_ping, library.handle, None))

    source = "int kernel() { return 1; }"
    kernels = [kernel_client.kernel_of("g++", "k.cpp", [], source)]
    library.build(kernels)
    arguments = _client.shared(), "k.cpp", "k.cpp", source, b"g++", (), None, False
    in_turns(
        "Hit",
        lambda: _client.wait(_native.submit_cxx(*arguments)),
        lambda: library.build(kernels, b"cache"),
    )

    ours, theirs = (run(call_the_pool, directory=root, ours=each) for each in (True, False))
    record("Empty call to the pool", via="Python", ours=ours, peer="SubprocPool", theirs=theirs)


def main(chosen):
    known = [*dropin_models.CASES, "triton", "client"]
    assert set(chosen) <= set(known), f"choose among {known}"
    if models := [name for name in chosen if name in dropin_models.CASES]:
        with private_daemon() as root:
            compare_models(root, models)
    for name, comparison in (("triton", compare_ranks), ("client", compare_clients)):
        if name in chosen:
            with private_daemon() as root:
                comparison(root)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:])))
    else:
        main(sys.argv[1:] or DEFAULT)
