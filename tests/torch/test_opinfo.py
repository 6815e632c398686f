"""Every generated op, and its gradient, on PyTorch's own samples."""

import dataclasses
import random

import cases
import op_table
import pytest
import samples
import torch


@pytest.fixture(scope="module")
def pool(sweep):
    found = samples.opinfo_cases(samples_per_op=3 * sweep, dtypes_per_op=sweep)
    return {target: each for target, each in found.items() if samples.is_checked(target)}


def pick(pool, per_op, seed, wanted=lambda case: True):
    rng, picked = random.Random(seed), []
    for each in pool.values():
        fitting = [case for case in each if wanted(case)]
        picked += rng.sample(fitting, min(per_op, len(fitting)))
    return picked


def test_values_types_and_strides(pool, sweep):
    picked = pick(pool, 2 * sweep, seed=1)
    cases.check(picked)
    print(f"{len(picked)} samples of {len(pool)} overloads")


def test_symbolic_sizes(pool, sweep):
    picked = pick(pool, sweep, seed=2, wanted=lambda case: any(x.ndim for x in case.inputs))
    symbolic = [dataclasses.replace(case, symbolic=True) for case in picked]
    cases.check(symbolic, cases.targets()[-1])


def test_gradients(pool, sweep):
    picked = pick(pool, sweep, seed=3, wanted=samples.find_leaves)
    cases.check(picked, joint=True)
    print(f"gradients of {len(picked)} samples")
