"""The faults that tensor compilers are known for: NaNs, division, rounding, tails and aliasing."""

import itertools
import math

import cases
import pytest
import torch
import torch.nn.functional as F
from cases import Case, compile_function
from runner import Failure, compile_text

each_target = pytest.mark.parametrize("target", cases.targets())

DIVISIONS = {
    "floor": lambda a, b: a // b,
    "trunc": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "remainder": torch.remainder,
    "fmod": torch.fmod,
}


def same(actual, expected):
    torch.testing.assert_close(actual, list(expected), rtol=0, atol=0, equal_nan=True)


@each_target
def test_nans_keep_their_places(target):
    def extremes(x, y):
        pairs = [torch.maximum(x, y), torch.minimum(y, x), x.clamp(y, y + 1), x.relu(), x > y]
        return *pairs, x.amax(1), x.amin(1), x.argmax(1), *x.min(1), x.softmax(1), x.cummax(1)[1]

    def with_nans(length):
        x = torch.randn(5, length)
        for row, column in enumerate([0, length // 2, length - 1]):
            x[row, column] = math.nan
        x[3, length // 2 :] = math.nan
        return Case(f"length {length}", extremes, [x, x.flip(0)])

    torch.manual_seed(0)
    cases.check([with_nans(length) for length in (1, 17, 1000)], target)


@each_target
def test_special_values_survive_rewrites_and_rounding(target):
    def rewritten(x, half):
        powers = [x ** torch.full_like(x, exponent) for exponent in (0.5, -0.5)]
        return *powers, x.log1p(), x.double().log1p(), torch.maximum(half, half.flip(0)) * 3

    x = torch.tensor([-0.0, -math.inf, math.inf, math.nan, 3e38, 2, 0.5, 1] * 4)
    cases.check([Case("specials", rewritten, [x, x.bfloat16()])], target)


@each_target
def test_division_has_eagers_signs(target):
    def divisions(a, b):
        return [divide(a, b) for divide in DIVISIONS.values()]

    def signs(width, dtype):
        a = torch.tensor([7, -7, 7, -7, 0, 6, -6]).to(dtype)
        b = torch.tensor([2, 2, -2, -2, -3, -3, 3]).to(dtype)
        return Case(f"{dtype} of {width}", divisions, [a[:width].clone(), b[:width].clone()])

    specials = torch.tensor([0.0, -0.0, 0.1, -5.5, math.inf, -math.inf, math.nan])
    shapes = [(3, torch.int8), (5, torch.int32), (7, torch.int64), (7, torch.float32)]
    floats = Case("special floats", divisions, [specials.view(7, 1).clone(), specials])
    cases.check([floats, *itertools.starmap(signs, shapes)], target)


@pytest.mark.parametrize(("dtype", "width"), [(torch.int32, 3), (torch.int64, 5), (torch.int16, 7)])
def test_integer_division_never_signals(dtype, width):
    least, ones = torch.iinfo(dtype).min, torch.ones(width, dtype=dtype)

    def divisions(a, *divisors):
        return [divide(a, b) for divide, b in zip(DIVISIONS.values(), divisors, strict=True)]

    program = compile_function(divisions, *(ones.clone() for _ in range(5)))
    same(program(ones * least, *[-ones] * 4), [ones * least, ones * least, ones * 0, ones * 0])

    with_zero = ones.clone()
    with_zero[-1] = 0
    for position in range(4):
        with pytest.raises(Failure, match="division by zero"):
            program(ones, *(with_zero if i == position else ones for i in range(4)))


@each_target
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_casts_and_comparisons_round(half, target):
    def rounded(x, ties, a, b, stored):
        trips = [(x / 7).to(half).float(), ties.to(half).float() - ties, (a / 7).float()]
        return *trips, a * b == stored, a * b < stored, a > 0.1, (a * b).floor(), (a * b).argmax()

    torch.manual_seed(0)
    a, b = torch.randn(2, 1000).to(half).unbind()
    a, b = a.clone().index_fill(0, torch.tensor(5), 0.1), b.clone()
    ties = 1 + torch.arange(40) * torch.finfo(half).eps / 2
    inputs = [torch.arange(1000.0), ties, a, b, a * b]
    same(compile_function(rounded, *inputs, target=target)(*inputs), rounded(*inputs))


@each_target
def test_channels_last_of_every_width(target):
    def normalised(x, scale):
        return (x * scale).relu(), x.mean((2, 3)), x.contiguous(), x.to(torch.bfloat16)

    def inputs(width):
        x = torch.randn(2, 3, 5, width).permute(0, 3, 1, 2)
        return [x, torch.randn(width, 1, 1)]

    torch.manual_seed(0)
    cases.check([Case(f"width {n}", normalised, inputs(n)) for n in (1, 7, 16, 67)], target)

    types = ["f32[2, s0, 3, 5][15*s0, 1, 5*s0, s0]", "f32[s0, 1, 1]"]
    program = compile_function(normalised, *inputs(4), types=types, target=target)
    for width in range(1, 68):
        given = inputs(width)
        torch.testing.assert_close(program(*given), list(normalised(*given)))


def test_empty_scalar_and_strided_inputs():
    def basics(x):
        totals = [x.sum(), x.mean(), x.prod(), x.sum(0), x.mean(-1), (x > 0).all(), x.var(0)]
        return *totals, x + 1, x.softmax(0), x.cumsum(-1), x.reshape(-1), torch.stack([x, x])

    torch.manual_seed(0)
    inputs = {
        "no rows": torch.randn(0, 3),
        "no columns": torch.randn(3, 0),
        "0-d": torch.randn(()),
        "expanded": torch.randn(5).expand(4, 5),
        "stepped": torch.randn(8, 15)[::2, ::3],
        "offset": torch.randn(5, 5)[1:],
    }
    with pytest.warns(UserWarning, match="degrees of freedom"):
        cases.check([Case(name, basics, [x]) for name, x in inputs.items()])


def test_products_of_any_view():
    torch.manual_seed(0)
    views = {
        "flipped": lambda x: x.flip(1),
        "stepped": lambda x: x[:, ::2],
        "expanded": lambda x: x[:1].expand(4, 6),
        "windows": lambda x: x[0].unfold(0, 3, 1),
    }
    products = [
        Case(name, lambda x, view=view: view(x) @ view(x).t(), [torch.randn(4, 6)])
        for name, view in views.items()
    ]
    assert not cases.check(products)


def test_a_sum_over_at_most_one_element():
    program = compile_function(torch.trace, torch.ones(1, 5), types=["f32[1, s0]"])
    for x in (torch.full([1, 5], 2.0), torch.ones(1, 0)):
        same(program(x), [x.trace()])


def test_an_empty_dimension_has_no_extreme():
    program = compile_function(lambda x: x.amax(1), torch.ones(2, 3), types=["f32[s0, s1]"])
    assert program(torch.ones(0, 3))[0].shape == (0,)
    with pytest.raises(Failure, match="dimension 1 is empty"):
        program(torch.ones(3, 0))


def test_an_index_out_of_range_is_an_error():
    def lookups(x, wrapping, plain, written):
        return x[wrapping], x.index_select(0, plain), x.index_put([written], x[:2])

    x, good = torch.arange(4.0), torch.tensor([3, 0])
    program = compile_function(lookups, x, good, good.clone(), good.clone())
    same(program(x, good - 4, good, good - 4), lookups(x, good - 4, good, good - 4))
    for position, index in [(0, 4), (0, -5), (1, -1), (1, 1 << 40), (2, 4)]:
        bad = torch.tensor([0, index])
        with pytest.raises(Failure, match="out of range"):
            program(x, *(bad if i == position else good for i in range(3)))


def test_writes_and_aliases():
    def reverse_in_place(x):
        return x.copy_(x.flip(0))

    def copy_then_change(x, y):
        kept = x.clone()
        y.copy_(x)
        x.add_(1)
        return kept, y, x[1:]

    def change_one_of_two(x, y):
        x.mul_(2)
        return x + y, y.t()

    def copies_are_distinct(x):
        return x.clone(), x.clone(), x * 1, x + 0, x.sin(), x.sin(), x.t(), x

    def swap(x, y):
        saved = x.clone()
        x.copy_(y)
        y.copy_(saved)
        return saved.sum()

    torch.manual_seed(0)
    x, y = torch.randn(40, 40), torch.randn(40, 40)
    cases.check(
        [
            Case("reversal", reverse_in_place, [x]),
            Case("copy, then change", copy_then_change, [x, y]),
            Case("one tensor twice", change_one_of_two, [x, x]),
            Case("overlapping", change_one_of_two, [x[:-1], x[1:]]),
            Case("copies", copies_are_distinct, [x]),
            Case("swap", swap, [x, y]),
        ]
    )


def test_a_number_is_taken_before_its_tensor_changes():
    program = compile_text(
        """
        def forward(self, x: "f64[]"):
            number: "Sym(zuf0)" = torch.ops.aten._local_scalar_dense.default(x)
            changed: "f64[]" = torch.ops.aten.add_.Tensor(x, 1)
            return (number,)
        """
    )
    x = torch.tensor(2.0, dtype=torch.float64)
    assert program(x) == [2] and x == 3


def test_one_program_serves_sizes_from_zero():
    def shuffles(x, y):
        joined = [torch.cat([x, y.t()]).sum(0), F.pad(x, (1, 2, 3, 0)).sum(1), x.flip(0) @ y]
        clipped = [x[:4, :5].tril().t() * 2, x[:4, :5].sum(), x[1:, ::2] + 1]
        for _ in range(12):
            x = x.roll(1, 0)
        return *joined, *clipped, x.t().flatten() + y.flatten(), x.sum(0), x.cumsum(1)

    types = ["f32[s0, s1]", "f32[s1, s0]"]
    program = compile_function(shuffles, torch.ones(5, 7), torch.ones(7, 5), types=types)
    torch.manual_seed(0)
    for shape in itertools.product([0, 1, 2, 17, 129], repeat=2):
        x, y = (torch.randint(9, each).float() for each in (shape, shape[::-1]))
        same(program(x, y), shuffles(x, y))


def test_a_position_among_clipped_symbolic_sizes():
    def position(x):
        return [x[:4, :5].t().argmax()]

    torch.manual_seed(0)
    x = torch.randn(9, 6)
    same(compile_function(position, x, types=["f32[s0, s1]"])(x), position(x))


def test_a_long_chain_of_reshapes_that_strides_cannot_express():
    def shuffle(x):
        for _ in range(40):
            x = x.t().reshape(x.shape)
        return [x]

    x = torch.arange(35.0).view(7, 5)
    same(compile_function(shuffle, x)(x), shuffle(x))


@pytest.mark.parametrize("symbolic", [False, True])
def test_assignments_to_slices(symbolic):
    def assigning(where, source):
        def assign(x):
            before = x.sum(0)
            x[where] = source(x[where], x)
            return before, x[:, :3].sum(1)

        return assign

    places = [(slice(None), slice(2, 3)), (slice(2), 4), (1, 2, slice(1, None)), (0,), (..., -1)]
    sources = [lambda part, x: part + x.amax(), lambda part, x: x.flip(0, 1, 2).sum(0).amin() - 1]
    torch.manual_seed(0)
    x = torch.randint(9, (3, 6, 20)).float()
    shift = Case("shift", lambda x: x[1:].copy_(x[:-1] * 2).sum(), [x], symbolic=symbolic)
    cases.check(
        [shift]
        + [
            Case(f"{where}", assigning(where, source), [given], symbolic=symbolic)
            for where, source in zip(places, itertools.cycle(sources))
            for given in (x, x.mT.contiguous().mT)
        ]
    )


def test_an_empty_expanded_input_is_not_read():
    def total(x):
        return [x.sum(1), x.softmax(1), x.sum()]

    program = compile_function(total, torch.ones(3, 1).expand(3, 4), types=["f32[s0, s1][1, 0]"])
    for width in (0, 4):
        x = torch.ones(3, 1).expand(3, width)
        same(program(x), total(x))
