"""Every generated op, and its gradient, on PyTorch's own samples."""

import dataclasses
import itertools
import random

import cases
import op_table
import pytest
import samples
import torch
from extra_samples import extra_cases
from runner import compile_document

RMS_BACKWARD = "aten._fused_rms_norm_backward.default"
ANY_LAYOUT = "compiled.any_layout.default"  # test_backend
COMPLEX = ("view_as_complex", "view_as_real", "complex", "polar")  # test_element_types


@pytest.fixture(scope="module")
def pool(sweep):
    return samples.pool(sweep)


def pick(pool, per_op, seed, wanted=None):
    rng, picked = random.Random(seed), []
    for each in pool.values():
        picked += itertools.islice(filter(wanted, rng.sample(each, len(each))), per_op)
    return picked


@pytest.mark.filterwarnings("ignore:The reduce argument")
def test_values_types_and_strides(pool, sweep):
    picked, extra = pick(pool, sweep, seed=1), extra_cases()
    cases.check(picked + extra)
    print(f"\n{len(picked)} OpInfo samples of {len(pool)} overloads, and {len(extra)} others")

    tested = {case.name.partition("(")[0] for case in picked + extra} | {
        RMS_BACKWARD,
        ANY_LAYOUT,
        *(f"aten.{name}.default" for name in COMPLEX),
    }
    rows = [row for row in op_table.rows().values() if not row["host"] and not row["twin"]]
    untested = {row["target"] for row in rows if row["target"].count(".") == 2} - tested
    assert not untested, f"no sample calls {sorted(untested)}"


def test_other_layouts(pool, sweep):
    rng = random.Random(0)
    picked = pick(pool, sweep, seed=4, wanted=lambda case: any(x.ndim > 1 for x in case.inputs))
    relaid = [samples.relaid(case, rng) for case in picked if not samples.reads_storage(case.name)]
    cases.check(list(filter(samples.runs, relaid)))


def test_special_values(pool, sweep):
    rng = random.Random(0)
    picked = pick(pool, sweep, seed=5, wanted=lambda case: torch.Tag.pointwise in case.op.tags)

    # Eager's gelu of infinity is NaN where oneDNN computes it, and infinity elsewhere.
    picked = [case for case in picked if "gelu.default" not in case.name]
    cases.check([samples.with_special_values(case, rng) for case in picked])


def test_symbolic_sizes(pool, sweep):
    picked = pick(pool, sweep, seed=2, wanted=lambda case: any(x.ndim for x in case.inputs))
    symbolic = [dataclasses.replace(case, symbolic=True) for case in picked]
    cases.check(symbolic[:: 4 if sweep == 1 else 1], cases.targets()[-1])


@pytest.mark.filterwarnings("ignore:quantized_decomposed")
def test_gradients(pool, sweep):
    def is_wanted(case):
        is_half = any(x.dtype in (torch.float16, torch.bfloat16) for x in case.inputs)
        return not is_half and samples.find_leaves(case)

    picked = pick(pool, sweep, seed=3, wanted=is_wanted)
    picked += filter(is_wanted, extra_cases())
    cases.check(picked, joint=True)
    print(f"\ngradients of {len(picked)} samples")


def test_the_backward_of_rms_norm_which_eager_has_only_for_gpus():
    torch.manual_seed(0)
    grad, x, weight = torch.randn(3, 5), torch.randn(3, 5), torch.randn(5)
    given = {"grad": grad, "x": x, "rstd": x.square().mean(1, True).rsqrt(), "weight": weight}
    nodes = [{"name": n, "op": "placeholder", "type": cases.type_text(t)} for n, t in given.items()]
    args = [{"node": name} for name in given]
    args = [*args[:2], [5], *args[2:], [True, True]]
    nodes.append({"name": "both", "op": "call_function", "target": RMS_BACKWARD, "args": args})
    for i in range(2):
        item = {"target": "operator.getitem", "args": [{"node": "both"}, i]}
        nodes.append({"name": f"d{i}", "op": "call_function", **item})
    nodes.append({"name": "output", "op": "output", "args": [{"node": "d0"}, {"node": "d1"}]})

    _, backward = torch.func.vjp(lambda x, w: torch.rms_norm(x, [5], w, 0.0), x, weight)
    actual = compile_document({"version": 1, "nodes": nodes})(*given.values())
    torch.testing.assert_close(actual, list(backward(grad)))
