"""A cached trace is taken only where tracing again would give the same."""

import functools

import compiled
import pytest
import torch
from beside_eager import check, compile_strictly
from harness import ctl
from torch.nn import functional as f
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import checkpoint

pytestmark = pytest.mark.usefixtures("fresh_backend")

FACTOR = [2]


def hits():
    return torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"]


def start_again(function, *inputs, **options):
    """As in a new process. Says whether the trace came from the cache."""
    torch.compiler.reset()
    before = hits()
    check(function, *inputs, run=compile_strictly(function, **options))
    return hits() > before


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rate: f.dropout(x * rate, rate),
        lambda x, rate: f.avg_pool1d(f.interpolate(x[None] + rate, scale_factor=1 / rate), 1),
        lambda x, rate: f.cross_entropy(x - rate, torch.arange(3), label_smoothing=rate),
    ],
)
def test_a_float_that_tracing_fixed(function):
    x = torch.randn(3, 4)
    for rates in ((0.125, 0.25, 0.5), (0.5, 0.25, 0.75)):
        torch.compiler.reset()
        run = compile_strictly(function)
        for rate in rates:
            check(lambda x, r=rate: function(x, r), x, run=lambda x, r=rate, run=run: run(x, r))


def test_a_float_that_stays_an_input_is_cached():
    before, x = hits(), torch.randn(5)
    for scale in (0.5, 1.5):
        torch.compiler.reset()
        run = compile_strictly(lambda x, scale: x * scale, dynamic=True)
        torch.testing.assert_close(run(x, scale), x * scale)
    assert hits() == before + 1


@torch.compiler.allow_in_graph
def unseen(x):
    return x * FACTOR[0]


@torch.compiler.allow_in_graph
@functools.wraps(f.relu)
def disguised(x):
    return x * FACTOR[0]


class Nesting(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.sin()

    @staticmethod
    def backward(_, gradient):
        return unseen(gradient)


def checkpointed(x):
    return checkpoint.checkpoint(lambda x: unseen(x).sin(), x, use_reentrant=False)


@pytest.mark.parametrize(
    "function",
    [lambda x: unseen(x), lambda x: disguised(x), lambda x: Nesting.apply(x), checkpointed],
)
def test_code_that_dynamo_does_not_read(function):
    marked = {"unsafe_marked_cacheable_functions": {f"{__name__}.unseen": "always"}}
    with (
        torch._inductor.config.patch(marked),
        torch._functorch.config.patch(autograd_cache_allow_custom_autograd_functions=True),
    ):
        for FACTOR[0] in (2, 3):
            assert not start_again(function, torch.randn(4, requires_grad=True))


@pytest.mark.parametrize(
    "patch",
    [
        lambda x, dim: x * FACTOR[0],
        functools.partialmethod(lambda x, factors, dim: x * factors[0], FACTOR),
        torch.Tensor.cumsum,
    ],
)
def test_a_method_that_one_of_pytorchs_functions_calls_is_patched(patch, monkeypatch):
    def function(x):
        return f.softmin(x, 0)

    x = torch.randn(4)
    assert [start_again(function, x) for _ in range(2)] == [False, True]
    monkeypatch.setattr(torch.Tensor, "softmax", patch, raising=False)
    for FACTOR[0] in (2, 3):
        start_again(function, x)


def test_a_default_that_the_graph_does_not_spell_out(monkeypatch):
    for slope in (0.25, 0.5):
        monkeypatch.setattr(f.leaky_relu, "__defaults__", (slope, False))
        start_again(lambda x: f.leaky_relu(x), -torch.ones(3))


def test_an_input_is_no_longer_a_leaf():
    def function(x):
        with torch.no_grad():
            x.mul_(2)
        return x.sin()

    def hits_for(x):
        torch.compiler.reset()
        before = hits()
        compile_strictly(function)(x)
        return hits() - before

    leaf = torch.ones(3, requires_grad=True)
    assert [hits_for(x) for x in (leaf, leaf * 1, leaf)] == [0, 0, 1]


def test_an_op_gets_another_kernel():
    def function(x):
        return x.sinh() + 1

    start_again(function, torch.randn(4))
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("sinh", torch.cos, "CPU")
        assert not start_again(function, torch.randn(4), strict=False)
    assert compiled.fallbacks() == {"aten.sinh.default runs in Python": 1}


def test_a_setting_that_an_op_reads():
    def function(x):
        return f.scaled_dot_product_attention(x, x, x)

    x = torch.randn(2, 3, 2, 8).transpose(1, 2)
    assert [start_again(function, x) for _ in range(2)] == [False, True]
    with sdpa_kernel(SDPBackend.MATH):
        assert not start_again(function, x)


def test_checkpoints_and_optimizers_are_cached():
    def function(x):
        return checkpoint.checkpoint(lambda x: x.sin().cos(), x, use_reentrant=False)

    x = torch.randn(4, requires_grad=True)
    assert [start_again(function, x) for _ in range(2)] == [False, True]
    before, x.grad = hits(), torch.ones(4)
    for _ in range(2):
        torch.compiler.reset()
        torch.compile(torch.optim.AdamW([x]).step, backend="compiled")()
    assert hits() == before + 1


def test_pytorchs_switch_turns_every_cache_off():
    def function(x):
        return x.sin() * 0.4375

    def counts():
        counters = compiled.status()["counters"]
        return [counters.get(name, 0) for name in ("hits", "stage_hits", "stores", "uncached")]

    start_again(function, torch.randn(7))
    *reuse, uncached = counts()
    with torch.compiler.config.patch(force_disable_caches=True):
        assert not start_again(function, torch.randn(7))
    assert counts() == [*reuse, uncached + 1]


def test_why_compares_a_graph_with_that_of_its_own_function():
    def first(x):
        return x.cos() * 0.3125

    def second(x):
        return x.sum(0) * 0.3125

    for function, size in ((first, 5), (second, 5), (first, 6)):
        start_again(function, torch.randn(size))
    assert "it changed since" in ctl("why", "test_backend_traces.py:first inference")
    assert "it is new" in ctl("why", "test_backend_traces.py:second inference")


class Settings:
    factor = 2.0

    def scale(self, x):
        return x * self.factor


SETTINGS = Settings()


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setitem(globals(), "FACTOR", [5]),
        lambda patch: patch.setattr(Settings, "factor", 5.0),
        lambda patch: patch.setitem(vars(SETTINGS), "factor", 5.0),
        lambda patch: patch.setattr(Settings, "scale", lambda _, x: -x),
    ],
)
def test_what_a_function_under_allow_in_graph_reads_changes(change, monkeypatch):
    hidden = torch.compiler.allow_in_graph(lambda x: SETTINGS.scale(unseen(x)))
    run, x = compile_strictly(lambda x: hidden(x), strict=False), torch.randn(3)
    check(hidden, x, run=run)
    assert not compiled.fallbacks()
    change(monkeypatch)
    check(hidden, x, run=run)
    assert ["allow_in_graph" in reason for reason in compiled.fallbacks()] == [True]
