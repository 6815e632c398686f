"""COMPILED_INDUCTOR=1 beside Inductor alone. Arguments choose among the models and `triton`."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Report, ctl, private_daemon

MODELS = ("gpt2", "llama", "resnet")
RANKS = 4


def make_model(name):
    """The model, its input, and whether it is trained."""
    import torch
    import transformers as hf

    torch.manual_seed(0)
    tokens = torch.randint(1000, (2, 64))
    if name == "gpt2":
        config = hf.GPT2Config(n_layer=4, n_embd=256, n_head=4, use_cache=False)
        return hf.GPT2Model(config).eval(), tokens, False
    if name == "llama":
        config = hf.LlamaConfig(
            num_hidden_layers=4,
            hidden_size=256,
            intermediate_size=688,
            num_attention_heads=4,
            vocab_size=1000,
            use_cache=False,
        )
        return hf.LlamaModel(config), tokens, True
    config = hf.ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic")
    return hf.ResNetModel(config).eval(), torch.randn(2, 3, 64, 64), False


def prime():
    """Leaves the probes and the precompiled header in the caches, and no model's kernel."""
    import torch

    torch.compile(lambda x: ((x.sin() @ x).cos() @ x).tanh())(torch.ones(9, 9))


def first_call(name):
    import torch
    from torch._inductor import async_compile, cpu_vec_isa

    waits = []
    wait = async_compile.AsyncCompile.wait

    def timed_wait(*arguments):
        began = time.perf_counter()
        wait(*arguments)
        waits.append(time.perf_counter() - began)

    async_compile.AsyncCompile.wait = timed_wait
    model, example, trains = make_model(name)
    began = time.perf_counter()
    with torch.set_grad_enabled(trains):
        results = [torch.compile(model)(example).last_hidden_state]
        if trains:
            results[0].square().mean().backward()
    whole = time.perf_counter() - began
    assert cpu_vec_isa.pick_vec_isa(), "Inductor is not vectorising"
    if trains:  # an embedding's gradient is summed in no fixed order
        results += [each.grad for each in model.layers.parameters()]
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


def rank(path, index, warm):
    """Says when it is ready, and compiles at the word to start."""
    import absent_gpu
    from torch._inductor import async_compile, codecache
    from torch._inductor.runtime import triton_compat

    codecache.torch_key(), triton_compat.triton_key()  # generating the kernels would have
    pool = async_compile.AsyncCompile
    if warm == "warm":
        pool.process_pool().submit(int).result()
        pool.wait_pool_ready()
    print(flush=True)
    input()
    pool.wait_pool_ready()
    absent_gpu.compile_on_rank(json.loads(Path(path).read_text()), int(index))
    print(flush=True)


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


def compare_models(report, names):
    with private_daemon() as root:

        def empty():
            return tempfile.mkdtemp(dir=root)

        primed = {True: empty(), False: empty()}
        for ours, directory in primed.items():
            run(prime, directory=directory, ours=ours)
        for name in names:
            ours, theirs = (run(first_call, name, directory=primed[o], ours=o) for o in primed)
            report.times(f"{name}: wait for C++ kernels", ours["wait"], theirs["wait"], 4)
            report.times(f"{name}: first call", ours["whole"], theirs["whole"], 1.5)
            again, cold = (run(first_call, name, directory=empty(), ours=o) for o in primed)
            report.times(f"{name}: Inductor's directory empty", again["whole"], cold["whole"], 4)
            assert ours["results"] == again["results"] == theirs["results"], "the results differ"


def time_ranks(root, kernels, warm, ours):
    directory = tempfile.mkdtemp(dir=root)
    ranks = [start(rank, kernels, i, warm, directory=directory, ours=ours) for i in range(RANKS)]
    for each in ranks:
        each.stdout.readline()
    began = time.perf_counter()
    for each in ranks:
        print(file=each.stdin, flush=True)
    for each in ranks:
        each.stdout.readline()
    seconds = time.perf_counter() - began
    for each in ranks:
        each.communicate()
        assert each.returncode == 0
    return seconds


def compare_ranks(report):
    with tempfile.TemporaryDirectory() as shared:
        path = Path(shared, "kernels.json")
        kernels = run(generate_kernels, directory=shared, ours=False)
        path.write_text(json.dumps(kernels))
        for warm in ("cold", "warm"):
            with private_daemon() as root:
                ours, theirs = (time_ranks(root, path, warm, each) for each in (True, False))
                compiles = json.loads(ctl("status", "--json"))["counters"]["misses"]
            report.times(f"{RANKS} ranks, {len(kernels)} kernels, {warm} pools", ours, theirs, 3)
            assert compiles == len(kernels), f"{compiles} compiles"


def main(chosen):
    report = Report("Inductor")
    if models := [name for name in MODELS if name in chosen]:
        compare_models(report, models)
    if "triton" in chosen:
        compare_ranks(report)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:])))
    else:
        main(sys.argv[1:] or (*MODELS, "triton"))
