"""Every generated op, and its gradient, on PyTorch's own samples."""

import dataclasses
import itertools
import random

import cases
import op_table
import pytest
import samples
from extra_samples import extra_cases

FULL_SWEEP = 4  # enough samples to reach every overload


@pytest.fixture(scope="module")
def pool(sweep):
    found = samples.opinfo_cases(samples_per_op=2 + sweep, dtypes_per_op=sweep)
    return {target: each for target, each in found.items() if samples.is_checked(target)}


def pick(pool, per_op, seed, wanted=None):
    rng, picked = random.Random(seed), []
    for each in pool.values():
        picked += itertools.islice(filter(wanted, rng.sample(each, len(each))), per_op)
    return picked


def test_values_types_and_strides(pool, sweep):
    picked, extra = pick(pool, sweep, seed=1), extra_cases()
    cases.check(picked + extra)
    print(f"\n{len(picked)} OpInfo samples of {len(pool)} overloads, and {len(extra)} others")

    tested = {case.name.partition("(")[0] for case in picked + extra}
    rows = [row for row in op_table.rows().values() if not row["host"] and not row["twin"]]
    untested = {row["target"] for row in rows if row["target"].count(".") == 2} - tested
    assert sweep < FULL_SWEEP or not untested, f"no sample calls {sorted(untested)}"


def test_other_layouts(pool, sweep):
    rng = random.Random(0)
    picked = pick(pool, sweep, seed=4, wanted=lambda case: any(x.ndim > 1 for x in case.inputs))
    relaid = [samples.relaid(case, rng) for case in picked if not samples.reads_storage(case.name)]
    cases.check(list(filter(samples.runs, relaid)))


def test_special_values(pool, sweep):
    rng = random.Random(0)
    picked = pick(pool, sweep, seed=5, wanted=samples.is_pointwise)

    # Eager's gelu of infinity is NaN where oneDNN computes it, and infinity elsewhere.
    picked = [case for case in picked if "gelu.default" not in case.name]
    cases.check([samples.with_special_values(case, rng) for case in picked])


def test_symbolic_sizes(pool, sweep):
    picked = pick(pool, sweep, seed=2, wanted=lambda case: any(x.ndim for x in case.inputs))
    symbolic = [dataclasses.replace(case, symbolic=True) for case in picked]
    cases.check(symbolic[:: 4 if sweep == 1 else 1], cases.targets()[-1])


def test_gradients(pool, sweep):
    picked = pick(pool, sweep, seed=3, wanted=samples.find_leaves)
    picked += filter(samples.find_leaves, extra_cases())
    cases.check(picked, joint=True)
    print(f"\ngradients of {len(picked)} samples")
