"""Calls a backward graph without AOTAutograd's wrapper: for only some of the outputs, or op by op
where that wrapper refuses the call."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import torch

from compiled import _autograd, _pruning, _torch


def _leads_to_hook(node: Any, seen: dict[Any, bool]) -> bool:
    """Whether a leaf with a hook is reached from this node of autograd's."""
    if node not in seen:
        pending, visited = [node], {node}
        while pending and not _torch.accumulates_with_hook(pending[-1]):
            found = {each for each, _ in pending.pop().next_functions if each} - visited
            pending += (each for each in found if seen.get(each, True))
            visited |= found
        seen.update({node: True} if pending else dict.fromkeys(visited, False))
    return seen[node]


def with_zeros_for_hooks(node: Any, results: Sequence[Any]) -> tuple[Any, ...]:
    """Autograd calls the hooks of all inputs of a node that it runs, and they expect no None."""
    needed = (i for i, each in enumerate(node.needs_input_grad) if each)
    edges = (edge for edge in node.next_functions if edge[0])
    results, seen = list(results), dict[Any, bool]()
    for position, edge in zip(needed, edges, strict=True):
        if results[position] is None and _leads_to_hook(edge[0], seen):
            results[position] = _autograd.zeros_for(*edge)
    return tuple(results)


def _dense(gradient: torch.Tensor) -> torch.Tensor:
    return gradient if gradient.layout == torch.strided else gradient.to_dense()


class Parts:
    """A backward graph's parts, each for the set of tangents that `_pruning.Backward` takes."""

    def __init__(self, graph: Any, *, is_linear: bool) -> None:
        backward = _pruning.Backward(graph.document, is_linear=is_linear)
        self.tangents = len(graph.document.tangents)
        self.independent_of = functools.cache(backward.independent_of)

        @functools.cache
        def part(given: int) -> Any:
            document = backward.pruned(given)
            return graph if document is graph.document else graph.part(document)

        self.part = part


class Caller:
    """For one forward call. Autograd frees all its saved tensors after any backward call, so this
    keeps those that eager would: of the outputs that were independent of the ones used."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._pending = 0  # the tangents that `_kept` serves
        self._kept: list[Any] = []
        self._versions: list[int] = []

    def _saved(self, node: Any, given: int) -> list[Any]:
        """Raises autograd's own error if what the call needs has been freed."""
        if not self._pending or given & ~self._pending:
            return _autograd.saved_values(node)
        read = self._parts.part(given).document.positions_read()
        if any(each is None and at in read for at, each in enumerate(self._kept)):
            return _autograd.saved_values(node)
        pairs = zip(self._versions, self._versions_of(self._kept), strict=True)
        if any(then != now and at in read for at, (then, now) in enumerate(pairs)):
            raise RuntimeError("a tensor that the gradient needs has been modified in place")
        return self._kept

    @staticmethod
    def _versions_of(values: list[Any]) -> list[int]:
        return [_torch.versions_of([x])[0] if isinstance(x, torch.Tensor) else 0 for x in values]

    def _keep(self, saved: list[Any], given: int) -> None:
        self._pending = self._parts.independent_of(given) & (self._pending or -1)
        read = self._parts.part(self._pending).document.positions_read() if self._pending else ()
        self._kept = [  # a saved output would refer to the node, which holds this
            (x.detach() if at in read else None) if isinstance(x, torch.Tensor) else x
            for at, x in enumerate(saved)
        ]
        self._versions = self._versions_of(self._kept)

    def run(
        self, node: Any, gradients: Sequence[Any], absent: Collection[int], *, op_by_op: bool
    ) -> Sequence[Any]:
        """`absent` has the positions of the gradients that are only zeros."""
        places = [i for i, each in enumerate(gradients) if each is not None]
        given = sum(1 << bit for bit, place in enumerate(places) if place not in absent)
        saved = self._saved(node, given)
        if not _autograd.keeps_graph():
            self._keep(saved, given)
        if not given:
            return (None,) * len(node.needs_input_grad)
        tokens = [None] * _autograd.count_tokens(node)
        values = [*saved, *(_dense(gradients[i]) for i in places), *tokens]
        part = self._parts.part(given)
        if op_by_op:
            results = part.run_op_by_op(values)
        else:
            with torch.autocast("cpu", enabled=False):
                results = part(values)
        return tuple(results[: len(results) - len(tokens)])
