"""Seeded random programs, cut into stages: annotations survive, and steering changes no answer."""

import functools
import json
import subprocess

import pytest
import torch
from cases import Trace, document_of, twin_of
from random_graphs import random_case
from runner import compile_document
from safetensors.torch import load_file, save_file

CALLS_PER_STAGE = 4
METADATA = ("annotations", "stack_trace", "seq_nr")
VIEWS = {"aten.select.int", "aten.slice.Tensor", "aten.permute.default", "aten.transpose.int"}


def staged(seed, **options):
    trace = Trace(random_case(seed, **options), "node", joint=False)
    for index, call in enumerate(trace.recorder.calls):
        if call["target"] == "operator.getitem":
            call |= {key: trace.recorder.calls[index - 1][key] for key in METADATA}
            continue
        call["annotations"] = {"pp_stage": index // CALLS_PER_STAGE, "label": call["name"]}
        call["stack_trace"] = f'  File "model.py", line {index + 1}, in forward\n'
        call["seq_nr"] = index
    return trace


@pytest.fixture
def compilectl(build_dir, tmp_path):
    def run(command, trace, *options):
        (tmp_path / "graph.json").write_text(json.dumps(document_of([trace])))
        arguments = [build_dir / "bin/compilectl", command, "graph.json", *options]
        return subprocess.check_output(arguments, text=True, cwd=tmp_path)

    return run


def test_no_pass_loses_an_annotation(compilectl, sweep):
    options = ["--joint", "--annotate-gradient-sums", "--json"]
    for seed in range(50000, 50000 + 5 * sweep):
        trace = staged(seed, writes_inputs=False)
        nodes = json.loads(compilectl("graph", trace, *options))["nodes"]
        explained = json.loads(compilectl("explain", trace, *options))
        for node in nodes:
            if node["op"] == "call_function":
                origin = trace.recorder.calls[node["seq_nr"]]
                assert all(node[key] == origin[key] for key in METADATA), (seed, node)
        annotations = {node["name"]: node["annotations"] for node in nodes}
        for step in explained["steps"]:
            assert step["nodes"], (seed, step)
            assert all(n["annotations"] == annotations[n["name"]] for n in step["nodes"])


def test_only_leaves_the_same_answer(sweep):
    for seed in range(51000, 51000 + 5 * sweep):
        trace = staged(seed)
        program = compile_document(document_of([trace]), "--only", "pp_stage=1")
        trace.check(program(*trace.inputs), None)
        assert not VIEWS & set(program.host_ops)


def test_regions_in_turn_give_the_whole(compilectl, tmp_path, sweep):
    for seed in range(52000, 52000 + 5 * sweep):
        trace = staged(seed)
        names = [node["name"] for node in trace.recorder.placeholders]
        values = dict(zip(names, map(torch.Tensor.contiguous, twin_of(trace.inputs)), strict=True))
        for region in range(len(json.loads(compilectl("explain", trace, "--json"))["regions"])):
            save_file(values, tmp_path / "in")
            files = ["-i", "in", "-o", "out", "--changed", "changed"]
            compilectl("run", trace, "--region", str(region), *files)
            for name in ("changed", "out"):
                values |= {key: x.clone() for key, x in load_file(tmp_path / name).items()}

        for name, expected in zip(names, trace.after, strict=False):
            exact = functools.partial(trace.exact_output, len(trace.expected) + names.index(name))
            trace.check_values(values[name], expected, exact)
        for index, expected in enumerate(trace.expected):
            views_an_input = any(torch._C._is_alias_of(expected, x) for x in trace.after)
            if str(index) in values or not views_an_input:
                exact = functools.partial(trace.exact_output, index)
                trace.check_values(values[str(index)], expected, exact)
