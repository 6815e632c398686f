"""Where eager's result is right for very large, very small or nearly equal elements, so is ours."""

import cases
import pytest
import samples
import torch
import torch.nn.functional as F
from extra_samples import all_samples
from runner import compile_document
from torch.utils._pytree import tree_leaves, tree_map_only

FAMILIES = ("sum", "mean", "prod", "var", "std", "norm", "softmax", "loss", "dist", "dot", "trace")
FAMILIES += ("avg_pool", "embedding_bag")


def in_turn(x, even, odd):
    return torch.where(torch.arange(x.numel()).view(x.shape) % 2 == 0, even, odd)


ELEMENTS = {
    "huge": lambda x: x * 10 * torch.finfo(x.dtype).max ** 0.5,
    "near the limit": lambda x: (x.abs().clamp(max=2) + 1) * (0.3 * torch.finfo(x.dtype).max),
    "tiny": lambda x: x * 1e-30,
    "equal": lambda x: torch.full_like(x, -1000.1),
    "equal and huge": lambda x: torch.full(x.shape, 2.0**126),
    "huge and tiny in turn": lambda x: in_turn(x, 2.0**100, 2.0**-100),
}

LAYERS = {
    "std of rows": lambda x: x.std(-1),
    "std of columns": lambda x: x.std(0),
    "std of all": torch.std,
    "std_mean": lambda x: torch.std_mean(x, -1),
    "var_mean": lambda x: torch.var_mean(x, (0, 1), correction=0),
    "prod": lambda x: x.prod(-1),
    "norm of single elements": lambda x: torch.linalg.vector_norm(x[..., :1], dim=-1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "group_norm": lambda x: F.group_norm(x, 2),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "batch_norm of a transpose": lambda x: F.batch_norm(x.mT, None, None, training=True),
}


def layer_cases(dtype):
    for name, function in LAYERS.items():
        for shape, symbolic in (([3, 4, 6], False), ([40, 6, 50], True)):
            x = torch.randn(shape, dtype=dtype)
            yield cases.Case(f"{name} {shape}", function, [x], symbolic=symbolic)


def opinfo_cases(sweep, dtype):
    def converted(x):
        return x.to(dtype) if x.is_floating_point() else x

    for target, each in all_samples(sweep).items():
        if target == "aten.vdot.default":
            continue  # it is `dot`, and its one sample cancels, which is no matter of range
        if any(word in target for word in FAMILIES) and "backward" not in target:
            plain = [x for x in each if x.inputs and x.inputs[0].dtype == torch.float32]
            for sample in sorted(plain, key=lambda x: -x.inputs[0].numel())[:sweep]:
                case = sample.changed(**tree_map_only(torch.Tensor, converted, sample.arguments))
                if samples.runs(case):
                    yield case


def errors(values, truths):
    """Each relative to the largest element, since the absolute tolerance would hide underflow."""
    for value, truth in zip(values, truths, strict=True):
        if truth.is_floating_point() and truth.numel() and (size := truth.abs().max()).isfinite():
            yield (value.double() - truth).abs().max() / (size if size > 0 else 1)


def faults_of(found, tolerance):
    traces = [cases.Trace(case, f"case{i}", joint=False) for i, case in enumerate(found)]
    program = compile_document(cases.document_of(traces))
    for kind, change in ELEMENTS.items():
        given = [cases.twin_of(trace.inputs) for trace in traces]
        for inputs in given:
            inputs[0].copy_(change(inputs[0]))
        results = iter(program(*(x for inputs in given for x in cases.twin_of(inputs))))
        for trace, inputs in zip(traces, given, strict=True):
            ours = [next(results) for _ in trace.outputs]
            if "attention" in trace.case.name and not inputs[0].isfinite().all():
                continue  # eager gives zeros for NaN scores, if there are fewer keys than lanes
            eagers, truths = (
                tree_leaves(trace.case.function(*cases.twin_of(inputs, dtype)))
                for dtype in (None, torch.float64)
            )
            for our, eager in zip(errors(ours, truths), errors(eagers, truths), strict=True):
                if eager <= tolerance and not our <= 2 * tolerance:
                    yield f"{trace.case.name}, {kind}: the error is {our:.2g}, eager's {eager:.2g}"


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 2e-3)])
def test_opinfo_samples(sweep, dtype, tolerance):
    faults = list(faults_of(list(opinfo_cases(sweep, dtype)), tolerance))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
def test_statistics_and_layers(dtype, tolerance):
    faults = list(faults_of(list(layer_cases(dtype)), tolerance))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_spread_of_nearly_equal_elements(dtype):
    def spreads(x):
        return x.var(1), x.std(0), x[:, :1].expand(x.shape).std(1) == 0

    x = torch.randn(5, 777, dtype=dtype) + 1e6
    torch.testing.assert_close(cases.compile_function(spreads, x)(x), list(spreads(x)))


def test_a_short_sum_whose_terms_cancel_in_turn():
    x = in_turn(torch.empty(2, 4), 3e38, -3e38)
    assert cases.compile_function(lambda x: x.sum(1), x)(x)[0].tolist() == x.sum(1).tolist()
