"""Attention as batched products and generated kernels.

PyTorch's fused kernel multiplies with MKL, so this is faster where the backend's products are. As
in that kernel, only the result and each row's log-sum-exp are saved for the backward graph.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compiled import _torch

_aten = torch.ops.aten
_FUSED_FORWARD, _FUSED_BACKWARD = _torch.fused_attention()

# Scores are stored whole, so their number is bounded. Small products gain nothing.
_LEAST_SCORES, _MOST_SCORES = 1 << 15, 1 << 24
_LEAST_LENGTH = 32


def _suits(query: Tensor, key: Tensor, dropout: float) -> bool:
    sizes = (*query.shape[:3], key.shape[2])
    if not all(isinstance(size, int) for size in sizes) or dropout or query.dtype == torch.float64:
        return False
    return min(sizes[2:]) >= _LEAST_LENGTH and _LEAST_SCORES <= math.prod(sizes) <= _MOST_SCORES


def _matrices(heads: Tensor, key: Tensor) -> Tensor:
    """One for each head of the key, so the heads of a query that share it are stacked."""
    return heads.float().contiguous().view(key.shape[0] * key.shape[1], -1, heads.shape[-1])


def _scale(query: Tensor, given: float | None) -> Any:
    return query.shape[-1] ** -0.5 if given is None else given


def _scores(query: Tensor, key: Tensor, causal: bool, mask: Tensor | None, scale: Any) -> Tensor:
    products = torch.bmm(_matrices(query, key), _matrices(key, key).mT)
    scores = products.view(*query.shape[:3], -1) * _scale(query, scale)
    if causal:
        rows, columns = (torch.arange(size, device="cpu") for size in scores.shape[2:])
        scores = scores.masked_fill(columns > rows.unsqueeze(1), -math.inf)
    return scores if mask is None else scores + mask


def _with_heads_inside(matrices: Tensor, like: Tensor) -> Tensor:
    """In the layout of the fused kernel's results."""
    return matrices.view(like.shape).to(like.dtype).transpose(1, 2).contiguous().transpose(1, 2)


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if not _suits(query, key, dropout_p):
        return NotImplemented
    scores = _scores(query, key, is_causal, attn_mask, scale)
    largest = scores.amax(-1, keepdim=True)
    largest = largest.masked_fill(largest == -math.inf, 0)  # a row that is all masked gives zeros
    weights = (scores - largest).exp()
    total = weights.sum(-1, keepdim=True).clamp_min(1)
    output = torch.bmm(_matrices(weights, key), _matrices(value, key)).view(query.shape) / total
    log_total = (largest + total.log()).squeeze(-1)
    return _aten.copy(torch.empty_like(query), output), _with_heads_inside(log_total, log_total)


def _backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if not _suits(query, key, dropout_p):
        return NotImplemented
    weights = (_scores(query, key, is_causal, attn_mask, scale) - logsumexp.unsqueeze(-1)).exp()
    d_out = _matrices(grad_out, key)
    d_weights = torch.bmm(d_out, _matrices(value, key).mT).view(weights.shape)
    mean = (grad_out.float() * out.float()).sum(-1, keepdim=True)
    d_scores = _matrices(weights * (d_weights - mean) * _scale(query, scale), key)
    return (
        _with_heads_inside(torch.bmm(d_scores, _matrices(key, key)), query),
        _with_heads_inside(torch.bmm(d_scores.mT, _matrices(query, key)), key),
        _with_heads_inside(torch.bmm(_matrices(weights, key).mT, d_out), value),
    )


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    _FUSED_FORWARD: _forward,
    _FUSED_BACKWARD: _backward,
}
