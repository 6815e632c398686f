"""Export and deployment

Three pretrained models in `f32`. `compiled.export` runs to its first result in a new process,
beside `torch.compile` with Inductor: cold, with no kernel of the model cached, and warm, with every
cache filled. Both have first built something else, so Inductor has its probes and header, and the
daemon its product routines. So has the daemon that turns a `.pt2` file into an artifact, beside
AOTInductor's packaging of the same program, which it has loaded already.

A C program then opens that artifact and runs it once. Its whole process is timed, beside ONNX
Runtime's load and first run in a process that has imported it; all files are in the page cache. The
limit on its peak resident memory is the weights, the most activations that are live at once in the
exported graph, and 30 MB. Later calls take turns with ONNX Runtime's. A call's own cost is that of
`compiled_run` on one thread when every kernel returns at once. From Python, it is the whole of an
exported `x + 1` on 16 elements. `MODELS=bert` picks models.
"""

import ctypes
import functools
import subprocess

import engines
import inductor_caches
import numpy
import torch
from engine_models import MODELS, Model, encoder, tokens
from figures import record
from harness import BUILD, check_close, ctl, private_daemon, samples, seconds
from turns import Process, chosen, enter, enter_step, race, turn

MODELS["bert"] = Model(
    "BERT base, 128 tokens", encoder, "google-bert/bert-base-uncased", tokens(1, 128)
)
NAMES = ["smollm2", "bert", "resnet50"]
ROUNDS, ROUND_SECONDS, STARTS = 7, 0.1, 5
MB = 2**20


def export(model, example, **options):
    import compiled

    return compiled.export(model, (example,), **options)


def compile_with_inductor(model, _):
    return torch.compile(model, fullgraph=True)


@torch.no_grad()
def first_result(name, prepare):
    model, example = MODELS[name].build()
    results = []
    time = seconds(lambda: results.append(prepare(model, example)(example)))
    check_close(name, results[0], model(example), 1e-3)
    return time


@torch.no_grad()
def prime_daemon():
    """Unlike any of the models, but with products and attention, plain and frozen."""

    class Other(torch.nn.Sequential):
        def forward(self, x):
            x = super().forward(x).flatten(2)[None]
            return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    layers = Other(torch.nn.Conv2d(64, 64, 3), torch.nn.Linear(30, 96))
    for freeze in (False, True):
        export(layers, x := torch.ones(1, 64, 32, 32), freeze=freeze)(x)


def live_bytes(graph):
    """The most that the graph's own tensors hold at once."""
    spans = {}
    for position, node in enumerate(graph.nodes):
        for each in (*node.all_input_nodes, node):
            if isinstance(value := each.meta.get("val"), torch.Tensor):
                storage = value.untyped_storage()
                size = storage.nbytes() if node.op != "placeholder" else 0
                spans.setdefault(storage._cdata, [size, position, 0])[2] = position
    return max(
        sum(size for size, first, last in spans.values() if first <= at <= last)
        for _, at, _ in spans.values()
    )


@torch.no_grad()
def save_program(name, path):
    """Returns the bytes of its weights and its live activations."""
    model, example = MODELS[name].build()
    program = torch.export.export(model, (example,))
    torch.export.save(program, path)
    weights = sum(each.nbytes for each in (*model.parameters(), *model.buffers()))
    return weights + live_bytes(program.graph)


@torch.no_grad()
def package_with_inductor(path):
    program, package = torch.export.load(path), str(path.with_suffix(".aoti.pt2"))
    return seconds(lambda: torch._inductor.aoti_compile_and_package(program, package_path=package))


@torch.no_grad()
def prime_aot_inductor(path):
    program = torch.export.export(torch.nn.GELU(), (torch.ones(999),))
    torch._inductor.aoti_compile_and_package(program, package_path=str(path))


def enter_c(artifact, example, without_kernels):
    client = ctypes.CDLL(BUILD / "tests/bench/model_client.so")
    client.open_model.restype = ctypes.c_void_p
    program = ctypes.c_void_p(client.open_model(bytes(artifact), without_kernels))
    data, threads = example.ctypes.data_as(ctypes.c_void_p), int(without_kernels)
    enter(lambda repeats: client.run_model(program, data, threads, ctypes.c_long(repeats)))


def enter_python(name):
    torch.set_grad_enabled(False)
    model, example = MODELS[name].build()
    enter_step(functools.partial(export(model, example, freeze=True), example))


def in_new_process(function, *arguments, **environment):
    with Process(**environment) as call:
        return call(function, *arguments)


def measure_export(name, root, row):
    cache = inductor_caches.fresh(root)
    for state, target in (("cold", 15), ("warm", 5)):
        ours = in_new_process(first_result, name, export)
        theirs = in_new_process(
            first_result, name, compile_with_inductor, TORCHINDUCTOR_CACHE_DIR=cache
        )
        row(f"First result, {state}", "Python", [ours], "Inductor", [theirs], target=target)


def measure_start(name, artifact, example, expected, limit, row):
    files = artifact.with_suffix(".in"), artifact.with_suffix(".out")
    example.tofile(files[0])
    command, peaks = [BUILD / "tests/bench/first_result", artifact, *files], []
    ours, theirs = [], []
    for _ in range(STARTS):
        ours += samples(lambda: peaks.append(int(subprocess.check_output(command)) * 1024), 1)
        theirs.append(in_new_process(engines.first_call, "onnxruntime", name, example, None)[0])
    actual = numpy.fromfile(files[1], expected.dtype).reshape(expected.shape)
    check_close(f"{name} from C", actual, expected, 1e-3)
    row("Start to first result", "C", ours, "ONNX Runtime", theirs, target=3)
    row(
        "Peak memory", "C", peaks, "limit: tensors and 30 MB", [limit + 30 * MB], unit="B", target=1
    )


def measure_calls(name, artifact, example, row):
    with Process() as c, Process() as python, Process() as peer, Process() as empty:
        c(enter_c, artifact, example, False)
        python(enter_python, name)
        peer(engines.first_call, "onnxruntime", name, example, None)
        empty(enter_c, artifact, example, True)
        processes = {"C": c, "Python": python, "peer": peer, "empty": empty}
        times = race(processes, ROUNDS, ROUND_SECONDS)
    for via in ("C", "Python"):
        row("Later calls", via, times[via], "ONNX Runtime", times["peer"])
    row("A call's own cost", "C", times["empty"], "limit: 3 µs", [3e-6], target=1)


def measure(name, root):
    def row(figure, via, ours, peer, theirs, **settings):
        case = f"{figure}: {MODELS[name].title}"
        record(case, via=via, ours=ours, peer=peer, theirs=theirs, **settings)

    measure_export(name, root, row)
    archive, artifact = root / f"{name}.pt2", root / f"{name}.artifact"
    limit = in_new_process(save_program, name, archive)
    ours = seconds(lambda: ctl("submit", archive, "-o", artifact))
    cache = inductor_caches.fresh(root)
    theirs = in_new_process(package_with_inductor, archive, TORCHINDUCTOR_CACHE_DIR=cache)
    row(".pt2 to artifact", "CLI", [ours], "AOTInductor", [theirs], target=20)

    if not engines.onnx_file(name).exists():
        in_new_process(engines.export, name)
    example, expected, _ = in_new_process(engines.run_eagerly, name)
    measure_start(name, artifact, example, expected, limit, row)
    measure_calls(name, artifact, example, row)
    for file in root.glob(f"{name}.*"):
        file.unlink()


def time_small_call(is_exported):
    def add(x):
        return x + 1

    x = torch.ones(16)
    enter_step(functools.partial(export(add, x) if is_exported else add, x))
    return [turn(ROUND_SECONDS) for _ in range(ROUNDS)]


def main():
    inductor_caches.prime()
    with private_daemon() as root:
        primed = inductor_caches.PRIMED / "cache"
        in_new_process(prime_aot_inductor, root / "gelu.pt2", TORCHINDUCTOR_CACHE_DIR=primed)
        in_new_process(prime_daemon)
        for name in chosen("MODELS", NAMES):
            measure(name, root)
        ours, theirs = (in_new_process(time_small_call, each) for each in (True, False))
        record(
            "16 elements",
            via="Python",
            ours=ours,
            peer="Eager PyTorch",
            theirs=theirs,
            at_most=3e-6,
        )


if __name__ == "__main__":
    main()
