"""A backward call gives eager's gradients however it is made, or says that it cannot."""

import weakref

import compiled
import pytest
import torch
from beside_eager import compile_strictly
from torch.nn import functional as f
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.two_tensor import TwoTensor

pytestmark = pytest.mark.usefixtures("fresh_backend")


def compare(use, function, *reasons):
    def observe(run):
        torch.manual_seed(0)
        return use(run, torch.randn(3, 2, requires_grad=True)), torch.rand(1)

    run = compile_strictly(function, strict=False)
    torch.testing.assert_close(observe(run), observe(function))
    assert len(compiled.fallbacks()) == len(reasons)
    assert all(text in reason for text, reason in zip(reasons, compiled.fallbacks(), strict=True))


def penalty(y, x):
    (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum() + x.sum(), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: ((x * 2).sin(), y.argmax()),
        lambda x, y: (f.dropout(x * y), x.t()),
        lambda x, y: (z := x.cos() * y, z.exp()),
    ],
)
def test_a_second_derivative(function):
    def use(run, x):
        y = x.exp()
        first, second = run(x, y)
        return torch.rand(1), penalty(first + second.sum(), x)

    compare(use, function, "differentiated")


def test_a_second_derivative_has_the_settings_of_the_forward_call():
    def use(run, x):
        with torch.autocast("cpu"), sdpa_kernel(SDPBackend.MATH):
            y = run(x)
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    def function(x):
        z = (x @ x.t())[None, None]
        return f.scaled_dot_product_attention(z, z, z)

    compare(use, function, "differentiated")


@pytest.mark.parametrize("fate", ["freed", "changed", "changed by the graph"])
def test_a_second_derivative_is_refused_without_the_input(fate):
    def function(x):
        return (x.mul_(2) if fate == "changed by the graph" else x * 2).sin()

    x = torch.randn(3, requires_grad=True)
    given = x + 1
    y = compile_strictly(function)(given)
    given = given.add_(1) if fate == "changed" else None
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    torch.testing.assert_close(slope, 2 * (2 * (x + 1)).cos())
    with pytest.raises(RuntimeError, match="double backward"):
        torch.autograd.grad(slope.sum() + x.sum(), x)


def test_an_input_that_is_not_saved_is_not_kept():
    given = torch.randn(3, requires_grad=True) + 1
    y, kept = compile_strictly(lambda x: x * 2)(given), weakref.ref(given)
    del given
    assert y.grad_fn
    assert kept() is None


def test_vmap_over_a_backward_call():
    def use(run, x):
        y = run(x)
        rows = torch.randn(4, 3, 2)
        return torch.vmap(lambda row: torch.autograd.grad(y, x, row, retain_graph=True))(rows)

    compare(use, lambda x: x.tanh() * x, "vmap")


def test_gradients_that_are_sparse_or_of_a_subclass():
    def use(run, x):
        rows = f.embedding(torch.tensor([1]), run(x), sparse=True)
        (sparse,) = torch.autograd.grad(rows.sum(), x)
        (pair,) = torch.autograd.grad(run(x), x, TwoTensor(torch.randn(3, 2), torch.randn(3, 2)))
        return sparse, pair.a, pair.b

    compare(use, lambda x: x * 2, "sparse")


def test_what_leaves_autocast_has_gradients_in_full_precision():
    def use(run, x):
        with torch.autocast("cpu"):
            y = run(x)
        return torch.autograd.grad(y, x, torch.randn(3, 3))

    def function(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x.t()

    compare(use, function)


def test_a_mode_that_only_the_backward_call_has(request):
    def use(run, x):
        first, second = run(x), run(x)
        with torch.autocast("cpu"):
            rounded = torch.autograd.grad(first, x, torch.randn(3, 3))
        torch.use_deterministic_algorithms(True)
        exact = torch.autograd.grad(second.sum(), x)
        torch.use_deterministic_algorithms(False)
        return rounded, exact

    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    compare(use, lambda x: x @ x.t(), "autocast", "deterministic")
