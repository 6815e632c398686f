"""Spares a recording most of its arithmetic: a product like an earlier one just gives zeros.

Such a result depends on an input, so no value that follows from it may reach Python or decide a
size. The zeros could show only if an op fails on them, a custom op sees them, or two recordings are
compared. In each of those cases the call is recorded again, with all its arithmetic.
"""

from typing import Any

import torch

_aten = torch.ops.aten

COSTLY = frozenset(
    (_aten.mm.default, _aten.addmm.default, _aten.bmm.default, _aten.convolution.default)
)


class NeedsValuesError(Exception):
    """Ends a recording whose zeros would show."""


def _signature(value: Any) -> object:
    is_tensor = isinstance(value, torch.Tensor)
    return (value.dtype, value.shape, value.stride()) if is_tensor else repr(value)


class Repeats:
    def __init__(self) -> None:
        self.has_skipped = False
        self.is_spoiled = False  # kept, since the model may catch the error
        self._layouts: dict[tuple[object, ...], tuple[Any, Any, Any]] = {}

    def call(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        key = op, repr(kwargs), *map(_signature, args)
        if key not in self._layouts:
            result = op(*args, **kwargs)
            self._layouts[key] = result.shape, result.stride(), result.dtype
            return result
        self.has_skipped = True
        shape, strides, dtype = self._layouts[key]
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu").zero_()

    def require_values(self) -> None:
        if self.has_skipped:
            self.is_spoiled = True
            raise NeedsValuesError
