"""Pooling, resampling and depthwise convolution, on sizes and layouts that OpInfo leaves out."""

import dataclasses
import math
import random

import cases
import pytest
import torch
import torch.nn.functional as F
from cases import Case
from runner import Failure, compile_document
from samples import REFUSALS, case_of, runs

aten = torch.ops.aten
FLOATS = [torch.float32] * 4 + [torch.float64, torch.bfloat16, torch.float16]


def image(rng, shape, dtype):
    """Contiguous, or with the channels innermost."""
    x = torch.randn(shape).to(dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if rng.random() < 0.6 else x


def with_ties(rng, x):
    """Of few values, among them NaN and the padding's own."""
    values = torch.tensor([0.0, 1.0, 1.0, -math.inf, -math.inf, rng.choice([2.0, math.nan])])
    return x.copy_(values[torch.randint(len(values), x.shape)])


def pooling(rng):
    dims = rng.choice([1, 2, 2])

    def each(low, high):
        return [rng.randint(low, high) for _ in range(dims)]

    x = image(rng, [2, rng.choice([1, 3, 16, 21]), *each(1, 19)], rng.choice(FLOATS))
    x = x[0] if rng.random() < 0.1 else x
    kernel = each(1, 4) if rng.random() < 0.9 else each(6, 9)
    window = [kernel, rng.choice([[], each(1, 3)]), [rng.randint(0, k // 2) for k in kernel]]
    ceil_mode = rng.random() < 0.4
    divisor = [rng.choice([None, None, 3])] * (dims - 1)
    size = rng.choice([each(1, 7), [1] * dims, [max(n // 2, 1) for n in x.shape[-dims:]]])
    name, *args = rng.choice(
        [
            ("max_pool{}d_with_indices", with_ties(rng, x.clone()), *window, each(1, 2), ceil_mode),
            ("max_pool{}d", x, *window, [1] * dims, ceil_mode),
            ("avg_pool{}d", x, *window, ceil_mode, rng.random() < 0.5, *divisor),
            ("adaptive_max_pool{}d", with_ties(rng, x.clone()), size),
            ("adaptive_avg_pool{}d", x, size),
        ]
    )
    return case_of(getattr(aten, name.format(dims)).default, args, {})


def resampling(rng):
    name = rng.choice(["nearest1d", "nearest2d", "linear1d", "bilinear2d", "bicubic2d"])
    aligned = [] if "nearest" in name else [rng.random() < 0.5]
    exact = not aligned and rng.random() < 0.5
    op = getattr(aten, f"_upsample_nearest_exact{name[-2:]}" if exact else f"upsample_{name}")
    sizes = [rng.choice([1, 2, 7, 14, 41, 70]) for _ in range(int(name[-2]))]
    x = image(rng, [rng.randint(1, 2), rng.choice([1, 3, 17]), *sizes], rng.choice(FLOATS))
    if rng.random() < 0.5:
        factors = [rng.choice([0.5, 0.7, 1.0, 1.01, 2.0, 2.01, 3.0, 3.3]) for _ in sizes]
        return case_of(op.vec, (x, None, *aligned, factors), {})
    return case_of(op.default, (x, [rng.choice([1, 7, 41, 46, 123]) for _ in sizes], *aligned), {})


def depthwise(rng):
    dims, dtype = rng.choice([1, 2, 2, 2]), rng.choice(FLOATS)

    def each(choices):
        return [rng.choice(choices) for _ in range(dims)]

    channels, multiplier = rng.choice([2, 5, 8, 16, 24, 32, 67, 260]), rng.choice([1, 1, 1, 2])
    kernel, stride = each([1, 2, 3, 3, 4, 5, 7, 9]), each([1, 1, 1, 2, 2, 3, 5])
    settings = (stride, each([0, 1, 1, 3, 6]), each([1, 1, 1, 2]), False, [0] * dims, channels)
    x = image(rng, [rng.randint(1, 2), channels, *each([1, 4, 7, 15, 30])], dtype)
    weight = torch.randn(channels * multiplier, 1, *kernel).div(4).to(dtype)
    margins = rng.choice([[0, 0], [0, 1], [3, 0]]) * dims
    after = rng.choice([torch.relu, F.silu, lambda y: y.mean(-1), lambda y: y.flatten(1).tanh()])

    def function(x, weight, bias):
        return after(aten.convolution(F.pad(x, margins), weight, bias, *settings))

    name = f"{x.dtype}{list(x.shape)}{x.stride()} {margins} by {list(weight.shape)} {settings}"
    return Case(name, function, [x, weight, weight.flatten(1).sum(1)], checks_strides=False)


def drawn(kind, count, seed):
    rng = random.Random(seed)
    return list(filter(runs, (kind(rng) for _ in range(count))))


def test_places_are_rounded_as_each_of_eagers_kernels_rounds_them():
    ramp, noise = torch.arange(2.0).view(1, 1, 2), 9 * torch.randn(1, 1, 70, 70)
    grad, shape = 9 * torch.randn(1, 1, 140, 140), list(noise.shape)
    calls = [
        (aten._upsample_nearest_exact1d, ramp, [41]),
        (aten._upsample_nearest_exact2d, ramp[None], [1, 41]),
        (aten.upsample_nearest2d, noise, [140, 140], 2.01, 2.01),
        (aten.upsample_nearest2d_backward, grad.round(), [140, 140], shape, 2.01, 2.01),
        (aten.upsample_bilinear2d, noise / 4, [140, 140], False, 2.01, 2.01),
        (aten.upsample_bicubic2d_backward, noise, [70, 70], shape, False, 1.01, 1.01),
    ]
    cases.check([case_of(op.default, args, {}) for op, *args in calls])


def bad_calls():
    x = torch.randn(2, 3, 5, 5)
    y, at = aten.max_pool2d_with_indices(x, [2])
    window = ([2], [], [0], [1], False)
    return {
        "must be positive": (aten.max_pool2d.default, x, [2], [0]),
        "half of the kernel": (aten.max_pool2d.default, x, [3], [1], [2]),
        "does not fit": (aten.max_pool1d.default, x[0], [3], [1], [0], [3]),
        "one for each dimension": (aten.avg_pool2d.default, x, [1, 1, 1]),
        "must not be 0": (aten.avg_pool2d.default, x, [2], [], [0], False, True, 0),
        "only the batch": (aten.avg_pool2d.default, x[:, :0], [2]),
        "3 or 4 dimensions": (aten.adaptive_max_pool2d.default, x[0, 0], [2, 2]),
        "plane must not be empty": (aten._adaptive_avg_pool2d.default, x[..., :0], [2, 2]),
        "the gradient has sizes": (
            aten.max_pool2d_with_indices_backward.default,
            x,
            x,
            *window,
            at,
        ),
        "sizes must be positive": (aten.upsample_nearest2d.default, x, [0, 2]),
        "either sizes or factors": (aten.upsample_bilinear2d.vec, x, [2, 2], True, [2.0, 2.0]),
        "number of dimensions": (aten.upsample_linear1d.default, y, [2], False),
    }


@pytest.mark.parametrize("message", bad_calls())
def test_what_eager_refuses_is_refused(message):
    op, *args = bad_calls()[message]
    with pytest.raises(REFUSALS):
        op(*args)
    recorder = cases.Recorder("node", symbolic=False)
    call = {"name": "y", "op": "call_function", "target": str(op), "args": recorder.argument(args)}
    output = {"name": "output", "op": "output", "args": []}
    with pytest.raises(Failure, match=message):
        compile_document({"version": 1, "nodes": [*recorder.placeholders, call, output]})


KINDS = [pooling, resampling, depthwise]


@pytest.mark.parametrize("target", cases.targets())
@pytest.mark.parametrize("kind", KINDS)
def test_values(kind, target, sweep):
    assert cases.check(drawn(kind, 14 * sweep, target), target) == []


@pytest.mark.parametrize("kind", KINDS)
def test_symbolic_sizes(kind, sweep):
    symbolic = [dataclasses.replace(case, symbolic=True) for case in drawn(kind, 10 * sweep, 1)]
    assert cases.check(symbolic) == []


@pytest.mark.parametrize("kind", KINDS)
def test_gradients(kind, sweep):
    wide = [case for case in drawn(kind, 14 * sweep, 2) if case.inputs[0].itemsize > 2]
    assert cases.check(wide, joint=True) == []
