"""How the daemon's document writes types, literals and annotations."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from compiled import _torch

_MAX_NESTING = 60
_TAGS = {torch.dtype: "dtype", torch.layout: "enum", torch.memory_format: "enum"}

# These count from the start of the storage, but the daemon from an input's first element.
OFFSET_POSITIONS = {
    "aten.as_strided.default": 3,
    "aten.as_strided_copy.default": 3,
    "aten.as_strided_scatter.default": 4,
    "aten.sym_storage_offset.default": 0,
}


class UnsupportedError(Exception):
    """Says what the document cannot hold."""


@dataclasses.dataclass
class BareDocument:
    """Its inputs are its first nodes. The lists hold positions among a call's values."""

    text: str = ""
    inputs: list[int] = dataclasses.field(default_factory=list)
    frozen: list[int] = dataclasses.field(default_factory=list)  # the same in every call


def _real(value: float) -> object:
    return value if math.isfinite(value) else {"float": str(value)}


def _label(value: object, outer: tuple[int, ...] = ()) -> Any:
    if isinstance(value, float):
        return _real(value)
    if value is None or isinstance(value, str) or isinstance(value, int) and abs(value) < 2**63:
        return value
    if not isinstance(value, dict | list | tuple):
        return repr(value)
    if id(value) in outer or len(outer) > _MAX_NESTING:
        raise UnsupportedError("contains itself" if id(value) in outer else "is nested too deeply")
    outer = (*outer, id(value))
    if isinstance(value, dict):
        return {str(key): _label(item, outer) for key, item in value.items()}
    return [_label(item, outer) for item in value]


def labels(given: Mapping[Any, object], complaints: list[str]) -> dict[str, Any]:
    annotations = {}
    for key, value in given.items():
        try:
            annotations[str(key)] = _label(value)
        except UnsupportedError as error:
            complaints.append(f"the value of the annotation {key} {error}, and is left out")
            annotations[str(key)] = None
    return annotations


def name_of(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def sizes_of(sizes: Iterable[object]) -> str:
    return f"[{', '.join(map(str, sizes))}]"


def _strides(tensor: torch.Tensor) -> str:
    """Without the clamps that only an empty tensor needs, which would hide that they are dense."""
    text = sizes_of(tensor.stride())
    for size in tensor.shape if "Max" in text else ():
        text = text.replace(f"Max(1, {size})", f"({size})")
    return text


def type_of(value: object) -> str:
    if isinstance(value, torch.Tensor):
        if flaw := _torch.flaw_of(value):
            raise UnsupportedError(f"the graph has {flaw}")
        text = _torch.dtype_name(value.dtype) + sizes_of(value.shape)
        return text + _strides(value) if value.ndim else text
    if isinstance(value, tuple | list):
        return f"({', '.join(map(type_of, value))})"
    if isinstance(value, torch.SymInt):
        return f"Sym({value})"
    for kind, symbolic in ((bool, torch.SymBool), (int, torch.SymInt), (float, torch.SymFloat)):
        if isinstance(value, kind | symbolic):
            return kind.__name__
    if value is None:
        return "None"
    raise UnsupportedError(f"the graph has a value of the type {type(value).__name__}")


def literal(value: Any) -> object:
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return _real(value)
    if isinstance(value, torch.device):
        return {"device": str(value)}
    if type(value) not in _TAGS:
        raise UnsupportedError
    return {_TAGS[type(value)]: name_of(value)}
