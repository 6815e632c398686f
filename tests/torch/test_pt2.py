"""What torch.export.save writes, through compilectl."""

import copy
import dataclasses
import json
import math
import struct
import subprocess
import typing
import zipfile

import pytest
import torch
from harness import BUILD, ctl
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim
from torch.export.pt2_archive._package import package_pt2
from torch.fx import traceback
from torch.utils import _pytree as pytree

pytestmark = pytest.mark.filterwarnings("ignore:No complete tensor")

PROGRAM = "model/models/model.json"
WEIGHTS = "model/data/weights/model_weights_config.json"
both_forms = pytest.mark.parametrize("functional", [False, True], ids=["in_place", "functional"])


@pytest.fixture(autouse=True)
def in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def module_of(forward, **buffers):
    module = type("Model", (nn.Module,), {"forward": forward})()
    for name, buffer in buffers.items():
        module.register_buffer(name, buffer)
    return module


def save(model, *args, functional=False, **options):
    if not isinstance(model, nn.Module):
        model = module_of(model)
    program = torch.export.export(copy.deepcopy(model), args, **options)
    torch.export.save(program.run_decompositions({}) if functional else program, "model.pt2")
    return model


def run_arguments(path, inputs):
    tensors = {name: torch.as_tensor(value).contiguous().clone() for name, value in inputs.items()}
    save_file(tensors, "in.safetensors")
    return "run", path, "-i", "in.safetensors", "-o", "out.safetensors", "--changed", "changed"


def check(expected, path="model.pt2", **inputs):
    """Returns the inputs and state that the run has changed."""
    ctl(*run_arguments(path, inputs))
    leaves = enumerate(pytree.tree_leaves(expected))
    wanted = {str(i): torch.as_tensor(leaf) for i, leaf in leaves if leaf is not None}
    torch.testing.assert_close(load_file("out.safetensors"), wanted, equal_nan=True)
    return load_file("changed")


def refusal(path="model.pt2", **inputs):
    command = [BUILD / "bin/compilectl", *run_arguments(path, inputs)]
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    return result.stderr


def document():
    return json.loads(ctl("graph", "model.pt2", "--json"))


def entries():
    with zipfile.ZipFile("model.pt2") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(contents, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile("model.pt2", "w", method) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)


def edit_json(name, edit):
    contents = entries()
    value = json.loads(contents[name])
    edit(value)
    write_zip({**contents, name: json.dumps(value)})


@pytest.fixture
def linear():
    """Saves a model, and gives its input and its result."""
    x = torch.randn(3, 4)
    return x, save(nn.Linear(4, 2), x)(x)


def test_every_kind_of_argument_and_result():
    def forward(self, x, index):
        first, _, last = x.split([1, 2, 1], dim=1)
        image = x.view(1, 2, 2, 3).contiguous(memory_format=torch.channels_last)
        return {
            "masked": x.masked_fill(x < 0, -math.inf).clamp(max=math.inf),
            "filled": torch.full((2,), math.nan, dtype=torch.float64, layout=torch.strided),
            "joined": torch.cat([last, first, x[:, index]], dim=1),
            "largest": x.max(dim=1, keepdim=True).indices,
            "rounded": torch.div(x, 0.25, rounding_mode="floor"),
            "image": nn.functional.interpolate(image, scale_factor=(2.0, 1.5)),
            "rest": (None, 3, x),
        }

    x, index = torch.randn(3, 4), torch.tensor([3, 0])
    check(save(forward, x, index)(x, index), x=x, index=index)


def test_every_kind_of_weight():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
            self.head.weight = self.embedding.weight
            self.unused = nn.Parameter(torch.randn(3))
            self.transposed = nn.Parameter(torch.randn(4, 5).t())
            self.register_buffer("part", torch.randn(6, 9)[2:4, 3:8])
            self.register_buffer("halves", torch.randn(5).bfloat16(), persistent=False)
            self.register_buffer("empty", torch.zeros(0, 5))
            self.register_buffer("flags", torch.rand(5) > 0.5)
            self.plain = torch.tensor(3, dtype=torch.int8)

        def forward(self, tokens):
            hidden = self.embedding(tokens)
            y = self.head(hidden) + hidden @ self.transposed.t() + self.part * self.halves
            return torch.cat([y, self.empty]) * self.flags + self.plain + torch.tensor([1.0] * 5)

    tokens = torch.tensor([4, 1])
    expected = save(Model(), tokens)(tokens)
    check(expected, tokens=tokens)
    paths = {node["target"] for node in document()["nodes"] if node["op"] == "get_attr"}
    assert len(paths & {"embedding.weight", "head.weight"}) == 1
    assert "unused" not in paths
    ctl("submit", "model.pt2", "-o", "model.artifact")
    check(expected, "model.artifact", tokens=tokens)


@both_forms
def test_changed_buffers_and_inputs(functional):
    def forward(self, x, y):
        old = self.a.clone()
        self.a.copy_(self.b)
        self.b.copy_(old)
        self.rows[1].add_(x)
        y.mul_(self.a)
        return self.rows.sum(0), old

    model = module_of(forward, a=torch.randn(3), b=torch.randn(3), rows=torch.randn(2, 3))
    x, y = torch.randn(3), torch.randn(3)
    save(model, x, y.clone(), functional=functional)
    changed = check(model(x, new_y := y.clone()), x=x, y=y)
    torch.testing.assert_close(changed, {"y": new_y, **model.state_dict()})


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_in_each_form(training):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
    x = torch.randn(2, 3, 8, 8)
    program = torch.export.export(copy.deepcopy(model.train(training)), (x,))
    expected = model(x)
    for form in program, program.run_decompositions({}), program.run_decompositions():
        torch.export.save(form, "model.pt2")
        state = dict(model.named_buffers()) if training else {}
        torch.testing.assert_close(check(expected, input=x), state)


@both_forms
def test_a_changed_parameter_is_state_and_a_changed_literal_is_not(functional):
    def forward(self, x):
        with torch.no_grad():
            self.weight.add_(x)
        return torch.tensor([1.0, 2.0, 3.0]).mul_(self.weight)

    model, x = module_of(forward), torch.randn(3)
    model.weight = nn.Parameter(torch.randn(3))
    save(model, x, functional=functional)
    torch.testing.assert_close(check(model(x), x=x), model.state_dict())


def test_a_changed_buffer_that_shares_memory_with_others():
    def forward(self, x):
        self.middle.add_(x)
        return self.whole * 2, self.end + 1, self.same - 1

    whole = torch.randn(6)
    views = {"end": whole[3:], "middle": whole[2:5], "same": whole[2:5], "whole": whole}
    x = torch.randn(3)
    expected = save(module_of(forward, **views), x)(x)
    check(expected, x=x)
    ctl("submit", "model.pt2", "-o", "model.artifact")
    check(expected, "model.artifact", x=x)


def test_nested_and_fixed_arguments():
    def forward(self, batch, scale, *, mode, unused):
        return batch["a"][0] * scale + batch["b"]

    a, b = torch.randn(3), torch.randn(3)
    kwargs = {"mode": "fast", "unused": None}
    save(forward, {"a": [a, True], "b": b}, math.inf, kwargs=kwargs)
    check(a * math.inf + b, batch_a_0=a, batch_b=b)
    spec = json.loads(document()["call_spec"])
    assert spec["constants"] == {"1": True, "3": {"float": "inf"}, "4": "fast", "5": None}
    assert spec["forward_arg_names"] == ["batch", "scale", "mode", "unused"]
    assert pytree.treespec_loads(spec["in_spec"]).num_leaves == 6


def test_inputs_have_the_names_of_the_arguments():
    def forward(self, X, x, _mask=None, unused=None, **rest):  # noqa: N803
        return X * 2 + x - _mask * rest["Scale"]

    inputs = {name: torch.randn(3) for name in ("X", "x", "Scale", "_mask")}
    model = save(forward, inputs["X"], kwargs={k: v for k, v in inputs.items() if k != "X"})
    check(model(**inputs), **inputs)


class Pair(typing.NamedTuple):
    left: torch.Tensor
    right: torch.Tensor


@dataclasses.dataclass
class Batch:
    pair: Pair
    mask: torch.Tensor


def test_guards_on_named_tuples_and_dataclasses():
    def forward(self, batch):
        even = batch.pair.right.shape[0] % 2 == 0 and batch.mask.shape[0] % 2 == 0
        return batch.pair.left + batch.pair.right.sum() * batch.mask.sum() * (2 if even else 1)

    pytree._register_namedtuple(Pair, serialized_type_name="Pair")
    torch.export.register_dataclass(Batch, serialized_type_name="Batch")
    left, right, mask = torch.randn(3), torch.randn(4), torch.randn(6)
    shapes = torch.export.ShapesCollection()
    shapes[right] = shapes[mask] = {0: Dim.AUTO}
    model = save(forward, batch := Batch(Pair(left, right), mask), dynamic_shapes=shapes)
    inputs = {"batch_pair_left": left, "batch_pair_right": right, "batch_mask": mask}
    check(model(batch), **inputs)
    for name in "batch_pair_right", "batch_mask":
        assert f"input {name}: the model was exported" in refusal(**{**inputs, name: left})


@pytest.mark.parametrize("example", [torch.ones(3).expand(2, 3), torch.ones(2, 7)[:, :3]])
@pytest.mark.parametrize("strict", [False, True])
def test_an_example_with_gaps_or_repeats_stands_for_any_input(example, strict):
    shapes = [{1: Dim.AUTO}]
    model = save(lambda self, x: x.t()[1:] * 2, example, dynamic_shapes=shapes, strict=strict)
    x = torch.randn(2, 5)
    check(model(x), x=x)


@both_forms
def test_ranges_of_sizes(functional):
    shapes = [{0: Dim.AUTO, 1: Dim("length", min=4, max=9)}]
    forward = lambda self, x: (x.flatten().softmax(0) * x.shape[1], x.shape[0] + 1)  # noqa: E731
    model = save(forward, torch.ones(3, 5), dynamic_shapes=shapes, functional=functional)
    for x in torch.randn(1, 4), torch.randn(7, 9):
        check(model(x), x=x)
    assert "dimension 1 of input x must be at least 4" in refusal(x=torch.ones(2, 3))
    assert "dimension 1 of input x must be at most 9" in refusal(x=torch.ones(2, 10))


def test_sizes_of_0_and_1():
    def forward(self, x):
        return x.sum(0), x.mean(0), x @ x.t()

    shapes = [{0: Dim("batch")}]
    model = save(forward, torch.ones(3, 4), dynamic_shapes=shapes)
    for x in torch.randn(0, 4), torch.randn(1, 4):
        check(model(x), x=x)

    save(lambda self, x: x.squeeze().sum(0), torch.ones(3, 4), dynamic_shapes=shapes)
    check(torch.full((4,), 2.0), x=torch.ones(2, 4))
    assert "keeps dimension 0" in refusal(x=torch.ones(1, 4))


def test_derived_sizes():
    def forward(self, x, y):
        return x[1:].view(-1, 2).sum(1) + y[3:]

    n = Dim("n", min=3, max=8)
    model = save(forward, torch.ones(9), torch.ones(7), dynamic_shapes=[{0: 2 * n + 1}, {0: n + 3}])
    x, y = torch.randn(13), torch.randn(9)
    check(model(x, y), x=x, y=y)
    assert "input x must be of the form 2*" in refusal(x=torch.ones(14), y=y)
    assert "input x must be at most 17" in refusal(x=torch.ones(19), y=torch.ones(12))
    assert "input y: its shape is [8]" in refusal(x=x, y=torch.ones(8))


@pytest.mark.parametrize("strict", [False, True])
def test_guards(strict):
    def forward(self, first, *rest, named):
        x, y = rest[0]["pair"][1], named
        return first + (x.sum() if x.shape[0] % 3 == 0 and y.shape[0] / 4 != 1.25 else 0)

    def arguments(x, y):
        return {
            "first": torch.ones(2),
            "rest_0_pair_0": torch.ones(1),
            "rest_0_pair_1": x,
            "named": y,
        }

    first, one, x, y = arguments(torch.ones(6), torch.ones(4)).values()
    shapes = torch.export.ShapesCollection()
    shapes[x] = shapes[y] = {0: Dim.AUTO}
    save(
        forward,
        first,
        {"pair": (one, x)},
        kwargs={"named": y},
        dynamic_shapes=shapes,
        strict=strict,
    )
    check(first + 9, **arguments(torch.ones(9), torch.ones(7)))
    assert "input rest_0_pair_1: the model was exported only for" in refusal(**arguments(y, y))
    assert "input named: the model was exported" in refusal(**arguments(x, torch.ones(5)))


def test_integer_inputs_and_sizes_that_depend_on_values():
    def forward(self, x, count, stop):
        end = stop.item()
        torch._check(end >= 0)
        torch._check(end <= x.shape[0])
        return x[:end] * count, torch.arange(count)

    x = torch.randn(6)
    model = save(forward, x, 4, torch.tensor(2), dynamic_shapes=[None, Dim.DYNAMIC, None])
    check(model(x, 7, torch.tensor(5)), x=x, count=7, stop=5)
    assert "assertion failed" in refusal(x=x, count=7, stop=9)


@both_forms
def test_nested_graphs_are_inlined(functional):
    def forward(self, x):
        with torch.no_grad():
            with torch.autocast("cpu", enabled=False):
                y, z = x.sin(), x.cos()
            self.total.add_(y)
        return y * z + self.total

    x = torch.randn(3)
    model = save(module_of(forward, total=torch.ones(3)), x, functional=functional)
    check(model(x), x=x)


def test_autocast_is_refused_until_its_casts_are_in_the_graph():
    def forward(self, x):
        with torch.autocast("cpu"):
            return x @ x

    x = torch.randn(3, 3)
    save(forward, x)
    assert "run_decompositions()" in refusal(x=x)
    check(save(forward, x, functional=True)(x), x=x)


def test_control_flow_is_refused_by_name():
    x = torch.ones(3)
    save(lambda self, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), x)
    assert "node cond: torch.ops.higher_order.cond is not supported" in refusal(x=x)


def test_effects_and_wrapped_writes_become_host_ops():
    @torch.library.custom_op("pt2_test::fill", mutates_args=["x"])
    def fill(x: torch.Tensor) -> None:
        x.fill_(1)

    def forward(self, x):
        torch.ops.aten._print("hello")
        fill(y := x * 2)
        return y

    save(forward, torch.ones(3), functional=True)
    nodes = document()["nodes"]
    calls = {node["target"]: node.get("args") for node in nodes}
    assert calls["aten._print.default"] == ["hello"]
    assert calls["higher_order.auto_functionalized_v2.default"] == ["pt2_test.fill.default"]
    assert [node["name"] for node in nodes if node["op"] == "placeholder"] == ["x"]
    assert len(nodes[-1]["args"]) == 1


def test_annotations_modules_and_source_lines():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.ReLU(), nn.Linear(3, 3), nn.Tanh()])

        def forward(self, x):
            with traceback.annotate({"pp_stage": 1, "limit": [math.inf, "NaN"]}):
                x = self.layers[1](x)
            with traceback.annotate({"module_fqn": "mine"}):
                x = self.layers[2](x)
            return x.sin()

    with traceback.preserve_node_meta():
        save(Model(), torch.ones(3))
    nodes = {node["name"]: node for node in document()["nodes"]}

    def annotations(name):
        """Without those that PyTorch adds for itself."""
        return {k: v for k, v in nodes[name]["annotations"].items() if not k.startswith("_")}

    limit = [{"float": "inf"}, "NaN"]
    assert annotations("linear") == {"pp_stage": 1, "limit": limit, "module_fqn": "layers.1"}
    assert annotations("tanh") == {"module_fqn": "mine"}
    assert annotations("sin") == {}
    assert "return x.sin()" in nodes["sin"]["stack_trace"]

    edit_json(PROGRAM, lambda p: p["graph_module"]["graph"]["nodes"][0]["inputs"].clear())
    line = Model.forward.__code__.co_firstlineno + 2
    assert f"{__file__}:{line}: node linear: " in refusal(x=torch.ones(3))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("root", ["", "in/another/folder/"])
def test_a_folder_that_was_zipped_again(linear, method, root):
    write_zip({name.replace("model/", root, 1): data for name, data in entries().items()}, method)
    check(linear[1], input=linear[0])


def test_entries_and_offsets_over_4_gb(linear):
    """An unused weight is a hole in the file, and comes first."""
    size = (4 << 30) + 64
    hole = {"path_name": "hole", "use_pickle": False}

    def add_hole(weights):
        meta = {**weights["config"]["bias"]["tensor_meta"], "sizes": [{"as_int": size // 4}]}
        weights["config"]["hole"] = {**hole, "tensor_meta": meta}

    edit_json(WEIGHTS, add_hole)
    contents = entries()
    with open("model.pt2", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        entry = zipfile.ZipInfo("model/data/weights/hole")
        entry.header_offset, entry.file_size, entry.compress_size, entry.CRC = 0, size, size, 0
        entry.extra = struct.pack("<HHB", 0xCAFE, 3, 0) + bytes(2)  # aligns the data
        file.write(entry.FileHeader(zip64=True))
        archive.start_dir = file.seek(size, 1)
        archive.filelist.append(entry)
        for name, data in contents.items():
            archive.writestr(name, data)
    assert "aten.linear" in ctl("graph", "model.pt2")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zip64_blocks_in_every_entry(linear, method, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    write_zip(entries(), method)
    check(linear[1], input=linear[0])


def test_a_program_that_is_longer_than_a_request(linear):
    def pad(program):
        program["graph_module"]["graph"]["nodes"][0]["metadata"]["from_node"] = "x" * (70 << 20)

    edit_json(PROGRAM, pad)
    check(linear[1], input=linear[0])

    with zipfile.ZipFile("model.pt2", "a") as archive:
        archive.getinfo(PROGRAM).file_size = 2 << 30
        archive.writestr("model/extra/note", "makes it write the list again")
    assert "its program takes 2" in refusal()


def test_damaged_files(linear, tmp_path):
    file = tmp_path / "model.pt2"
    whole, contents = file.read_bytes(), entries()
    for name in PROGRAM, "model/data/weights/weight_0":
        at = whole.index(contents[name]) + 5
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert f"the file is damaged: {name} has the wrong checksum" in refusal(input=linear[0])
    for kept, words in (len(whole) - 30, "cut short"), (len(whole) // 2, "cut short"), (0, "empty"):
        file.write_bytes(whole[:kept])
        assert words in refusal()

    for field, change, words in [
        ("CRC", 1, "has the wrong checksum"),
        ("file_size", 1, "cannot be inflated"),
        ("file_size", -1, "cannot be inflated"),
        ("compress_size", -3, "cannot be inflated"),
        ("header_offset", 1, "has a bad header"),
        ("compress_type", 4, "is encrypted, or compressed by a method other than deflate"),
    ]:
        with zipfile.ZipFile("model.pt2", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in contents.items():
                archive.writestr(name, data)
            entry = archive.getinfo(PROGRAM)
            setattr(entry, field, getattr(entry, field) + change)
        assert f"{entry.filename} {words}" in refusal()


def test_other_versions_and_layouts(linear):
    contents = entries()
    for change, words in [
        ({"model/archive_version": "1"}, 'its archive_version is "1"'),
        ({"model/byteorder": "big"}, 'its byteorder is "big"'),
        ({"model/data/weights/model.pt": ""}, "an older PyTorch saved it"),
        ({"model/models/second.json": "{}"}, "several models, such as model and second"),
        ({"model/data/weights/weight_0": bytes(4)}, "weight weight: it reaches past the end"),
        ({"model/data/weights/weight_0": ""}, "weight weight: the file has no values"),
        ({PROGRAM: contents[PROGRAM][:-9]}, "this is no exported program"),
    ]:
        write_zip({**contents, **change})
        assert words in refusal()

    write_zip(contents)
    edit_json(PROGRAM, lambda program: program["schema_version"].update(major=9, minor=1))
    assert "schema version 9.1, and this compiled reads version 8" in refusal()


def test_files_of_other_kinds(tmp_path):
    torch.save(nn.Linear(1, 1).state_dict(), "model.pt2")
    assert "torch.save wrote it" in refusal()
    (tmp_path / "model.wrapper.so").touch()
    package_pt2("model.pt2", aoti_files=["model.wrapper.so"])
    assert "AOTInductor package" in refusal()
    write_zip({"serialized_exported_program.json": "{}"})
    assert "an older PyTorch saved it" in refusal()


def test_a_tensor_subclass_is_refused_by_name():
    from torch.testing._internal.two_tensor import TwoTensor

    pair = TwoTensor(torch.ones(3), torch.ones(3))
    save(module_of(lambda self, x: x + 1, pair=pair), torch.ones(3))
    assert "weight pair: it is a tensor subclass" in refusal()
