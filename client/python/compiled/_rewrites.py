"""Replaces the calls in AOTAutograd's graphs that the daemon would refuse."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from compiled import _autograd, _torch


def swap_rng_state(state: torch.Tensor | None) -> torch.Tensor:
    """Returns the generator's state, and gives it another unless that is None."""
    previous = torch.get_rng_state()
    if state is not None:
        torch.set_rng_state(state)
    return previous


def _swap(state: Node | None, like: Node) -> Node:
    swap = like.graph.call_function(swap_rng_state, (state,))
    value = torch.empty(torch.get_rng_state().shape, dtype=torch.uint8, device="meta")
    swap.meta = {**like.meta, "val": value}
    return swap


def _unwrap_first_draw(node: Node) -> None:
    """The random op of a checkpointed region becomes a plain one, after a look at the state."""
    items = {user.args[1]: user for user in node.users}
    state, result = items[0], items[1]
    with node.graph.inserting_before(node):
        state.replace_all_uses_with(_swap(None, result))
    result.replace_all_uses_with(node)
    node.target, node.args, node.meta = node.args[0], node.args[1:], result.meta
    for item in items.values():
        node.graph.erase_node(item)


def _unwrap_second_draw(node: Node, first: Node) -> None:
    state, node.target, *args = node.args
    node.args, node.meta = tuple(args), dict(first.meta)
    with node.graph.inserting_before(node):
        current = _swap(state, node)
    state.meta["val"] = current.meta["val"]  # in place of one whose size is symbolic
    with node.graph.inserting_after(node):
        _swap(current, node)


def unwrap_random_ops(forward: Graph, backward: Graph) -> None:
    """Those that the backward graph repeats, from the state that the forward graph saved."""
    saving, restoring = _autograd.rng_wrappers()
    firsts = {}
    for node in forward.find_nodes(op="call_function", target=saving):
        _unwrap_first_draw(node)
        firsts[node.prev] = node
    in_order = [firsts[each] for each in forward.output_node().args[0] if each in firsts]
    repeats = backward.find_nodes(op="call_function", target=restoring)
    repeats.sort(key=lambda node: node.args[0])
    for node, first in zip(repeats, in_order, strict=True):
        _unwrap_second_draw(node, first)


def as_strided_past_an_input(*args: Any, **kwargs: Any) -> torch.Tensor:
    return torch.as_strided(*args, **kwargs).clone()


def _end(tensor: torch.Tensor) -> Any:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)


def read_storages_in_python(graph: Graph) -> None:
    """The daemon knows an input's elements, and not the rest of its storage."""
    inputs = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default):
        view = node.meta["val"]
        bases = [each for each in inputs if _torch.storage_of(each) == _torch.storage_of(view)]
        if bases and all(guard_or_false(_end(view) > _end(base)) for base in bases):
            node.target = as_strided_past_an_input


def conjugate_at_once(graph: Graph) -> None:
    """Where the lazy result is only read, as in the gradient of a complex product."""
    for node in graph.find_nodes(op="call_function", target=_torch.LAZY_CONJUGATE):
        if all(_torch.is_op(user.target) and not user.target.is_view for user in node.users):
            value = node.meta["val"]
            node.target = torch.ops.aten.conj_physical.default
            node.meta["val"] = value.new_empty_strided(value.shape, value.stride())
