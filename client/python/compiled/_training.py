"""A graph as a node of autograd's, from the halves that the daemon splits its joint graph into."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any

import torch

from compiled import _native, _torch
from compiled._errors import Code, Error
from compiled._executable import Executable

_NO_SECOND_DERIVATIVE = (
    "an exported program has no second derivative, so its backward cannot run with create_graph"
)


@dataclasses.dataclass
class _Split:
    """The forward half's account of itself; see docs/graphs.md. A position counts its inputs, and
    then its outputs."""

    outputs: int
    changed: list[list[int]]
    same: list[list[int]]
    shared: list[list[int]]
    differentiable: list[int]
    tangents: list[int]
    numbers: list[int]
    tensors: list[int]
    written: list[int]


class _Node(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, graph: "Differentiated", values: list[Any], *_: torch.Tensor) -> Any:
        """Appends the forward half's outputs to `values`, and returns the differentiable ones."""
        split = graph.split
        values += graph.forward.run(values)
        torch.autograd.graph.increment_version([values[at] for at in split.written])
        for at, base in split.shared:
            values[at] = _torch.with_version_of(values[base], values[at])
        ctx.graph, ctx.numbers = graph, [values[at] for at in split.numbers]
        ctx.save_for_backward(*[values[at] for at in split.tensors])
        ctx.set_materialize_grads(False)
        # A write to one alias would leave the history of the others stale. Autograd refuses it if
        # they are views that were made here.
        aliases = graph.aliases
        return tuple(
            values[at][...] if at in aliases else values[at] for at in split.differentiable
        )

    @staticmethod
    def backward(ctx: Any, *tangents: torch.Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise Error(Code.USAGE, _NO_SECOND_DERIVATIVE)
        graph = ctx.graph
        pairs = zip(graph.split.differentiable, tangents, strict=True)
        given = {at: _plain(each) for at, each in pairs if each is not None}
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        with _torch.without_autocast():
            gradients = graph.backward(tuple(given)).run(
                [*ctx.numbers, *ctx.saved_tensors, *given.values()]
            )
        return None, None, *[gradients[at] for at in graph.varying]


def _plain(tangent: torch.Tensor) -> torch.Tensor:
    if tangent.layout != torch.strided:
        tangent = tangent.to_dense()
    return (tangent.clone() if _torch.is_lazy(tangent) else tangent).contiguous()


class Differentiated:
    """Both halves compile in the background until their first use. `requires_grad` is by input.
    `written` are the inputs whose version a run raises, if not all that it changes."""

    def __init__(
        self,
        text: str,
        label: str,
        requires_grad: Sequence[bool],
        written: list[int] | None,
        **spec: object,
    ) -> None:
        self._count, self._written = len(requires_grad), written
        self.varying = [at for at, each in enumerate(requires_grad) if each]
        spec |= {"requires_grad": [*requires_grad], "annotate_gradient_sums": True}
        self._source = text, label, spec
        self.forward = self._half("forward")
        self._likely_backward = self._half("backward")
        self._backwards: dict[tuple[int, ...], Executable] = {}

    def _half(self, kind: str, **more: object) -> Executable:
        text, label, spec = self._source
        half = Executable(text, f"{label} {kind}", half=kind.upper(), **spec, **more)
        half.kind = kind
        return half

    @functools.cached_property
    def split(self) -> _Split:
        program = self.forward.program
        changed = [at for at, _, is_written, _ in _native.inputs(program) if is_written]
        written = changed if self._written is None else self._written
        split = _Split(**json.loads(_native.call_spec(program) or ""), written=written)
        _native.set_visible_outputs(program, split.outputs)
        return split

    @functools.cached_property
    def aliases(self) -> set[int]:
        """The outputs that share memory with an input or another output."""
        end = self._count + self.split.outputs
        return {at for pair in self.split.shared if pair[0] < end for at in pair}

    def backward(self, given: tuple[int, ...]) -> Executable:
        """The half that takes the tangents of just these positions."""
        if given == tuple(self.split.tangents):
            return self._likely_backward
        if given not in self._backwards:
            outputs = [at - self._count for at in given]
            self._backwards[given] = self._half("backward", tangents=outputs)
        return self._backwards[given]

    def run(self, inputs: Sequence[object]) -> list[Any]:
        """As `Executable.run`, but with autograd's history, and it raises the versions of the
        inputs that it changes."""
        values: list[Any] = [*inputs]
        split = self.split
        results = _Node.apply(self, values, *[values[at] for at in self.varying])
        for at, result in zip(split.differentiable, results, strict=True):
            values[at] = result
        for at, first in split.same:
            values[at] = values[first]
        for at, changed in split.changed:
            if values[at].requires_grad or values[changed].requires_grad:
                _torch.take_history(values[changed], values[at])
        return values[self._count : self._count + split.outputs]
