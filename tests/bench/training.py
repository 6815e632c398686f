"""Training, beside an earlier commit

The backend's two standard training steps, beside the same steps through the package of commit
c00468e, which left products, convolution and attention to libraries. Each has a process and a
daemon of its own tree, is checked against eager in its output and gradients, and is stopped while
the other takes its turn. `BASELINE` names another commit, and `BASELINE_TREE` a checkout.
"""

import contextlib
import sys
from pathlib import Path

from figures import record
from harness import BUILD, check_close, private_daemon
from turns import Process, chosen, enter_step, race

ROUNDS, ROUND_SECONDS = 9, 0.3
CASES = {"llama_training": "Llama", "resnet18_training": "ResNet-18"}


def prepare(case, build):
    """The output and the gradients, with that build's package; with none, from eager."""
    if build:
        sys.path.insert(0, str(build / "python"))  # before PyTorch looks for backends
    import backend_models
    import torch

    models = []

    def compile(model):
        models.append(model)
        return (
            torch.compile(model, backend="compiled", options={"strict": True}) if build else model
        )

    torch.manual_seed(0)
    step = getattr(backend_models, case)(compile)
    output = step().detach()
    assert not build or Path(sys.modules["compiled"].__file__).is_relative_to(build)
    enter_step(step)
    gradients = torch.cat([each.grad.flatten() for each in models[0].parameters()])
    return output.numpy(), gradients.numpy()


def measure(case, builds):
    with Process() as call:
        expected = call(prepare, case, None)
    processes = {}
    with contextlib.ExitStack() as stack:
        for name, build in builds.items():
            root = stack.enter_context(private_daemon(daemon=build / "bin/compiled"))
            processes[name] = stack.enter_context(Process(TORCHINDUCTOR_CACHE_DIR=root / "traces"))
            output, gradients = processes[name](prepare, case, build)
            check_close(f"{case}'s output from {name}", output, expected[0], 1e-3)
            check_close(f"{case}'s gradient from {name}", gradients, expected[1], 2e-2)
        return race(processes, ROUNDS, ROUND_SECONDS)


def main(baseline, tree):
    builds = {"ours": BUILD, baseline: Path(tree).resolve() / "build"}
    for case in chosen("MODELS", CASES):
        times = measure(case, builds)
        title = f"A step of {CASES[case]}"
        record(
            title, via="Python", ours=times["ours"], peer=baseline, theirs=times[baseline], target=1
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
