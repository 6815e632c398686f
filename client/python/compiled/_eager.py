"""Runs a document's ops one by one in PyTorch, where the daemon's code cannot be had."""

import importlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import torch

from compiled import _torch

Functions = Mapping[str, Callable[..., Any]]


def find_function(target: str, functions: Functions) -> Any:
    if target in functions:
        return functions[target]
    first, name, *overload = target.split(".")
    if overload:
        return getattr(getattr(getattr(torch.ops, first), name), overload[0])
    return getattr(importlib.import_module(first), name)


def read_argument(value: Any, nodes: Mapping[str, object]) -> Any:
    if isinstance(value, list):
        return [read_argument(item, nodes) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, text),) = value.items()
    readers: Functions = {"node": nodes.__getitem__, "float": float, "device": torch.device}
    return readers[kind](text) if kind in readers else getattr(torch, text)


def _as_traced(result: Any, dtype: torch.dtype) -> Any:
    """Autocast may lower a product's type. Autograd would cast the gradient back."""
    return result.to(dtype) if isinstance(result, torch.Tensor) else result


def build(text: str, functions: Functions) -> Callable[..., list[object]]:
    graph = torch.fx.Graph()
    nodes: dict[str, object] = {}
    for node in json.loads(text)["nodes"]:
        name, args = node["name"], read_argument(node.get("args"), nodes)
        if node["op"] == "placeholder":
            nodes[name] = graph.placeholder(name)
        elif node["op"] == "output":
            graph.output(args)
        else:
            kwargs = {
                key: read_argument(item, nodes) for key, item in node.get("kwargs", {}).items()
            }
            function = find_function(node["target"], functions)
            nodes[name] = graph.call_function(function, (*args,), kwargs)
            dtype = _torch.dtype_named(node.get("type", "").partition("[")[0])
            if dtype and dtype.is_floating_point:
                nodes[name] = graph.call_function(_as_traced, (nodes[name], dtype))
    forward: Callable[..., list[object]] = torch.fx.GraphModule({}, graph).forward
    return forward
