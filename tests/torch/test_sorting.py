"""Sorting and top-k against eager, on rows long enough for each of the ways to sort."""

import dataclasses
import functools
import math

import cases
import pytest
import torch
from cases import Case
from runner import DTYPES, Failure

LENGTHS = (1, 2, 37, 64, 257, 3001)


def with_ties(dtype, *shape):
    if not dtype.is_floating_point:
        low, high = (
            (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        )
        pool = torch.cat([torch.randint(low, high, [200]), torch.tensor([low, high, 0] * 9)])
    else:
        special = [0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf, 1e-40, -1e-40] * 5
        pool = torch.cat([torch.randn(200, dtype=torch.float64), torch.tensor(special)])
    return pool.to(dtype)[torch.randint(len(pool), shape)]


def both_orders(x, dim=-1):
    return x.sort(dim=dim, stable=True), x.argsort(dim=dim, descending=True, stable=True)


def test_sorting_is_stable():
    found = [Case(f"{dtype}", both_orders, [with_ties(dtype, 2, 300)]) for dtype in DTYPES]
    for dtype in (torch.float32, torch.int64):
        found += [Case(f"{dtype} {n}", both_orders, [with_ties(dtype, 3, n)]) for n in LENGTHS]
    across = functools.partial(both_orders, dim=1)
    found.append(Case("across", across, [with_ties(torch.float32, 3, 20, 5).transpose(0, 2)]))
    found.append(Case("symbolic", across, [with_ties(torch.float32, 3, 20, 5)], symbolic=True))
    found += [Case(f"{n}", both_orders, [torch.randn(n)]) for n in ((), (0,), (0, 3), (3, 0))]
    assert cases.check(found) == []


def test_the_top_of_distinct_values():
    def both_ends(k, x):
        return x.topk(k), x.topk(k, largest=False)

    found = []
    for length, k in ((64, 8), (64, 64), (5, 0), (50_000, 1), (50_000, 50), (3001, 700)):
        rising = torch.arange(length) - 99.0
        rows = torch.stack([rising, -rising, rising[torch.randperm(length)]])
        top = functools.partial(both_ends, k)
        found += [Case(f"{k} of {length}", top, [x]) for x in (rows, rows.long())]
    found.append(dataclasses.replace(found[-1], symbolic=True))
    assert cases.check(found) == []


@pytest.mark.parametrize("largest", [True, False])
def test_the_top_takes_the_earliest_of_equal_values(largest):
    x = with_ties(torch.bfloat16, 4, 2000)
    values, indices = cases.compile_function(lambda x: x.topk(150, largest=largest), x)(x)
    torch.testing.assert_close(values, x.topk(150, largest=largest).values, equal_nan=True)
    assert indices.equal(x.argsort(descending=largest, stable=True)[:, :150])


def test_more_than_a_row_has_is_refused():
    x = torch.randn(2, 9)
    with pytest.raises(Failure, match="k is larger"):
        cases.compile_function(lambda x: x.topk(5), x, types=["f32[2, 4]"])
    with pytest.raises(Failure, match="k is larger"):
        cases.compile_function(lambda x: x.topk(5), x, types=["f32[2, s0]"])(torch.randn(2, 4))
