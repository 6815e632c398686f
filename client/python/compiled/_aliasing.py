"""Finds the sharing of memory that AOTAutograd gets wrong, so that Dynamo's graph can run instead.

The runtime refuses inputs that overlap one which its graph changes. But AOTAutograd changes an
input that needs a gradient after that graph has run. And where inputs overlapped when it traced, it
replaces all on their storage by views of one base, at the offsets that they had then.
"""

from collections.abc import Container, Iterable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.fx.node import map_aggregate

from compiled import _torch

_SQUEEZES = ("squeeze", "squeeze_")
_VIEWS_OR_COPIES = ("contiguous", "flatten", "ravel", "reshape", "reshape_as")

# Of each input on a storage where some overlap: its position, that of the first there, its offset.
Overlaps = set[tuple[int, int, int]]


def _overlaps(inputs: Sequence[Any], changed: Container[int]) -> Overlaps:
    """Only in the storages of changed inputs."""
    sharers: dict[int | None, list[int]] = {}
    for position, value in enumerate(inputs):
        sharers.setdefault(_torch.storage_of(value), []).append(position)
    sharers.pop(None, None)
    return {
        (position, group[0], inputs[position].storage_offset())
        for group in sharers.values()
        if len(group) > 1 and any(position in changed for position in group)
        if _torch.any_overlap([inputs[position] for position in group])
        for position in group
    }


class Sharing:
    """How a graph's inputs overlap when it is traced. AOTAutograd's cache key does not say."""

    def __init__(self, module: GraphModule, inputs: Sequence[Any]) -> None:
        nodes = module.graph.find_nodes(op="placeholder")
        traced = [node.meta.get("example_value") for node in nodes]
        self._changed = {i for i, value in enumerate(traced) if _torch.may_have_changed(value)}
        self.overlaps = _overlaps(inputs, self._changed)

        # Otherwise the runtime's own check is enough.
        self.needs_check = bool(self.overlaps) or any(traced[i].grad_fn for i in self._changed)

    def holds_for(self, inputs: Sequence[Any]) -> bool:
        return _overlaps(inputs, self._changed) == self.overlaps


def _storages(nodes: Iterable[Node]) -> set[int | None]:
    values: list[Any] = []
    map_aggregate([node.meta.get("example_value") for node in nodes], values.append)
    return set(map(_torch.storage_of, values)) - {None}


def has_doubtful_out(node: Node) -> bool:
    """Whether eager may refuse its `out`, which tracing does not check: for sharing memory with
    another argument of an op that is not pointwise, or for its complex type."""
    outs: list[Node] = []
    map_arg(node.kwargs.get("out"), outs.append)
    if not outs or node.op != "call_function":
        return False
    if node.target in (torch.complex, torch.polar):
        return True
    op = getattr(torch.ops.aten, getattr(node.target, "__name__", ""), None)
    if op and any(torch.Tag.pointwise in getattr(op, each).tags for each in op.overloads()):
        return False
    given: list[Node] = []
    map_arg((node.args, node.kwargs), given.append)
    return any(sum(_storages([out]) <= _storages([x]) for x in given) > 1 for out in outs)


def returns_view(node: Node) -> bool:
    """Whether it calls a custom op whose result shares memory with an argument."""
    if not _torch.is_custom_op(node.target) or _torch.is_composite(node.target):
        return False
    return not _storages([node]).isdisjoint(_storages(node.all_input_nodes))


def _sizes_from_data(tensor: torch.Tensor) -> list[int]:
    """The dimensions whose sizes only a run knows, and that could be 1."""
    return [
        dim
        for dim, size in enumerate(tensor.shape)
        if free_unbacked_symbols(size) and not statically_known_true(size != 1)
    ]


def assumes_no_unit_size(node: Node) -> bool:
    """Whether the trace would be wrong if a size that depends on data were 1: eager would squeeze
    that dimension, or would make a view, through which a change shows, in place of a copy."""
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
    if name not in _SQUEEZES + _VIEWS_OR_COPIES or not node.all_input_nodes:
        return False
    given, result = (each.meta.get("example_value") for each in (node.all_input_nodes[0], node))
    if not isinstance(given, torch.Tensor) or not (dims := _sizes_from_data(given)):
        return False
    if name in _SQUEEZES:
        chosen: list[Any] = []
        map_aggregate([node.args[1:], node.kwargs.get("dim", ())], chosen.append)
        return not chosen or any(not isinstance(d, int) or d % given.ndim in dims for d in chosen)
    is_copy = _torch.storage_of(given) != _torch.storage_of(result)
    return is_copy and any(map(_torch.may_have_changed, (given, result)))
