"""What `torch.compile(backend="compiled")` promises of a call."""

import functools
import gc
import itertools
import multiprocessing
import sys
import threading
import weakref

import compiled
import pytest
import torch
from beside_eager import backpropagate, check, compile_strictly
from compiled import _client, _dropin
from torch.nn import functional as f

pytestmark = pytest.mark.usefixtures("fresh_backend")


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def test_outputs_have_eagers_strides_and_aliasing():
    def function(x, image):
        y = x.t().sin()
        return y, y[1:], y, x[:, 1], image * 2, x.sum(0).expand(3, -1), None, 7

    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    check(function, torch.randn(5, 6)[1:, ::2], image)
    check(function, leaf(4, 3), image)


def test_weights_may_lie_at_any_address():
    """As they do when a safetensors file is mapped."""
    weight = torch.frombuffer(bytearray(4 * 40 * 33 + 1), dtype=torch.float32, offset=1)
    weight = weight.view(40, 33).normal_()

    def function(x, weight):
        return (x @ weight + weight[1]).tanh()

    x = torch.randn(3, 40)
    torch.testing.assert_close(compile_strictly(function)(x, weight), function(x, weight))


def test_outputs_are_ordinary_tensors():
    output = compile_strictly(lambda x: x + 1)(torch.zeros(4))
    assert output.resize_(1000)[:4].tolist() == [1] * 4


def test_changed_and_aliased_inputs():
    def function(a, b):
        a.mul_(2)
        b[0] += 1
        return a.sum() + b.sum(), a

    base = torch.randn(4, 6)
    for inputs in ((base, torch.randn(3)), (base, base), (base[:3], base[1:])):
        torch.compiler.reset()
        check(function, *inputs)


def test_interleaved_inputs_that_change_fall_back():
    def function(a, b):
        return a.add_(b) * 2

    run = compile_strictly(function, strict=False)
    run(torch.zeros(4, 2)[:, 0], torch.zeros(4, 2)[:, 1])
    check(function, *torch.randn(4, 2).unbind(1), run=run)
    assert ["overlap" in reason for reason in compiled.fallbacks()] == [True]


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize(
    ("traced", "given"), [((0, 4), (0, 1)), ((0, 1), (0, 2)), ((0, 1), (1, 2)), ((0, 1), (0, 4))]
)
def test_inputs_that_overlap_otherwise_than_when_traced(traced, given, needs_gradient):
    def function(a, b):
        return a.add_(1) * b

    def call(run, first, second):
        base = torch.arange(8.0, requires_grad=needs_gradient) * 1
        return run(base[first : first + 4], base[second : second + 4]), base

    run = compile_strictly(function, strict=False)
    torch.testing.assert_close(call(run, *traced), call(function, *traced))
    assert compiled.fallbacks() == {}
    torch.testing.assert_close(call(run, *given), call(function, *given))

    torch.compiler.reset()  # as in a new process, only AOTAutograd's cache is left
    torch.testing.assert_close(call(compile_strictly(function), *given), call(function, *given))


def test_an_input_may_move_beside_two_that_overlap():
    def function(a, b, c):
        return a.add_(1) * b + c

    def call(run, third):
        base = torch.arange(16.0)
        return run(base[:4], base[1:5], base[third : third + 4]), base

    run = compile_strictly(function, strict=False)
    for third in (8, 12):
        torch.testing.assert_close(call(run, third), call(function, third))


def test_changed_inputs_that_overlap_without_being_views():
    x = torch.ones(4)
    run = compile_strictly(lambda a, b: a.add_(1) * b, strict=False)
    assert run(x[:2], x.detach()[:2]).tolist() == [4, 4]
    assert ["no views of one" in reason for reason in compiled.fallbacks()] == [True]


def test_changed_slices_of_one_storage_may_move():
    run, cache = compile_strictly(lambda a, b: (a.add_(1), b.add_(2))), torch.zeros(3, 2, 4)
    for layer in cache:
        run(*layer)
    assert cache.sum((0, 2)).tolist() == [12, 24]


def test_a_gradient_that_is_lazily_negated_or_zeroed():
    run = compile_strictly(lambda x: x * 2)
    for lazy in (torch._neg_view(torch.ones(3)), torch._efficientzerotensor(3)):
        x = leaf(3)
        run(x).backward(lazy)
        torch.testing.assert_close(x.grad, lazy.clone() * 2)


def test_complex_inputs_leave_only_their_ops_to_pytorch():
    def function(x, angles):
        return torch.view_as_real(torch.view_as_complex(x.sin()) * angles).tanh()

    run, angles = compile_strictly(function, strict=False), torch.randn(4, dtype=torch.cfloat)
    check(function, leaf(3, 4, 2), angles, run=run)
    assert all(reason.startswith("no code is generated") for reason in compiled.fallbacks())
    x = torch.randn(3, 4, 2)
    torch.testing.assert_close(run(x, angles.conj()), function(x, angles.conj()))


def test_a_retained_graph_runs_backward_again():
    x = leaf(5)
    for _ in ("traced", "cached"):
        torch.compiler.reset()
        loss = compile_strictly(lambda x: (x * 2).sin().sum())(x)
        for retain in (True, False):
            (gradient,) = torch.autograd.grad(loss, x, retain_graph=retain)
            torch.testing.assert_close(gradient, 2 * (x * 2).cos())


def test_changing_a_saved_input_or_output_is_an_error():
    run = compile_strictly(lambda x, weight: f.linear(x, weight).exp())
    for changes_weight in (True, False):
        weight = leaf(3, 3)
        output = run(leaf(2, 3), weight)
        (weight if changes_weight else output).detach().add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            output.sum().backward()


def test_as_strided_counts_from_the_start_of_the_storage():
    def function(x):
        return x.as_strided((2, 2), (1, 2), 3) + 1

    run, base = compile_strictly(function, strict=False), torch.arange(12.0)
    check(function, base[:8], run=run)
    assert compiled.fallbacks() == {}
    check(function, base[2:10], run=run)


@pytest.mark.parametrize(("starts", "offset"), [((0, 2), 3), ((2, 0), 3), ((0, 2), 6)])
def test_the_gradient_of_as_strided_follows_an_input_that_moves(starts, offset):
    def function(x):
        return x.as_strided((2, 2), (1, 2), offset).sin()

    run, base = compile_strictly(function, strict=False), leaf(12)
    for start in starts:
        ours, eagers = (each(base[start : start + 8]).sum() for each in (run, function))
        torch.testing.assert_close(*(torch.autograd.grad(each, base) for each in (ours, eagers)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_as_strided_reads_past_the_end_of_an_input(dynamic):
    def function(x):
        return x.as_strided((2, x.shape[0]), (3, 1)).sin()

    x, run = torch.arange(12.0)[:4], compile_strictly(function, strict=False, dynamic=dynamic)
    torch.testing.assert_close(run(x), function(x))
    assert compiled.fallbacks() == {"as_strided_past_an_input runs in Python": 1}


def test_one_graph_serves_all_sizes():
    def function(x, weight):
        hidden = f.gelu(x @ weight).flatten()[1:]
        return hidden.softmax(0) * x.shape[0], x.shape[0] * 2

    run = compile_strictly(function, dynamic=True)
    check(function, leaf(5, 7), leaf(7, 3), run=run)
    with torch.compiler.set_stance("fail_on_recompile"):
        check(function, leaf(33, 9), leaf(9, 17), run=run)


def test_sizes_and_numbers_from_data():
    def function(x):
        return x[x > 0].exp().sum() * x.max().item()

    settings = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}
    with torch._dynamo.config.patch(settings):
        check(function, leaf(4, 9))


def test_a_float_argument_that_changes():
    run, x = compile_strictly(lambda x, scale: x * scale + 1), torch.randn(5)
    for scale in (0.5, 1.5, 2.5):
        torch.testing.assert_close(run(x, scale), x * scale + 1)


def test_the_default_dtype_is_followed_and_keyed():
    def function(x):
        return x / 3, x.sqrt(), x > 2**24 + 0.5, torch.full((2,), 0.1)

    for dtype in (torch.float64, torch.float32):
        torch.set_default_dtype(dtype)
        try:
            check(function, torch.tensor([7, 2**24 + 1]))
        finally:
            torch.set_default_dtype(torch.float32)


def test_graph_breaks():
    def function(x):
        y = x.sin()
        return y.cos() if y.sum() > 0 else y.exp()

    check(function, leaf(6), run=compile_strictly(function, fullgraph=False))


def test_autocast_inside_and_outside():
    def plain(x, weight):
        return f.linear(x, weight).relu().float().softmax(-1)

    tolerances = {"rtol": 0.05, "atol": 0.02}
    check(torch.autocast("cpu")(plain), leaf(4, 8), leaf(5, 8), **tolerances)
    run, x, weight = compile_strictly(f.linear), torch.randn(4, 8), torch.randn(5, 8)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype):
            torch.testing.assert_close(run(x, weight), f.linear(x, weight))


def test_checkpointing_recomputes():
    def function(x, weight):
        def block(x):
            return (x @ weight).tanh() @ weight

        return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)

    with compiled.record() as steps:
        check(function, leaf(4, 4), leaf(4, 4))
    nodes = {(s["graph"], node["name"], node["target"]) for s in steps for node in s["nodes"]}
    assert [target for *_, target in nodes].count("aten.mm.default") == 2 + 1 + 4


@pytest.mark.parametrize("dynamic", [False, True])
def test_checkpointing_draws_the_same_numbers_again(dynamic):
    def function(x, weight):
        def block(x):
            return f.dropout(f.dropout(x @ weight).tanh()[1:], 0.25).sin()

        for _ in range(2):
            x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)
        return x

    inputs = leaf(6, 4), leaf(4, 4)
    for _ in ("traced", "cached"):
        torch.compiler.reset()
        check(function, *inputs, run=compile_strictly(function, dynamic=dynamic))


def test_dropout_draws_eagers_mask_in_every_layout():
    def function(x):
        return [f.dropout(each, 0.3) for each in (x, x.t(), x[:, ::2], x[0].expand(3, -1))]

    check(function, torch.randn(9, 14))


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_unused_draws_still_advance_the_generator(needs_gradient):
    def function(x):
        torch.rand(5), f.dropout(f.dropout(x.sin()))
        return x * torch.rand_like(x)

    def and_next_draw(run):
        torch.manual_seed(0)
        output = run(torch.ones(3, requires_grad=needs_gradient))
        backpropagate([output])
        return output, torch.rand(1)

    torch.testing.assert_close(and_next_draw(compile_strictly(function)), and_next_draw(function))


def test_an_lstm_trains_on_plain_data():
    def function(x, *weights):
        state = [torch.zeros(1, 3, 5)] * 2
        return torch.lstm(x, state, weights, False, 1, 0.0, True, False, False)[0].sum(0)

    check(function, torch.randn(2, 3, 4), leaf(20, 4), leaf(20, 5))


def test_large_products_in_every_layout():
    def function(x, weight, bias):
        return (
            f.linear(x, weight, bias),
            x @ weight.t().contiguous(),
            x[:, ::2] @ weight[:, ::2].t(),
        )

    check(function, leaf(200, 160), leaf(144, 160), leaf(144), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("transposes", [*itertools.product([False, True], repeat=2)])
def test_products_at_the_edges_of_tiles_and_panels(transposes):
    """Small integers make every sum exact, in any order."""

    def matrices(rows, columns, transposed):
        shape = (2, columns, rows) if transposed else (2, rows, columns)
        values = torch.randint(-3, 4, shape).float()
        return values.mT if transposed else values

    run = compile_strictly(torch.bmm, dynamic=True)
    sizes = [(rows, 769, 700 + rows * 9) for rows in range(3, 9)]
    sizes += [(37, 193, 150), (36, 383, 81), (385, 384, 17), (1201, 15, 65), (100, 6001, 3)]
    for rows, depth, columns in sizes:
        a, b = map(matrices, (rows, depth), (depth, columns), transposes)
        assert torch.equal(run(a, b), a @ b)


def test_large_batched_products_in_every_layout():
    def function(a, b):
        return a @ b, b.mT @ a.mT, a[:, ::2] @ b, a[:1].expand(8, -1, -1) @ b, a @ b[..., 1:]

    check(function, leaf(8, 130, 67), leaf(8, 67, 71), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("dtype", "key_heads", "tolerance"), [(torch.float32, 4, 1e-5), (torch.bfloat16, 2, 0.04)]
)
def test_attention_is_generated(dtype, key_heads, tolerance):
    def function(query, key, value, mask):
        attend = functools.partial(f.scaled_dot_product_attention, enable_gqa=True)
        return (
            attend(query, key, value, is_causal=True),
            attend(query.contiguous(), key, value, mask, scale=0.3),
        )

    def heads(length, count):
        return torch.randn(2, length, count, 24, dtype=dtype).transpose(1, 2).requires_grad_()

    mask = torch.rand(2, 1, 67, 71) > 0.3
    mask[1, 0, 5] = False
    inputs = heads(67, 4), heads(71, key_heads), heads(71, key_heads), mask
    with compiled.record() as steps:
        check(function, *inputs, rtol=tolerance, atol=tolerance)
    names = [step["name"] for step in steps]
    assert any("fused_scaled_dot_product" in name for name in names)
    assert not [name for name in names if name.startswith("aten.")]


@pytest.mark.parametrize(("side", "dynamic"), [(1, False), (3, True), (24, False)])
def test_pointwise_convolutions(side, dynamic):
    def function(x, weight, bias):
        hidden = f.conv2d(x, weight, bias).tanh()
        return f.conv2d(hidden, weight.transpose(0, 1)), f.conv2d(x, weight, stride=2)

    inputs = leaf(2, 40, side, side), leaf(56, 40, 1, 1), leaf(56)
    check(function, *inputs, run=compile_strictly(function, dynamic=dynamic), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("last", range(3))
def test_the_gradients_of_a_pointwise_convolution_have_eagers_strides(last):
    def function(*operands):
        settings = None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [True, True, False]
        return torch.ops.aten.convolution_backward(*operands, *settings)[:2]

    operands = [torch.randn(2, 5, 3, 3), torch.randn(2, 4, 3, 3), torch.randn(5, 4, 1, 1)]
    operands[last] = operands[last].to(memory_format=torch.channels_last)
    check(function, *operands)


def test_a_convolution_with_symbolic_stride_and_padding():
    def function(x, weight):
        return f.conv2d(x, weight, stride=x.shape[2] // 3, padding=weight.shape[2] // 2)

    run = compile_strictly(function, dynamic=True)
    check(function, leaf(2, 4, 6, 6), leaf(3, 4, 5, 5), run=run, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dynamic", [False, True])
def test_layouts_round_convolutions_do_not_show(dynamic):
    def function(x, weight):
        first = f.conv2d(x, weight, padding=1)
        second = f.conv2d(first.relu(), weight, padding=1) + x
        strided = second.sin().as_strided((4, 4), (7, 1))
        return first, first[1], f.dropout(second).flatten(1), strided * 2

    run = compile_strictly(function, dynamic=dynamic)
    check(function, leaf(2, 4, 6, 6), leaf(4, 4, 3, 3), run=run, rtol=1e-4, atol=1e-3)


def test_layouts_do_not_show_with_symbolic_sizes():
    def function(x, weight):
        return f.interpolate(f.conv2d(x, weight), scale_factor=2.0)

    inputs = torch.randn(2, 3, 8, 8), torch.randn(4, 3, 3, 3)
    check(function, *inputs, run=compile_strictly(function, dynamic=True))


def test_a_residual_block_that_mixes_layouts():
    def function(x, wide, narrow):
        def normalize(y):
            return f.batch_norm(y, None, None, training=True)

        main, skip = f.conv2d(x, wide, stride=2, padding=1), f.conv2d(x, narrow, stride=2)
        return (normalize(main) + normalize(skip)).tanh().mean((2, 3))

    inputs = leaf(4, 16, 8, 8), leaf(512, 16, 3, 3), leaf(512, 16, 1, 1)
    check(function, *inputs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_saved_images_keep_the_compilers_layout(dynamic, tmp_path):
    def function(x, weight):
        hidden = f.conv2d(x, weight, padding=1).tanh()
        return f.conv2d(hidden, weight, stride=2), hidden.flatten(1).sum(1)

    def strides_saved_by(run):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            run(*inputs)
        return {each.stride() for each in saved if each.shape == inputs[0].shape}

    inputs = leaf(2, 4, 6, 5), leaf(4, 4, 3, 3)
    run = compile_strictly(function, dynamic=dynamic, save=str(tmp_path))
    check(function, *inputs, run=run, rtol=1e-4, atol=1e-3)
    assert (120, 1, 20, 4) in strides_saved_by(run)
    (backward,) = tmp_path.glob("backward_*.json")
    assert ", 1, 1*(" in backward.read_text(), "no input is channels-last"


def test_host_ops_run_without_python():
    def function(x, weight, image):
        y = torch.addmm(x, x, weight, beta=0.5, alpha=2).sin()
        pooled = f.max_pool2d(f.conv2d(image, image), 1)
        unpacked = torch.ops.quantized.embedding_bag_byte_unpack(packed)  # a custom op in C++
        return (
            unpacked,
            y.kthvalue(2).indices,
            pooled,
            torch.rand(3, dtype=torch.float64),
            y[None] @ y[None],
        )

    inputs = torch.randn(4, 4), torch.randn(4, 4), torch.randn(2, 2, 3, 3)
    packed = torch.ops.quantized.embedding_bag_byte_prepack(torch.randn(2, 4))
    run, called = compile_strictly(function, strict=False), []
    check(function, *inputs, run=run)
    sys.setprofile(lambda frame, event, _: called.append(frame.f_code.co_filename))
    run(*inputs)
    sys.setprofile(None)
    assert not [name for name in called if name.endswith("torch/_ops.py")]


def test_products_and_convolutions_that_are_left_to_pytorch():
    def function(x, image):
        with torch.fx.traceback.annotate({"part": "fast"}):
            y = x.sin()
        products = torch.addmm(x, y, x, beta=0.5), y @ x, y[None] @ x[None]
        return *products, f.conv2d(image, image, padding=1)

    run = compile_strictly(function, only=["part=fast"])
    with compiled.record() as steps:
        check(function, leaf(4, 4), leaf(2, 2, 3, 3), run=run)
    names = {"addmm", "mm", "bmm", "convolution", "convolution_backward"}
    assert {f"aten.{name}.default" for name in names} <= {step["name"] for step in steps}


def test_errors_are_raised_and_name_their_line():
    run = compile_strictly(lambda x, index: x[index] + 1)
    with pytest.raises(IndexError, match=r"test_backend\.py:\d+") as caught:
        run(torch.zeros(3), torch.tensor([3]))
    assert isinstance(caught.value, compiled.Error)
    assert run(torch.zeros(3), torch.tensor([2])).tolist() == [1]
    run = compile_strictly(lambda x, index: x.put(index, x[:1]), strict=False)
    with pytest.raises(IndexError, match="out of range"):
        run(torch.zeros(3), torch.tensor([3]))


def test_a_call_keeps_no_tensor():
    x = leaf(8)
    output = compile_strictly(lambda x: x.kthvalue(2).values.sin())(x)
    output.sum().backward()
    references = [weakref.ref(each.untyped_storage()) for each in (x, x.grad, output)]
    del x, output
    torch.compiler.reset()
    gc.collect()
    assert [each() for each in references] == [None] * 3


def test_a_call_lets_other_threads_run():
    """With no switch ever forced, only a call that gives up the lock lets the thread in."""
    run, x = compile_strictly(lambda x: x.sin().sum()), torch.randn(1 << 20)
    run(x)
    go, seen = threading.Event(), []
    thread = threading.Thread(target=lambda: seen.append(go.wait() and run(x)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.set()
        assert any(run(x) is None or seen for _ in range(100_000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()
    assert seen == [run(x)]


def _compile_in_child(inherited, x, expected):
    torch.set_num_threads(1)  # as ATen itself needs after a fork
    torch.testing.assert_close(inherited(x), expected)
    torch.testing.assert_close(compile_strictly(lambda x: x.exp() + 0)(x), expected)


def test_a_forked_child_runs_and_compiles():
    run, x = compile_strictly(lambda x: x.exp()), torch.randn(1 << 18)
    context = multiprocessing.get_context("fork")
    child = context.Process(target=_compile_in_child, args=(run, x, run(x)), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_without_a_daemon_the_result_still_comes(monkeypatch, tmp_path):
    def function(x, weight):
        return f.conv2d(x, weight).flatten(1).clamp(max=float("inf")).double()

    monkeypatch.setenv("COMPILED_SOCKET", str(tmp_path / "none"))
    monkeypatch.setenv("COMPILED_AUTOSTART", "0")
    monkeypatch.setattr(_client, "shared", _client.connect)
    inputs = leaf(2, 3, 5, 5), leaf(4, 3, 2, 2)
    check(function, *inputs, run=compile_strictly(function, strict=False))
    assert list(compiled.fallbacks().values()) == [2]
    with pytest.raises(compiled.FallbackError, match="not compiled"):
        compile_strictly(function)(*inputs)


def test_other_devices_go_to_inductor_with_the_drop_in(monkeypatch):
    enabled, counters = [], torch._dynamo.utils.counters
    monkeypatch.setattr(_dropin, "enable", lambda: enabled.append(True))
    counters.clear()
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        output = compile_strictly(lambda x: x.t())(torch.empty(2, 3, device="meta"))
    assert output.shape == (3, 2)
    assert enabled
    assert counters["inductor"]


@pytest.mark.parametrize("options", [{"stricter": True}, {"strict": "no"}, {"only": 3}])
def test_bad_options_are_named(options):
    with pytest.raises(Exception, match=f"option '?{next(iter(options))}"):
        compile_strictly(lambda x: x + 1, **options)(torch.ones(2))
