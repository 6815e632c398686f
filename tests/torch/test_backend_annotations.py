"""Annotations steer and label the backend's graphs, with no context manager but `annotate`."""

import compiled
import pytest
import torch
from beside_eager import check, compile_strictly, graphs_compiled
from harness import ctl
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op
from torch.fx.traceback import annotate

pytestmark = pytest.mark.usefixtures("fresh_backend")

logged = []


@torch.library.custom_op("backend_test::log", mutates_args=())
def log(text: str, x: torch.Tensor) -> None:
    logged.append((text, x.sum().item()))


log.register_fake(lambda text, x: None)
_register_effectful_op(torch.ops.backend_test.log.default, _EffectType.ORDERED)


def labels_of(steps, graph, key):
    """For each step, the values of the annotation on its nodes."""
    chosen = (step for step in steps if step["graph"] == graph)
    return [{node["annotations"].get(key) for node in step["nodes"]} for step in chosen]


def test_steering_misses_but_the_order_of_keys_hits():
    def compiles(annotations):
        def function(x):
            with annotate(annotations):
                return x.sin() * 1.25

        torch.compiler.reset()
        before = graphs_compiled()
        check(function, torch.randn(7, 3))
        return graphs_compiled() - before

    assert compiles({"pp_stage": 0, "cuda_stream": 1}) == 1
    assert compiles({"pp_stage": 1, "cuda_stream": 1}) == 1
    assert compiles({"cuda_stream": 1, "pp_stage": 1}) == 0


def test_a_region_with_a_size_check_and_a_write_through_a_view():
    def function(x, count):
        with annotate({"pp_stage": 0}):
            y, n = x * 2, count.item()
            torch._check(n >= 1)
            torch._check(n <= 4)
            y[1].add_(1)
            return y[:n].sin()

    with torch._dynamo.config.patch(capture_scalar_outputs=True), compiled.record() as steps:
        run = compile_strictly(function)
        check(function, torch.randn(4, 3), torch.tensor(3), run=run)
        with pytest.raises(RuntimeError, match="<= 4"):
            run(torch.randn(4, 3), torch.tensor(5))
    assert {0} in labels_of(steps, "inference", "pp_stage")


def test_a_region_that_a_bare_node_splits_is_reported(caplog):
    def function(x):
        with annotate({"pp_stage": 0}):
            x = x.sin()
        x = x.neg()
        with annotate({"pp_stage": 0}):
            return x.cos()

    check(function, torch.randn(5))
    (line,) = [record.getMessage() for record in caplog.records if record.name == "compiled"]
    assert "neg" in line


def test_backward_kernels_carry_their_regions_labels():
    def function(x):
        with annotate({"pp_stage": 0, "part": "left"}):
            left = x.sin()
        with annotate({"pp_stage": 1, "part": "right"}):
            right = x.tanh()
        return left, right

    with compiled.record() as steps:
        check(function, torch.randn(9, requires_grad=True))
    assert labels_of(steps, "forward", "part") == [{"left"}, {"right"}]
    nodes = {n["target"]: n for s in steps if s["graph"] == "backward" for n in s["nodes"]}
    assert nodes["aten.cos.default"]["annotations"]["part"] == "left"
    assert nodes["aten.tanh_backward.default"]["annotations"]["part"] == "right"
    assert "left = x.sin()" in nodes["aten.cos.default"]["stack_trace"]


def test_effects_happen_once_and_in_order(capsys):
    def function(x):
        with annotate({"pp_stage": 0}):
            y = x + 1
            print("printed")
            log("first", y)
            y = y * 2
            log("second", y)
            return y + 1

    logged.clear()
    with compiled.record() as steps:
        output = compile_strictly(function, fullgraph=False, strict=False)(torch.zeros(2))
    assert output.tolist() == [3, 3]
    assert (capsys.readouterr().out, logged) == ("printed\n", [("first", 2), ("second", 4)])
    if torch.__version__ >= (2, 16):  # older ones run the whole of a broken `annotate` in eager
        assert labels_of(steps, "inference", "pp_stage") == [{0}] * 4
        assert list(compiled.fallbacks()) == ["no code is generated for backend_test.log.default"]


def test_only_the_chosen_regions_are_compiled():
    def function(x):
        y = (x + 1).softmax(0)
        with annotate({"fuse": "yes"}):
            y = y.sin() * 2
        torch._dynamo.graph_break()
        return y.exp()

    run = compile_strictly(function, fullgraph=False, only="fuse=yes")
    with compiled.record() as steps:
        check(function, torch.randn(6, requires_grad=True), run=run)
    kernels = [step for step in steps if not step["name"].startswith("aten.")]
    assert (
        labels_of(kernels, "forward", "fuse") == labels_of(kernels, "backward", "fuse") == [{"yes"}]
    )
    assert {"aten.add.Tensor", "aten._softmax.default"} < {step["name"] for step in steps}


def test_split_on_makes_a_label_steer():
    def function(x):
        with annotate({"layer": 0}):
            x = x.sin()
        with annotate({"layer": 1}):
            return x.cos()

    for options, expected in (({}, [{0, 1}]), ({"split_on": ["layer"]}, [{0}, {1}])):
        with compiled.record() as steps:
            compile_strictly(function, **options)(torch.ones(3))
        assert labels_of(steps, "inference", "layer") == expected


def test_a_saved_graph_serves_the_cli_and_frames_are_augmented(tmp_path):
    def function(x):
        with annotate({"layer": {"name": "<first>", "rate": float("inf")}}):
            return x.sigmoid()

    with compiled.record() as steps:
        compile_strictly(function, save=tmp_path / "graphs")(torch.ones(3))
    (saved,) = (tmp_path / "graphs").iterdir()
    assert "<first>" in ctl("graph", saved)
    snapshot = compiled.augment({"segments": [{"blocks": [{"frames": steps[0]["frames"]}]}]})
    (frame,) = snapshot["segments"][0]["blocks"][0]["frames"]
    assert frame["fx_node_target"] == "aten.sigmoid.default"
    assert "return x.sigmoid()" in frame["fx_original_trace"]
