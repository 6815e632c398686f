"""Decoding

SmolLM2-135M adds one token to a static cache of 128, through `torch.compile` with `freeze`. The
int8 and int4 weights are torchao's weight-only forms of the `bf16` model, with a scale for each row
and for each group of 64. The limit is the time to read the weights of the linear layers at the
machine's bandwidth, which every core measures by summing 512 MB. Each form has a process, is
checked against eager, and is stopped while the others take their turns.

Dynamo's guards are part of a step, and run Python for each of torchao's weights. The rows "in the
graph" leave them and all other Python out: they add up the times that `compiled.record` gives.

`FORMS` picks from `f32`, `bf16`, `int8` and `int4`. `PROFILE=1` prints the time of each step.
"""

import contextlib
import itertools
import os

import limits
import torch
from engine_models import hf
from figures import record
from harness import check_close, private_daemon
from steps import print_profile
from turns import Process, chosen, enter_step, race, turn

ROUNDS, ROUND_SECONDS = 9, 0.15
CACHE, PROMPT, GENERATED = 128, 64, 32  # tokens
GROUP = 64
RECORDED = 8  # steps in a round
FORMS = ["f32", "bf16", "int8", "int4"]
SHARES_OF_BANDWIDTH = {"f32": 0.7, "bf16": 0.7}
GAINS_OVER_BF16 = {"int8": 1.6, "int4": 2.2}

_steps = []  # in a form's process, its step


def quantize(model, form):
    from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    # By default these also lower the precision of f32 products.
    if form == "int8":
        quantize_(model, Int8WeightOnlyConfig(set_inductor_config=False))
    else:
        quantize_(model, PrototypeInt4WeightOnlyConfig(GROUP, set_inductor_config=False))


def stored_bytes(weight):
    if not hasattr(weight, "__tensor_flatten__"):
        return weight.nbytes
    return sum(getattr(weight, name).nbytes for name in weight.__tensor_flatten__()[0])


def prepare(form):
    """Returns the size of the weights that a step reads."""
    torch.set_grad_enabled(False)
    dtype = torch.float32 if form == "f32" else torch.bfloat16
    model = hf.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M", dtype=dtype)
    if form in GAINS_OVER_BF16:
        quantize(model, form)
    cache = hf.StaticCache(model.config, max_cache_len=CACHE)
    # A prompt that repeats makes the model sure, so that rounding moves its logits little.
    prompt = torch.arange(PROMPT)[None] % 8 + 1000
    token = model(prompt, cache=cache, logits_to_keep=1).logits.argmax(-1)
    options = {"strict": True, "freeze": True}
    ours = torch.compile(model, backend="compiled", fullgraph=True, options=options)

    def decode(run):
        return run(token, cache=cache).logits

    def two_steps(run):
        """The second reads what the first wrote to the cache."""
        logits = torch.cat([decode(run), decode(run)])
        cache.crop(-2)
        return logits.float()

    actual, expected = two_steps(ours), two_steps(model)
    check_close(form, actual, expected, 1e-3 if form == "f32" else 0.05)
    counter = itertools.count(1)

    def step():
        decode(ours)
        if next(counter) % GENERATED == 0:
            cache.crop(-GENERATED)

    enter_step(step)
    _steps.append(step)
    if os.environ.get("PROFILE"):
        print_profile(step)
    layers = (each for each in model.modules() if isinstance(each, torch.nn.Linear))
    return sum(stored_bytes(layer.weight) for layer in layers)


def time_in_graph():
    import compiled

    turn(ROUND_SECONDS)  # which wakes the threads
    with compiled.record() as events:
        for _ in range(RECORDED):
            _steps[0]()
    return sum(event["seconds"] for event in events) / RECORDED


def race_graphs(processes):
    times = {name: [] for name in processes}
    for _, (name, process) in itertools.product(range(ROUNDS), processes.items()):
        is_limit = name == "bandwidth"
        times[name].append(process(turn, ROUND_SECONDS) if is_limit else process(time_in_graph))
    return times


def report(times, sizes, *, has_guards):
    def row(form, peer, theirs, target):
        case = f"A step in {form}, {sizes[form] / 2**20:.0f} MB"
        case, target = (case, target) if has_guards else (f"{case}, in the graph", None)
        record(case, via="Python", ours=times[form], peer=peer, theirs=theirs, target=target)

    print(f"The bandwidth is {limits.describe_bandwidth(times['bandwidth'])}")
    for form, size in sizes.items():
        reading = limits.at_bandwidth(size, times["bandwidth"])
        row(form, "limit: the bandwidth", reading, SHARES_OF_BANDWIDTH.get(form))
        if form in GAINS_OVER_BF16 and "bf16" in sizes:
            row(form, "our step in bf16", times["bf16"], GAINS_OVER_BF16[form])


def main():
    forms = chosen("FORMS", FORMS)
    with private_daemon(), contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(Process()) for name in [*forms, "bandwidth"]}
        sizes = {form: processes[form](prepare, form) for form in forms}
        processes["bandwidth"](limits.enter_bandwidth)
        report(race(processes, ROUNDS, ROUND_SECONDS), sizes, has_guards=True)
        report(race_graphs(processes), sizes, has_guards=False)


if __name__ == "__main__":
    main()
