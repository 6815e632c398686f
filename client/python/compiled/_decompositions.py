"""Host ops that are faster in parts. Each gives NotImplemented for a call that stays whole."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compiled import _attention, _torch


def _all_are(wanted: int, *sizes: object) -> bool:
    """Not if any is symbolic, since comparing that would add a guard."""
    return all(isinstance(size, int) and size == wanted for size in sizes)


def _pixels(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).flatten(0, 2)


def _convolution_backward(
    grad: Tensor, image: Tensor, weight: Tensor, _: object, *settings: Any
) -> Any:
    """With a 1x1 kernel, it is two matrix products."""
    stride, padding, _, transposed, _, groups, wanted = settings
    is_plain = _all_are(1, *weight.shape[2:], *stride, groups) and _all_are(0, *padding)
    if not is_plain or transposed or weight.ndim != 4 or weight.dtype != torch.float32:
        return NotImplemented
    return (
        torch.conv2d(grad, weight.transpose(0, 1)) if wanted[0] else None,
        torch.mm(_pixels(grad).t(), _pixels(image)).view(weight.shape) if wanted[1] else None,
        grad.sum((0, 2, 3)) if wanted[2] else None,
    )


def table() -> dict[Any, Callable[..., Any]]:
    return {
        torch.ops.aten.convolution_backward.default: _convolution_backward,
        **(_attention.DECOMPOSITIONS if _torch.prefers_onednn() else {}),
    }
