"""Gradients that single samples against autograd cannot check: through host ops and no_grad, and
where autograd itself is wrong."""

import json
import subprocess

import cases
import pytest
import runner
import torch
from harness import BUILD
from runner import compile_document, compile_text

aten = torch.ops.aten


def document_of(function, *inputs):
    trace = cases.Trace(cases.Case("", function, list(inputs)), "node", joint=False)
    return cases.document_of([trace])


def finite_differences(function, inputs, tangent):
    """Exact but for rounding, since the functions here are linear in each input."""
    gradients = [torch.zeros_like(x) for x in inputs]
    for position, gradient in enumerate(gradients):
        for element in range(gradient.numel()):
            moved = [x.clone() for x in inputs]
            moved[position].view(-1)[element] += 1
            gradient.view(-1)[element] = ((function(*moved) - function(*inputs)) * tangent).sum()
    return gradients


@pytest.mark.parametrize("place", [([2, 2], [4, 1], 1), ([2, 3], [1, 2], 5), ([3], [5], None)])
def test_as_strided_scatter_matches_finite_differences(place):
    def function(base, source):
        return torch.as_strided_scatter(base, source, *place)

    base, source, tangent = (torch.randn(shape).double() for shape in ([3, 4], place[0], [3, 4]))
    program = compile_document(document_of(function, base, source), "--joint")
    expected = finite_differences(function, [base, source], tangent)
    torch.testing.assert_close(program(base, source, tangent)[1:], expected)


def test_convolutions_match_autograd():
    def convolution(*settings):
        return lambda x, weight, bias=None: aten.convolution(x, weight, bias, *settings)

    line, plane = torch.randn(2, 4, 9), torch.randn(2, 4, 6, 5)
    last = plane.contiguous(memory_format=torch.channels_last)
    calls = [
        (([2], [1], [1], False, [0], 1), line, torch.randn(3, 4, 3), torch.randn(3)),
        (([1, 2], [1, 0], [2, 1], False, [0, 0], 2), plane, torch.randn(6, 2, 2, 2)),
        (([1, 1], [1, 1], [1, 1], False, [0, 0], 1), last, torch.randn(3, 4, 3, 3), torch.randn(3)),
        (([2, 2], [1, 1], [1, 1], True, [1, 0], 2), plane, torch.randn(4, 3, 3, 3), torch.randn(6)),
    ]
    found = [cases.Case(str(how), convolution(*how), list(inputs)) for how, *inputs in calls]
    assert not cases.check(found, joint=True)


@pytest.mark.parametrize(("p", "train"), [(0.25, True), (0.25, None), (1.0, True), (0.5, False)])
def test_dropout_scales_the_gradient_as_it_scaled_the_input(p, train):
    def function(x):
        return aten.native_dropout(x, p, train)[0]

    x, tangent = torch.randn(5, 7), torch.randn(5, 7)
    program = compile_document(document_of(function, x), "--joint")
    torch.manual_seed(1)
    actual = program(x, tangent)
    torch.manual_seed(1)
    result = function(x)
    torch.testing.assert_close(actual, [result, tangent * (result / x)])


def test_all_to_all_sends_gradients_back_the_way_they_came(monkeypatch):
    """The host stands in for two ranks: rank 0's pieces have lengths 1 and 3, and it gets 1 and 2.
    What it keeps stays; what the other sends is -1 throughout."""

    def exchange(x, received, sent, _group):
        assert sum(sent) == len(x)
        return torch.cat([x[: sent[0]], x.new_full([received[1], 2], -1)])

    ops = {"all_to_all_single": exchange, "wait_tensor": torch.clone}
    monkeypatch.setattr(runner, "op_named", lambda target: ops[target.split(".")[1]])
    text = """def forward(self, x: "f32[4, 2]"):
        y = torch.ops.aten.mul.Tensor(x, 3)
        sent = torch.ops._c10d_functional.all_to_all_single.default(y, [1, 2], [1, 3], '0')
        got = torch.ops._c10d_functional.wait_tensor.default(sent)
        return (got,)"""
    tangent = torch.randn(3, 2)
    gradient = compile_text(text, "--joint")(torch.randn(4, 2), tangent)[1]
    torch.testing.assert_close(gradient, 3 * torch.cat([tangent[:1], torch.full([3, 2], -1)]))


class Unseen(torch.nn.Module):
    def forward(self, x, other):
        y, z = x * 2, x * 3
        with torch.no_grad():
            y[0].mul_(other[1])
            scale = other.exp()
        z.detach().narrow(1, 1, 2).copy_(other[:, :2])
        return (y + z) * scale * other


@pytest.mark.parametrize("route", [None, [], ["--json"], ["--functionalize"]], ids=str)
def test_what_autograd_does_not_see_survives_printing(route):
    x, other, tangent = torch.randn(3, 2, 3)
    x, other = x.clone(), other.clone()
    x[0, 0] = torch.inf
    text = str(torch.export.export(Unseen(), (x, other)))
    if route is not None:
        command = [BUILD / "bin/compilectl", "graph", "-", *route]
        text = subprocess.check_output(command, input=text, text=True)
    actual = compile_text(text, "--joint")(x, other, tangent)

    leaves = [x.requires_grad_(), other.requires_grad_()]
    result = Unseen()(*leaves)
    expected = [result, *torch.autograd.grad(result, leaves, tangent)]
    torch.testing.assert_close(actual, expected, equal_nan=True)


class IntoDetach(torch.nn.Module):
    def forward(self, x, other):
        y = x * 2
        seen = y.detach()
        seen[0] += other[1].sin()
        y.mul_(3)
        seen.unfold(1, 1, 2).sub_(other[:, :2, None])
        with torch.no_grad():
            alike = seen.view_as(other)
            seen += 1
        given = x.detach()
        given[1] += other[0]
        return seen.cos() + y + alike.detach(), given[1]


@pytest.mark.parametrize("steps", [0, 1, 2])
def test_what_is_written_into_a_detach_has_a_gradient_after_functionalizing(steps):
    x, other, tangents = torch.randn(2, 3), torch.randn(2, 3), [torch.randn(2, 3), torch.randn(3)]
    text = str(torch.export.export(IntoDetach(), (x.clone(), other)))
    for _ in range(steps):
        command = [BUILD / "bin/compilectl", "graph", "-", "--functionalize"]
        text = subprocess.check_output(command, input=text, text=True)
    actual = compile_text(text, "--joint")(x.clone(), other, *tangents)

    leaves = [x.requires_grad_(), other.requires_grad_()]
    results = IntoDetach()(*leaves)
    torch.testing.assert_close(actual, [*results, *torch.autograd.grad(results, leaves, tangents)])


CUTS = {
    "rows": lambda x, i: x[i],
    "from the end": lambda x, i: x[-1 - i],
    "one row": lambda x, _: x[3],
    "windows": lambda x, i: x.narrow(1, i - 12, 2),
    "steps": lambda x, i: x[:, 4 * i : 4 * i + 4 : 2],
    "tails": lambda x, i: x[2 * i :: 1 + i % 3],
    "both ways": lambda x, i: x.select(i % 2 - 2, i),
}


@pytest.mark.parametrize("symbolic", [False, True])
def test_many_cuts_of_one_tensor_match_autograd(symbolic):
    def function(x, cut):
        parts = [cut(x, i) for i in range(11)]
        return x.cos(), torch.cat([part.flatten() for part in parts[:4] + parts[5:]]).sin()

    found = [
        cases.Case(name, lambda x, cut=cut: function(x, cut), [torch.randn(12, 37).double()])
        for name, cut in CUTS.items()
    ]
    found.append(cases.Case("all", lambda x: sum(x[i] ** 2 for i in range(9)), [torch.randn(9)]))
    for case in found:
        case.symbolic = symbolic
    assert not cases.check(found, joint=True)


def test_many_cuts_are_put_in_place_once():
    document = document_of(lambda x: sum(x[i] for i in range(100)), torch.randn(100, 4))
    command = [BUILD / "bin/compilectl", "graph", "-", "--joint"]
    printed = subprocess.check_output(command, input=json.dumps(document), text=True)
    assert printed.count('"f32[100, 4]" =') <= 2, printed
