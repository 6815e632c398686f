"""Matrix products and convolutions, at the sizes and layouts where their kernels change course."""

import itertools
import random

import cases
import pytest
import torch
from cases import Case
from torch.nn import functional

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]


def whole_numbers(*shape, dtype=torch.float32):
    """Their sums are exact in any order, so a term that is lost or repeated always shows."""
    return torch.randint(-2, 3, shape).to(dtype)


def laid_out(rng, *shape, dtype):
    """With the dimensions in any order, and sometimes with gaps or repeats."""
    order = rng.sample(range(len(shape)), len(shape))
    gaps = [rng.choice([0, 0, 0, 3]) for _ in shape]
    stored = whole_numbers(*(shape[d] + gaps[d] for d in order), dtype=dtype)
    tensor = stored.permute([order.index(d) for d in range(len(shape))])
    tensor = tensor[tuple(slice(gap, None) for gap in gaps)]
    if rng.random() < 0.1:
        tensor = tensor.narrow(rng.randrange(len(shape)), 0, 1).expand(shape)
    return tensor


def product_cases(dtype, count):
    rng = random.Random(0)
    sides = [1, 2, 3, 5, 6, 7, 13, 16, 17, 31, 48, 64, 65, 100, 197]
    for _ in range(count):
        m, n = rng.choice(sides), rng.choice(sides)
        k = rng.choice([*sides, 384, 385, 790])
        batch = rng.choice([(), (), (3,)])
        a, b = laid_out(rng, *batch, m, k, dtype=dtype), laid_out(rng, *batch, k, n, dtype=dtype)
        name = f"{list(a.shape)}{a.stride()} by {list(b.shape)}{b.stride()}"
        function = torch.bmm if batch else torch.mm
        yield Case(name, function, [a, b], symbolic=rng.random() < 0.3)


@pytest.mark.parametrize("target", [*cases.targets(), "sse2"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_products_of_any_size_and_layout(dtype, target, sweep):
    assert not cases.check(list(product_cases(dtype, 40 * sweep)), target)


def fused_cases(dtype):
    def gated(x, gate, up):
        return torch.relu(x @ gate.T) * (x @ up.T)

    def residual(x, w, bias):
        return x + torch.addmm(bias, x, w[: x.shape[1]].T).relu()

    def heads(x, w, bias):
        return (functional.linear(x, w, bias).view(-1, 4, 32) * 2).transpose(0, 1).contiguous()

    def normalised(x, w, _):
        y = x @ w.T
        return y, y - y.amax(-1, keepdim=True), y.amax(0)

    def written_back(x, w, _):
        return x.copy_(x @ w[: x.shape[1]].T)

    def with_int8_weights(x, w, scale):
        return torch.mm(x, w.t().to(x.dtype)) * scale

    for rows, symbolic in itertools.product([1, 9, 200], [False, True]):
        x, w, v = (whole_numbers(n, 40, dtype=dtype) for n in (rows, 128, 128))
        bias = whole_numbers(128, dtype=dtype)
        for function, inputs in [
            (gated, [x, w, v]),
            (residual, [x, w, bias[:40]]),
            (heads, [x, w, bias]),
            (normalised, [x, w, bias]),
            (written_back, [x, w, bias]),
            (with_int8_weights, [x, w.to(torch.int8), bias]),
        ]:
            yield Case(f"{function.__name__} {rows}", function, inputs, symbolic=symbolic)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_what_is_fused_with_a_product(dtype):
    assert not cases.check(list(fused_cases(dtype)))


def convolution_cases(dtype, count):
    rng = random.Random(0)
    for _ in range(count):
        rank, groups = rng.choice([1, 2, 2]), rng.choice([1, 1, 2, 3])
        each_in, each_out = rng.choice([2, 3, 16, 17, 70, 400]), rng.choice([1, 5, 16, 40, 70])
        taps, stride, padding, dilation = (
            [rng.choice(choices) for _ in range(rank)]
            for choices in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [0, 1, 2], [1, 1, 2])
        )
        sides = [
            (k - 1) * d + rng.choice([1, 2, 6, 13]) for k, d in zip(taps, dilation, strict=True)
        ]
        x = whole_numbers(rng.choice([1, 2]), groups * each_in, *sides, dtype=dtype)
        w = whole_numbers(groups * each_out, each_in, *taps, dtype=dtype)
        if rank == 2 and rng.random() < 0.5:
            x, w = (t.contiguous(memory_format=torch.channels_last) for t in (x, w))
        inputs = [x, w] + [whole_numbers(len(w), dtype=dtype)] * rng.randrange(2)

        def function(
            x, w, bias=None, settings=(stride, padding, dilation, False, [0] * rank, groups)
        ):
            return torch.convolution(x, w, bias, *settings).relu()

        name = f"{list(x.shape)} by {list(w.shape)}: {stride} {padding} {dilation}"
        yield Case(name, function, inputs, checks_strides=False, symbolic=rng.random() < 0.2)


@pytest.mark.parametrize("target", cases.targets())
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_convolutions_of_any_geometry(dtype, target, sweep):
    assert not cases.check(list(convolution_cases(dtype, 24 * sweep)), target)


def test_a_product_of_no_terms_is_zero():
    types = ["f32[s0, s1]", "f32[s1, s2]"]
    program = cases.compile_function(torch.mm, torch.ones(9, 9), torch.ones(9, 9), types=types)
    for m, k, n in [(9, 0, 20), (0, 9, 20), (9, 9, 0)]:
        a, b = torch.ones(m, k), torch.ones(k, n)
        torch.testing.assert_close(program(a, b)[0], a @ b)


class Layers(torch.nn.ModuleList):
    def forward(self, inputs):
        return [layer(x) for layer, x in zip(self, inputs, strict=True)]


def frozen(*layers):
    model = Layers(layers).requires_grad_(False)
    for weight in model.parameters():
        weight.copy_(whole_numbers(*weight.shape))
    return model, torch.compile(model, backend="compiled", options={"freeze": True, "strict": True})


@pytest.mark.usefixtures("fresh_backend")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_frozen_weights_of_any_size(dtype):
    sizes = [(1, 40, 70), (5, 33, 1), (24, 400, 130), (200, 17, 48)]
    linears = (torch.nn.Linear(k, n, dtype=dtype) for _, k, n in sizes)
    model, compiled = frozen(*linears, torch.nn.Conv2d(3, 20, 7, 2, 3, dtype=dtype))
    inputs = [whole_numbers(m, k, dtype=dtype) for m, k, _ in sizes]
    inputs.append(whole_numbers(2, 3, 21, 30, dtype=dtype))
    torch.testing.assert_close(compiled(inputs), model(inputs))


@pytest.mark.usefixtures("fresh_backend")
def test_frozen_three_by_three_convolutions_keep_infinities():
    """These take Winograd's transform, which by itself would give NaN."""
    sizes = [(1, 64, 64, 14, 14, 1, 1), (3, 48, 70, 9, 13, 0, 1), (2, 64, 80, 5, 131, 2, 2)]
    sizes += [(1, 400, 32, 11, 11, 1, 1), (1, 32, 32, 13, 12, 0, 1)]
    layers = [torch.nn.Conv2d(c, o, 3, padding=p, groups=g) for _, c, o, _, _, p, g in sizes]
    layers[1].to(memory_format=torch.channels_last)
    model, compiled = frozen(*layers)
    inputs = [whole_numbers(n, c, h, w) for n, c, _, h, w, _, _ in sizes]
    torch.testing.assert_close(compiled(inputs), model(inputs), rtol=0, atol=0)
    for x in inputs:
        x[0, 3, 2, 2], x[-1, -1, -1, -1], x[0, 0, 0, 7] = torch.inf, -torch.inf, torch.nan
    torch.testing.assert_close(compiled(inputs), model(inputs), rtol=0, atol=0, equal_nan=True)


class Widening(torch.nn.Module):
    def __init__(self, dtype, memory_format):
        super().__init__()
        weight = whole_numbers(32, 32, 3, 3, dtype=dtype).contiguous(memory_format=memory_format)
        self.register_buffer("weight", weight)

    def forward(self, x):
        return functional.conv2d(x, self.weight.float(), padding=1)


@pytest.mark.usefixtures("fresh_backend")
def test_frozen_weights_that_are_cast_keep_infinities():
    formats = [torch.contiguous_format, torch.channels_last]
    kinds = itertools.product([torch.float16, torch.int8], formats)
    model, compiled = frozen(*itertools.starmap(Widening, kinds))
    x = whole_numbers(1, 32, 12, 12)
    x[0, 3, 2, 2] = torch.inf
    torch.testing.assert_close(compiled([x] * 4), model([x] * 4), rtol=0, atol=0, equal_nan=True)


def test_results_do_not_depend_on_the_number_of_threads():
    def contractions(x, w, image, kernel):
        return x @ w.T, x[:3] @ w.T, x.T @ x, functional.conv2d(image, kernel, padding=1)

    inputs = [torch.randn(s) for s in [(203, 790), (330, 790), (2, 40, 19, 23), (70, 40, 3, 3)]]
    program, threads = cases.compile_function(contractions, *inputs), torch.get_num_threads()
    try:
        runs = [(torch.set_num_threads(count), program(*inputs))[1] for count in (1, 2, 7)]
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(runs[1:], runs[:1] * 2, rtol=0, atol=0)
