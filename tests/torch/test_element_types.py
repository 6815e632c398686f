"""Views of bytes as another type, casts of float8 and unsigned types, and quantizing."""

import itertools
import math

import cases
import pytest
import torch
from samples import case_of
from special_samples import quantizing_calls

pytestmark = pytest.mark.usefixtures("fresh_backend")

INTEGERS = [torch.uint8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]


def assert_same(function, *inputs, dynamic=False):
    """Exactly, with the same strides and aliasing, and with no fallback."""
    ours, eagers = cases.twin_of(inputs), cases.twin_of(inputs)
    strict = torch.compile(function, backend="compiled", dynamic=dynamic, options={"strict": True})
    ours, eagers = [*ours, *strict(*ours)], [*eagers, *function(*eagers)]
    for position, (actual, expected) in enumerate(zip(ours, eagers, strict=True)):
        assert (actual.dtype, cases.layout(actual)) == (expected.dtype, cases.layout(expected))
        if expected.is_floating_point():
            actual, expected = actual.double(), expected.double()
            assert (actual.signbit() == expected.signbit())[expected == 0].all(), position
        torch.testing.assert_close(
            actual,
            expected,
            rtol=0,
            atol=0,
            equal_nan=True,
            msg=lambda text, at=position: f"{at}: {text}",
        )
    assert cases.aliasing(ours) == cases.aliasing(eagers)


def random_bytes(*shape, dtype):
    return torch.randint(256, (*shape[:-1], shape[-1] * dtype.itemsize), dtype=torch.uint8).view(
        dtype
    )


def views(dtype):
    def written_through(x):
        x.view(dtype)[1:, 1::2].add_(1)
        return x + 1

    def in_place_from_own_bytes(x):
        return x.copy_(x.view(dtype)[:, :1].expand_as(x) + x.view(dtype)[:, -1:])

    def of_an_intermediate(x):
        y = x + 1
        return y, y[1:, 8:].view(dtype), y.view(dtype).sum(0)

    yield "input", lambda x: (x.view(dtype), x.view(dtype) + 1, x.view(dtype) + x[:, :1])
    yield "gapped", lambda x: x[::2, 8:].view(dtype) * 3
    yield "transposed", lambda x: x.view(dtype).t().contiguous()
    yield "and back", lambda x: (x.view(dtype) ^ 1).view(x.dtype)
    yield "strided", lambda x: x.view(dtype).as_strided([2, 3], [3, 2], 1) + 1
    yield "joined", lambda x: torch.cat([x.view(dtype)[:2], x.view(dtype)[2:] + 1])
    yield "empty", lambda x: x[:0].view(dtype) + 1
    for function in (written_through, in_place_from_own_bytes, of_an_intermediate):
        yield function.__name__, function


def test_views_between_all_sizes():
    found = [
        cases.Case(f"{name}, {old} as {new}", function, [random_bytes(5, 40, dtype=old)])
        for old, new in itertools.product(INTEGERS, repeat=2)
        for name, function in views(new)
    ]
    assert cases.check(found) == []


def test_a_kernel_does_not_overwrite_the_bytes_that_it_has_yet_to_read():
    def function(x):
        return [x.copy_(x.view(torch.uint8)[: len(x)] + x)]

    assert_same(function, random_bytes(100, dtype=torch.int32))


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_reach_the_host_and_the_caller_with_their_own_type(dynamic):
    def function(x, packed):
        y = x * 2
        product = packed.view(torch.float32) @ x.t()
        pairs = torch.view_as_complex(y.view(len(y), -1, 2))
        spectrum = torch.view_as_real(torch.fft.fft(pairs)) + 1
        return y, y.view(torch.int32)[:, ::2], y.view(torch.uint8)[1:, 3:], pairs, product, spectrum

    x = torch.arange(48.0).view(6, 8)
    assert_same(function, x, x.flip(0).view(torch.uint8), dynamic=dynamic)


def test_an_input_that_starts_within_a_wider_element():
    x = random_bytes(33, dtype=torch.uint8)[1:]
    ours = torch.compile(lambda x: x[3:31].view(torch.int32) + 1, backend="compiled")(x)
    assert torch.equal(ours, x[3:31].view(torch.int32) + 1)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_the_angle_of_complex_numbers(dtype):
    x = torch.randn(9, 20, dtype=dtype).t()[::2]
    ours = torch.compile(torch.angle, backend="compiled", options={"strict": True})(x)
    torch.testing.assert_close(ours, x.angle(), check_stride=True)


def test_rotations_by_complex_numbers_need_no_host():
    def function(x, angles):
        turns = torch.polar(angles.abs(), angles) * 0.5
        pairs = torch.view_as_complex(x).transpose(0, 1)
        return torch.view_as_real(pairs * turns[:, None] * torch.complex(angles[0], angles[1]))

    inputs = torch.randn(3, 7, 9, 2), torch.randn(7, 9)
    assert cases.check([cases.Case("rotary", function, list(inputs))]) == []


def test_every_float8_becomes_every_type():
    def function(*inputs):
        wanted = [*FLOATS, torch.bool, torch.float8_e5m2]
        return [x.to(dtype) for x in inputs for dtype in wanted if dtype != x.dtype]

    every = torch.arange(256, dtype=torch.uint8)
    assert_same(function, *(every.clone().view(dtype) for dtype in [*FLOAT8, torch.float8_e8m0fnu]))


def test_rounding_to_float8():
    """Every tie and its neighbours are among the numbers with few digits."""
    short = torch.arange(1 << 16, dtype=torch.int32) << 16
    x = torch.cat([short - 1, short, short + 1]).view(torch.float32)
    inputs = [x, x.double(), x.half(), torch.arange(-600, 600)]
    assert_same(lambda *inputs: [x.to(dtype) for x in inputs for dtype in FLOAT8], *inputs)


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_unsigned_casts(dtype):
    def function(unsigned, signed, real):
        others = [each for each in [*INTEGERS, *UNSIGNED, *FLOATS, torch.bool] if each != dtype]
        sources = [signed, signed.to(torch.int8), signed > 0, real, real.float(), real.bfloat16()]
        return [unsigned.to(each) for each in others] + [x.to(dtype) for x in sources]

    # Below, on and above a tie of f32 and of f64, with the highest bit set.
    ties = [-(2**63) + 2**bit + step for bit in (10, 39) for step in (-1, 0, 1)]
    signed = torch.cat([random_bytes(99, dtype=torch.int64), torch.tensor([0, 1, -1, *ties])])
    real = torch.rand(99, dtype=torch.float64) * 0.99 * 2.0 ** (8 * dtype.itemsize)
    assert_same(function, signed.to(dtype), signed, real)


@pytest.mark.parametrize("real", [torch.float32, torch.bfloat16, torch.float16])
def test_quantizing(real):
    x = (torch.randn(40, 7, 5) * 3).to(real).permute(2, 1, 0)
    ranges = [(torch.uint8, 0, 255), (torch.int8, -127, 127), (torch.int32, -99999, 99999)]
    found = [case_of(*call) for each in ranges for call in quantizing_calls(x, *each)]
    assert cases.check(found) == []

    def function(x):
        ops = torch.ops.quantized_decomposed
        results = []
        for each in ((0, 65535, torch.uint16), (-448, 448, torch.float8_e4m3fn)):
            levels = ops.quantize_per_tensor(x, 0.01, 2, *each)
            results += [levels, ops.dequantize_per_tensor(levels, 0.01, 2, *each)]
        return results

    assert_same(function, x)


def test_a_range_that_the_type_lacks_is_refused():
    def function(x):
        return torch.ops.quantized_decomposed.quantize_per_tensor(x, 0.1, 0, 0, 256, torch.uint8)

    with pytest.raises((AssertionError, ValueError), match="quant_max"):
        torch.compile(function, backend="compiled")(torch.ones(3))


def test_round_of_a_size_is_pythons():
    def function(x):
        n = x.shape[0]
        reals = [round(n * 0.005 * sign, 2) for sign in (1, -1)] + [round(n * 12.5, -1)]
        numbers = [round(n / 2), round(n, 1), round(n * 5, -1), round(n * -5, -1), *reals]
        return [x * 0 + number for number in [*numbers, round(n * math.pi, 17)]]

    strict = torch.compile(function, backend="compiled", dynamic=True, options={"strict": True})
    for n in range(2, 600):
        x = torch.ones(n, dtype=torch.float64)
        torch.testing.assert_close(strict(x), function(x), rtol=0, atol=0)


def test_functions_of_a_size_are_pythons():
    names = ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "log2"]

    def function(x):
        return [x * getattr(torch, f"_sym_{name}")(1 / x.shape[0]) for name in names]

    assert_same(function, torch.ones(7, dtype=torch.float64), dynamic=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_copies_and_scatters_keep_gaps(dynamic):
    def function(x, row):
        made = torch.empty_strided(x.shape, x.stride())
        made[:] = x + 1
        kept = [x.select_scatter(row, 0, 1), x.slice_scatter(x[:2] * 2, 0, 1, 3)]
        return made, *kept, x.diagonal_scatter(row[:4])

    assert_same(function, torch.randn(4, 9)[:, :6], torch.randn(6), dynamic=dynamic)
