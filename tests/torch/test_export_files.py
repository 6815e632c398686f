"""`program.save` and `compiled.load`."""

import copy
import platform
import types

import compiled
import pytest
import torch
from harness import ROOT, ctl
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.artifact"


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(10, 8), nn.Linear(8, 10)
        self.head.weight = self.embedding.weight
        self.register_buffer("total", torch.ones(10))

    def forward(self, tokens, extras, scale=1):
        scores = self.head(self.embedding(tokens) + extras["shift"]) * scale
        self.total += scores.sum(0) * torch.tensor([0.5])
        return {"scores": scores, "rest": (self.total * 1, None, 7)}


def arguments():
    return torch.randint(10, (3,)), {"shift": torch.randn(8)}


def assert_same_result(actual, expected):
    assert actual["rest"][1:] == (None, 7)
    assert_close((actual["scores"], actual["rest"][0]), (expected["scores"], expected["rest"][0]))


def test_a_loaded_program_has_the_weights_and_state_of_its_saving(path):
    model = Model()
    program = compiled.export(model, arguments(), {"scale": 2})
    program(*arguments(), scale=2)
    model.head.bias = nn.Parameter(torch.randn(20)[::2])
    program.save(path)
    saved, loaded = copy.deepcopy(model), compiled.load(path)
    model.head.weight.zero_()
    for _ in range(2):
        twin = copy.deepcopy(saved)
        for args in arguments(), arguments():
            assert_same_result(loaded(*args, scale=2), twin(*args, scale=2))
        loaded.reset()
    with pytest.raises(compiled.ExportError, match="scale is 3, but was exported as 2"):
        loaded(*args, scale=3)
    with pytest.raises(compiled.Error, match="tokens"):
        loaded(args[0][:2], args[1], scale=2)


def test_compilectl_takes_the_inputs_by_name(path, tmp_path):
    model, (tokens, extras) = Model(), arguments()
    compiled.export(model, arguments()).save(path)
    save_file({"tokens": tokens, "extras_shift": extras["shift"]}, tmp_path / "in")
    ctl("run", path, "-i", tmp_path / "in", "-o", tmp_path / "out")
    expected = model(tokens, extras)
    assert_close(load_file(tmp_path / "out"), {"0": expected["scores"], "1": expected["rest"][0]})


def test_inputs_have_the_exact_names_of_the_arguments(path, tmp_path):
    def function(**given):
        return given["X"] - 2 * given["x"] + 3 * given["größe"]

    inputs = {name: torch.randn(3) for name in ("X", "x", "größe")}
    compiled.export(function, (), inputs).save(path)
    save_file(inputs, tmp_path / "in")
    ctl("run", path, "-i", tmp_path / "in", "-o", tmp_path / "out")
    assert_close(load_file(tmp_path / "out"), {"0": function(**inputs)})


def test_a_result_that_is_computed_once_may_be_changed(path):
    weight, x = torch.arange(4.0), torch.zeros(4)
    compiled.export(lambda x: (weight, weight.exp(), x.add_(weight)), (x,)).save(path)
    loaded = compiled.load(path)
    for count in 1, 2:
        results = loaded(x)
        assert_close(results, (weight, weight.exp(), weight * count))
        results[1].zero_()
    assert_close(x, weight * 2)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86's")
def test_one_file_holds_several_targets(path):
    model, x = nn.Linear(8, 8), torch.randn(3, 8)
    program = compiled.export(model, (x,))
    program.save(path, "sse2")
    size = path.stat().st_size
    program.save(path, ["sse2", "avx2"])
    assert path.stat().st_size > size
    assert_close(compiled.load(path)(x), model(x))
    with pytest.raises(compiled.Error, match="z80"):
        program.save(path, "z80")


def test_ops_that_need_a_callback_are_named(path):
    def function(x):
        return x + torch.rand(4)

    x = torch.randn(4)
    program = compiled.export(function, (x,))
    with pytest.raises(compiled.Error, match=r"aten.rand.default at test_export_files.py:\d+"):
        program.save(path)
    assert not path.exists()
    program.save(path, allow_callbacks=True)
    results = [(torch.manual_seed(1), each(x))[1] for each in (compiled.load(path), function)]
    assert_close(*results)


def test_autocast_does_not_reach_a_loaded_programs_host_ops(path):
    def function(x):
        return torch.addbmm(x[0], x, x)

    x = torch.randn(2, 3, 3)
    compiled.export(function, (x,)).save(path, allow_callbacks=True)
    with torch.autocast("cpu"):
        result = compiled.load(path)(x)
    assert_close(result, function(x))


def test_a_loaded_program_has_no_gradient(path):
    x = torch.randn(4, requires_grad=True)
    compiled.export(torch.sin, (x,)).save(path)
    with torch.enable_grad():
        result = compiled.load(path)(x)
        assert_close(result, x.sin())
        with pytest.raises(compiled.ExportError, match="loaded from a file"):
            result.sum().backward()


def test_symbolic_sizes_survive_in_both_kinds_of_file(path, tmp_path):
    model, sizes = Model(), ({0: torch.export.Dim("count")}, {"shift": None})
    exported = torch.export.export(model, arguments(), dynamic_shapes=sizes)
    torch.export.save(exported, tmp_path / "model.pt2")
    compiled.export(exported).save(path)
    for loaded in map(compiled.load, (path, tmp_path / "model.pt2")):
        twin = copy.deepcopy(model)
        for count in 2, 9:
            args = torch.randint(10, (count,)), {"shift": torch.randn(8)}
            assert_same_result(loaded(*args), twin(*args))


def test_an_object_that_only_carries_inputs_is_not_saved_as_weights(path):
    batch, other = (types.SimpleNamespace(x=x) for x in torch.randn(2, 4))
    program = compiled.export(lambda batch: batch.x + 1, (batch,))
    assert_close(program(other), other.x + 1)
    with pytest.raises(compiled.ExportError, match="cannot take the object batch"):
        program.save(path)


def test_changed_arguments_that_overlap_are_not_saved(path):
    base = torch.ones(6)
    program = compiled.export(lambda x, y: x.add_(1) * y, (base[:4], base[2:]))
    with pytest.raises(compiled.ExportError, match="y, which shares memory"):
        program.save(path)


def test_a_bad_file_is_an_error(path):
    with pytest.raises(compiled.Error, match="model.artifact"):
        compiled.load(path)
    compiled.export(torch.sin, (torch.ones(4),)).save(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(compiled.Error, match="damaged"):
        compiled.load(path)
    ctl("submit", ROOT / "examples/mlp.txt", "-o", path)
    with pytest.raises(compiled.ExportError, match="of a graph, not of a model"):
        compiled.load(path)


class Optional(nn.Module):
    def forward(self, x, shift=None, scale=None):
        return (x if shift is None else x + shift) * scale


@pytest.mark.parametrize("kind", ["artifact", "pt2", "exported_program"])
def test_a_position_never_stands_for_another_keyword(kind, tmp_path):
    def program_for(**kwargs):
        if kind == "artifact":
            compiled.export(model, (x,), kwargs).save(path)
            return compiled.load(path)
        exported = torch.export.export(model, (x,), kwargs)
        torch.export.save(exported, path)
        return compiled.load(path) if kind == "pt2" else compiled.export(exported)

    model, path = Optional(), tmp_path / f"model.{kind}"
    x, shift, scale = (torch.randn(4) for _ in range(3))
    with pytest.raises(compiled.ExportError, match=r"takes \(x, scale\)"):
        program_for(scale=scale)(x, shift)
    program = program_for(scale=scale, shift=shift)
    assert_close(program(x, shift=shift, scale=scale), model(x, shift, scale))
    if kind == "artifact":
        assert_close(program(x, shift, scale), model(x, shift, scale))
    else:
        with pytest.raises(compiled.ExportError, match=r"takes \(x, scale, shift\)"):
            program(x, shift, scale)


def test_a_pt2_file_may_be_saved_again_once_it_is_loaded(tmp_path):
    model, x, path = nn.Embedding(1000, 8), torch.tensor([3, 999]), tmp_path / "model.pt2"
    torch.export.save(torch.export.export(model, (x,)), path)
    loaded = compiled.load(path)
    torch.export.save(torch.export.export(nn.Embedding(1000, 8), (x,)), path)
    assert_close(loaded(x), model(x))
    with pytest.raises(compiled.ExportError, match="cannot be saved"):
        loaded.save(tmp_path / "model.artifact")
