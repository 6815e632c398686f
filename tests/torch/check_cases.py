"""Runs each case in the folder COMPILED_TEST_CASES through compilectl, and holds it against eager.

A case is a directory with graph.txt, inputs.safetensors, eager's expected.safetensors, and perhaps
annotations.json by node.
"""

import functools
import json
import math
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from cases import assert_matches_eager
from safetensors.torch import load_file

CASES = sorted(path.parent for path in Path(os.environ["COMPILED_TEST_CASES"]).glob("*/graph.txt"))
each_case = functools.partial(pytest.mark.parametrize, "case", ids=lambda case: case.name)


def compilectl(build_dir, *arguments):
    return subprocess.check_output([build_dir / "bin/compilectl", *arguments], text=True)


def run_in_float64(case):
    """PyTorch runs the printed text itself, so nothing of the compiler's enters the answer."""
    text = re.sub(r"torch\.b?float(16|32)", "torch.float64", (case / "graph.txt").read_text())
    names = {"torch": torch, "inf": math.inf, "nan": math.nan, "device": torch.device}
    exec(re.sub(r"class .*\(", "class Graph(", text, count=1), names)
    inputs = {
        name: tensor.double() if tensor.is_floating_point() else tensor
        for name, tensor in load_file(case / "inputs.safetensors").items()
    }
    sizes = {name: inputs[name].item() for name in re.findall(r'(\w+): "Sym\(s\d+\)"[,)]', text)}
    return names["Graph"]().forward(**inputs | sizes)


@each_case(CASES)
def test_outputs(build_dir, tmp_path, case):
    inputs, outputs = case / "inputs.safetensors", tmp_path / "outputs.safetensors"
    compilectl(build_dir, "run", case / "graph.txt", "--inputs", inputs, "--outputs", outputs)
    actual, expected = load_file(outputs), load_file(case / "expected.safetensors")
    assert actual.keys() == expected.keys()
    exact = functools.cache(lambda: run_in_float64(case))
    for name, tensor in expected.items():
        assert_matches_eager(actual[name], tensor, lambda name=name: exact()[int(name)])


@each_case([case for case in CASES if (case / "annotations.json").exists()])
def test_annotations(build_dir, case):
    nodes = json.loads(compilectl(build_dir, "graph", case / "graph.txt", "--json"))["nodes"]
    expected = json.loads((case / "annotations.json").read_text())
    assert expected.keys() <= {node["name"] for node in nodes}
    for node in nodes:
        assert node["annotations"] == expected.get(node["name"], {}), node["name"]
