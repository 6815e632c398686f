"""Seeded random programs of pointwise ops, reductions, views, indexing, windows and writes."""

import random

import torch
import torch.nn.functional as F
from cases import Case, twin_of

SIZES = [1, 2, 3, 4, 5, 8, 17, 33]
MAX_ELEMENTS = 20000
MAX_MAGNITUDE = 50

SMOOTH = [
    torch.sin,
    torch.cos,
    torch.tanh,
    torch.sigmoid,
    torch.neg,
    torch.erf,
    torch.square,
    F.silu,
    F.gelu,
    F.softplus,
    lambda x: x * 0.75,
    lambda x: 1.5 - x,
    lambda x: (x * x + 1).rsqrt(),
    lambda x: (x * x + 2).log(),
    lambda x: (x / 8).exp(),
    torch.clone,
    torch.Tensor.contiguous,
]
KINKED = [torch.relu, torch.abs, lambda x: x.clamp(-0.5, 0.75), F.leaky_relu]
BINARY = [torch.add, torch.sub, torch.mul, lambda a, b: a / (b * b + 1), torch.logaddexp]
WRITES = [torch.Tensor.add_, torch.Tensor.mul_, torch.Tensor.sub_, torch.Tensor.copy_]


def unary(rng, _x, _y):
    op = rng.choice(SMOOTH + KINKED)
    return lambda x, _y: op(x)


def binary(rng, _x, _y):
    return rng.choice(BINARY)


def masked(rng, x, _y):
    dim, period = rng.randrange(x.ndim), rng.randint(2, 3)
    shape = [-1] + [1] * (x.ndim - 1 - dim)
    return lambda x, y: torch.where(torch.arange(x.shape[dim]).view(shape) % period == 0, x, y)


def reduction(rng, x, _y):
    dims, keep = rng.sample(range(x.ndim), rng.randint(1, x.ndim)), rng.random() < 0.6
    op = rng.choice([torch.sum, torch.mean, torch.amax, torch.amin, torch.logsumexp])
    return lambda x, _y: op(x, dims, keep)


def along(rng, x, _y):
    op = rng.choice([torch.softmax, torch.log_softmax, torch.cumsum, lambda x, d: x.flip(d)])
    dim = rng.randrange(x.ndim)
    return lambda x, _y: op(x, dim)


def normalise(rng, _x, _y):
    op = rng.choice([F.layer_norm, F.rms_norm])
    return lambda x, _y: op(x, x.shape[-1:], eps=0.5)


def view(rng, x, _y):
    dim, other = rng.randrange(x.ndim), rng.randrange(x.ndim)
    size, order = x.shape[dim], rng.sample(range(x.ndim), x.ndim)
    start, step, at = rng.randrange(size), rng.randint(1, 3), rng.randrange(-size, size)
    return rng.choice(
        [
            lambda x, _y: x.permute(order),
            lambda x, _y: x.transpose(dim, other),
            lambda x, _y: x[(slice(None),) * dim + (slice(start, None, step),)],
            lambda x, _y: x.narrow(dim, 0, start + 1),
            lambda x, _y: x.select(dim, at),
            lambda x, _y: x.unsqueeze(dim),
            lambda x, _y: x.flatten(min(dim, other), max(dim, other)),
            lambda x, _y: x.unflatten(dim, (2, -1)),
            lambda x, _y: x.reshape(x.shape[::-1]),
            lambda x, _y: x.diagonal(0, dim, other),
            lambda x, _y: x.expand(2, *x.shape),
        ]
    )


def rearrange(rng, x, _y):
    dim, count = rng.randrange(x.ndim), rng.randint(1, 3)
    return rng.choice(
        [
            lambda x, y: torch.cat([x, y], dim),
            lambda x, _y: torch.cat([part * 0.5 for part in x.chunk(2, dim)[::-1]], dim),
            lambda x, y: torch.stack([x, y], dim),
            lambda x, _y: F.pad(x, (count, 1), value=0.5),
            lambda x, _y: x.roll(count, dim),
            lambda x, _y: x.repeat_interleave(2, dim),
        ]
    )


def index(rng, x, _y):
    dim, count, step = rng.randrange(x.ndim), rng.choice(SIZES), rng.randint(1, 5)

    def rows(length):
        return torch.arange(length) * step % x.shape[dim]

    return rng.choice(
        [
            lambda x, _y: x.index_select(dim, rows(count)),
            lambda x, _y: x[(slice(None),) * dim + (-1 - rows(count),)],
            lambda x, y: x.index_add(dim, rows(y.shape[dim]), y),
        ]
    )


def window(rng, x, _y):
    size, step, count = rng.randint(2, 3), rng.randint(1, 2), rng.choice(SIZES)
    mode = rng.choice(["nearest", "nearest-exact", "linear"])

    def filters(y):
        return y.flatten()[: x.shape[-2] * size].view(-1, 1, size) / size

    return rng.choice(
        [
            lambda x, _y: F.max_pool2d(x, size, step, 1),
            lambda x, _y: F.avg_pool2d(x, size, step, 1, count_include_pad=False),
            lambda x, _y: F.adaptive_avg_pool1d(x, count),
            lambda x, _y: F.interpolate(x, 2 * x.shape[-1], mode=mode),
            lambda x, y: F.conv1d(x, filters(y), None, step, 1, groups=x.shape[-2]),
        ]
    )


def product(_rng, _x, _y):
    return lambda x, y: x @ y.transpose(-2, -1) / x.shape[-1]


def write(rng, _x, _y):
    op = rng.choice(WRITES)
    return rng.choice([lambda x, y: op(x, y.sin()), lambda x, _y: x.tanh_()])


STEPS = [unary] * 4 + [binary] * 6 + [view] * 5 + [reduction] * 2
STEPS += [masked, along, normalise, rearrange, rearrange, index, window, product]


def random_input(rng, shape, dtype):
    """Broadcasts to `shape`, and may be transposed or stepped."""
    shape = [size if rng.random() < 0.85 else 1 for size in shape]
    if rng.random() < 0.2:
        return torch.randn(shape[::-1]).to(dtype).permute(*reversed(range(len(shape))))
    if rng.random() < 0.15:
        return torch.randn(*shape[:-1], 2 * shape[-1] + 1).to(dtype)[..., 1::2]
    return torch.randn(shape).to(dtype)


def overlaps_itself(tensor):
    return any(s == 0 and n > 1 for n, s in zip(tensor.shape, tensor.stride(), strict=True))


def random_case(seed, dtype=torch.float32, length=12, writes=True, writes_inputs=True):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = rng.choices(SIZES, k=rng.randint(1, 3))
    inputs = [random_input(rng, shape, dtype) for _ in range(3)]
    steps = [] if writes_inputs else [(lambda x, _y: x.clone(), i, i) for i in range(3)]

    def choose():
        return write if writes and rng.random() < 0.2 else rng.choice(STEPS)

    def is_tame(value):
        return value.abs().max() < MAX_MAGNITUDE

    return Case(f"seed {seed}", grow(rng, inputs, steps, length, choose, is_tame), inputs)


def grow(rng, inputs, steps, length, choose, is_tame):
    """Adds steps of the kinds that `choose` gives, where eager takes them. Returns the program."""
    first = len(steps)

    def run(steps, *inputs):
        values = list(inputs)
        for function, a, b in steps:
            values.append(function(values[a], values[b]))
        return values

    values = run(steps, *twin_of(inputs))
    while len(steps) < length:
        a = max(rng.randrange(first, len(values)) for _ in range(2))
        b = rng.randrange(first, len(values))
        kind = choose()
        try:
            step = (kind(rng, values[a], values[b]), a, b)
            tried = run([*steps, step], *twin_of(inputs))
        except (RuntimeError, IndexError, ValueError, TypeError):
            continue
        if kind.__name__.endswith("write") and overlaps_itself(values[a]):
            continue
        if tried[-1].numel() <= MAX_ELEMENTS and is_tame(tried[-1]):
            steps, values = [*steps, step], tried

    outputs = sorted({len(values) - 1, *rng.sample(range(first, len(values)), 3)})

    def function(*inputs):
        values = run(steps, *inputs)
        return [values[i] for i in outputs]

    return function
