"""Seeded random programs that never round, so that they can mix types, branch on their values and
hold infinities and NaN. Tensors may be empty or 0-d, and inputs may share memory."""

import math
import random

import torch
import torch.nn.functional as F
from cases import Case
from random_graphs import grow, index, overlaps_itself, rearrange, view

SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 16, 19, 35]
TYPES = [torch.float32] * 3 + [torch.float64, torch.float16]
TYPES += [torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool]
SPECIAL = [-0.0, math.inf, -math.inf, math.nan]

UNARY = [
    "neg",
    "abs",
    "sign",
    "relu",
    "floor",
    "square",
    "isnan",
    "isinf",
    "logical_not",
    "bitwise_not",
    "clone",
]
BINARY = [
    "add",
    "sub",
    "mul",
    "maximum",
    "minimum",
    "fmax",
    "eq",
    "lt",
    "ge",
    "logical_xor",
    "bitwise_and",
]


def pointwise(rng, _x, _y):
    one, two = getattr(torch, rng.choice(UNARY)), getattr(torch, rng.choice(BINARY))
    number, dtype = rng.choice([0, 1, 2, 3, 2.0, True]), rng.choice(TYPES)
    return rng.choice(
        [two] * 6
        + [
            lambda x, _y: one(x),
            lambda x, _y: two(x, number),
            lambda x, _y: x % 3,
            lambda x, _y: x // 2,
            lambda x, _y: x.clamp(0, 3),
            lambda x, _y: x.nan_to_num(1, 2, 3).clamp(0, 9).to(dtype),
            lambda x, y: torch.where(x > y, x, y),
            lambda x, y: x.masked_fill(y > 0, number),
            lambda x, y: torch.full_like(x, number) + y,
        ]
    )


def reduction(rng, x, _y):
    dim, keep = rng.randrange(-1, x.ndim), rng.random() < 0.5
    name = rng.choice(["sum", "sum", "nansum", "amax", "amin", "argmax", "argmin", "any", "all"])
    return rng.choice(
        [lambda x, _y: getattr(x, name)(dim, keep)] * 4
        + [
            lambda x, _y: getattr(x, name)(),
            lambda x, _y: x.cumsum(dim),
            lambda x, _y: x.cummax(dim)[keep],
            lambda x, _y: x.min(dim)[keep],
            lambda x, _y: x.sign().prod(dim, keep),
        ]
    )


def odd_view(rng, x, _y):
    dim, other = rng.randrange(x.ndim), rng.randrange(x.ndim)
    start, end, step = rng.randint(-4, 4), rng.randint(-3, 9), rng.randint(1, 3)
    return rng.choice(
        [
            lambda x, _y: x[(slice(None),) * dim + (slice(start, end, step),)],
            lambda x, _y: x.narrow(dim, start, step),
            lambda x, _y: x.movedim(dim, other),
            lambda x, _y: x.unfold(dim, step, step + 1),
            lambda x, _y: x.diagonal(start, dim, other),
            lambda x, _y: x.split(step, dim)[-1],
            lambda x, _y: x.unbind(dim)[start],
            lambda x, _y: x.squeeze(),
            lambda x, y: x.expand_as(y),
        ]
    )


def positions(x, y, dim):
    return y.nan_to_num(0, 0, 0).long() % x.shape[dim]


def move(rng, x, _y):
    dim, count = rng.randrange(x.ndim), rng.randint(-2, 2)
    reduce = rng.choice(["sum", "amax", "amin"])
    return rng.choice(
        [
            lambda x, _y: x.tril(count),
            lambda x, _y: x.flip(dim),
            lambda x, _y: x.repeat(2, *[1] * (x.ndim - 1)),
            lambda x, _y: F.pad(x, (count, 1)),
            lambda x, y: x.gather(dim, positions(x, y, dim)),
            lambda x, y: x[positions(x, y, 0)],
            lambda x, y: x.scatter_reduce(dim, positions(x, y, dim), y.to(x.dtype), reduce),
            lambda x, y: x.index_put([positions(x, y, 0)], x.new_ones([]), accumulate=True),
        ]
    )


def write(rng, x, _y):
    """The source is cloned, as eager's result is not defined where it overlaps the target."""
    dim, at = rng.randrange(-1, x.ndim), rng.randint(-2, 2)

    def assign(x, y, key):
        x[key] = y.sum().to(x.dtype) if x.is_floating_point() else at % 2
        return x

    return rng.choice(
        [
            lambda x, y: x.add_(y.clone()),
            lambda x, y: x.mul_(y.clone()),
            lambda x, y: x.copy_(y > 0),
            lambda x, y: x.masked_fill_(y > 1, 1),
            lambda x, y: assign(x, y, (..., at)),
            lambda x, y: assign(x, y, slice(at, None, 2)),
            lambda x, y: assign(x, y, x > 0),
            lambda x, _y: x.zero_(),
            lambda x, _y: x.neg_(),
            lambda x, _y: x.cumsum_(dim),
            lambda x, _y: x.index_fill_(dim, torch.arange(1), 1),
        ]
    )


STEPS = [pointwise] * 6 + [reduction, odd_view, view, write] * 3 + [move, move, rearrange, index]


def random_input(rng, shape, dtype, special):
    shape = [size if rng.random() < 0.85 else 1 for size in shape[rng.random() < 0.2 :]]
    values = [*range(-3 * dtype.is_signed, 4)] * 3 + SPECIAL * (special and dtype.is_floating_point)
    x = torch.tensor(rng.choices(values, k=math.prod(shape))).to(dtype).view(shape)
    return torch.empty_permuted(shape, rng.sample(range(x.ndim), x.ndim), dtype=dtype).copy_(x)


def is_tame(value):
    return not value.numel() or value.double().nan_to_num(0, 0, 0).abs().max() < 120


def exact_case(seed, trains=False, length=12):
    rng = random.Random(seed)
    shape = rng.choices(SIZES, k=rng.randint(1, 3))
    types = [torch.float64] * 3 if trains else rng.choices(TYPES, k=3)
    inputs = [random_input(rng, shape, dtype, special=not trains) for dtype in types]
    if not trains and inputs[0].ndim and not overlaps_itself(inputs[0]) and rng.random() < 0.2:
        inputs[1] = inputs[0][..., 1:]
    steps = [(lambda x, _y: x.clone(), i, i) for i in range(3 * trains)]
    program = grow(rng, inputs, steps, len(steps) + length, lambda: rng.choice(STEPS), is_tame)
    return Case(f"exact.{seed}", program, inputs)
