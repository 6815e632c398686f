"""Keeps the tensors round convolutions channels-last, which oneDNN then need not reorder.

The daemon stores a value with the strides that its type states, so a layout is only a hint, and
an `alias` whose type has other strides is a copy. Whatever could tell a layout from eager's keeps
eager's: outputs, inputs, and the operands of ops that depend on strides.
"""

import operator
from collections.abc import Container
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from compiled import _torch

_aten = torch.ops.aten

# With how many images each starts its arguments.
_CONVOLUTIONS = {_aten.convolution.default: 2, _aten.convolution_backward.default: 3}


def channels_last(shape: Any) -> tuple[Any, ...]:
    _, channels, height, width = shape
    return height * width * channels, 1, width * channels, channels


def _is_image(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.ndim == 4


def storage(node: Node) -> int | None:
    return _torch.storage_of(node.meta.get("val"))


def _sees_strides(node: Node) -> bool:
    op = node.target
    if not _torch.is_op(op):
        return op is not operator.getitem
    is_named = any(word in str(op) for word in ("stride", "view_as"))
    return op.namespace != "aten" or _torch.is_random(op) or is_named


def _pinned_storages(graph: Graph, saved: Container[str], visible: int | None) -> set[int | None]:
    nodes = [each for each in graph.find_nodes(op="placeholder") if each.name not in saved]
    nodes += [each for each in graph.output_node().args[0][:visible] if isinstance(each, Node)]
    for node in graph.nodes:
        if node.op == "call_function" and _sees_strides(node):
            nodes += [node, *node.all_input_nodes]
    return set(map(storage, nodes)) - {None}


def _follows(node: Node, chosen: Container[Node], storages: Container[int | None]) -> bool:
    """Whether a node takes the layout of an operand."""
    if node.op != "call_function" or not any(each in chosen for each in node.all_input_nodes):
        return False
    if isinstance(node.meta.get("val"), tuple):
        return _torch.is_op(node.target) and not (node.target.is_view or _sees_strides(node))
    if node.target in (_aten.alias.default, _aten.detach.default):
        return True
    is_new = storage(node) not in storages and node.target != _aten.clone.default
    return _is_image(node) and is_new


def _needs_clone(image: torch.Tensor) -> bool:
    """An alias stays a view unless its strides are sure to differ, and any symbol could be 1."""
    sizes = image.shape
    dimensions = zip(sizes, image.stride(), channels_last(sizes), strict=True)
    return not all(isinstance(size, int) for size in sizes) and not all(
        statically_known_true(size == 1) or statically_known_true(stride == last)
        for size, stride, last in dimensions
    )


def _alias(of: Node, like: Node) -> Node:
    op = _aten.clone.default if _needs_clone(of.meta["val"]) else _aten.alias.default
    alias = of.graph.call_function(op, (of,))
    alias.meta = {**like.meta, "val": of.meta["val"]}
    return alias


def _is_worth_it(convolution: Node) -> bool:
    """Not if copying the weight would cost more than reordering the images saves."""
    count = _CONVOLUTIONS[convolution.target]
    image, weight = (each.meta["val"] for each in convolution.args[count - 2 : count])
    if not all(isinstance(size, int) for size in (*image.shape, *weight.shape)):
        return True
    return bool(weight.shape[2:] == (1, 1) or weight.numel() <= 2 * image.numel())


def _convert_operands(convolution: Node, chosen: set[Node]) -> None:
    """Gives them the convolution's own layout."""
    for position, operand in enumerate(convolution.args[: _CONVOLUTIONS[convolution.target]]):
        if (operand in chosen) != (convolution in chosen):
            with convolution.graph.inserting_before(convolution):
                convolution.update_arg(position, alias := _alias(operand, convolution))
            if convolution in chosen:
                chosen.add(alias)


def _restore(node: Node) -> None:
    with node.graph.inserting_after(node):
        alias = _alias(node, node)
    node.replace_all_uses_with(alias, lambda user: user is not alias)


def choose(graph: Graph, saved: Container[str], visible_outputs: int | None) -> set[Node]:
    """Adds the copies, and returns the nodes whose images are channels-last. `saved` names the
    inputs that are."""
    nodes = list(graph.nodes)
    convolutions = {n for n in nodes if n.target in _CONVOLUTIONS and _is_image(n.args[0])}
    chosen = {node for node in graph.find_nodes(op="placeholder") if node.name in saved}
    if not convolutions and not chosen:
        return chosen
    pinned = _pinned_storages(graph, saved, visible_outputs)
    storages: set[int | None] = set()
    for node in nodes:
        if node in convolutions:
            if _is_worth_it(node):
                chosen.add(node)
            _convert_operands(node, chosen)
        elif _follows(node, chosen, storages) and (
            node.target is operator.getitem or storage(node) not in pinned
        ):
            chosen.add(node)
        if node in chosen and storage(node) in pinned:
            _restore(node)
        storages.add(storage(node))
    return chosen
