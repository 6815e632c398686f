"""A backward call gives eager's gradients however it is made, or says that it cannot."""

import weakref

import compiled
import pytest
import torch
from beside_eager import compile_strictly
from torch.nn import functional as f
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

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


def test_a_dispatch_mode_sees_the_backward_ops():
    def use(run, x):
        y = run(x)
        with FlopCounterMode(display=False) as counter:
            return torch.autograd.grad(y.sum(), x), counter.get_total_flops()

    compare(use, lambda x: (x @ x.t()).tanh(), "dispatch mode")


def test_backward_calls_that_need_no_inputs():
    def use(run, x):
        y, rows = run(x + 1), torch.randn(4, 3, 3)

        def gradient(row):
            return torch.autograd.grad(y, x, row, retain_graph=True)

        with torch.autocast("cpu"):
            rounded = gradient(rows[0])
        return rounded, torch.vmap(gradient)(rows), gradient(TwoTensor(rows[0], -rows[0]))[0].b

    compare(use, lambda x: (z := (x + 1).sin()) @ z.t(), "autocast", "vmap", "subclass")


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(_, x, y):
        return x * 2, y * 3

    @staticmethod
    def backward(_, first, second):
        return first * 2, second.cos()


def shares_a_trunk(x, y):
    trunk = x.relu()
    return trunk * 2, f.layer_norm(trunk.sqrt(), [2], y[0])


def splits(x, y):
    left, right = x.relu().split([1, 1], 1)
    return left.sin(), right.sqrt() * y.sum()


def draws_again(x, y):
    return checkpoint(lambda x: (f.dropout(x).sin(), x.relu().sqrt() * y), x, use_reentrant=False)


def has_own_backward(x, y):
    first, second = Pair.apply(x, y)
    return first, second, x.relu().sqrt()


@pytest.mark.parametrize(
    ("function", "dynamic"),
    [
        (shares_a_trunk, False),
        (splits, True),
        (draws_again, False),
        (has_own_backward, False),
        (lambda x, y: ((z := x * y).sin().sum(), z), False),
    ],
)
def test_an_unused_output_has_no_part_in_the_gradients(function, dynamic):
    def gradients(run, used):
        torch.manual_seed(0)
        inputs = [torch.arange(6.0).view(3, 2).add(i).requires_grad_() for i in range(2)]
        outputs = run(*inputs)
        return torch.autograd.grad(sum(outputs[i].sum() for i in used), inputs, allow_unused=True)

    run = compile_strictly(function, dynamic=dynamic)
    for used in ([0], [1], [0, 1]):
        torch.testing.assert_close(gradients(run, used), gradients(function, used))


def test_a_hook_on_an_input_of_an_unused_output_gets_a_tensor():
    x, y = (torch.ones(2, requires_grad=True) for _ in range(2))
    y.register_hook(lambda gradient: gradient.clamp(-1, 1))
    compile_strictly(lambda x, y: (x.sin(), y.cos()))(x, y * 2)[0].sum().backward()
    assert y.grad.tolist() == [0, 0]


def test_independent_outputs_have_their_own_backward_calls():
    def gradients(wrap):
        x, y = (torch.arange(3.0).add(i).requires_grad_() for i in range(2))
        first, second, third = wrap(lambda x, y, z: (x.sin(), y.exp(), y.cos() * z))(
            x, y, wrap(lambda y: y.tanh())(y)
        )
        first.sum().backward()
        assert y.grad is None
        with torch.no_grad():
            x.add_(1)
        second.sum().backward()
        with pytest.raises(RuntimeError, match="second time"):
            first.sum().backward()
        third.sum().backward()
        return x.grad, y.grad

    torch.testing.assert_close(gradients(compile_strictly), gradients(lambda function: function))


def test_outputs_that_share_a_saved_tensor_need_retain_graph():
    x = torch.ones(3, requires_grad=True)
    first, second = compile_strictly(lambda x: ((y := x.exp()) + 1, y + 2))(x)
    first.sum().backward()
    with pytest.raises(RuntimeError, match="second time"):
        second.sum().backward()


def test_a_change_between_two_backward_calls_is_an_error():
    x, y = (torch.ones(2, requires_grad=True) for _ in range(2))
    first, second = compile_strictly(lambda x, y: (x.sin(), y.cos()))(x, y)
    first.sum().backward()
    y.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified"):
        second.sum().backward()
