"""Inference engines

Ten pretrained models in `f32`, with one 224x224 image unless the row says otherwise. The three that
are marked unseen had no part in tuning. Ours is `torch.compile` in strict mode, with `freeze`
unless the row says otherwise. Its peer is the faster of ONNX Runtime and OpenVINO, which read the
file that `torch.onnx.export` writes; OpenVINO is in latency mode and held to `f32`. Inductor has
freezing on, vector code, its probes cached and its header precompiled.

Each contender has a process, is checked against eager, and is stopped while the others take their
turns. So does the peak, a loop of fused multiply-adds on every core. PyTorch's counter gives a
model's operations, with all of attention's scores. The daemon's time is that of `compilectl submit`
with no daemon running and an empty cache, beside the faster engine's time to load the model.

`MODELS='resnet50 minilm'`, `tuned` or `unseen` picks models, and `CONTENDERS` picks from `frozen`,
`unfrozen`, `onnxruntime`, `openvino`, `engines` for both, and `inductor`. `PROFILE=1` prints the
time of each step.
"""

import contextlib
import functools
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import inductor_caches
import limits
import torch
from engine_models import MODELS, TUNED, UNSEEN
from figures import format_figure, record, record_mean
from harness import check_close, ctl, private_daemon, seconds
from steps import print_profile
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from turns import Process, chosen, enter_step, race

ROUNDS, ROUND_SECONDS = 7, 0.1
EXPORTS = Path(sys.prefix) / "onnx"
ENGINES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
OURS = ["frozen", "unfrozen"]

steps = []  # in a contender's process, the one that it times


def onnx_file(name):
    return EXPORTS / name / "model.onnx"


def export(name):
    model, example = MODELS[name].build()
    EXPORTS.mkdir(exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=EXPORTS))
    with torch.no_grad():
        torch.onnx.export(model, (example,), partial / onnx_file(name).name, verbose=False)
    partial.rename(onnx_file(name).parent)


@torch.no_grad()
def run_eagerly(name):
    """The input, the output and the number of operations."""
    model, example = MODELS[name].build()
    # The counter does not know the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        output = model(example)
    return example.numpy(), output.numpy(), counter.get_total_flops()


# Each of these returns a function that compiles or loads the model, and gives the step to time.


def torch_compile(name, **settings):
    torch.set_grad_enabled(False)
    model, example = MODELS[name].build()
    return lambda: functools.partial(torch.compile(model, fullgraph=True, **settings), example)


def ours(name, _, documents, **options):
    options |= {"strict": True, "save": documents}
    return torch_compile(name, backend="compiled", options=options)


def inductor(name, *_):
    import torch._inductor.config

    torch._inductor.config.freezing = True
    return torch_compile(name)


def onnxruntime(name, example, _):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    def load():
        session = onnxruntime.InferenceSession(onnx_file(name), providers=["CPUExecutionProvider"])
        inputs = {session.get_inputs()[0].name: example}
        return lambda: session.run(None, inputs)[0]

    return load


def openvino(name, example, _):
    sys.modules["openvino_telemetry"] = None  # or importing OpenVINO sends a report
    import openvino

    def load():
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        model = openvino.Core().compile_model(onnx_file(name), "CPU", settings)
        request = model.create_infer_request()
        return lambda: request.infer([example], share_inputs=True, share_outputs=True)[0]

    return load


CONTENDERS = {
    "frozen": functools.partial(ours, freeze=True),
    "unfrozen": ours,
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "inductor": inductor,
}


def first_call(contender, *arguments):
    """Its seconds, and the output of the next call."""
    load = CONTENDERS[contender](*arguments)
    time = seconds(lambda: steps.append(load()) or steps[0]())
    enter_step(steps[0])
    return time, torch.as_tensor(steps[0]()).numpy()


def profile():
    print_profile(steps[0])


def check_vectorised(cache):
    sources = (file.read_text() for file in Path(cache).rglob("*.py"))
    assert any("at::vec" in text and "_frozen_param" in text for text in sources), (
        "Inductor is not freezing and vectorising"
    )


def daemon_seconds(documents):
    with private_daemon():
        return seconds(lambda: ctl("submit", *documents.iterdir()))


def measure(name, contenders, root):
    """The seconds of each contender's first call, and of its later ones in each round."""
    if ENGINES.keys() & contenders and not onnx_file(name).exists():
        with Process() as call:
            call(export, name)
    with Process() as call:
        example, expected, operations = call(run_eagerly, name)
    first, processes = {}, {}
    with contextlib.ExitStack() as stack:
        for each in contenders:
            cache = inductor_caches.fresh(root) if each == "inductor" else root / "traces"
            processes[each] = call = stack.enter_context(Process(TORCHINDUCTOR_CACHE_DIR=cache))
            first[each], output = call(first_call, each, name, example, root / name / each)
            check_close(f"{name} from {each}", output, expected, 1e-3)
            if each == "inductor":
                check_vectorised(cache)
            if each in OURS and os.environ.get("PROFILE"):
                call(profile)
        processes["peak"] = stack.enter_context(Process())
        processes["peak"](limits.enter_peak)
        times = race(processes, ROUNDS, ROUND_SECONDS)

    peak = limits.describe_peak(times["peak"])
    print(f"\n{MODELS[name].title}: {operations / 1e9:.3g} GFLOP, with a peak of {peak}")
    times["peak"] = limits.at_peak(operations, times["peak"])
    for each in contenders:
        time, share = median(times[each]), median(times["peak"]) / median(times[each])
        figures = f"{format_figure(time):>9} {share:4.0%} of the peak"
        print(f"    {each:<12}{figures}, first call {format_figure(first[each])}")
    return first, times


def compare(name, first, times, root):
    """Records the rows whose contenders have run. Returns them by the mean that they are in."""
    rows = {}

    def row(figure, ours, peer, theirs, mean=None, **settings):
        case = f"{figure}: {MODELS[name].title}"
        made = record(case, via="Python", ours=ours, peer=peer, theirs=theirs, **settings)
        rows[figure, "The faster engine" if peer in ENGINES.values() else peer, mean] = made

    engine = min(ENGINES.keys() & times, key=lambda each: median(times[each]), default=None)
    if "frozen" in times and engine:
        row("Frozen", times["frozen"], ENGINES[engine], times[engine], mean=1.15, target=0.95)
    if "unfrozen" in times and "inductor" in times:
        row("Not frozen", times["unfrozen"], "Inductor", times["inductor"], mean=2, detail=True)
    for each, figure in zip(OURS, ("Frozen", "Not frozen"), strict=True):
        if each in times:
            row(figure, times[each], "limit: the peak", times["peak"], detail=each != "frozen")
    each = next((each for each in OURS if each in times), None)
    if each and "inductor" in times:
        row("First call", [first[each]], "Inductor", [first["inductor"]], mean=5, detail=True)
    if each and engine:
        daemon = [daemon_seconds(root / name / each)]
        row("The daemon", daemon, ENGINES[engine], [first[engine]], at_most=2, detail=True)
    return rows


def main():
    names = chosen("MODELS", MODELS, tuned=TUNED, unseen=UNSEEN)
    contenders = chosen("CONTENDERS", CONTENDERS, engines=ENGINES)
    if "inductor" in contenders:
        inductor_caches.prime()
    figures = defaultdict(list)
    with private_daemon() as root:
        for name in names:
            for figure, row in compare(name, *measure(name, contenders, root), root).items():
                figures[figure].append(row)
    if len(names) > 1:
        print()
        for (figure, peer, target), rows in figures.items():
            record_mean(f"{figure}: {len(rows)} models", rows, peer=peer, target=target)


if __name__ == "__main__":
    main()
