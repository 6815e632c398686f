"""Products with weights of 8 and 4 bits, in the forms that quantizers leave in graphs."""

import itertools

import cases
import compiled
import pytest
import torch
from cases import Case
from compiled import _int4
from runner import Failure, compile_document

aten = torch.ops.aten
each_target = pytest.mark.parametrize("target", cases.targets())
FLOATS = [torch.float32, torch.bfloat16, torch.float16]


def integers(low, high, *shape, dtype=torch.int8):
    return torch.randint(low, high, shape).to(dtype)


def in_either_order(matrix, transposed):
    return matrix.t().contiguous().t() if transposed else matrix


@each_target
def test_bytes_multiply_exactly(target):
    def samples():
        sizes = [(1, 70, 576), (3, 5, 7), (7, 130, 67), (17, 64, 64), (100, 33, 1603)]
        for (m, n, k), transposed in itertools.product(sizes, [False, True]):
            a, b = integers(-128, 128, m, k), integers(-128, 128, k, n)
            a[0], b[:, 0] = -128, -128
            b = in_either_order(b, transposed)
            yield Case(f"{m} {n} {k}", torch._int_mm, [a, b], symbolic=m == 7)
            if transposed:
                yield Case(f"unsigned {m} {n} {k}", torch._int_mm, [a.view(torch.uint8) | 1, b])

    assert not cases.check(list(samples()), target)


@each_target
def test_int8_weights(target):
    def converted(x, levels, scales):
        return torch.mm(x, levels.t().to(x.dtype)) * scales

    def samples():
        for (m, n, k), dtype in zip([(1, 70, 208), (7, 33, 80), (40, 65, 48)], FLOATS, strict=True):
            x, levels = integers(-2, 3, m, k, dtype=dtype), integers(-128, 128, n, k)
            scales = 2.0 ** integers(-3, 3, n, dtype=dtype)
            yield Case(f"packed {m}", aten._weight_int8pack_mm, [x, levels, scales])
            for transposed in (False, True):
                inputs = [x.bfloat16(), in_either_order(levels, transposed), scales]
                yield Case(f"converted {m} {transposed}", converted, inputs)

    assert not cases.check(list(samples()), target)


def dequantized(x, levels, scales, zero_points=None):
    """As torchao has it. Half as many levels as the depth are packed in pairs."""
    if levels.shape[1] < x.shape[1]:
        levels, zero_points = torch.stack([levels & 15, levels >> 4], -1), 8
    groups = levels.view(*scales.shape[:2], -1).to(x.dtype)
    if zero_points is not None:
        groups = groups - (zero_points.to(x.dtype) if torch.is_tensor(zero_points) else zero_points)
    return x @ (groups * scales).view(len(scales), -1).to(x.dtype).t()


def grouped_inputs(m, n, k, group, dtype, scale_type=torch.float32):
    """Each row of x picks one weight from each column, so a weight's rounding shows."""
    x = torch.nn.functional.one_hot(torch.randint(k, (m,)), k).to(dtype)
    scales = torch.randn(n, k // group, 1).to(scale_type)
    return [x, integers(-128, 128, n, k), scales, integers(-128, 128, n, k // group, 1)]


@pytest.mark.parametrize("target", cases.targets())
def test_weights_with_a_scale_and_zero_point_for_each_group(target):
    half = torch.float16 if target == cases.BEST_TARGET else torch.bfloat16
    x, levels, scales, zero_points = grouped_inputs(3, 37, 192, 96, torch.bfloat16, torch.bfloat16)
    samples = [
        [x, levels, scales, zero_points],
        [x, levels, scales],
        [x, levels[:, :96].view(torch.uint8).clone(), scales],
        [x, levels, scales, zero_points * scales],  # which kernels leave to be computed first
        grouped_inputs(1, 70, 64, 8, torch.bfloat16),  # as they do these short groups
        grouped_inputs(100, 70, 1024, 32, torch.bfloat16),
        grouped_inputs(7, 16, 48, 16, torch.float32),
        grouped_inputs(16, 9, 128, 128, half),
    ]
    traces = [
        cases.Trace(Case("", dequantized, inputs), f"case{i}", joint=False)
        for i, inputs in enumerate(samples)
    ]
    program = compile_document(cases.document_of(traces), "--target", target)
    actual = program(*(each for trace in traces for each in trace.inputs))
    torch.testing.assert_close(actual, [trace.expected[0] for trace in traces], rtol=0, atol=0)


@pytest.mark.parametrize("freeze", [False, True])
def test_grouped_weights_are_not_written_out(freeze):
    x, *weights = grouped_inputs(2, 256, 512, 64, torch.bfloat16)
    weights = [torch.nn.Parameter(each, requires_grad=False) for each in weights]
    options = {"strict": True, "freeze": freeze}
    function = torch.compile(
        lambda x: dequantized(x, *weights), backend="compiled", options=options
    )
    with torch.no_grad():
        function(x)
        with compiled.record() as steps:
            torch.testing.assert_close(function(x), dequantized(x, *weights))
    assert sum(step["bytes"] for step in steps) < 1.5 * weights[0].nbytes


def int4_inputs(m, n, k, group, dtype):
    """With scales that keep every sum exact."""
    packed = aten._convert_weight_to_int4pack_for_cpu(integers(0, 16, n, k, dtype=torch.int32), 1)
    return [
        integers(-2, 3, m, k, dtype=dtype),
        packed,
        integers(-4, 5, k // group, n, 2).to(dtype) / 4,
    ]


def int4_product(x, packed, pairs):
    return aten._weight_int4pack_mm_for_cpu(x, packed, x.shape[1] // len(pairs), pairs)


def compile_int4(inputs, target=cases.BEST_TARGET, **fields):
    trace = cases.Trace(Case("", int4_product, inputs), "node", joint=False)
    return compile_document(cases.document_of([trace]) | fields, "--target", target)


def repacked(levels, block):
    halves = levels.view(-1, 2, block // 2, levels.shape[1]).transpose(2, 3)
    return (halves[:, 0] | halves[:, 1] << 4).reshape(len(levels), -1)


@each_target
@pytest.mark.parametrize("block", [32, 64])
def test_int4_weights_in_either_layout(block, target):
    sizes = [(7, 64, 96, 32), (1, 192, 192, 64), (110, 128, 512, 256), (17, 64, 160, 32)]
    traces, inputs = [], []
    for (m, n, k, group), dtype in zip(sizes, itertools.cycle(FLOATS)):
        x, _, pairs = int4_inputs(m, n, k, group, dtype)
        levels = integers(0, 16, n, k, dtype=torch.uint8)
        packed = aten._convert_weight_to_int4pack_for_cpu(levels.int(), 1)
        traces.append(cases.Trace(Case("", int4_product, [x, packed, pairs]), f"m{m}", joint=False))
        inputs += [x, repacked(levels, block), pairs]
    program = compile_document(
        cases.document_of(traces) | {"int4_block": block}, "--target", target
    )
    expected = [trace.expected[0] for trace in traces]
    torch.testing.assert_close(program(*inputs), expected, rtol=0, atol=0)
    assert not program.host_ops


@pytest.mark.skipif(not _int4.block(), reason="PyTorch packs the weights in another layout")
def test_an_infinity_spreads_through_int4_weights_as_in_eager():
    inputs = int4_inputs(2, 128, 64, 32, torch.bfloat16)
    inputs[0][1, 40] = torch.inf
    actual = compile_int4(inputs, int4_block=_int4.block())(*inputs)[0]
    torch.testing.assert_close(actual, int4_product(*inputs), rtol=0, atol=0, equal_nan=True)


def test_int4_weights_of_unknown_layout_go_to_the_host():
    for columns, fields in [(64, {}), (80, {"int4_block": 64})]:
        inputs = int4_inputs(2, columns, 64, 32, torch.float32)
        program = compile_int4(inputs, **fields)
        torch.testing.assert_close(program(*inputs), [int4_product(*inputs)])
        assert len(program.host_ops) == 1
    with pytest.raises(Failure, match="must be 32 or 64"):
        compile_int4(inputs, int4_block=16)


def test_the_backend_tells_the_layout_of_int4_weights():
    function = torch.compile(int4_product, backend="compiled", options={"strict": True})
    for rows in (3, 5, 40):
        inputs = int4_inputs(rows, 128, 128, 64, torch.bfloat16)
        function(*inputs)
        with compiled.record() as steps:
            torch.testing.assert_close(function(*inputs), int4_product(*inputs), rtol=0, atol=0)
        has_vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        assert all(step["name"].startswith("fused") for step in steps) == has_vectors
