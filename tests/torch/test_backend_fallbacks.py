"""What the backend leaves to PyTorch is right, counted and explained."""

import functools

import compiled
import pytest
import torch
from beside_eager import check, compile_strictly
from torch.autograd import forward_ad
from torch.fx.traceback import annotate

pytestmark = pytest.mark.usefixtures("fresh_backend")


@torch.library.custom_op("backend_test::double_and_clear", mutates_args=["spare"])
def double_and_clear(x: torch.Tensor, spare: torch.Tensor) -> torch.Tensor:
    doubled = double(x)
    spare.zero_()
    return doubled


double_and_clear.register_fake(lambda x, spare: torch.empty_like(x))

LIBRARY = torch.library.Library("backend_test", "FRAGMENT")
LIBRARY.define("tail(Tensor x) -> Tensor")
LIBRARY.impl("tail", lambda x: x[1:], "CompositeExplicitAutograd")


@torch.library.custom_op("backend_test::double", mutates_args=[])
def double(x: torch.Tensor) -> torch.Tensor:
    if x.isnan().any():
        raise KeyError("a NaN")
    return x * 2


double.register_fake(torch.empty_like)

CYCLE = []
CYCLE.append(CYCLE)


def unsupported(x):
    with torch.autocast("cpu"):
        product = x @ x
    return torch.ops.aten.nanmedian(x), product


def custom(x):
    return double_and_clear(x + 1, x[0]) + x


def changes_a_view(x):
    return torch.ops.backend_test.tail(x).add_(1) * x[0]


def branches(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x + 1,)) * 2


def conjugates(x):
    return torch.fft.fft(x).conj().imag + 1


def cyclic(x):
    return x.sin() + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (unsupported, "no code is generated for aten.nanmedian"),
        (custom, "backend_test.double_and_clear.default runs in Python"),
        (changes_a_view, "backend_test.tail returns a view of its argument"),
        (branches, "cond runs in Python"),
        (conjugates, "lazily conjugated"),
        (cyclic, "annotation loop contains itself"),
    ],
)
def test_each_reason_has_one_line_and_a_counter(function, reason, caplog):
    x = torch.randn(4, 4)
    with (
        torch.fx.traceback.preserve_node_meta(),
        annotate({"loop": CYCLE if function is cyclic else 0}),
    ):
        for _ in range(2):
            torch.compiler.reset()
            check(function, x, run=compile_strictly(function, strict=False))
        ((said, count),) = compiled.fallbacks().items()
        lines = [record.getMessage() for record in caplog.records if record.name == "compiled"]
        assert reason in said
        assert (count, lines) == (2, [f"compiled: falling back: {said}"])
        with pytest.raises(Exception, match=f"strict, but .*{reason}"):
            compile_strictly(function)(x)


@pytest.mark.parametrize("function", [custom, double])
def test_a_custom_op_raises_its_own_exception(function):
    with pytest.raises(KeyError, match="a NaN"):
        compile_strictly(lambda x: function(x + 1), strict=False)(torch.full((2, 2), torch.nan))


def leniently(function):
    return compile_strictly(function, strict=False)


def has_reason(text):
    return [text in reason for reason in compiled.fallbacks()] == [True]


def test_a_batch_of_gradients_has_no_storage():
    def gradients(function):
        x = torch.arange(3.0, requires_grad=True)
        return torch.autograd.grad(function(x), x, torch.eye(3), is_grads_batched=True)

    torch.testing.assert_close(gradients(leniently(lambda x: x.sin())), gradients(torch.sin))
    assert has_reason("no plain value")


def test_tangents_pass_through():
    run = leniently(lambda x: x.sin())
    run(torch.zeros(2))
    with forward_ad.dual_level():
        output = run(forward_ad.make_dual(torch.zeros(2), torch.ones(2)))
        assert forward_ad.unpack_dual(output).tangent.tolist() == [1, 1]
    assert has_reason("forward-mode")


def test_an_input_gets_other_storage():
    def function(x, source):
        return torch.ops.aten.set_.source_Tensor(x, source * 2) + 1

    x = torch.zeros(3)
    assert leniently(function)(x, torch.ones(3)).tolist() == [3] * 3
    assert x.tolist() == [2] * 3
    assert has_reason("storage or sizes")


def test_a_storage_is_given_memory_for_a_while():
    def function(x, values):
        x.untyped_storage().resize_(12)
        doubled = x.copy_(values) * 2
        x.untyped_storage().resize_(0)
        return doubled

    x = torch.empty(3)
    x.untyped_storage().resize_(0)
    assert leniently(function)(x, torch.ones(3)).tolist() == [2] * 3
    assert has_reason("resizes a storage")


def test_a_tensor_in_onednns_layout():
    def function(x):
        return x.to_mkldnn().relu().to_dense() + 1

    run = compile_strictly(function, strict=False, fullgraph=False)
    check(function, torch.randn(3, 3), run=run)


def test_a_result_that_is_none_where_the_fake_has_a_tensor():
    def function(x, packed, bias, weight):
        heads = x, x, x, 4, 2, packed, bias, weight, bias[:4]
        results = torch._native_multi_head_attention(*heads, need_weights=False)
        return results, torch.rand(2)  # a draw rules out running the graph again

    inputs = torch.randn(2, 3, 4), torch.randn(12, 4), torch.randn(12), torch.randn(4, 4)
    check(function, *inputs, run=leniently(function))


def test_what_aotautograd_cannot_trace():
    @torch.compiler.allow_in_graph
    def untraceable(x):
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FUNCTIONAL):
            raise NotImplementedError("no functional form")
        return x + 1

    assert leniently(lambda x: untraceable(x))(torch.zeros(1)).item() == 1
    assert has_reason("NotImplementedError: no functional form")


def pinned_ones(x):
    return torch.ones(x.shape, pin_memory=True)


unseen_pinned_ones = torch.compiler.allow_in_graph(lambda x: pinned_ones(x))


@pytest.mark.parametrize("function", [pinned_ones, lambda x: unseen_pinned_ones(x)])
def test_pinned_memory_is_asked_of_pytorch(function):
    def outcome(function):
        try:
            return function(torch.ones(2)).is_pinned()
        except RuntimeError as error:
            return type(error)

    assert outcome(leniently(function)) == outcome(function)
    assert has_reason("pinned")


def test_deterministic_mode_fills_empty_tensors():
    torch.use_deterministic_algorithms(True)
    try:
        assert leniently(lambda x: x.new_empty(2) + x)(torch.ones(2)).isnan().all()
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_setting_that_dynamo_does_not_guard_changes():
    def attend(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    run, x = leniently(attend), torch.randn(2, 3, 2, 8).transpose(1, 2)
    check(attend, x, run=run)
    assert not compiled.fallbacks()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        check(attend, x, run=run)
    assert has_reason("choice of kernels")


def test_an_op_gets_another_kernel_after_tracing():
    run, x = leniently(lambda x: x.sinh()), torch.randn(3)
    run(x)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("sinh", torch.cos, "CPU")
        assert torch.equal(run(x), x.cos())
    torch.testing.assert_close(run(x), x.sinh())
    assert list(compiled.fallbacks().values()) == [1]


def test_a_convolution_ignores_the_precision_of_products(request):
    def function(x, weight):
        return torch.conv2d(x, weight)

    setting = torch.backends.mkldnn.matmul
    request.addfinalizer(
        functools.partial(setattr, setting, "fp32_precision", setting.fp32_precision)
    )
    inputs = torch.randn(2, 64, 16, 16), torch.randn(64, 64, 1, 1)
    expected = function(*inputs)
    setting.fp32_precision = "bf16"
    torch.testing.assert_close(compile_strictly(function)(*inputs), expected, rtol=1e-4, atol=1e-4)


def test_a_selector_that_matches_nothing_is_reported(caplog):
    def function(x):
        with annotate({"phase": 1}):
            return x.sin()

    compile_strictly(function, only=["phase=1", "phaze"])(torch.ones(2))
    (line,) = [record.getMessage() for record in caplog.records if record.name == "compiled"]
    assert "only='phaze' has matched no node; the graph's keys are: phase" in line


@torch.library.custom_op("backend_test::misstates", mutates_args=[])
def misstates(x: torch.Tensor, from_data: bool) -> torch.Tensor:
    return x.clone()


@misstates.register_fake
def _(x, from_data):
    context = torch.library.get_ctx()
    return x.new_empty([context.new_dynamic_size() if from_data else size for size in x.shape])


@pytest.mark.parametrize("from_data", [False, True])
def test_a_fake_that_misstates_its_strides(from_data):
    def function(x, total):
        result = misstates(x + total.add_(1), from_data)
        return result, result * 2, torch.rand(2)

    run = leniently(function)
    check(function, torch.randn(2, 3, 4), torch.ones(()), run=run)
    assert not any("strides" in reason for reason in compiled.fallbacks())
    for _ in range(2):
        check(function, torch.randn(3, 2, 4).transpose(0, 1), torch.ones(()), run=run)
    assert [n for reason, n in compiled.fallbacks().items() if "strides" in reason] == [2]
