"""Warm starts: each function here runs in a new process, and all share PyTorch's cache."""

import os

import compiled
import fresh_process
import pytest
import torch
from beside_eager import check, compile_strictly, graphs_compiled
from compiled import _trace_key
from harness import ctl

LAYER = """
from torch.fx.traceback import annotate

def layer(x):
    with annotate({annotations}):
        return x.cos() * 0.75
"""


@pytest.fixture
def in_new_process(tmp_path):
    return lambda function, *arguments: fresh_process.run(_enter, tmp_path, function, arguments)


def _enter(directory, function, arguments):
    """Whether it traced, and how many graphs the daemon compiled."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(directory)
    before = graphs_compiled()
    function(*arguments)
    traced = not torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"]
    return traced, graphs_compiled() - before


def train_layer(annotations, filename="layer.py", options=None):
    """The kernels must report these annotations, and this file."""
    names = {"__name__": __name__}
    exec(compile(LAYER.format(annotations=annotations), filename, "exec"), names)
    run = compile_strictly(names["layer"], **options or {})
    with compiled.record() as steps:
        check(names["layer"], torch.randn(11, 3, requires_grad=True), run=run)
    assert [step["graph"] for step in steps] == ["forward", "backward"]
    nodes = [step["nodes"][-1] for step in steps]
    assert all(f'"{filename}", line 6' in node["stack_trace"] for node in nodes)
    assert all(node["annotations"] == annotations for node in nodes)


def train_in_another_version(annotations):
    _trace_key._identity = lambda: "another"
    train_layer(annotations)


def test_edits_are_never_stale_and_labels_cost_no_compile(in_new_process):
    def outcome(*arguments):
        return in_new_process(train_layer, *arguments)

    first = {"pp_stage": 0, "module_fqn": ["layers", 0]}
    second = {"pp_stage": 0, "module_fqn": ["layers", 1]}
    assert outcome(first) == (True, 2)
    assert outcome(second) == (True, 0)
    assert outcome(first) == outcome(second) == (False, 0)
    assert outcome(first, "moved.py") == (True, 0)
    assert outcome({**first, "pp_stage": 1}) == (True, 2)
    assert outcome(first, "layer.py", {"split_on": "module_fqn"}) == (True, 2)
    assert in_new_process(train_in_another_version, first) == (True, 0)
    ctl("cache", "clear")
    assert outcome(first) == (False, 2)


def use_custom_op(corrected):
    """The op changes its argument and gives a transposed result, as only the correction says."""

    @torch.library.custom_op("backend_test::shift", mutates_args=["x"] if corrected else [])
    def shift(x: torch.Tensor) -> torch.Tensor:
        return x.add_(1).t().clone()

    shift.register_fake(lambda x: torch.empty_like(x.t()) if corrected else x.new_empty(3, 3))

    def function(x):
        return shift(x).sin() + x

    run = compile_strictly(function, strict=False)
    if corrected:
        check(function, torch.randn(3, 3), run=run)
    else:
        run(torch.randn(3, 3))


def test_a_corrected_declaration_misses(in_new_process):
    assert in_new_process(use_custom_op, False) == (True, 1)
    assert in_new_process(use_custom_op, True) == (True, 1)
