"""Host ops that are faster in parts. Each gives NotImplemented for a call that stays whole."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compiled import _attention, _torch


def _pixels(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).flatten(0, 2)


def _convolution_backward(
    grad: Tensor, image: Tensor, weight: Tensor, _: object, *settings: Any
) -> Any:
    """With a 1x1 kernel, it is two matrix products."""
    stride, padding, _, transposed, _, groups, wanted = settings
    is_plain = {*stride} == {1} and {*padding} == {0} and not transposed and groups == 1
    sides = [size if isinstance(size, int) else None for size in weight.shape[2:]]
    if not is_plain or sides != [1, 1] or weight.dtype != torch.float32:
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
