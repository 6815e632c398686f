"""Transposed convolutions and the gradients of convolutions, by every way that they are lowered."""

import functools
import math
import random

import cases
import pytest
import torch
from cases import Case
from test_contractions import FLOATS, whole_numbers
from torch.nn import functional

aten = torch.ops.aten


def geometries(dtype, count):
    """An input, a weight, and the arguments of `convolution` that follow the bias."""
    rng = random.Random(0)
    for _ in range(count):
        rank, groups = rng.choice([1, 2, 2]), rng.choice([1, 1, 2, 3])
        transposed = rng.random() < 0.5
        each_in, each_out = rng.choice([1, 3, 16, 17]), rng.choice([1, 5, 16, 70])
        taps, stride, dilation = (
            [rng.choice(choices) for _ in range(rank)]
            for choices in ([1, 2, 3, 3, 4, 7], [1, 1, 2, 2, 3, 4], [1, 1, 1, 2, 3])
        )
        reaches = [(k - 1) * d for k, d in zip(taps, dilation, strict=True)]
        padding = [rng.randint(0, reach // 2 if transposed else 3) for reach in reaches]
        extra = [rng.randrange(s) * transposed for s in stride]
        sides = [rng.choice([1, 2, 5, 9]) + reach * (not transposed) for reach in reaches]
        x = whole_numbers(rng.choice([1, 3]), groups * each_in, *sides, dtype=dtype)
        channels = (groups * each_in, each_out) if transposed else (groups * each_out, each_in)
        w = whole_numbers(*channels, *taps, dtype=dtype)
        if rank == 2 and rng.random() < 0.4:
            x, w = (t.contiguous(memory_format=torch.channels_last) for t in (x, w))
        yield x, w, (stride, padding, dilation, transposed, extra, groups), rng.random() < 0.15


def both_ways(settings, x, w, bias, grad):
    gradients = aten.convolution_backward(grad, x, w, list(bias.shape), *settings, [True] * 3)
    return torch.convolution(x, w, bias, *settings), *gradients


def gradient_cases(dtype, count):
    for x, w, settings, symbolic in geometries(dtype, count):
        shape = torch.convolution(x, w, None, *settings).shape
        inputs = [x, w, whole_numbers(shape[1], dtype=dtype), whole_numbers(*shape, dtype=dtype)]
        name = f"{list(x.shape)} by {list(w.shape)}: {settings}"
        function = functools.partial(both_ways, settings)
        yield Case(name, function, inputs, checks_strides=False, symbolic=symbolic)


@pytest.mark.parametrize(
    ("dtype", "target", "count"),
    [*((torch.float32, target, 16) for target in cases.targets())]
    + [(dtype, cases.BEST_TARGET, 6) for dtype in FLOATS[1:]],
    ids=str,
)
def test_gradients_of_any_geometry(dtype, target, count, sweep):
    assert not cases.check(list(gradient_cases(dtype, count * sweep)), target)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_forms_that_are_not_decomposed():
    x, w, bias = whole_numbers(2, 4, 7, 6), whole_numbers(4, 4, 2, 3), whole_numbers(4)
    lines = x[:, :, 0], w[:, :, 0], bias
    calls = [
        (functional.conv2d, (x, w, bias), {"padding": "same", "dilation": (3, 2)}),
        (functional.conv2d, (x[0], w, bias), {"padding": "valid", "stride": 2}),
        (functional.conv1d, lines, {"padding": "same"}),
        (functional.conv_transpose1d, lines, {"stride": 3, "padding": 3, "output_padding": 2}),
        (functional.conv_transpose2d, (x[0], w, bias), {"dilation": 3, "output_padding": 2}),
        (functional.conv_transpose2d, (x, whole_numbers(4, 3, 16, 16)), {"stride": 16}),
    ]
    found = [Case(f"{f.__name__} {k}", functools.partial(f, **k), [*a]) for f, a, k in calls]
    assert not cases.check(found)
    assert not cases.check(found, joint=True)


def test_the_gradients_have_gradients():
    def function(grad, x, w, transposed):
        settings = [2, 1], [1, 0], [1, 2], transposed, [0, 0], 2
        return aten.convolution_backward(grad, x, w, [grad.shape[1]], *settings, [True] * 3)

    large, small, w = (whole_numbers(*s) for s in ([2, 4, 7, 7], [2, 6, 4, 5], [6, 2, 3, 2]))
    plain = Case("plain", functools.partial(function, transposed=False), [small, large, w])
    swapped = Case("transposed", functools.partial(function, transposed=True), [large, small, w])
    assert not cases.check([plain, swapped], joint=True)


def test_a_stride_spreads_no_infinity():
    x, w = torch.ones(1, 2, 4, 4, dtype=torch.float64), torch.ones(2, 3, 3, 3, dtype=torch.float64)
    x[0, 0, 1, 2] = math.inf
    function = functools.partial(functional.conv_transpose2d, stride=2)
    assert not cases.check([Case("infinity", function, [x, w], one_op=True)])
