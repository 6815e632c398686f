"""Programs of views and writes give eager's outputs, changed inputs and aliasing."""

import contextlib
import itertools
import math
import random
import re
import subprocess

import cases
import pytest
import torch
from runner import Failure, compile_text
from safetensors.torch import load_file, save_file

# Name, sizes, strides and offset in one buffer.
LAYOUTS = [
    [("a", [4, 6], [6, 1], 0), ("b", [2, 3, 4], [12, 4, 1], 24)],
    [("a", [4, 6], [1, 4], 0), ("b", [4, 3], [6, 2], 24)],
    [("a", [4, 6], [6, 1], 0), ("b", [4, 6], [6, 1], 0)],
    [("a", [4, 4], [4, 1], 3), ("b", [3, 4], [1, 5], 0)],
]


def make_inputs(layout):
    memory = torch.arange(48.0)
    inputs = {name: memory.as_strided(*place) for name, *place in layout}
    if not overlap(layout):
        inputs["b"] = memory.clone().as_strided(*layout[1][1:])
    return inputs


def overlap(layout):
    return layout[1][3] < 24


def view_call(rng, x):
    dim = rng.randrange(x.ndim)
    size = x.shape[dim]
    start = rng.randrange(size)
    return rng.choice(
        [
            ("slice.Tensor", dim, start - size, None, rng.choice([1, 1, 2])),
            ("select.int", dim - x.ndim, start),
            ("narrow.default", dim, start, size - start),
            ("permute.default", rng.sample(range(-x.ndim, 0), x.ndim)),
            ("transpose.int", dim, 0),
            ("movedim.int", dim, 0),
            ("t.default",),
            ("view.default", [-1]),
            ("reshape.default", [2, -1]),
            ("flatten.using_ints",),
            ("unsqueeze.default", dim),
            ("squeeze.default",),
            ("expand.default", [rng.choice([1, 2]), *x.shape]),
            ("diagonal.default", rng.choice([-1, 0, 1])),
            ("unfold.default", dim, 2, 2),
            ("as_strided.default", [2], [2]),
            ("contiguous.default",),
            ("to.dtype", rng.choice([torch.float32, torch.float64])),
            ("detach.default",),
            ("split.Tensor", 2, dim),
            ("chunk.default", 2, dim),
            ("unbind.int", dim),
        ]
    )


class Program:
    """Runs each call eagerly as it writes it down."""

    def __init__(self, seed, layout):
        self.rng = random.Random(seed)
        self.values = make_inputs(layout)
        self.lines = []
        parameters = [f'{name}: "f32{sizes}{strides}"' for name, sizes, strides, _ in layout]
        if overlap(layout):
            self.lines.append(f"assume_alias(b, a, {layout[1][3] - layout[0][3]})")
        self.strided_inputs = layout != LAYOUTS[0]
        self.outputs = self.generate()
        self.lines.append(f"return ({', '.join(self.outputs)})")
        body = "".join(f"    {line}\n" for line in self.lines)
        self.text = f"def forward(self, {', '.join(parameters)}):\n{body}"

    def generate(self):
        for _ in range(14):
            self.step()
        return ["a", "b", *self.rng.sample(self.tensors(), 3)]

    def tensors(self):
        return [name for name, value in self.values.items() if torch.is_tensor(value)]

    def assign(self, expression):
        name = f"v{len(self.lines)}"
        self.values[name] = eval(expression, {"torch": torch}, self.values)
        self.lines.append(f"{name} = {expression}")
        if isinstance(self.values[name], list):
            return self.assign(f"{name}[{self.rng.randrange(len(self.values[name]))}]")
        return name

    def call(self, target, *arguments):
        return self.assign(f"torch.ops.aten.{target}({', '.join(map(str, arguments))})")

    def step(self):
        rng = self.rng
        name = rng.choice(self.tensors()[-4:] if rng.random() < 0.6 else self.tensors())
        x = self.values[name]
        kind = rng.random()
        if kind < 0.5 and x.ndim and x.numel():
            target, *arguments = view_call(rng, x)
            if target != "as_strided.default" or not self.strided_inputs:
                with contextlib.suppress(RuntimeError, IndexError):
                    self.call(target, name, *arguments)
        elif kind < 0.6:
            self.call("add.Tensor", name, 100)
        elif is_writable(x):
            self.write(name, x)

    def write(self, name, x):
        rng = self.rng
        sources = [
            other
            for other in self.tensors()
            if self.values[other].shape == x.shape and storage(self.values[other]) != storage(x)
        ]
        source = rng.choice(sources) if sources else self.call("flip.default", name, [0][: x.ndim])
        calls = [
            ("copy_.default", source),
            ("sub_.Tensor", source),
            ("add_.Tensor", 7),
            ("neg_.default",),
            ("fill_.Scalar", -len(self.lines)),
            ("clamp_.default", 3, 20),
            ("gt_.Scalar", 10),
            ("zero_.default",),
        ]
        target, *arguments = rng.choice(calls)
        self.call(target, name, *arguments)


class Chain(Program):
    """One long chain of views, with reads and writes anywhere along it."""

    def generate(self):
        rng = self.rng
        chain = ["a"]
        while len(chain) < 30:
            x = self.values[chain[-1]]
            target, *arguments = view_call(rng, x)
            if target == "as_strided.default" and self.strided_inputs:
                continue
            with contextlib.suppress(RuntimeError, IndexError):
                name = self.call(target, chain[-1], *arguments)
                view = self.values[name]
                kept = view.ndim in range(1, 6) and x.numel() * 0.6 < view.numel() < 100
                if kept and storage(view) == storage(x):
                    chain.append(name)
            name = rng.choice([chain[-1], rng.choice(chain), self.tensors()[-1]])
            if rng.random() < 0.3:
                self.call("add.Tensor", name, 100)
            elif is_writable(self.values[name]):
                self.write(name, self.values[name])
        return ["a", "b", chain[-1], *rng.sample(self.tensors(), 10)]


def is_writable(x):
    """Whether no two elements share their place in memory."""
    return torch.arange(2000).as_strided(x.shape, x.stride()).unique().numel() == x.numel()


def storage(tensor):
    return tensor.untyped_storage().data_ptr()


def aliasing(tensors):
    places = [storage(tensor) for tensor in tensors]
    return [places.index(place) for place in places]


@pytest.fixture
def compilectl(build_dir):
    def run(*arguments, text):
        command = [build_dir / "bin/compilectl", *arguments]
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{done.stderr}\n{text}"
        return done.stdout

    return run


def run_eagerly(printed, *inputs):
    names = {"torch": torch, "inf": math.inf, "device": torch.device}
    names["assume_alias"] = lambda *_: None
    exec(printed, names)
    return names["GraphModule"]().forward(*inputs)


def assert_functional(printed):
    writes = re.findall(r"aten\.(\w*[a-z]_)\.\w+\((\w+)", printed)
    assert all(op == "copy_" for op, _ in writes), printed
    assert len(writes) == len(set(writes)), printed


@pytest.mark.parametrize("layout", LAYOUTS, ids=["plain", "strided", "twice", "overlapping"])
@pytest.mark.parametrize(("kind", "count"), [(Program, 100), (Chain, 25)], ids=["tree", "chain"])
def test_the_functional_graph_equals_the_program(compilectl, layout, kind, count, sweep):
    for seed in range(count * sweep):
        program = kind(seed, layout)
        printed = compilectl("graph", "-", "--functionalize", text=program.text)
        assert_functional(printed)
        inputs = make_inputs(layout)
        actual = [*run_eagerly(printed, *inputs.values()), *inputs.values()]
        expected = [program.values[name] for name in [*program.outputs, *inputs]]
        message = f"{program.text}\n{printed}"
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, msg=message)
        assert aliasing(actual) == aliasing(expected), message


@pytest.mark.parametrize(("kind", "count"), [(Program, 15), (Chain, 4)], ids=["tree", "chain"])
def test_compiled_programs_give_the_same(compilectl, tmp_path, kind, count, sweep):
    inputs, outputs = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    save_file({name: x.clone() for name, x in make_inputs(LAYOUTS[0]).items()}, inputs)
    for seed in range(count * sweep):
        program = kind(seed, LAYOUTS[0])
        compilectl("run", "-", "--inputs", inputs, "--outputs", outputs, text=program.text)
        expected = {str(i): program.values[name] for i, name in enumerate(program.outputs)}
        torch.testing.assert_close(load_file(outputs), expected, msg=program.text)


class Busy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        self.register_buffer("steps", torch.zeros(2, dtype=torch.int32))

    def forward(self, x, other):
        y = self.layers(x).detach()
        y[:, 1].mul_(2)
        y[1:] += 1
        y[y > 3] = -math.inf
        y.chunk(2, 1)[1].pow_(2)
        y.view(torch.int32)[0].bitwise_xor_(1)
        y.t_()
        self.steps += 1
        self.steps <<= 2
        self.steps.floor_divide_(self.steps - 2)
        torch._foreach_add_([other[0], other[1]], 2.0)
        torch.add(other[0], 1, out=other[2])
        with torch.no_grad():
            other.cumsum_(0)
        first = (other + 1).resize_(2, 2).mul_(3)
        return first, y, y.reshape(-1).to(torch.float64)


def test_what_export_prints(compilectl):
    """With a dynamic size, buffers that change, and a nested graph."""
    inputs = (torch.randn(6, 4), torch.randn(3, 2))
    shapes = ({0: torch.export.Dim.AUTO}, None)
    exported = torch.export.export(Busy(), inputs, dynamic_shapes=shapes)
    printed = compilectl("graph", "-", "--functionalize", text=str(exported))
    assert_functional(printed)

    state = [*exported.state_dict.values(), *inputs]
    ours, theirs = ([x.detach().clone() for x in state] for _ in range(2))
    actual = run_eagerly(printed, *ours)
    expected = exported.graph_module(*theirs)
    # Flipping a bit of an infinity gives NaN.
    torch.testing.assert_close((actual, ours), (expected, theirs), equal_nan=True)


COPIES = {
    "reshape": lambda x: x.transpose(0, 2).reshape(-1),
    "flatten": lambda x: x[:, :2].flatten(0, 1),
    "twice": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1).ravel(),
}


def writes_around(copy, route):
    def function(x):
        if route == "unseen":
            return [copy(x * 2).add_(1)]
        y = copy(x)
        (y if route == "up" else x).add_(1)
        return [y * 2]

    return function


@pytest.mark.parametrize("route", ["up", "down", "unseen"])
@pytest.mark.parametrize("name", COPIES)
def test_a_write_never_misses_what_eager_views_at_some_sizes(name, route):
    function = writes_around(COPIES[name], route)
    program = cases.compile_function(function, torch.randn(3, 4, 5), types=["f32[s0, s1, s2]"])
    for sizes in itertools.product([1, 2, 3], repeat=3):
        ours = torch.randn(sizes)
        eagers = ours.clone()
        try:
            torch.testing.assert_close((program(ours), ours), (function(eagers), eagers))
        except Failure as failure:
            assert "compiled as a copy" in str(failure)
            assert route != "unseen" and storage(COPIES[name](ours)) == storage(ours), sizes


def test_a_write_reaches_each_input_that_it_overlaps(compilectl):
    rng = random.Random(0)
    places = [(rng.randrange(200), rng.choice([1, 3, 8, 60])) for _ in range(40)]
    parameters = ", ".join(f'x{i}: "f32[{size}]"' for i, (_, size) in enumerate(places))
    lines = [f"assume_alias(x{i}, x0, {places[i][0] - places[0][0]})" for i in range(1, 40)]
    lines += [f"y{i} = torch.ops.aten.add_.Tensor(x{i}, {i})" for i in rng.sample(range(40), 15)]
    lines += [f"z{i} = torch.ops.aten.neg.default(x{i})" for i in range(40)]
    lines.append(f"return ({', '.join(f'z{i}' for i in range(40))})")
    text = f"class GraphModule:\n    def forward(self, {parameters}):\n"
    text += "".join(f"        {line}\n" for line in lines)

    def run(printed):
        memory = torch.arange(260.0)
        return run_eagerly(printed, *(memory[at : at + size] for at, size in places)), memory

    printed = compilectl("graph", "-", "--functionalize", text=text)
    torch.testing.assert_close(run(printed), run(text))


def test_a_write_to_part_of_an_as_strided_that_repeats_elements():
    def function(x):
        x.as_strided([2, 3], [1, 1])[0].add_(1)
        return [x * 2]

    assert not cases.check([cases.Case("windows", function, [torch.randn(4)])])


LINKS = {
    "cycle": lambda x, _: x.t(),
    "slices": lambda x, i: x[1:] if i % 2 else x.t(),
    "reshapes": lambda x, i: x.view(-1)[4:].view(-1, 4) if i % 3 else x.unsqueeze(0)[0],
    "detaches": lambda x, i: x.detach() if i % 5 == 4 else x[1:],
    "early detach": lambda x, i: x.detach() if i == 1 else x[1:],
    "bitcasts": lambda x, i: x.view(torch.int32).view(x.dtype) if i % 6 == 5 else x[1:],
}


class Links(torch.nn.Module):
    def __init__(self, link):
        super().__init__()
        self.link = link

    def forward(self, x, other):
        views, total = [x * 2], other.sum()
        for i in range(14):
            views.append(self.link(views[-1], i))
            total = total + (views[-1] * 0.1).sin().sum()
            views[-1].add_(other[i])
            views[i // 2][0].mul_(0.5)
        return total + sum((view * 0.1).cos().sum() for view in views)


@pytest.mark.parametrize("name", LINKS)
def test_gradients_through_a_long_chain_of_views(name):
    module, inputs = Links(LINKS[name]), (torch.randn(16, 12), torch.randn(14))
    text = str(torch.export.export(module, inputs))
    actual = compile_text(text, "--joint")(*inputs, torch.tensor(1.0))
    result = module(*(x.requires_grad_() for x in inputs))
    torch.testing.assert_close(actual, [result, *torch.autograd.grad(result, inputs)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
def test_a_long_chain_of_views_of_a_strided_or_symbolic_input(dtype):
    def function(x):
        views = [x]
        for i in range(12):
            views.append(views[-1].transpose(0, 1) if i % 3 else views[-1][1:])
            views[-1].add_(i)
            views[i // 2][0].neg_()
        return [view * 2 for view in views[::3]]

    whole = torch.arange(7 * 18).view(7, 18).to(dtype)
    found = [
        cases.Case("gaps", function, [whole.t()[::2]]),
        cases.Case("symbolic", function, [whole.clone()], symbolic=True),
    ]
    assert not cases.check(found)


class CopiesAlongChain(torch.nn.Module):
    def forward(self, x, numbers):
        views = [x]
        for i in range(12):
            views.append(views[-1].transpose(0, 1) if i % 3 else views[-1][1:])
            views[-1][0].copy_(numbers[i])
        views[2][-1].copy_(numbers[0])
        return [*(view.clone() for view in views[::3]), views[-1]]


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.uint32, torch.complex64], ids=str)
def test_a_long_chain_of_views_of_a_type_that_is_only_moved(compilectl, tmp_path, dtype):
    inputs, outputs = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    x, numbers = torch.arange(7 * 18).view(7, 18).to(dtype), torch.arange(-12, 0).to(dtype)
    save_file({"x": x, "numbers": numbers}, inputs)
    text = str(torch.export.export(CopiesAlongChain(), (x.clone(), numbers)))
    compilectl("run", "-", "--inputs", inputs, "--outputs", outputs, text=text)
    expected = {str(i): value for i, value in enumerate(CopiesAlongChain()(x, numbers))}
    torch.testing.assert_close(load_file(outputs), expected, rtol=0, atol=0)


class CopiesOfTail(torch.nn.Module):
    def forward(self, x):
        for _ in range(10):
            x = x[:, 1:]
        x.add_(1)
        return [x.contiguous(), x.reshape(-1), x]


def test_copies_of_a_distant_view_are_apart():
    function, ours = CopiesOfTail(), torch.randn(3, 14)
    program = compile_text(str(torch.export.export(function, (ours.clone(),))))
    eagers = ours.clone()
    actual, expected = [*program(ours), ours], [*function(eagers), eagers]
    torch.testing.assert_close(actual, expected)
    assert aliasing(actual) == aliasing(expected)
