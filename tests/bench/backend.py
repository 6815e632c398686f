"""The backend beside Inductor. Arguments choose among the cases, such as `llama-training`."""

import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import BUILD, Report, private_daemon, seconds

CASES = (
    "gpt2-inference",
    "bert-inference",
    "vit-inference",
    "resnet18-inference",
    "mobilenet-inference",
    "llama-training",
    "resnet18-training",
)
ROUNDS = 25

# Inductor keeps its precompiled header under TMPDIR, whatever its cache directory is.
PRIMED = BUILD.resolve() / "bench-backend"


def make_step(case, backend):
    """A function that runs the model once, and gives its output."""
    import backend_models
    import torch

    name, mode = case.split("-")
    torch.manual_seed(0)
    model, example = getattr(backend_models, name)()
    options = {"strict": True} if backend == "compiled" else None
    compiled = torch.compile(model.train(mode == "training"), backend=backend, options=options)

    def step():
        with torch.set_grad_enabled(model.training):
            result = compiled(example)
            output = result if isinstance(result, torch.Tensor) else result[0]
            if model.training:
                model.zero_grad()
                output.square().mean().backward()
        return output

    return step


def prime():
    """Leaves the probes and the precompiled header in Inductor's caches, and no model's kernel."""
    import torch
    from torch._inductor.utils import run_and_get_code

    _, sources = run_and_get_code(torch.compile(lambda x: x.sin() * 2), torch.ones(999))
    assert "at::vec" in sources[0], "Inductor is not vectorising"


def first_call(case, backend):
    return seconds(make_step(case, backend))


def steady_state(case):
    """The two take turns, so that a change in the machine's load meets both."""
    import torch

    steps = [make_step(case, backend) for backend in ("compiled", "inductor")]
    torch.testing.assert_close(*(step() for step in steps), rtol=1e-3, atol=1e-3)
    rounds = [[seconds(step) for step in steps] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _enter(cache, function, arguments):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    return function(*arguments)


def run(cache, function, *arguments):
    """In a new process, which has imported the models' libraries."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_enter, cache, function, arguments).result()


def measure(case, root):
    """Our time and the peer's, for each figure."""
    cache = shutil.copytree(PRIMED / "cache", Path(tempfile.mkdtemp(dir=root)) / "cache")
    first, warm = (
        [run(cache, first_call, case, backend) for backend in ("compiled", "inductor")]
        for _ in range(2)
    )
    return {
        "first call": first,
        "beside aot_eager": [first[0], run(cache, first_call, case, "aot_eager")],
        "warm start": warm,
        "steady state": run(cache, steady_state, case),
    }


def main(cases):
    each_target = {"warm start": 1, "steady state": 0.95}
    mean_target = {"first call": 3, "beside aot_eager": 0.71, "steady state": 1.2}
    PRIMED.mkdir(exist_ok=True)
    os.environ["TMPDIR"] = str(PRIMED)
    multiprocessing.set_forkserver_preload(["backend_models", "torch._dynamo"])
    with private_daemon() as root:
        run(PRIMED / "cache", prime)
        report, results = Report("Inductor"), []
        for case in cases:
            results.append(measure(case, root))
            for figure, times in results[-1].items():
                report.times(f"{case}: {figure}", *times, each_target.get(figure))
    for figure in results[0]:
        sides = zip(*(result[figure] for result in results), strict=True)
        means = map(statistics.geometric_mean, sides)
        report.times(f"geometric mean: {figure}", *means, mean_target.get(figure))


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
