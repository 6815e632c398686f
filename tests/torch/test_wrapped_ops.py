"""Printed graphs with ordered, mutating and nested calls give eager's answers, or an error."""

import subprocess

import pytest
import torch
import torch._dynamo.testing
from runner import Failure, compile_text
from safetensors.torch import load_file, save_file
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op

logged = []


@torch.library.custom_op("wrapped::bump", mutates_args={"x"})
def bump(x: torch.Tensor, by: float) -> None:
    x.add_(by)


@torch.library.custom_op("wrapped::log", mutates_args=())
def log(x: torch.Tensor) -> None:
    logged.append(x.tolist())


@torch.library.custom_op("wrapped::both", mutates_args=())
def both(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    logged.append("both")
    return x + 1, x + 2


log.register_fake(lambda _x: None)
both.register_fake(lambda x: (torch.empty_like(x), torch.empty_like(x)))
for op in (torch.ops.wrapped.log.default, torch.ops.wrapped.both.default):
    _register_effectful_op(op, _EffectType.ORDERED)


class Effects(torch.nn.Module):
    def forward(self, x):
        a, b = both(x * 2)
        log(a)
        bump(a[1:], 10.0)
        log(a)
        return a * b


@pytest.fixture(scope="module")
def exported():
    return torch.export.export(Effects(), (torch.ones(3),))


def test_effects_happen_once_and_in_order(exported):
    program = compile_text(str(exported.run_decompositions({})))
    logged.clear()
    _token, result = program(torch.empty(0), torch.arange(3.0))
    assert logged == ["both", [1, 3, 5], [1, 13, 15]]
    torch.testing.assert_close(result, Effects()(torch.arange(3.0)))


def test_a_write_that_the_graph_does_not_show_is_an_error(exported):
    with pytest.raises(Failure, match=r"wrapped\.bump\.default\): it changed an argument"):
        compile_text(str(exported))(torch.arange(3.0))


def test_a_view_that_the_graph_does_not_show_is_an_error():
    text = """def forward(self, x: "f32[3]"):
        same: "f32[3]" = torch.ops.viewing.same.default(x)
        add_ = torch.ops.aten.add_.Tensor(same, 1)
        return (add_,)"""
    with torch.library._scoped_library("viewing", "DEF") as library:
        library.define("same(Tensor(a) x) -> Tensor(a)")
        library.impl("same", torch.detach, "CPU")
        with pytest.raises(Failure, match="it is a view of an argument"):
            compile_text(text)(torch.arange(3.0))


@torch.compiler.nested_compile_region
def layer(x):
    return x.sin() * torch.tensor([1.0, 2.0, 3.0])


def layers(x):
    return layer(layer(x)) + torch.tensor([4.0, 5.0, 6.0])


def test_a_nested_graph_has_its_own_constants(build_dir, tmp_path):
    backend, x = torch._dynamo.testing.AotEagerAndRecordGraphs(), torch.randn(3)
    expected = torch.compile(layers, backend=backend, fullgraph=True)(x)
    module = backend.fw_graphs[0]
    text = module.print_readable(print_output=False)
    assert "invoke_subgraph" in text

    inputs = {
        "arg0_1": x,
        "_tensor_constant0": module._tensor_constant0,
        "repeated_subgraph0._tensor_constant0": module.repeated_subgraph0._tensor_constant0,
    }
    save_file(inputs, tmp_path / "in")
    command = [build_dir / "bin/compilectl", "run", "-", "-i", "in", "-o", "out"]
    subprocess.run(command, input=text, text=True, cwd=tmp_path, check=True)
    torch.testing.assert_close(load_file(tmp_path / "out")["0"], expected)


class Untracked(torch.nn.Module):
    def forward(self, x):
        a, b, c = x * 3, x + 4, x - 5
        a.detach()[1:].mul_(2)
        with torch.no_grad():
            b.clamp_(max=4.5)
            scale = (x * 2).add_(1)
        d = c.detach()
        d.add_(x.sin())
        c.add_(x * 7)
        return a * a + b * b * scale + c * c + d * d


def test_gradients_ignore_the_writes_that_autograd_does_not_see():
    x, tangent = torch.tensor([-1.0, 0.25, 2.0], requires_grad=True), torch.tensor([1.0, 2.0, 3.0])
    program = compile_text(str(torch.export.export(Untracked(), (x.detach(),))), "--joint")
    y = Untracked()(x)
    expected = [y.detach(), *torch.autograd.grad(y, x, tangent)]
    torch.testing.assert_close(program(x.detach(), tangent), expected)
