"""Results have eager's strides for operands that are permuted, gapped, expanded or of size 1."""

import random

import cases
import pytest
import samples
import torch
import torch.nn.functional as F
from beside_eager import check, compile_strictly
from extra_samples import all_samples
from torch.utils._pytree import tree_leaves, tree_map_only

pytestmark = pytest.mark.usefixtures("fresh_backend")

CALLS_PER_GRAPH = 100


def relaid(x, rng):
    order, gap = rng.sample(range(x.ndim), x.ndim), rng.randrange(2)
    room = torch.empty_permuted([size + gap for size in x.shape], order, dtype=x.dtype)
    x = room[tuple(map(slice, x.shape))].copy_(x)
    if x.ndim and x.numel() and rng.random() < 0.2:
        return x.narrow(rng.randrange(x.ndim), 0, 1).expand(x.shape)
    return x


def broadcasting(arguments, rng):
    """With new operands, each of which lacks some dimensions."""
    shape = rng.choices([1, 2, 3], k=rng.choice([3, 4]))

    def operand(x):
        sizes = [size if rng.random() < 0.8 else 1 for size in shape]
        return torch.ones(sizes[rng.randrange(2) :], dtype=x.dtype)

    return tree_map_only(torch.Tensor, operand, arguments)


def variants(sweep):
    rng = random.Random(0)
    for target, each in all_samples(sweep).items():
        each = [x for x in each if any(t.ndim > 1 and t.numel() > 1 for t in x.inputs)]
        for sample in rng.choices(each, k=sweep) if each else ():
            is_composite = sample.op.has_kernel_for_dispatch_key("CompositeImplicitAutograd")
            if is_composite or sample.op.is_view or samples.reads_storage(target):
                continue
            arguments = sample.arguments
            if samples.is_pointwise(sample) and len(sample.inputs) > 1:
                arguments = broadcasting(arguments, rng)
            case = sample.changed(
                **tree_map_only(torch.Tensor, lambda x: relaid(x, rng), arguments)
            )
            if samples.runs(case) and samples.can_be_traced(case.op, (), case.arguments):
                yield case


def layouts(results):
    return [cases.layout(x) for x in tree_leaves(results) if isinstance(x, torch.Tensor)]


def call_all(calls):
    return [op(*args, **kwargs) for op, args, kwargs in calls]


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_opinfo_samples_through_the_backend(sweep):
    found, faults = list(variants(sweep)), []
    for start in range(0, len(found), CALLS_PER_GRAPH):
        batch = found[start : start + CALLS_PER_GRAPH]
        calls = [(case.op, *case.as_passed()) for case in batch]
        torch.compiler.reset()
        ours = compile_strictly(call_all, dynamic=False)(calls)
        for case, *both in zip(batch, ours, call_all(calls), strict=True):
            # Its norms, which only its backward op reads, repeat the gaps of an operand in eager.
            count = 1 if case.op == torch.ops.aten._weight_norm_interface.default else None
            actual, expected = (layouts(each)[:count] for each in both)
            faults += [f"{case.name}: {actual}, not {expected}"] * (actual != expected)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("dynamic", [False, True])
def test_later_ops_and_gradients_see_eagers_strides(dynamic):
    def function(x, y):
        power, quotient = 2**x, x.detach() // y
        changed = 3 ** x.detach()
        changed.reshape(-1).zero_()  # which is a view only if `changed` is contiguous
        return power, changed, quotient.contiguous(), torch.xlogy(x.contiguous(), x).t()

    x, y = torch.rand(4, 6).t().requires_grad_(), torch.rand(4)
    check(function, x, y, run=compile_strictly(function, dynamic=dynamic))


def test_ops_that_have_no_row_or_are_replaced_while_tracing():
    def function(labels, signal, image):
        channels_last = image.permute(0, 3, 1, 2)
        return (
            F.one_hot(labels.t(), 4),
            torch.normal(signal.mT, 1.0),
            F.channel_shuffle(channels_last, 3),
            torch.ops.aten.upsample_nearest1d(signal.mT, [7]),
            *(F.interpolate(signal.mT, 7, mode=each) for each in ("nearest", "linear", "area")),
        )

    inputs = torch.randint(4, (3, 5)), torch.randn(2, 4, 3), torch.randn(2, 4, 5, 6)
    check(function, *inputs, run=torch.compile(function, backend="compiled"))


def test_a_tensor_that_is_changed_in_place_keeps_its_strides():
    def function(x, index):
        filled, summed = x * 2, x * 3
        filled.masked_fill_(x > 0, 1.0)
        summed.t()[1:].t().cumprod_(0)
        return filled, summed, torch.zeros_like(x).scatter_add_(0, index, x), (x + 1).tril_()

    check(function, torch.randn(6, 4).t().requires_grad_(), torch.randint(4, (4, 6)))
