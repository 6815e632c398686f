"""Models and kernels through the drop-in, on a real GPU."""

import json

import fresh_process
import pytest
import torch
import triton
import triton.language as tl
from harness import ctl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def stored(prefix):
    """How many Triton kernels of such a name the daemon holds."""
    entries = json.loads(ctl("cache", "list", "--json"))["entries"]
    return sum(each["kind"] == "triton" and each["label"].startswith(prefix) for each in entries)


def train_a_step(options):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0, activation="gelu")
    model = torch.nn.Sequential(layer, torch.nn.Linear(128, 50), torch.nn.LogSoftmax(-1)).cuda()
    x = torch.randn(64, 8, 128, device="cuda")

    def step(function):
        output = function(x)
        return output, torch.autograd.grad(output.square().mean(), list(model.parameters()))

    ours = step(torch.compile(model, options=options))
    torch.testing.assert_close(ours, step(model), atol=1e-3, rtol=1e-3)
    assert fresh_process.child_processes() == []


@pytest.mark.parametrize("options", [{}, {"max_autotune": True}, {"cpp_wrapper": True}], ids=str)
def test_ranks_train(options):
    ctl("cache", "clear")
    for rank in [fresh_process.start(train_a_step, options) for _ in range(2)]:
        rank.result()
    assert stored("triton_") > 0


@triton.jit
def double(source, target, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(target + offsets, 2 * tl.load(source + offsets))


def call_double(x):
    y = torch.empty_like(x)
    double[(1,)](x, y, BLOCK=128)
    return y


def launch(is_compiled):
    x = torch.randn(128, device="cuda")
    function = torch.compile(call_double, fullgraph=True) if is_compiled else call_double
    torch.testing.assert_close(function(x), 2 * x)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_users_kernel_is_stored_once(is_compiled):
    ctl("cache", "clear")
    for _ in range(2):
        fresh_process.run(launch, is_compiled)
        assert stored("double") == 1
