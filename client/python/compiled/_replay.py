"""Runs Dynamo's graph again in PyTorch, for a backward call that a compiled graph cannot serve.

The inputs are held weakly, so a call keeps no more memory than eager would. Where one is gone or
has changed, the compiled graph runs after all, and differentiating its results is an error.
"""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from compiled import _autograd, _fallbacks, _torch, _trace_key


class _Refusal(torch.autograd.Function):  # type: ignore[misc]
    """The number 1, as a function of its arguments that cannot be differentiated. AOTAutograd's
    refusal rests only on saved inputs, so a derivative by any other would silently lack a term."""

    @staticmethod
    def forward(*_: Any) -> torch.Tensor:
        return torch.ones((), device="cpu")

    @staticmethod
    def backward(*_: Any) -> None:
        raise RuntimeError("this compiled graph cannot run again, as a double backward needs")


def _is_repeatable(module: GraphModule) -> bool:
    """The program's own code may have effects, and Dynamo traces an `autograd.Function` only to the
    first order."""
    calls = [node.target for node in _torch.nodes_of(module) if node.op == "call_function"]
    nesting = map(_torch.name_of_higher_order_op, calls)
    return all(map(_trace_key.is_pytorchs, calls)) and "autograd_function_apply" not in nesting


class Replayable:
    """Calls what AOTAutograd made of Dynamo's graph, and stands in for its backward function."""

    def __init__(self, module: GraphModule, traced: Callable[..., Any], *, strict: bool) -> None:
        self.module, self._traced, self.strict = module, traced, strict
        self.autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")
        self.fuses_attention = torch.backends.cuda.flash_sdp_enabled()  # on the CPU too
        self._is_deterministic = torch.are_deterministic_algorithms_enabled()
        switches = any("autocast" in str(node.target) for node in _torch.nodes_of(module))
        self._is_all_autocast = torch.is_autocast_enabled("cpu") and not switches

    def reason_to_replay(self, gradients: Sequence[Any]) -> str | None:
        if torch.is_grad_enabled():
            return "the backward pass is to be differentiated"
        if _autograd.is_transformed():
            return "the backward pass runs under a transform such as vmap"
        if torch.is_autocast_enabled("cpu") and not self._is_all_autocast:
            return "the backward pass runs under autocast, but not all of the forward pass did"
        if torch.are_deterministic_algorithms_enabled() and not self._is_deterministic:
            return "deterministic mode was turned on after the forward pass"
        given = (each for each in gradients if each is not None)
        if any(type(each) is not torch.Tensor or each.layout != torch.strided for each in given):
            return "a gradient is sparse or of a subclass"
        return None

    def __call__(self, *arguments: Any) -> Any:
        call, first = _Call(self, arguments), _autograd.next_sequence_number()
        outputs = self._traced(*arguments)
        if node := _autograd.compiled_node(outputs, first):
            call.note_outputs(node, outputs)
            _autograd.replace_backward(node, call.backward)
        return outputs


class _Call:
    """What it takes to repeat one forward call."""

    def __init__(self, graph: Replayable, arguments: Sequence[Any]) -> None:
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        computed = [each for each in tensors if not each.is_leaf]
        self._graph = graph
        self._arguments = [weakref.ref(x) if isinstance(x, torch.Tensor) else x for x in arguments]
        self._versions = _torch.versions_of(tensors)
        self._random_state = torch.get_rng_state()
        self._refusal = _Refusal.apply(*computed) if computed else None  # these may be freed
        self._outputs: dict[int, int] = {}  # their positions, by those of their gradients

    def note_outputs(self, node: Any, outputs: Sequence[Any]) -> None:
        if _autograd.mirrors_graph(node, len(self._arguments)):
            own = (i for i, each in enumerate(outputs) if getattr(each, "grad_fn", None) is node)
            self._outputs = {outputs[i].output_nr: i for i in own}

    def backward(self, node: Any, gradients: Sequence[Any], run: Callable[[], Any]) -> Any:
        """`run` runs the compiled graph."""
        if not (reason := self._graph.reason_to_replay(gradients)):
            return run()
        arguments = [each() if isinstance(each, weakref.ref) else each for each in self._arguments]
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        is_intact = _torch.versions_of(tensors) == self._versions
        if is_intact and self._outputs and _is_repeatable(self._graph.module):
            _fallbacks.report(reason, strict=self._graph.strict)
            return self._replay(arguments, node.needs_input_grad, gradients)
        if not torch.is_grad_enabled():
            return run()
        one = _Refusal.apply(self._refusal, *tensors)
        return tuple(each if each is None else each * one for each in run())

    def _replay(self, arguments: list[Any], needed: Sequence[bool], gradients: Any) -> Any:
        graph = self._graph
        with (
            torch.enable_grad(),
            torch.random.fork_rng(devices=[]),
            torch.autocast("cpu", *graph.autocast),
            contextlib.nullcontext() if graph.fuses_attention else sdpa_kernel(SDPBackend.MATH),
        ):
            torch.set_rng_state(self._random_state)
            # Differentiation stops at these views, even if one input was computed from another.
            views = {i: arguments[i].view_as(arguments[i]) for i, each in enumerate(needed) if each}
            outputs = graph.module.forward(*(views.get(i, x) for i, x in enumerate(arguments)))
        results = torch.autograd.grad(
            [outputs[i] for i in self._outputs.values()],
            [*views.values()],
            [gradients[i] for i in self._outputs],
            create_graph=torch.is_grad_enabled(),
            allow_unused=True,
        )
        return tuple(map(dict(zip(views, results, strict=True)).get, range(len(arguments))))
