"""Keeps the steps of an LSTM layer whole while it is traced.

PyTorch would unroll them, so that tracing and compiling grew with the length of a sequence, and the
gradient of the weight was summed a step at a time. The daemon generates the two ops below. Their
definitions here run only where a graph is left to PyTorch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# Threads share out the sequences, so a wide layer needs many of them.
_WIDTH_FOR_FEW = 256
_FEW = 4

_Layer = Callable[..., tuple[Tensor, Any]]


@torch.library.custom_op("compiled::lstm_steps", mutates_args=())  # type: ignore[untyped-decorator]
def _steps(inputs: Tensor, weight: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    hs, cs, gates = _results_of_steps(inputs, weight, h, c)
    for step, terms in enumerate(inputs):
        i, f, g, o = torch.addmm(terms, h, weight.T).chunk(4, 1)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        c = f * c + i * g
        h = o * c.tanh()
        hs[step], cs[step], gates[step] = h, c, torch.cat([i, f, g, o], 1)
    return hs, cs, gates


@torch.library.custom_op("compiled::lstm_steps_backward", mutates_args=())  # type: ignore[untyped-decorator]
def _steps_backward(
    grad_hs: Tensor, grad_cs: Tensor, gates: Tensor, cs: Tensor, weight: Tensor, c: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    d_inputs, dh, dc = gates.new_empty(gates.shape), c.new_zeros(c.shape), c.new_zeros(c.shape)
    for step in reversed(range(len(gates))):
        i, f, g, o = gates[step].chunk(4, 1)
        squashed, before = cs[step].tanh(), cs[step - 1] if step else c
        dh = dh + grad_hs[step]
        dc = dc + grad_cs[step] + dh * o * (1 - squashed * squashed)
        slopes = dc * g * i * (1 - i), dc * before * f * (1 - f), dc * i * (1 - g * g)
        d_inputs[step] = torch.cat([*slopes, dh * squashed * o * (1 - o)], 1)
        dh, dc = d_inputs[step] @ weight, dc * f
    return d_inputs, dh, dc


def _results_of_steps(
    inputs: Tensor, weight: Tensor, h: Tensor, c: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    states = (inputs.shape[0], *c.shape)
    return c.new_empty(states), c.new_empty(states), inputs.new_empty(inputs.shape)


def _results_of_backward(
    grad_hs: Tensor, grad_cs: Tensor, gates: Tensor, cs: Tensor, weight: Tensor, c: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return gates.new_empty(gates.shape), c.new_empty(c.shape), c.new_empty(c.shape)


def _save(ctx: Any, inputs: Sequence[Tensor], output: Sequence[Tensor]) -> None:
    ctx.mark_non_differentiable(output[2])
    ctx.save_for_backward(*inputs[1:], *output)


def _differentiate(ctx: Any, grad_hs: Tensor, grad_cs: Tensor, _: Tensor) -> tuple[Tensor, ...]:
    weight, h, c, hs, cs, gates = ctx.saved_tensors
    d_inputs, dh, dc = _steps_backward(grad_hs, grad_cs, gates, cs, weight, c)
    before = torch.cat([h.unsqueeze(0), hs[:-1]])
    return d_inputs, d_inputs.flatten(0, 1).T @ before.flatten(0, 1), dh, dc


_steps.register_fake(_results_of_steps)
_steps_backward.register_fake(_results_of_backward)
_steps.register_autograd(_differentiate, setup_context=_save)


def suits(x: Tensor, states: Sequence[Tensor], passes: Sequence[Sequence[Tensor]]) -> bool:
    """Whether `layer` should take an LSTM with these states, and parameters for each pass."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    types = {each.dtype for group in (states, *passes) for each in group}
    if types != {x.dtype} or x.dtype not in (torch.float32, torch.float64) or x.ndim != 3:
        return False
    if torch.is_autocast_enabled("cpu") or any(len(each) not in (2, 4) for each in passes):
        return False
    _, batch, width = states[1].shape
    has_many = width * width * _FEW <= _WIDTH_FOR_FEW**2 * batch
    return bool(guard_or_false(width <= _WIDTH_FOR_FEW) or guard_or_false(has_many))


def layer(
    x: Tensor,
    states: Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    reverse: bool = False,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    bias = parameters[2] + parameters[3] if has_biases else None
    inputs = torch.nn.functional.linear(x.flip(0) if reverse else x, parameters[0], bias)
    hs, cs, _ = _steps(inputs, parameters[1], *states)
    return hs.flip(0) if reverse else hs.clone(), (hs[-1], cs[-1])


def with_dropout(
    own: Callable[..., tuple[Tensor, list[Any]]],
    x: Tensor,
    states: Sequence[Any],
    passes: Sequence[Any],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    run_layer: _Layer,
) -> tuple[Tensor, list[Any]]:
    """Stands in for PyTorch's loop over the layers of any recurrent network, which is `own`, and
    leaves out the dropout between them."""
    x, last_states = x.transpose(0, 1) if batch_first else x, []
    ways = 2 if bidirectional else 1
    for first in range(0, layers * ways, ways):
        x = torch.dropout(x, dropout, train=True) if first and train and dropout else x
        settings = (has_biases, 1, 0.0, train, bidirectional, False, run_layer)
        x, last = own(x, states[first : first + ways], passes[first : first + ways], *settings)
        last_states += last
    return x.transpose(0, 1) if batch_first else x, last_states
