"""With `freeze`, work on weights runs once, and yet no result is stale."""

import copy
import gc
import threading

import compiled
import fresh_process
import pytest
import torch
from beside_eager import compile_strictly
from cases import assert_matches_eager
from test_backend_memory import megabytes
from torch import nn
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

pytestmark = pytest.mark.usefixtures("fresh_backend")


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


class Scale(nn.Module):
    def __init__(self, size=40):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(size))
        self.register_buffer("shift", torch.randn(1, size))

    def forward(self, x):
        return x * self.weight.exp() + self.shift.sin()


def steps_run_once(run, model, x):
    """Also checks the result."""
    with compiled.record() as events:
        result = run(x)
    assert_close(result, model(x))
    assert events
    return sum(each["once"] for each in events)


def assign(model):
    model.load_state_dict(Scale().state_dict(), assign=True)


def step_fused_optimizer(model):
    model.weight.grad = torch.ones_like(model.weight)
    torch.optim.Adam([model.weight], lr=0.5, fused=True).step()


def change_in_inference_mode(model):
    with torch.inference_mode():
        model.weight[-1] += 1


def replace_by_alias(model):
    """The new parameter has the old one's memory, and comes to have its version."""
    model.weight = nn.Parameter(model.weight.data)
    model.weight[-1] += 1


CHANGES = [
    lambda model: model.weight[-1].add_(1),
    replace_by_alias,
    lambda model: model.shift[0, -1].add_(1),
    lambda model: model.weight.detach()[-1].add_(1),
    lambda model: setattr(model, "weight", nn.Parameter(torch.randn(40))),
    lambda model: setattr(model, "shift", torch.randn(1, 40)),
    lambda model: setattr(model.weight, "data", torch.randn(40)),
    lambda model: model.load_state_dict(Scale().state_dict()),
    lambda model: compile_strictly(lambda w: w.add_(torch.arange(40) == 39))(model.weight),
    assign,
    step_fused_optimizer,
    change_in_inference_mode,
]


@pytest.mark.parametrize("setting", ["freeze", "freezing"])
def test_work_on_weights_runs_once_for_each_change(setting):
    model, x = Scale(), torch.randn(3, 40)
    options = {"freeze": True} if setting == "freeze" else {}
    with (
        torch._inductor.config.patch(freezing=setting == "freezing"),
        torch._dynamo.config.patch(recompile_limit=20),
    ):
        run = compile_strictly(model, **options)
        for change in [lambda _: None, *CHANGES]:
            change(model)
            assert steps_run_once(run, model, x) > 0
            assert steps_run_once(run, model, x) == 0


def test_nothing_is_frozen_without_the_option_or_in_training():
    model, x = Scale(), torch.randn(3, 40)
    plain, frozen = compile_strictly(model), compile_strictly(model, freeze=True)
    for _ in range(2):
        assert steps_run_once(plain, model, x) == 0
        with torch.enable_grad():
            assert steps_run_once(frozen, model, x) == 0
        model.weight.data[-1] += 1


def test_modules_that_share_a_graph_keep_their_own_results():
    layers, x = [Scale() for _ in range(12)], torch.randn(3, 40)
    for layer in layers[1:]:
        layer.weight = layers[0].weight
    runs = [compile_strictly(layer, freeze=True) for layer in layers]
    for is_first in (True, False):
        for run, layer in zip(runs, layers, strict=True):
            assert (steps_run_once(run, layer, x) > 0) == is_first


def test_a_cached_trace_knows_which_inputs_are_weights():
    def scale(x, w):
        return x * w.exp()

    x, w = torch.randn(40), torch.randn(40)
    for weight in (nn.Parameter(w, requires_grad=False), w) * 2:
        torch.compiler.reset()
        with compiled.record() as events:
            assert_close(compile_strictly(scale, freeze=True)(x, weight), scale(x, weight))
        assert any(each["once"] for each in events) == (weight is not w)


def test_running_statistics_are_seen_to_change():
    model = nn.Sequential(nn.Conv2d(3, 40, 3), nn.BatchNorm2d(40), nn.ReLU()).eval()
    run, x = compile_strictly(model, freeze=True), torch.randn(2, 3, 8, 8)
    model[0].weight[:20] = model[0].bias[:20] = model[1].running_var[:20] = 0
    model[1].eps = 1.0
    for train in (None, model, run):
        if train:
            model.train()
            train(x)
            model.eval()
        assert steps_run_once(run, model, x) > 0
        assert steps_run_once(run, model, x) == 0


class Counter(Scale):
    def __init__(self, *, replaces):
        super().__init__()
        self.replaces = replaces

    def forward(self, x):
        if self.replaces:
            self.shift = self.shift + 1
        else:
            self.shift.add_(1)
        return super().forward(x)


@pytest.mark.parametrize("replaces", [False, True])
def test_a_buffer_that_always_changes_is_not_frozen(replaces):
    model, x = Counter(replaces=replaces), torch.randn(3, 40)
    twin, run = copy.deepcopy(model), compile_strictly(model, freeze=True)
    counts = [steps_run_once(run, twin, x) for _ in range(12)]
    assert counts[0] > 0 and counts[-1] == 0
    assert replaces or not any(counts[1:])


def test_weights_without_a_version_are_seen_to_change():
    with torch.inference_mode():
        model, x = Scale(), torch.randn(3, 40)
        run = compile_strictly(model, freeze=True)
        for _ in range(2):
            steps_run_once(run, model, x)
            model.weight[-1] += 1


def test_the_tensors_inside_a_subclass_are_frozen():
    model, x = Scale(), torch.randn(3, 40)
    model.weight = nn.Parameter(TwoTensor(torch.randn(2, 1, 40), torch.randn(2, 1, 40)))
    change = torch.zeros(2, 1, 40).index_fill(0, torch.tensor(1), 1)
    run = compile_strictly(lambda x: model(x).b, freeze=True)
    for _ in range(2):
        assert steps_run_once(run, lambda x: model(x).b, x) > 0
        assert steps_run_once(run, lambda x: model(x).b, x) == 0
        model.weight.add_(change)


def test_threads_may_make_the_first_call_at_once():
    layers, x = [Scale() for _ in range(3)], torch.randn(3, 40)
    runs = [compile_strictly(layer, freeze=True) for layer in layers]
    runs[0](x)
    barrier, results = threading.Barrier(4), {}

    def call(thread):
        with torch.no_grad():
            barrier.wait()
            results[thread] = runs[1 + thread % 2](x)

    threads = [threading.Thread(target=call, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(results, {i: layers[1 + i % 2](x) for i in range(4)})


def keep_and_release():
    torch.set_grad_enabled(False)
    size, x = 4 << 20, torch.ones(1)  # 16 MB a weight
    compile_strictly(Scale(size), freeze=True)(x)
    gc.collect()
    start = megabytes()

    model = Scale(size)
    run = compile_strictly(model, freeze=True, dynamic=False)
    run(x)
    assert 56 < megabytes() - start < 72
    run(x[None]), run(x[None, None])
    model.weight.add_(1)
    run(x), run(x[None]), run(x[None, None])
    gc.collect()
    assert 56 < megabytes() - start < 72

    model = run = None
    gc.collect()
    assert megabytes() - start < 8


def test_graphs_share_what_they_keep_and_it_goes_with_the_model():
    fresh_process.run(keep_and_release)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_layers_with_packed_weights_match_eager(dtype):
    model = nn.Sequential(
        nn.Conv2d(3, 20, 3),
        nn.BatchNorm2d(20),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(20, 20, 3, groups=20)),
        nn.Flatten(),
        nn.Linear(80, 70),
    )
    model(torch.randn(4, 3, 6, 6))
    exact = copy.deepcopy(model.eval().to(dtype)).double()
    run = compile_strictly(model, freeze=True, dynamic=True)
    for rows in (2, 7):
        x = torch.randn(rows, 3, 6, 6, dtype=dtype)
        with compiled.record() as events:
            assert_matches_eager(run(x), model(x), lambda x=x: exact(x.double()))
        assert any(each["once"] for each in events) == (rows == 2)
