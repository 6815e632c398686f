"""`compiled.export`: a program does what the recorded call would do again."""

import collections
import copy
import dataclasses
import gc
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import compiled
import pytest
import torch
import torch.fx.traceback
from beside_eager import check
from torch import nn
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4))


def nodes_run(program, *args):
    with compiled.record() as events:
        program(*args)
    return [node for event in events for node in event["nodes"]]


@pytest.mark.parametrize("freeze", [False, True])
def test_a_program_matches_its_model_on_other_inputs(freeze):
    model = mlp()
    program = compiled.export(model, (torch.zeros(3, 8),), freeze=freeze)
    for x in torch.randn(3, 8), torch.randn(8, 3).T, torch.randn(3, 16)[:, ::2]:
        assert_close(program(x), model(x))
    assert_close(program(input=x), model(x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_pytorchs_own_layers_are_recorded_in_any_mode(mode):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            self.lstm, self.gru = nn.LSTM(8, 8, batch_first=True), nn.GRU(8, 4, batch_first=True)

        def forward(self, x):
            return self.gru(self.lstm(self.encoder(x))[0])

    model, x = Layers().eval().requires_grad_(False), torch.randn(2, 3, 8)
    with mode():
        assert_close(compiled.export(model, (torch.zeros_like(x),))(x), model(x))


def test_a_transformer_takes_any_mask():
    model, x = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    causal = nn.Transformer.generate_square_subsequent_mask(3)
    program = compiled.export(model, (x, x), {"tgt_mask": causal})
    for mask in causal, causal.T, torch.randn(3, 3):
        assert_close(program(x, x, tgt_mask=mask), model(x, x, tgt_mask=mask))


def test_inference_mode_takes_views_of_tensors_from_outside_it():
    def function(x):
        return x.chunk(2)[1] * x.diff()[:2]

    example, x = torch.zeros(4), torch.randn(4)
    with torch.inference_mode():
        assert_close(compiled.export(function, (example,))(x), function(x))


def test_nothing_imports_dynamo_or_sympy(tmp_path):
    script = f"""
import sys, torch, compiled
model = torch.nn.Sequential(torch.nn.Conv1d(2, 4, 3), torch.nn.BatchNorm1d(4)).eval()
def call(x, places):
    return model(x)[:, places].repeat_interleave(places, output_size=1, dim=1)
args = torch.ones(1, 2, 5), torch.tensor([1])
with torch.no_grad():
    program = compiled.export(call, args, freeze=True)
    assert torch.allclose(program(*args), call(*args), atol=1e-5)
    compiled.export(model, args[:1]).save({str(tmp_path / "a")!r})
    compiled.load({str(tmp_path / "a")!r})(args[0])
heavy = "torch._dynamo", "torch._inductor", "torch._functorch.aot_autograd", "sympy"
print([name for name in heavy if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Box:
    content: object
    note: str = "kept"


def test_arguments_and_results_may_be_nested():
    def function(items, pair, *rest, scale, options):
        total = items["a"][0] + items["a"][1] * scale + pair.first - pair.second + rest[0]
        return {"sum": [total, None, 3], "pair": Pair(total.sum(), options["name"])}, Box(-total)

    def arguments():
        a, b, c, d, e = torch.randn(5, 4)
        return ({"a": [a, b], "b": None}, Pair(c, d), e), {"scale": 0.5, "options": {"name": "x"}}

    program = compiled.export(function, *arguments())
    for _ in range(2):
        args, kwargs = arguments()
        (actual, box), (expected, expected_box) = (f(*args, **kwargs) for f in (program, function))
        assert_close(actual["sum"], expected["sum"])
        assert_close(
            (actual["pair"].first, box.content), (expected["pair"].first, expected_box.content)
        )
        assert (actual["pair"].second, type(box), box.note) == ("x", Box, "kept")


def test_arguments_may_come_by_position_or_by_name():
    def function(a, b, c):
        return a - 2 * b + 3 * c

    a, b, c = torch.randn(3, 4)
    program = compiled.export(function, (a,), {"b": b, "c": c})
    calls = [((a, b, c), {}), ((a,), {"c": c, "b": b}), ((), {"a": a, "b": b, "c": c})]
    for args, kwargs in calls:
        for _ in range(2):
            assert_close(program(*args, **kwargs), function(a, b, c))


def test_any_string_may_be_a_keyword():
    class Model(nn.Module):
        def forward(self, **given):
            return given["a.b"] - 2 * given.get("inf", 1)

    model, inputs = Model(), {"a.b": torch.randn(3)}
    assert_close(compiled.export(torch.export.export(model, (), inputs))(**inputs), model(**inputs))
    inputs["inf"] = torch.randn(3)
    assert_close(compiled.export(model, (), inputs)(**inputs), model(**inputs))


def test_the_program_is_a_snapshot_of_the_code():
    class Scaled(nn.Module):
        scale = 2

        def forward(self, x):
            return x * self.scale

    model, x = Scaled(), torch.randn(4)
    program = compiled.export(model, (x,))
    model.scale = 3
    assert_close(program(x), x * 2)


def change_in_place(model):
    model[0].weight.mul_(2)
    model[1].running_mean.add_(1)


def change_data(model):
    model[0].weight.data = torch.randn(4, 4).T


def replace(model):
    model[0].weight = nn.Parameter(torch.randn(4, 4))
    model[1].running_var = torch.full((4,), 3.0)


def load_state(model):
    model.load_state_dict({key: each + 1 for key, each in model.state_dict().items()})


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("change", [change_in_place, change_data, replace, load_state])
def test_a_change_to_a_weight_reaches_the_next_call(change, freeze):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval(), torch.randn(3, 4)
    program = compiled.export(model, (x,), freeze=freeze)
    before = program(x)
    change(model)
    assert not torch.allclose(model(x), before)
    assert_close(program(x), model(x))


def test_work_on_frozen_weights_runs_once():
    weight, x = nn.Parameter(torch.randn(64)), torch.randn(5, 64)

    def function(x):
        return x * weight.softmax(0)

    for freeze in False, True:
        program = compiled.export(function, (x,), freeze=freeze)
        assert_close(program(x), function(x))
        assert any("softmax" in node["target"] for node in nodes_run(program, x)) != freeze


def test_tensors_in_closures_and_plain_attributes_are_live():
    holder, offset, x = nn.Module(), torch.zeros(4), torch.randn(4)
    holder.tables = {"scale": [torch.ones(4)]}

    def function(x):
        return x * holder.tables["scale"][0] + offset + torch.tensor([1.0, 2, 3, 4])

    program = compiled.export(function, (x,))
    holder.tables["scale"][0], offset = torch.randn(4), torch.randn(4)
    assert_close(program(x), function(x))


def test_changed_buffers_follow_eagers():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    twin = copy.deepcopy(model)
    program = compiled.export(model, (torch.randn(6, 4),))
    for seed, x in enumerate(torch.randn(3, 6, 4)):
        results = [(torch.manual_seed(seed), f(x), torch.rand(1))[1:] for f in (program, twin)]
        assert_close(*results)
        assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_recording_changes_nothing(fails, mode):
    class Restless(nn.Sequential):
        def forward(self, x):
            self[0].weight.mul_(2)
            result = super().forward(x.add_(torch.rand(4)))
            if fails:
                self.note = random.random()
                raise ValueError("the model's own")
            return result

    def state():
        tensors = [x, *model.state_dict().values(), torch.get_rng_state()]
        attributes = [dict(vars(each)) for each in (model, torch.Tensor, nn.Module)]
        return [(each.tolist(), each._version) for each in tensors], attributes, random.getstate()

    model, x = Restless(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()), torch.randn(3, 4)
    before = state()
    with mode():
        if fails:
            with pytest.raises(ValueError, match="the model's own"):
                compiled.export(model, (x,))
        else:
            compiled.export(model, (x,))
    assert state() == before
    assert gc.isenabled() and not torch.compiler.is_compiling()


def test_a_table_that_the_first_call_makes_is_accepted():
    class Cached(nn.Module):
        table = None

        def forward(self, x):
            if self.table is None:
                self.table = torch.arange(4.0).cos()
            return x * self.table

    model, x = Cached(), torch.randn(4)
    program = compiled.export(model, (x,))
    assert model.table is None
    assert_close(program(x), model(x))


@torch.library.custom_op("export_test::positive", mutates_args=())
def positive(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


def factor_or_fall_back(x):
    try:
        return torch.linalg.cholesky(x)
    except Exception:
        return x


@pytest.mark.parametrize("last", [torch.sin, positive, torch.linalg.cholesky, factor_or_fall_back])
def test_repeated_products_have_their_values_where_those_matter(last):
    def function(x):
        return last(x @ x @ x)

    x = torch.eye(3) * 2
    assert_close(compiled.export(function, (x,))(x * 2), function(x * 2))


def test_repeated_products_of_constants_have_their_values():
    def function(x):
        ones = torch.ones(2, 2)
        return x * (ones @ ones @ ones).sum().item()

    x = torch.randn(4)
    assert_close(compiled.export(function, (x,))(x), x * 16)


def test_constants_may_reach_python():
    def function(x):
        sizes = torch.tensor([1, 3])
        first, rest = x.split(sizes.tolist())
        return first * int(sizes.sum()), rest[torch.arange(3) > 0]

    x = torch.randn(4)
    assert_close(compiled.export(function, (torch.zeros(4),))(x), function(x))


def returns_its_input(x, y):
    return x, x + y, x


def returns_views(x, y):
    total = x + y
    return x.T, total, total[1:], total.detach()


def writes_through_views(x, y):
    x[1:].mul_(y[0])
    y.T[0] = x[0]
    return x.view(-1)


def writes_a_result(x, y):
    out = torch.empty(0)
    torch.add(x, y, out=out)
    out.unsqueeze_(0).transpose_(1, 2)[0, 0].zero_()
    return out


def writes_a_literal(x, y):
    return torch.tensor([1.0, 2, 3]).add_(x[0]), torch.zeros(3).add_(y[0])


@pytest.mark.parametrize(
    "function",
    [returns_its_input, returns_views, writes_through_views, writes_a_result, writes_a_literal],
)
def test_aliasing_is_eagers(function):
    program = compiled.export(function, (torch.zeros(3, 3), torch.zeros(3, 3)))
    for _ in range(2):
        check(function, torch.randn(3, 3), torch.randn(3, 3), run=program)


def add_to_first(x, y):
    return x.add_(1) * y


def test_changed_arguments_must_overlap_as_they_did():
    base = torch.randn(6)
    apart = compiled.export(add_to_first, (torch.randn(4), torch.randn(4)))
    overlapping = compiled.export(add_to_first, (base[:4], base[2:]))
    check(add_to_first, base[:4], base[2:], run=overlapping)
    before = base.clone()
    with pytest.raises(compiled.Error, match="overlap|share"):
        apart(base[:4], base[2:])
    with pytest.raises(compiled.ExportError, match="y must share memory with x"):
        overlapping(base[:4], base[1:5])
    assert_close(base, before)


def test_one_example_may_stand_for_two_arguments():
    x, y = torch.randn(2, 4)
    assert_close(compiled.export(torch.sub, (x, x))(x, y), x - y)


@pytest.mark.parametrize("example", [torch.ones(4).expand(3, 4), torch.ones(6).unfold(0, 4, 1)])
def test_an_example_may_overlap_itself(example):
    x = torch.randn(3, 4)
    exported = torch.export.export(nn.Tanh(), (example,))
    for program in compiled.export(nn.Tanh(), (example,)), compiled.export(exported):
        assert_close((program(x), program(example)), (x.tanh(), example.tanh()))


def test_autograd_notices_what_a_program_changes():
    x, weight = torch.randn(4), torch.randn(4, requires_grad=True)
    program = compiled.export(add_to_first, (x, torch.ones(4)))
    for _ in range(2):
        with torch.enable_grad():
            loss = (x * weight).sum()
        program(x, torch.ones(4))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_autocast_is_recorded():
    model, x = mlp(), torch.randn(3, 8)
    with torch.autocast("cpu"):
        program = compiled.export(model, (x,))
        assert_close(program(x), model(x), atol=1e-2, rtol=1e-2)
    model[0].weight.mul_(2)
    with torch.autocast("cpu"):
        assert_close(program(x), model(x), atol=1e-2, rtol=1e-2)
    with pytest.raises(compiled.ExportError, match="autocast is off, but was torch.bfloat16"):
        program(x)


def test_an_op_without_generated_code_runs_in_pytorch():
    @torch.library.custom_op("export_test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(x.numpy() * 2)

    def function(x):
        return torch.fft.irfft(torch.fft.rfft(twice(x)) * 1j) + 1

    x = torch.randn(8)
    assert_close(compiled.export(function, (torch.zeros(8),))(x), function(x))


def test_an_index_out_of_range_is_an_index_error():
    program = compiled.export(nn.Embedding(4, 2), (torch.tensor([1]),))
    for _ in range(2):
        with pytest.raises(IndexError):
            program(torch.tensor([4]))


def test_nodes_keep_scopes_module_names_and_traces():
    class Staged(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([mlp()])

        def forward(self, x):
            with torch.fx.traceback.annotate({"stage": 1}):
                x = self.blocks[0](x)
                with torch.fx.traceback.annotate({"part": {"name": "tail"}}):
                    x = x.sin()
            return x.cos()

    x = torch.randn(3, 8)
    nodes = {each["target"]: each for each in nodes_run(compiled.export(Staged(), (x,)), x)}
    gelu, sin, cos = (nodes[f"aten.{name}.default"] for name in ("gelu", "sin", "cos"))
    assert gelu["annotations"] == {"stage": 1, "module_fqn": "blocks.0.1"}
    assert sin["annotations"] == {"stage": 1, "part": {"name": "tail"}}
    assert cos["annotations"] == {}
    assert "x = self.blocks[0](x)" in gelu["stack_trace"]
    assert __file__ in cos["stack_trace"] and cos["stack_trace"].endswith("return x.cos()\n")


def test_other_threads_are_not_recorded():
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            return x + pool.submit(lambda: torch.ones(2).sum().item()).result()

    x = torch.randn(4)
    assert_close(compiled.export(function, (x,))(x), x + 2)


def test_a_program_keeps_no_example_alive():
    x = torch.randn(3, 8)
    memory = weakref.ref(x.untyped_storage())
    program = compiled.export(mlp(), (x,))
    program(x)
    del x
    gc.collect()
    assert memory() is None


def test_an_exported_program_has_symbolic_sizes():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.offset = mlp(), torch.randn(4)
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x, *, scale):
            self.calls += 1
            y = self.layers(x) * scale + self.offset
            return {"y": y, "positive": y[y > 0], "rows": x.shape[0]}

    model = Model()
    twin, sizes = copy.deepcopy(model), {"x": {0: torch.export.Dim("rows", max=50)}, "scale": None}
    exported = torch.export.export(model, (torch.randn(3, 8),), {"scale": 2}, dynamic_shapes=sizes)
    program = compiled.export(exported)
    for rows in 2, 7, 50:
        x = torch.randn(rows, 8)
        assert_close(program(x, scale=2), twin(x, scale=2))
        for each in model, twin:
            each.layers[0].bias.add_(1)
    assert model.calls == 3
    with pytest.raises(compiled.Error, match="50"):
        program(torch.randn(51, 8), scale=2)
    with pytest.raises(compiled.ExportError, match="scale is 3, but was exported as 2"):
        program(x, scale=3)
