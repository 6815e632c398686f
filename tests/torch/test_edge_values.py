"""Zeros of both signs, subnormals, extremes, infinities and NaN, in every combination.

Eager has a vector and a scalar path, which differ on some of these. Each of our elements must be
what one of them gives, down to the sign of a zero.
"""

import itertools
import math

import cases
import op_table
import pytest
import torch
import torch.nn.functional as F
from runner import compile_document
from samples import UNTAGGED, find_leaves, runs

aten = torch.ops.aten


def edges(dtype):
    info = torch.finfo(dtype)
    magnitudes = [0, info.tiny / 4, info.tiny, 0.5, 1, 2, 3, 100, info.max, math.inf]
    return torch.tensor([*magnitudes, *(-float(x) for x in magnitudes), math.nan], dtype=dtype)


def pointwise_ops():
    """Each with the number of its operands."""
    for target, row in op_table.rows().items():
        if row["twin"] or row["host"] or not target.startswith("aten."):
            continue
        op = getattr(getattr(aten, target.split(".")[1]), target.split(".")[2])
        required = [str(x.type) for x in op._schema.arguments if not x.has_default_value()]
        is_pointwise = torch.Tag.pointwise in op.tags or op.overloadpacket.__name__ in UNTAGGED
        if is_pointwise and set(required) == {"Tensor"}:
            yield target, op, len(required)
    yield "gelu tanh", lambda x: F.gelu(x, approximate="tanh"), 1
    yield "gelu_backward tanh", lambda g, x: aten.gelu_backward(g, x, approximate="tanh"), 2
    for mode in ("floor", "trunc"):
        yield f"div {mode}", lambda x, y, mode=mode: torch.div(x, y, rounding_mode=mode), 2
    for op in (torch.add, torch.sub):
        yield f"{op.__name__} alpha", lambda x, y, op=op: op(x, y, alpha=2), 2
    yield "clamp by tensors", torch.clamp, 3
    for bounds in ({"min": 0}, {"max": 1}, {"min": -1, "max": 1}, {"min": 1, "max": 1}):
        yield f"clamp {bounds}", lambda x, bounds=bounds: x.clamp(**bounds), 1
    yield "clamp_min 0", lambda x: x.clamp_min(0), 1
    yield "clamp_max 0", lambda x: x.clamp_max(0), 1
    yield "threshold", lambda x: F.threshold(x, 0.5, 2), 1
    for number in (0, -1, 2, 3, -2, 0.5, -0.5, 1.5):
        yield f"pow {number}", lambda x, number=number: x**number, 1
    for op, number in itertools.product((torch.add, torch.sub, torch.mul, torch.rsub), (0, 1, -1)):
        yield f"{op.__name__} {number}", lambda x, op=op, number=number: op(x, number), 1


REDUCTIONS = ["sum", "nansum", "mean", "prod", "cumsum", "cumprod", "logsumexp"]
REDUCTIONS += ["softmax", "log_softmax", "argmax", "argmin", "any", "all"]


def pointwise_cases(dtype):
    for name, op, count in pointwise_ops():
        grids = torch.meshgrid(*[edges(dtype)] * count, indexing="ij")
        yield cases.Case(name, op, [grid.flatten().clone() for grid in grids])


def reduction_cases(dtype):
    values = torch.tensor([x for x in edges(dtype) if not 100 < abs(x) < math.inf])  # none overflow
    rows = [values[:, None].clone(), torch.cartesian_prod(values, values), values.repeat(37, 1).t()]
    for name in REDUCTIONS:
        for x in [*rows, torch.tensor(-0.0, dtype=dtype)]:
            op = getattr(torch, name)
            yield cases.Case(f"{name} {list(x.shape)}", lambda x, op=op: op(x, -1), [x])


def spread(x):
    """With gaps between its elements, which sends eager down its scalar path."""
    return torch.stack([x, x], -1)[..., 0]


def agrees(ours, eagers):
    if not eagers.is_floating_point():
        return ours == eagers
    rtol, atol = cases.tolerances(eagers.dtype)
    close = torch.isclose(ours, eagers, 4 * rtol, atol, equal_nan=True)  # huge terms may cancel
    return close & ((ours != 0) | (eagers != 0) | (ours.signbit() == eagers.signbit()))


def differences(trace, ours):
    case, vector = trace.case, trace.expected[0]
    scalar = case.function(*map(spread, case.inputs))
    wrong = ~(agrees(ours, vector) | agrees(ours, scalar))
    for at in wrong.nonzero()[:6].tolist():
        given = [x[at[0]].flatten()[:2].tolist() if at else x for x in case.inputs]
        results = [x[tuple(at)].item() for x in (ours, vector, scalar)]
        yield f"{case.name} of {given} ({wrong.sum()}): {results[0]}, not {results[1:]}"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("family", [pointwise_cases, reduction_cases])
def test_each_element_is_one_of_eagers(family, dtype):
    found = filter(runs, family(dtype))
    traces = [cases.Trace(case, f"case{i}", joint=False) for i, case in enumerate(found)]
    results = compile_document(cases.document_of(traces))(*(x for t in traces for x in t.inputs))
    faults = [line for pair in zip(traces, results, strict=True) for line in differences(*pair)]
    assert not faults, "\n".join(faults)


def test_gradients_at_kinks_and_ties():
    values = torch.tensor([0, 0.5, 1, 3, 6, -0.5, -1, -3], dtype=torch.float64)
    found = [
        cases.Case(
            f"{name}.", op, [x.clone() for x in torch.meshgrid(*[values] * count, indexing="ij")]
        )
        for name, op, count in pointwise_ops()
        if "backward" not in name
    ]
    cases.check(list(filter(find_leaves, filter(runs, found))), joint=True)


@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16])
def test_the_default_dtype_decides_what_integers_become(default):
    def function(n):
        made = [torch.full([2], 0.1), torch.zeros(2), torch.arange(0.5, 3), torch.linspace(0, 1, 3)]
        return [n / 3, n * 0.1, n < 16777216.5, n.sin(), n.logsumexp(0), torch.eye(2), *made]

    n = torch.tensor([1, 2, 16777217])
    torch.set_default_dtype(default)
    try:
        trace = cases.Trace(cases.Case("", function, [n]), "node", joint=False)
    finally:
        torch.set_default_dtype(torch.float32)
    document = cases.document_of([trace]) | {"default_dtype": str(default).removeprefix("torch.")}
    torch.testing.assert_close(compile_document(document)(n), trace.expected)
