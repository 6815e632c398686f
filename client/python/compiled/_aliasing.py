"""Finds the sharing of memory that AOTAutograd gets wrong, so that Dynamo's graph can run instead.

The runtime refuses inputs that overlap one which its graph changes. But AOTAutograd changes an
input that needs a gradient after that graph has run, and it replaces inputs that overlapped when it
traced by views of one base, at the offsets that they had then.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from compiled import _torch

# Of each input that overlaps another: its position, that of its storage's first input, its offset.
Overlaps = set[tuple[int, int, int]]


def _overlaps(inputs: Sequence[Any], changed: Container[int]) -> Overlaps:
    """Only in the storages of changed inputs."""
    sharers: dict[int | None, list[int]] = {}
    for position, value in enumerate(inputs):
        sharers.setdefault(_torch.storage_of(value), []).append(position)
    sharers.pop(None, None)
    return {
        (group[index], group[0], inputs[group[index]].storage_offset())
        for group in sharers.values()
        if len(group) > 1 and any(position in changed for position in group)
        for index in _torch.overlapping([inputs[position] for position in group])
    }


def guard(module: GraphModule, inputs: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | None:
    """Tells whether a call's inputs overlap as these do. None if the runtime's check is enough."""
    traced = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
    changed = {position for position, value in enumerate(traced) if _torch.may_have_changed(value)}
    expected = _overlaps(inputs, changed)
    if expected or any(traced[position].grad_fn for position in changed):
        return lambda given: _overlaps(given, changed) == expected
    return None


def _storages(nodes: Iterable[Node]) -> set[int | None]:
    values = tree_leaves([node.meta.get("example_value") for node in nodes])
    return set(map(_torch.storage_of, values)) - {None}


def returns_view(node: Node) -> bool:
    """Whether it calls a custom op whose result shares memory with an argument."""
    if not _torch.is_custom_op(node.target) or _torch.is_composite(node.target):
        return False
    return not _storages([node]).isdisjoint(_storages(node.all_input_nodes))
