"""The backend

`torch.compile` with `backend="compiled"` in strict mode, beside Inductor with vector code, its
probes cached and its header precompiled. The seven standard models are four-layer GPT-2, BERT and
ViT, ResNet-18 and MobileNetV3 in inference, and Llama and ResNet-18 in training, in `f32` with
random weights. A first call is one run in a new process, and a warm start one with every cache
filled. In the steady state the two processes take turns. `MODELS='vit lstm'` picks models.
"""

import functools
import statistics
import sys

import backend_models
import inductor_caches
import torch
import torch._dynamo
from figures import record, record_mean
from harness import check_close, private_daemon, samples, seconds
from turns import Process

STANDARD = {
    "gpt2": "GPT-2",
    "bert": "BERT",
    "vit": "ViT",
    "resnet18": "ResNet-18",
    "mobilenet": "MobileNetV3",
    "llama_training": "Llama training",
    "resnet18_training": "ResNet-18 training",
}
UNTUNED = {
    "deep_llama": "40-layer Llama, 127 tokens",
    "decoding": "82M GPT-2, next token, dynamic shapes",
    "autocast_training": "Qwen2 training, bf16 autocast",
    "adamw": "AdamW on 12M weights",
    "lstm": "LSTM training",
    "tiny": "16 elements",
}
ROUNDS, ROUND_SECONDS = 5, 0.1

steps = []  # in a child, the one that it times


def first_call(case, backend):
    torch.manual_seed(0)
    options = {"strict": True} if backend == "compiled" else None
    compile = functools.partial(torch.compile, backend=backend, options=options)
    steps.append(getattr(backend_models, case)(compile))
    return seconds(steps[0])


def output():
    return steps[0]().detach().float().numpy()


def steady_round():
    count = max(3, int(ROUND_SECONDS / seconds(steps[0])))
    return statistics.median(samples(steps[0], count))


def process(cache):
    return Process(TORCHINDUCTOR_CACHE_DIR=cache)


def start(cache, case, backend):
    with process(cache) as call:
        return call(first_call, case, backend)


def race(cache, case):
    """Our times and Inductor's, for the first call and for the steady state."""
    with process(cache) as ours, process(cache) as theirs:
        first = [ours(first_call, case, "compiled")], [theirs(first_call, case, "inductor")]
        check_close(case, ours(output), theirs(output), 0.05 if "autocast" in case else 1e-3)
        rounds = [(ours(steady_round), theirs(steady_round)) for _ in range(ROUNDS)]
    return first, tuple(zip(*rounds, strict=True))


def row(figure, title, times, peer="Inductor", **settings):
    ours, theirs = times
    return record(
        f"{figure}: {title}", via="Python", ours=ours, peer=peer, theirs=theirs, **settings
    )


def measure_standard(cache, case):
    title, (first, steady) = STANDARD[case], race(cache, case)
    traced = [start(cache, case, "aot_eager")]
    warm = [[start(cache, case, backend)] for backend in ("compiled", "inductor")]
    return (
        row("First call", title, first, detail=True),
        row(
            "First call", title, (first[0], traced), "limit: aot_eager", target=1 / 1.4, detail=True
        ),
        row("Warm start", title, warm, target=1, detail=True),
        row("Steady state", title, steady, target=0.95, detail=True),
    )


def measure_untuned(cache, case):
    first, steady = race(cache, case)
    row("Steady state", UNTUNED[case], steady, target=0.95)
    return row("First call", UNTUNED[case], first, detail=True)


def main(cases):
    if unknown := [case for case in cases if case not in STANDARD | UNTUNED]:
        sys.exit(f"there is no model {unknown[0]}, only {', '.join(STANDARD | UNTUNED)}")
    inductor_caches.prime()
    with private_daemon() as root:
        caches = {case: inductor_caches.fresh(root) for case in cases}
        standard = [measure_standard(caches[case], case) for case in cases if case in STANDARD]
        figures = (
            ("First call", 3),
            ("First call", 1 / 1.4),
            ("Warm start", 1),
            ("Steady state", 1.2),
        )
        for (figure, target), rows in zip(figures, zip(*standard, strict=True), strict=False):
            record_mean(f"{figure}: {len(rows)} standard models", rows, target=target)
        if rows := [measure_untuned(caches[case], case) for case in cases if case in UNTUNED]:
            record_mean(f"First call: {len(rows)} large or odd models", rows, target=3)


if __name__ == "__main__":
    main(sys.argv[1:] or [*STANDARD, *UNTUNED])
