"""Whole models, in strict mode, against eager PyTorch."""

import copy

import architectures
import pytest
import torch
from beside_eager import backpropagate, compile_strictly

pytestmark = pytest.mark.usefixtures("fresh_backend")


def step(model, inputs, run):
    """The outputs, gradients and buffers after a training step, by name."""
    torch.manual_seed(0)
    result = run(**inputs)
    outputs = {"logits": result} if isinstance(result, torch.Tensor) else dict(result)
    backpropagate(outputs.values())
    gradients = {name: each.grad for name, each in model.named_parameters()}
    return {**outputs, **gradients, **dict(model.named_buffers())}


def assert_as_good_as_eager(ours, eager):
    """Gradients that cancel to nothing are rounding noise, so the largest of all sets a floor."""
    assert ours.keys() == eager.keys()
    floats = [each for each in eager.values() if each is not None and each.is_floating_point()]
    floor = 1e-7 * max(each.abs().max().item() for each in floats)
    for name, expected in eager.items():
        scale = 0 if expected is None else expected.abs().max().item()
        tolerances = {"rtol": 0, "atol": 2e-5 * scale + floor}
        torch.testing.assert_close({name: ours[name]}, {name: expected}, **tolerances)


def traces_saved():
    return torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_saved"]


@pytest.mark.parametrize("make", architectures.ALL)
def test_training_step(make):
    before = traces_saved()
    torch.manual_seed(0)
    model, inputs = make()
    twin = copy.deepcopy(model)
    ours = step(twin, inputs, compile_strictly(twin))
    assert_as_good_as_eager(ours, step(model, inputs, model))
    assert traces_saved() == before + 1


@pytest.mark.parametrize("make", [architectures.llama, architectures.resnet])
def test_inference_with_dynamic_shapes(make):
    torch.manual_seed(0)
    model, inputs = make()
    inputs.pop("labels", None)
    run, before = compile_strictly(model.eval(), dynamic=True), traces_saved()
    with torch.inference_mode():
        for given in (inputs, {name: torch.cat([each] * 3)[1:] for name, each in inputs.items()}):
            torch.testing.assert_close(run(**given), model(**given))
    assert traces_saved() > before
