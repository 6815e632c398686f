"""`compiled.export` refuses what a replay would get wrong, and a program checks its calls."""

import collections
import copy
import functools
import itertools
import queue
import random
import runpy
from concurrent.futures import ThreadPoolExecutor

import compiled
import numpy
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

calls = 0


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def refusal(model, *args):
    with pytest.raises(compiled.ExportError, match="^cannot export: ") as caught:
        compiled.export(model, args)
    return str(caught.value)


READS = {
    "item": lambda x: x * x[0].item(),
    "bool": lambda x: x if x.sum() > 0 else -x,
    "float": lambda x: x * float(x[0]),
    "tolist": lambda x: torch.tensor(x.tolist()),
    "numpy": lambda x: torch.from_numpy(x.numpy() * 2),
    "asarray": lambda x: x * numpy.asarray(x).sum(),
    "index": lambda x: x[: x.argmax()],
    "size": lambda x: torch.arange(x.argmax()),
    "scalar": lambda x: torch.full((2,), x[0]),
    "list": lambda x: torch.tensor([x[0], x[1]]),
    "text": lambda x: x * len(f"{x[0]:.1f}"),
    "equal": lambda x: x * torch.equal(x, -x),
    "allclose": lambda x: x * torch.allclose(x, -x),
    "contains": lambda x: x * (1 in x),
    "random": lambda x: x * torch.rand(()).item(),
    "written": lambda x: x * torch.zeros(4).add_(x)[0].item(),
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
    "unique": lambda x: x.unique(),
    "split": lambda x: x.tensor_split(x.argsort()[:1]),
    "pointer": lambda x: x * x.data_ptr(),
    "dlpack": lambda x: torch.from_dlpack(x),
    "apply": lambda x: x.clone().apply_(abs),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", READS)
def test_a_value_that_reaches_python_is_refused_with_its_line(name, mode):
    with mode():
        message = refusal(READS[name], torch.randn(4))
    assert f'File "{__file__}", line {READS[name].__code__.co_firstlineno},' in message
    assert f'"{name}": lambda x:' in message


def test_a_weights_value_is_refused_too():
    layer = nn.Linear(4, 1)
    assert "item()" in refusal(lambda x: x * layer.bias.item(), torch.randn(4))


def test_a_refusal_cannot_be_caught():
    def function(x):
        try:
            return x * x[0].item()
        except Exception:
            return x

    assert "x[0].item()" in refusal(function, torch.randn(4))


def test_a_value_cannot_reach_python_through_an_error():
    def function(x):
        try:
            return torch.linalg.cholesky(x)
        except torch.linalg.LinAlgError:
            return x

    assert "cholesky(x)" in refusal(function, -torch.eye(2))


def test_a_first_call_that_differs_from_the_next_is_refused():
    class Warming(nn.Module):
        _is_warm = False

        def forward(self, x):
            scale = torch.full((), 1.0 + self._is_warm)
            self._is_warm = True
            return x @ x @ x * scale

    assert "changes _is_warm" in refusal(Warming(), torch.randn(2, 2))


class Stateful(nn.Module):
    total = 0

    def __init__(self, change):
        super().__init__()
        self.change, self.count, self._count, self.log, self.seen = change, 0, 0, [], {}
        self.register_buffer("mean", torch.zeros(4))
        self.inner, self.array, self.numbers = nn.Dropout(), numpy.zeros(2), itertools.count()
        self.turns, self.queue, self.bytes = itertools.cycle("ab"), queue.Queue(), bytearray()
        self.stream = (each for each in range(9))

    def forward(self, x):
        self.change(self, x)
        return x + self.mean


def count(self, _):
    self.count += 1


def count_privately(self, _):
    self._count += 1


def count_globally(*_):
    global calls
    calls += 1


def count_in_class(*_):
    Stateful.total += 1


def append(self, x):
    self.log.append(x.sum())


def store(self, x):
    self.seen["last"] = x


def keep_activation(self, x):
    self.activation = x * 2


def rebind_buffer(self, x):
    self.mean = self.mean * 0.9 + x


def switch_mode(self, _):
    self.inner.training = False


def write_array(self, _):
    self.array[0] += 1


def draw_in_python(*_):
    random.random()


def draw_in_numpy(*_):
    numpy.random.rand()


def advance(self, _):
    next(self.numbers)


def take_turn(self, _):
    next(self.turns)


def resume(self, _):
    next(self.stream)


def enqueue(self, _):
    self.queue.put(1)


def add_byte(self, _):
    self.bytes.append(1)


@pytest.mark.parametrize(
    ("change", "what"),
    [
        (count, "count"),
        (count_privately, "_count"),
        (count_globally, "the global calls"),
        (count_in_class, "total"),
        (append, "log"),
        (store, "seen.last"),
        (keep_activation, "activation"),
        (rebind_buffer, "mean"),
        (switch_mode, "inner.training"),
        (write_array, "array"),
        (draw_in_python, "Python's random generator"),
        (draw_in_numpy, "NumPy's random generator"),
        (advance, "numbers"),
        (take_turn, "turns"),
        (resume, "stream"),
        (enqueue, "queue"),
        (add_byte, "bytes"),
    ],
)
def test_a_change_to_pythons_state_is_refused_and_undone(change, what):
    def state():
        lists = model.log, model.array.tolist(), model.mean.tolist(), list(vars(model)), model.seen
        numbers = (
            model.count,
            model._count,
            calls,
            Stateful.total,
            model.inner.training,
            len(model.bytes),
        )
        return copy.deepcopy(lists), numbers, random.getstate(), numpy.random.get_state()[2]

    model = Stateful(change)
    before = state()
    message = refusal(model, torch.randn(4))
    assert f"{what}, which a replay would lose" in message
    assert f"in {change.__name__}\n" in message
    assert state() == before


def test_a_table_is_not_blamed_for_a_counter_beside_it():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.calls = None, 0

        def forward(self, x):
            if self.table is None:
                self.table = torch.arange(4.0)
            self.calls += 1
            return x + self.table

    model = Counting()
    with pytest.raises(compiled.ExportError, match=r"(?s)changes calls.*self\.calls \+= 1"):
        compiled.export(model, (torch.ones(4),))
    assert (model.table, model.calls) == (None, 0)


def test_a_change_to_an_argument_is_refused():
    def function(items):
        items.append(items[0] + 1)

    items = [torch.ones(1)]
    assert "changes items" in refusal(function, items)
    assert len(items) == 1


def test_a_tensor_kept_out_of_sight_is_refused():
    @functools.cache
    def remember(x):
        return x + 1

    assert "is kept after it" in refusal(lambda x: remember(x) * 2, torch.randn(4))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: (torch.manual_seed(0), x + torch.rand(4))[1], "seeded"),
        (lambda x: x + torch.rand(4, generator=torch.Generator()), "generator of its own"),
        (lambda x: (torch.set_default_dtype(torch.float64), x)[1], "default dtype"),
        (lambda x: x.resize_(2), "sizes"),
        (lambda x: x.to_sparse(), "sparse"),
        (lambda x: x.to("meta"), "device meta"),
        (lambda x: (each for each in x), "generator"),
        (lambda x: torch.ops.higher_order.cond(x[0] > 0, torch.sin, torch.cos, (x,)), "calls cond"),
        (nn.LazyLinear(2), "lazy module"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(function, reason):
    x = torch.randn(4)
    assert reason in refusal(function, x)
    assert x.shape == (4,) and torch.get_default_dtype() == torch.float32


def test_a_tensor_from_another_thread_is_refused():
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.sin, x).result() + 1

    refusal(function, torch.randn(4))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.view_as(x)

    @staticmethod
    def backward(_, gradient):
        return -gradient


def hooked(x):
    y = x.clone().requires_grad_()
    y.register_hook(torch.neg)
    return y


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize(
    "part", [Reversed.apply, hooked, lambda x: checkpoint(torch.sin, x, use_reentrant=True)]
)
def test_a_gradient_that_python_computes_is_not_left_out(part):
    def function(x):
        return x + part(x)

    x = torch.randn(4, requires_grad=True)
    with torch.enable_grad():
        result = compiled.export(function, (torch.zeros(4),))(x)
        torch.testing.assert_close(result, function(x))
        with pytest.raises(compiled.ExportError, match="has no gradient"):
            result.sum().backward()


def test_a_bare_tensor_is_no_tuple_of_arguments():
    with pytest.raises(TypeError, match="a tuple of its arguments"):
        compiled.export(torch.sin, torch.ones(2))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4, bias=False))
        self.layers[2].weight = self.layers[0].weight

    def forward(self, x, extras, scale=1):
        return self.layers(x) * scale + extras[0]


@pytest.fixture
def exported():
    """A model, and its program after two calls, so that any short cut is in use."""
    model, args = Model().eval(), (torch.ones(2, 4), [torch.ones(4), None], 1)
    program = compiled.export(model, args)
    for _ in range(2):
        torch.testing.assert_close(program(*args), model(*args))
    return model, program, args


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, torch.ones(3, 4), r"\bx\b.*3.*2"),
        (0, torch.ones(8), r"\bx\b.*1.*2"),
        (0, torch.ones(2, 4).double(), r"\bx\b.*f.*64.*f.*32"),
        (0, torch.ones(2, 4, device="meta"), "x has no plain value"),
        (0, torch.ones(2, 4).to_sparse(), "x has no plain value"),
        (0, torch.ones(2, 4)._neg_view(), r"\bx\b.*negated"),
        (0, 1.0, "x must be a plain tensor, not a float"),
        (1, [torch.ones(4)], "nested"),
        (1, (torch.ones(4), None), "nested"),
        (1, [torch.ones(4), torch.ones(4)], "extras_1 is a tensor, but was exported as None"),
        (2, 2, "scale is 2, but was exported as 1"),
        (2, 1.0, "scale is 1.0, but was exported as 1"),
        (2, True, "scale is True, but was exported as 1"),
    ],
)
def test_other_arguments_are_an_error(exported, position, value, message):
    model, program, args = exported
    with pytest.raises(compiled.Error, match=message):
        program(*args[:position], value, *args[position + 1 :])
    torch.testing.assert_close(program(*args), model(*args))


def change_if_it_is_a_view(x):
    y = x * 2
    y.reshape(-1).add_(1)
    return y


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        change_if_it_is_a_view,
        lambda x: x.contiguous().add_(1),
        lambda x: x.flatten().add_(1),
        lambda x: x * x.is_contiguous(),
        lambda x: x * x.stride(0),
        lambda x: x[1:],
    ],
)
def test_strides_that_matter_must_be_as_they_were(function, flipped):
    example, other = [torch.ones(3, 3), torch.ones(3, 3).T][:: -1 if flipped else 1]
    program = compiled.export(function, (example,))
    torch.testing.assert_close(program(example.clone()), function(example.clone()))
    with pytest.raises(compiled.ExportError, match="the strides of x"):
        program(other)


def test_an_offset_that_the_model_reads_must_be_as_it_was():
    program = compiled.export(lambda x: x + x.storage_offset(), (torch.ones(2),))
    with pytest.raises(compiled.ExportError, match="x must start its storage"):
        program(torch.ones(3)[1:])


def test_missing_and_extra_arguments_are_an_error(exported):
    _, program, args = exported
    for given, named in (args[:2], {}), ((*args, 1), {}), (args, {"other": 1}), (args, {"x": 1}):
        with pytest.raises(compiled.ExportError, match=r"takes \(x, extras, scale\)"):
            program(*given, **named)


def test_keywords_that_the_model_can_list_keep_their_order():
    def join(scale, **parts):
        return torch.cat([*parts.values()]) * scale

    a, b = torch.randn(2, 3)
    program = compiled.export(join, (), {"scale": 2, "a": a, "b": b})
    torch.testing.assert_close(program(a=a, b=b, scale=2), join(2, a=a, b=b))
    with pytest.raises(compiled.ExportError, match="a, b must come in that order"):
        program(2, b=b, a=a)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.train(), "exported in evaluation mode"),
        (lambda model: model.layers[1].train(), "layers.1 was exported in evaluation mode"),
        (lambda model: model.double(), "weight.*f.*64"),
        (lambda model: model.layers.append(nn.ReLU()), "layers has changed"),
        (lambda model: model.add_module("more", nn.ReLU()), "the model has changed"),
        (lambda model: delattr(model.layers[0], "bias"), "layers.0.bias has been removed"),
        (lambda model: model.layers.__setitem__(1, nn.ReLU()), "layers.1 has been replaced"),
        (lambda m: setattr(m.layers[2], "bias", m.layers[0].bias), "layers.2 has got a bias"),
        (lambda m: setattr(m.layers[2], "weight", nn.Parameter(torch.ones(4, 4))), "was tied"),
        (lambda model: setattr(model.layers[0], "bias", None), "layers.0.bias must be"),
    ],
)
def test_a_changed_model_is_an_error(exported, change, message):
    model, program, args = exported
    change(model)
    with pytest.raises(compiled.Error, match=message):
        program(*args)


def test_a_list_of_parameters_must_not_grow():
    terms, x = nn.ParameterList([torch.randn(4)]), torch.randn(4)
    program = compiled.export(lambda x: sum(terms, x), (x,))
    torch.testing.assert_close(program(x), sum(terms, x))
    terms.append(torch.randn(4))
    with pytest.raises(compiled.ExportError, match="terms has changed"):
        program(x)


def test_the_mode_of_a_module_whose_method_is_exported_must_be_as_it_was():
    class Coder(nn.Module):
        def encode(self, x):
            return nn.functional.dropout(x + 1, training=self.training)

    model, x = Coder().eval(), torch.randn(4)
    program = compiled.export(model.encode, (x,))
    torch.testing.assert_close(program(x), model.encode(x))
    assert not hasattr(nn.Module, "training")
    model.train()
    with pytest.raises(compiled.ExportError, match="exported in evaluation mode"):
        program(x)


def test_an_exported_program_does_not_ignore_autocast():
    x = torch.ones(2, 4)
    program = compiled.export(torch.export.export(nn.Linear(4, 4), (x,)))
    program(x)
    with torch.autocast("cpu"), pytest.raises(compiled.ExportError, match="autocast is torch.bf"):
        program(x)


def test_autocast_must_be_as_it_was(exported):
    _, program, args = exported
    with torch.autocast("cpu"), pytest.raises(compiled.ExportError, match="autocast is torch.bf"):
        program(*args)


def test_a_setting_that_the_model_reads_must_be_as_it_was():
    x = torch.ones(2)
    program = compiled.export(lambda x: x * torch.is_grad_enabled(), (x,))
    assert not program(x).any()
    with torch.enable_grad(), pytest.raises(compiled.ExportError, match="is_grad_enabled"):
        program(x)


def test_a_program_cannot_be_recorded_again(exported):
    _, program, args = exported
    with pytest.raises(compiled.ExportError, match="cannot be traced"):
        compiled.export(program, args)


@pytest.mark.parametrize("base", [dict, collections.OrderedDict, list, collections.deque])
def test_a_container_is_read_and_restored_without_its_own_methods(base):
    def fail(*_):
        raise NotImplementedError

    methods = ("items", "values", "keys", "clear", "extend", "__iter__", "__len__", "__setitem__")
    lazy = type("Lazy", (base,), dict.fromkeys(methods, fail))()
    model, x = nn.Tanh(), torch.randn(4)
    model.lazy = lazy
    torch.testing.assert_close(compiled.export(model, (x,))(x), model(x))

    def grow(x):
        size = base.__len__(lazy)
        base.__setitem__(lazy, size, 1) if issubclass(base, dict) else base.append(lazy, 1)
        return x + size

    assert "changes" in refusal(grow, x)
    assert base.__len__(lazy) == 0


def test_a_package_of_another_environment_is_not_searched(tmp_path):
    library = tmp_path / "site-packages/library.py"
    library.parent.mkdir()
    library.write_text("log = []\ndef double(x):\n    log.append(1)\n    return x * 2\n")
    double, x = runpy.run_path(str(library))["double"], torch.randn(4)
    torch.testing.assert_close(compiled.export(double, (x,))(x), x * 2)
