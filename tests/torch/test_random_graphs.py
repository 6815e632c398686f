"""Seeded random programs against eager, and their gradients against autograd."""

import dataclasses
import itertools

import cases
import pytest
import torch
from exact_graphs import exact_case
from random_graphs import random_case
from samples import find_leaves


def seeds(first, count, sweep):
    return range(first, first + count * sweep)


@pytest.mark.parametrize("target", cases.targets())
def test_programs_match_eager(target, sweep):
    programs = [random_case(seed) for seed in seeds(0, 16, sweep)]
    programs += [random_case(seed, torch.float64) for seed in seeds(10000, 4, sweep)]
    programs += [random_case(seed, torch.bfloat16, length=6) for seed in seeds(20000, 4, sweep)]
    assert not cases.check(programs, target)


def test_programs_with_symbolic_sizes(sweep):
    programs = [random_case(seed) for seed in seeds(30000, 10, sweep)]
    assert not cases.check([dataclasses.replace(case, symbolic=True) for case in programs])


@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors")
@pytest.mark.parametrize("symbolic", [False, True])
def test_programs_of_mixed_types_odd_shapes_and_special_values(symbolic, sweep):
    programs = [exact_case(seed) for seed in seeds(50000 + 10000 * symbolic, 15, sweep)]
    assert not cases.check([dataclasses.replace(case, symbolic=symbolic) for case in programs])


@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors")
def test_programs_with_frozen_inputs(sweep):
    programs = [random_case(seed) for seed in seeds(80000, 6, sweep)]
    programs += [exact_case(seed) for seed in seeds(90000, 10, sweep)]
    masks = (~(i % 8) for i in itertools.count())
    assert not cases.check([dataclasses.replace(case, frozen=next(masks)) for case in programs])


@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors")
def test_gradients_through_odd_shapes_and_ties(sweep):
    programs = [exact_case(seed, trains=True) for seed in seeds(70000, 15, sweep)]
    assert not cases.check(list(filter(find_leaves, programs)), joint=True)


def test_gradients_match_autograd(sweep):
    programs = [
        random_case(seed, torch.float64, length=14, writes_inputs=False)
        for seed in seeds(40000, 16, sweep)
    ]
    assert not cases.check(programs, joint=True)


@pytest.mark.parametrize("rows", [1, 4])
def test_an_index_orders_dimensions_of_size_one_as_eager_does(rows):
    def laid_out(shape, order, dtype):
        return torch.empty_permuted(shape, order, dtype=dtype).zero_()

    x, at = laid_out([rows, 5, 6], [2, 0, 1], torch.float32), torch.tensor([3, 1])
    cube = laid_out([rows + 1, 1, 2], [2, 0, 1], torch.int64)
    found = [cases.Case("columns", lambda x, at: x[:, at], [x, at])]
    assert not cases.check([*found, cases.Case("itself", lambda x: x[x], [cube])])
