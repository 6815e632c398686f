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
    layout = _torch.suggested_layout(image, weight)
    d_image = d_weight = None
    if wanted[0]:
        d_image = torch.conv2d(grad, weight.transpose(0, 1)).contiguous(memory_format=layout)
    if wanted[1]:
        d_weight = torch.mm(_pixels(grad).t(), _pixels(image)).view(weight.shape)
        if layout == torch.channels_last:  # only the strides of the kernel's sizes differ
            channels = weight.shape[1]
            d_weight = d_weight.as_strided(weight.shape, (channels, 1, channels, channels))
    return d_image, d_weight, grad.sum((0, 2, 3)) if wanted[2] else None


def table() -> dict[Any, Callable[..., Any]]:
    products = {torch.ops.aten.convolution_backward.default: _convolution_backward}
    return {
        **({} if _torch.products_are_rounded() else products),
        **(_attention.DECOMPOSITIONS if _torch.avoids_blas() else {}),
    }
