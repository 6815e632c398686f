"""Where a graph given as text differs from eager, the backend does not: see docs/ops.md."""

import compiled
import pytest
import torch
from beside_eager import check, compile_strictly

pytestmark = pytest.mark.usefixtures("fresh_backend")


def changes_a_copy(x):
    rows = x[x[:, 0] > 0].t()
    rows.contiguous().add_(1)
    return rows.sum(0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, 0].relu().nonzero().squeeze() + 1,
        lambda x: x[x[:, 0] > 0].squeeze(0) + 1,
        changes_a_copy,
    ],
    ids=["squeeze", "squeeze of a dimension", "contiguous"],
)
def test_a_size_that_depends_on_data_may_be_1(function):
    run = torch.compile(function, backend="compiled", fullgraph=True)
    for second in (3.0, -3.0):
        check(function, torch.tensor([[1, 2], [second, 4]]), run=run)
    assert ["whether a size is 1" in reason for reason in compiled.fallbacks()] == [True]


def test_squeezing_another_dimension_is_no_fallback():
    check(lambda x: x.nonzero().squeeze(-1) + 1, torch.tensor([0.0, 2, 0]))


def test_a_reshape_that_is_a_view_at_some_sizes():
    def function(x):
        flat = x[:, :4].reshape(-1).add_(1)
        return flat, x[:, :4].contiguous()

    run = compile_strictly(function, dynamic=True)
    for shape in ((3, 6), (3, 4), (1, 6)):
        check(function, torch.randn(shape), run=run)


@pytest.mark.parametrize("shape", [(2, 3, 3, 1), (2, 1, 1, 4)])
def test_the_strides_of_dimensions_of_size_1(shape):
    def function(x):
        others = x.log_softmax(0), x.triu(), *torch._foreach_mul([x, x[:1]], 2)
        return x.exp(), torch.cat([x, x], 1), x.clone(), torch.ones_like(x[:1]), *others

    check(function, torch.randn(shape).permute(0, 3, 1, 2))


def test_the_gradient_of_as_strided_scatter():
    x, y = torch.randn(5, requires_grad=True), torch.randn(2, requires_grad=True)
    check(lambda x, y: x.as_strided_scatter(y, [2], [2]), x, y)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_an_op_whose_result_is_unused_still_fails(needs_gradient):
    def function(x, index, target, divisor):
        x[index].sin()
        torch.nn.functional.nll_loss(x, target)
        return x.cos() + torch.zeros_like(index // divisor)

    run, x = compile_strictly(function), torch.randn(2, 2, requires_grad=needs_gradient)
    good, bad = torch.tensor([1, 1]), torch.tensor([0, 2])
    check(function, x, good, good + 0, good + 0, run=run)
    for position in range(3):
        with pytest.raises(RuntimeError, match="out of range|zero"):
            run(x, *(bad if i == position else good + 0 for i in range(3)))
