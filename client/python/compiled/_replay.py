"""Decides how each backward call runs, and runs Dynamo's graph again in PyTorch for one that a
compiled graph cannot serve.

The inputs are held weakly, so a call keeps no more memory than eager would. Where one is gone or
has changed, PyTorch runs the backward graph's ops instead. Those start from saved tensors that
autograd cannot trace back, so differentiating their results is an error.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from compiled import _autograd, _direct, _fallbacks, _torch, _trace_key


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
        self._parts: _direct.Parts | None = None

    def caller_for(self, node: Any, gradients: Sequence[Any]) -> _direct.Caller | None:
        """None unless the backward graph has a document, and takes just these gradients."""
        if not self._parts and hasattr(graph := _autograd.backward_graph(node), "document"):
            self._parts = _direct.Parts(graph, is_linear=_is_repeatable(self.module))
        count = sum(each is not None for each in gradients)
        return (
            _direct.Caller(self._parts) if self._parts and self._parts.tangents == count else None
        )

    def reason_to_replay(self, gradients: Sequence[Any]) -> str | None:
        if torch.is_grad_enabled():
            return "the backward pass is to be differentiated"
        if _autograd.is_transformed():
            return "the backward pass runs under a transform such as vmap"
        if _autograd.has_dispatch_mode():
            return "the backward pass runs under a dispatch mode"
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
            node.register_prehook(call.note_gradients)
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
        self._noted = threading.local()  # threads may run a retained graph at once
        self._is_freed = False  # autograd has freed the saved tensors
        self._caller: _direct.Caller | None = None

    def note_outputs(self, node: Any, outputs: Sequence[Any]) -> None:
        if _autograd.mirrors_graph(node, len(self._arguments)):
            own = (i for i, each in enumerate(outputs) if getattr(each, "grad_fn", None) is node)
            self._outputs = {outputs[i].output_nr: i for i in own}

    def note_gradients(self, gradients: Sequence[Any]) -> None:
        """Before autograd makes zeros for those of the unused outputs."""
        self._noted.is_given = [each is not None for each in gradients]

    def backward(self, node: Any, gradients: Sequence[Any], run: Callable[[], Any]) -> Any:
        """`run` runs the whole compiled graph."""
        is_given = self._noted.is_given
        absent = {i for i, x in enumerate(gradients) if x is not None and not is_given[i]}
        results = (None,) * len(node.needs_input_grad)
        if any(is_given) or not self._is_freed:
            results = self._differentiate(node, gradients, absent, run)
        self._is_freed |= not _autograd.keeps_graph()
        return _direct.with_zeros_for_hooks(node, results) if absent else results

    def _differentiate(
        self, node: Any, gradients: Sequence[Any], absent: set[int], run: Callable[[], Any]
    ) -> Any:
        if reason := self._graph.reason_to_replay(gradients):
            arguments = [x() if isinstance(x, weakref.ref) else x for x in self._arguments]
            tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
            is_intact = _torch.versions_of(tensors) == self._versions
            if is_intact and self._outputs and _is_repeatable(self._graph.module):
                _fallbacks.report(reason, strict=self._graph.strict)
                given = {at: gradients[i] for i, at in self._outputs.items() if i not in absent}
                return self._replay(arguments, node.needs_input_grad, given)
            if torch.is_grad_enabled():
                one = _Refusal.apply(self._refusal, *tensors, *gradients)
                with torch.no_grad():
                    results = self._differentiate(node, gradients, absent, run)
                return tuple(each if each is None else each * one for each in results)
        if not reason and not absent and not self._is_freed:
            return run()
        self._caller = self._caller or self._graph.caller_for(node, gradients)
        if not self._caller:
            return run()
        if reason:
            _fallbacks.report(reason, strict=self._graph.strict)
        return self._caller.run(node, gradients, absent, op_by_op=bool(reason))

    def _replay(self, arguments: list[Any], needed: Sequence[bool], given: dict[int, Any]) -> Any:
        """`given` has gradients by their outputs' positions."""
        if not given:
            return (None,) * len(arguments)
        graph = self._graph
        with (
            _torch.outside_dispatch_modes(),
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
            [outputs[i] for i in given],
            [*views.values()],
            [*given.values()],
            create_graph=torch.is_grad_enabled(),
            allow_unused=True,
        )
        return tuple(map(dict(zip(views, results, strict=True)).get, range(len(arguments))))
