"""Attention and its gradients against eager, at sizes that end in the middle of every tile."""

import dataclasses
import functools
import math

import cases
import pytest
import torch
import torch.nn.functional as f
from cases import Case
from runner import Failure, compile_document

aten = torch.ops.aten
FUSED = aten._scaled_dot_product_flash_attention_for_cpu.default
FUSED_BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward.default


def heads(batch, count, length, width, dtype=torch.float32):
    return torch.randn(batch, length, count, width, dtype=dtype).transpose(1, 2)


def operands(queries, keys, width=24, groups=(4, 2), dtype=torch.float32):
    key, value = (heads(2, groups[1], keys, width, dtype) for _ in range(2))
    return [heads(2, groups[0], queries, width, dtype), key.contiguous(), value]


def case(name, inputs, **settings):
    attend = functools.partial(f.scaled_dot_product_attention, **{"enable_gqa": True, **settings})
    return Case(name, attend, inputs)


def cases_of(queries, keys, dtype, width):
    name, inputs = f"{queries}x{keys} {dtype}", operands(queries, keys, width, dtype=dtype)
    seen = torch.rand(2, 1, queries, keys) > 0.3
    seen[1, 0, 0] = False
    seen[0, 0, -1, :-1] = False
    yield case(name, inputs)
    yield case(f"{name}, causal", inputs, is_causal=True, scale=0.3)
    yield case(f"{name}, bool mask", [*inputs, seen])
    yield case(f"{name}, padding", [*inputs, seen[:, :, :1].expand(-1, -1, queries, -1)])
    yield case(f"{name}, bias", [*inputs, torch.randn(4, keys, queries, dtype=dtype).mT])


def all_cases(dtypes):
    sizes = [(1, 203, 64), (3, 17, 7), (8, 70, 88), (9, 1, 16), (131, 203, 24), (70, 33, 80)]
    for i, dtype in enumerate(dtypes):
        for queries, keys, width in sizes if i == 0 else [sizes[2], sizes[4]]:
            found = list(cases_of(queries, keys, dtype, width))
            yield from found if i == 0 else found[1:3]


def other_shapes():
    q, k, v = operands(13, 21, groups=(4, 4))
    least = torch.finfo(torch.float32).min
    plain = {"enable_gqa": False}
    yield case("matrices", [q[0, 0], k[0, 0], v[0, 0], torch.randn(13, 21)], **plain)
    yield case("three dimensions", [q[0], k[0], v[0]], **plain)
    yield case("broadcast", [q.expand(3, -1, -1, -1, -1), k[:1], v[:, :1]], **plain)
    yield case("narrow values", [q, k, v[:, :2, :, :5]])
    yield case("one for each query", [q, k, v, torch.randn(13, 1)])
    yield case("strided rows", [x[..., ::2] for x in (q, k, v)])
    yield case("finite mask", [q, k, v, torch.full([1, 21], least).triu(9)])
    yield case("large scores", [q * 30, k, v])

    def repeated(q, k, v):
        k, v = (x[:, :, None].expand(-1, -1, 2, -1, -1).reshape(2, 4, 21, 24) for x in (k, v))
        return f.scaled_dot_product_attention(q, k, v)

    def filled(fill, q, k, v):
        return f.scaled_dot_product_attention(q, k, v, torch.full([13, 21], fill))

    for fill in (True, False, 0.0, 2.0):
        yield Case(f"a mask of {fill}", functools.partial(filled, fill), [q, k, v])
    yield Case("repeated heads", repeated, operands(13, 21))


def test_results():
    dtypes = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
    assert cases.check([*all_cases(dtypes), *other_shapes()]) == []


def test_gradients():
    dtypes = [torch.float32, torch.bfloat16, torch.float64]
    cases.check([*all_cases(dtypes), *other_shapes()], joint=True)


def test_the_fused_ops_with_static_and_symbolic_sizes():
    def both_ways(grad, q, k, v, mask):
        out, log_total = FUSED(q, k, v, 0.0, True, attn_mask=mask)
        gradients = FUSED_BACKWARD(grad, q, k, v, out, log_total, 0.0, True, attn_mask=mask)
        return out, log_total, *gradients, FUSED(q, k, v, attn_mask=mask)[0]

    static = []
    for queries in (5, 67):
        q, k, v = (x.contiguous() for x in operands(queries, 99))
        mask = torch.randn(queries, 99).index_fill(0, torch.tensor([3]), -math.inf)
        static.append(Case(f"{queries} queries", both_ways, [torch.randn_like(q), q, k, v, mask]))
    symbolic = [dataclasses.replace(each, symbolic=True) for each in static]
    assert cases.check(static + symbolic) == []


def test_empty_tensors_and_values_that_are_not_finite():
    found = [case(f"{n}", operands(*n)) for n in ((0, 5), (3, 0), (20, 0))]
    for queries in (2, 40):
        q, k, v = operands(queries, 130)
        q[0, 1, 1, 3] = k[1, 0, 100, 0] = v[0, 1, 7, 2] = math.nan
        found.append(case(f"NaN with {queries} queries", [q, k, v]))
    cases.check([dataclasses.replace(each, checks_strides=False) for each in found])


def test_dropout_is_left_to_the_host():
    inputs = operands(5, 7)
    trace = cases.Trace(case("", inputs, dropout_p=1.0), "node", joint=False)
    trace.recorder.calls[0]["type"] = cases.type_text(trace.expected[0])
    program = compile_document(cases.document_of([trace]))
    assert not program(*inputs)[0].any()
    assert program.host_ops == ["aten.scaled_dot_product_attention.default"]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("f32[2, 3, 7, 24]", "must divide"),
        ("f32[2, 2, 7, 20]", "the key has sizes"),
        ("f32[2, 2, 6, 24]", "the value has sizes"),
        ("f64[2, 2, 7, 24]", "the key is f64"),
    ],
)
def test_operands_that_do_not_fit(key, message):
    inputs = operands(5, 7)
    with pytest.raises(Failure, match=message):
        cases.compile_function(case("", inputs).function, *inputs, types=["f32[2, 4, 5, 24]", key])


def test_results_do_not_depend_on_the_number_of_threads():
    def both_ways(q, k, v):
        out, log_total = FUSED(q, k, v, 0.0, True)
        gradients = FUSED_BACKWARD(q, q, k, v, out, log_total, 0.0, True)
        return out, *gradients, FUSED(q[:, :, :3], k, v)[0]

    inputs = operands(200, 900, 64, groups=(9, 3))
    program, threads = cases.compile_function(both_ways, *inputs), torch.get_num_threads()
    try:
        runs = [(torch.set_num_threads(count), program(*inputs))[1] for count in (1, 2, 7)]
    finally:
        torch.set_num_threads(threads)
    for run in runs[1:]:
        torch.testing.assert_close(run, runs[0], rtol=0, atol=0)
