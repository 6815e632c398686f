"""Lets the compiler choose the layouts of the images that a forward graph saves.

The forward graph returns each through `any_layout`. The backward graph reads it through a
contiguous clone, which costs nothing in a kernel, and so means the same for any strides. It is
compiled for those that its first call brings.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from compiled import _strides, _torch

_MARK = "compiled_any_layout"


def any_layout(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def has_any_layout(placeholder: Node) -> bool:
    return _MARK in placeholder.meta


def _images(forward: Graph, visible: int) -> list[list[Node]]:
    """For each storage that only the backward graph gets, the saved nodes that are all of it."""
    outputs = [each if isinstance(each, Node) else None for each in forward.output_node().args[0]]
    inputs = [node for node in forward.nodes if node.op in ("placeholder", "get_attr")]
    reachable = set(map(_torch.storage_of_node, filter(None, inputs + outputs[:visible])))
    by_storage: dict[int | None, list[Node]] = {}
    for node in filter(None, outputs[visible:]):
        by_storage.setdefault(_torch.storage_of_node(node), []).append(node)

    def are_one_image(values: list[Any]) -> bool:
        is_one_shape = len({str(each.shape) for each in values}) == 1
        return is_one_shape and values[0].ndim > 2 and all(map(_strides.fills_storage, values))

    return [
        nodes
        for storage, nodes in by_storage.items()
        if storage not in {None, *reachable} and are_one_image([n.meta["val"] for n in nodes])
    ]


def _read_through_clone(placeholder: Node) -> None:
    graph, first_user = placeholder.graph, min(placeholder.users)
    with graph.inserting_before(first_user):
        clone = graph.call_function(
            torch.ops.aten.clone.default, (placeholder,), {"memory_format": torch.contiguous_format}
        )
    clone.meta = {**first_user.meta, "val": placeholder.meta["val"]}
    placeholder.replace_all_uses_with(clone, lambda user: user is not clone)
    placeholder.meta = {**placeholder.meta, _MARK: True}


def free_layouts(forward: Graph, backward: Graph, visible: int) -> None:
    """Only convolutions change layouts by enough to repay compiling the backward graph later."""
    if not forward.find_nodes(op="call_function", target=torch.ops.aten.convolution.default):
        return
    inputs = {node.name: node for node in backward.find_nodes(op="placeholder") if node.users}
    for nodes in _images(forward, visible):
        if not all(node.name in inputs for node in nodes):
            continue
        first = min(nodes)
        with forward.inserting_after(first):
            free = forward.call_function(any_layout, (first,))
        free.meta = dict(first.meta)
        for node in dict.fromkeys(nodes):
            forward.output_node().replace_input_with(node, free)
            _read_through_clone(inputs[node.name])
