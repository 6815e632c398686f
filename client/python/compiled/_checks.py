"""Finds the ops that must run although nothing reads their results: eager refuses a bad index or a
division by zero there too."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from compiled import _torch

_INDICES = ("index", "indices", "repeats", "target", "targets")
_DIVISIONS = ("div", "floor_divide", "fmod", "remainder")
_OTHERS = ("binary_cross_entropy", "bincount", "masked_scatter")


def _has_integers(argument: Any) -> bool:
    values: list[Any] = []
    map_arg(argument, lambda node: values.append(node.meta.get("val")))
    tensors = (each for each in values if isinstance(each, torch.Tensor))
    return any(not each.is_floating_point() and not each.is_complex() for each in tensors)


def checks_values(node: Node) -> bool:
    """Whether it is an op of the forward pass that fails for some values of its operands."""
    op: Any = node.target
    if not _torch.is_op(op) or op.namespace != "aten":
        return False
    if node.meta.get("partitioner_tag") == "is_backward":
        return False
    name = op.overloadpacket.__name__
    if name in _DIVISIONS:
        return _has_integers(node)
    given = dict(zip(_torch.parameter_names(op), node.args, strict=False))
    return name in _OTHERS or _has_integers([given.get(each) for each in _INDICES])


def tensor_of(node: Node) -> Node:
    """The node, or a new one for the first of its results."""
    if not isinstance(node.meta["val"], tuple):
        return node
    with node.graph.inserting_after(node):
        item = node.graph.call_function(operator.getitem, (node, 0))
    item.meta = {**node.meta, "val": node.meta["val"][0]}
    return item


def _reads_values(node: Node) -> bool:
    name = node.target.overloadpacket.__name__ if _torch.is_op(node.target) else ""
    return not name.endswith("_like") and not name.startswith(("new_", "sym_"))


def unread_results(graph: Graph) -> list[Node]:
    """Those of such ops that no output is computed from. The daemon keeps them only as outputs."""
    read, unread = {graph.output_node()}, []
    for node in reversed(graph.nodes):
        if node not in read and checks_values(node):
            unread.append(node)
        elif node not in read and not _torch.changes_argument(node.target):
            continue
        if _reads_values(node):
            read.update(node.all_input_nodes)
    return [tensor_of(node) for node in unread]
