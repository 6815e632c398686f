"""The option `freeze`: which inputs are weights, and which kept results belong to a call's.

Dynamo uses one graph for all modules of a kind, so a graph has a program for each set of weights
that it has met. None of them keeps a weight alive, and each goes when one of its weights does.
"""

import contextvars
import dataclasses
import functools
import json
import sys
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from torch.fx import GraphModule, Node

from compiled import _native, _torch
from compiled._log import warn_once
from compiled._notation import BareDocument

if TYPE_CHECKING:
    from compiled._document import Document

_Document = TypeVar("_Document", bound=BareDocument)

NO_VERSION = "weights made in inference mode are not frozen, as a change would go unseen"

_SAMPLE = 64  # bytes of each weight that are compared, for writes that raise no version
_MAX_SHARING = 8  # sets of different tensors on the same memory
_MAX_CHANGES = 8  # calls in a row with a changed weight, after which it is no longer frozen

# During a call, the identity and version of each weight that is a subclass.
_wrappers = contextvars.ContextVar[object]("wrappers", default=None)


def _is_weight(value: object, placeholder: Node) -> bool:
    source = getattr(placeholder, "_dynamo_source", None)
    is_buffer = getattr(getattr(source, "base", None), "member", None) == "_buffers"
    return isinstance(value, torch.nn.Parameter) or is_buffer and isinstance(value, torch.Tensor)


def weights_of(module: GraphModule, inputs: Sequence[Any]) -> list[str]:
    """The parameters and buffers of Dynamo's graph, as AOTAutograd describes its inputs."""
    from torch._functorch._aot_autograd import descriptors

    pairs = zip(inputs, module.graph.find_nodes(op="placeholder"), strict=True)
    given = [
        (descriptors.PlainAOTInput(i), x) for i, (x, n) in enumerate(pairs) if _is_weight(x, n)
    ]
    parameters = module.named_parameters(remove_duplicate=False)
    buffers = module.named_buffers(remove_duplicate=False)
    given += [(descriptors.ParamAOTInput(name), x) for name, x in parameters]
    given += [(descriptors.BufferAOTInput(name), x) for name, x in buffers]
    if any(tensor.is_inference() for _, tensor in given):
        warn_once(NO_VERSION)
    return [repr(description) for description, tensor in given if not tensor.is_inference()]


def watch_wrappers(
    traced: Callable[..., Any], module: GraphModule, inputs: Sequence[Any]
) -> Callable[..., Any]:
    """The graph gets only the tensors inside a subclass, whose versions a change need not raise."""
    from torch.utils._python_dispatch import is_traceable_wrapper_subclass as is_wrapper

    pairs = zip(inputs, module.graph.find_nodes(op="placeholder"), strict=True)
    positions = [i for i, (x, node) in enumerate(pairs) if _is_weight(x, node) and is_wrapper(x)]
    attributes = list(filter(is_wrapper, (*module.parameters(), *module.buffers())))

    def call(*arguments: Any) -> Any:
        wrappers = [*attributes, *(arguments[position] for position in positions)]
        with torch._C.DisableTorchFunctionSubclass():
            token = _wrappers.set((list(map(id, wrappers)), _torch.versions_of(wrappers)))
        try:
            return traced(*arguments)
        finally:
            _wrappers.reset(token)

    return call if positions or attributes else traced


def _outermost(description: Any) -> Any:
    """The tensors inside a subclass belong to it."""
    return _outermost(description.base) if hasattr(description, "attr") else description


def _marked(document: _Document, frozen: Collection[int]) -> _Document:
    """With the inputs at those positions frozen, and no others."""
    fields = json.loads(document.text)
    for node, position in zip(fields["nodes"], document.inputs, strict=False):
        node.pop("frozen", None)
        if position in frozen:
            node["frozen"] = True
    text = json.dumps(fields, separators=(",", ":"))
    return dataclasses.replace(document, text=text, frozen=sorted(frozen))


def freeze(document: "Document", module: GraphModule, weights: Collection[str]) -> "Document":
    """For AOTAutograd's inference graph. What that changes is left as it is."""
    known = set(weights)
    frozen = {
        position
        for position, node in enumerate(module.graph.find_nodes(op="placeholder"))
        if repr(_outermost(node.meta.get("desc"))) in known
        and isinstance(node.meta.get("val"), torch.Tensor)
        and position not in document.changed
    }
    return _marked(document, frozen) if frozen else document


def _bytes_to_compare(weight: torch.Tensor) -> int:
    """Batch norms update their running statistics without raising the version."""
    is_statistic = weight.ndim < 2 and not isinstance(weight, torch.nn.Parameter)
    return sys.maxsize if is_statistic else _SAMPLE


class _Entry(NamedTuple):
    stamps: "_native.Stamps"
    program: "_native.Program"
    wrappers: object
    storages: list[weakref.ref[Any]]  # whose death removes the entry


class Programs:
    """Those of one graph. `load` compiles another document, or gives None."""

    def __init__(
        self,
        aten: "Callable[[], _native.Aten]",
        document: BareDocument,
        load: "Callable[[Any], _native.Program | None]",
    ) -> None:
        self._aten, self._document, self._load = aten, document, load
        self._entries: dict[tuple[Any, Any], _Entry] = {}
        self._thawed: _native.Program | None = None
        self._latest: tuple[Any, _native.Stamps] | None = None
        self._changes = 0

    def find(self, program: "_native.Program", values: list[Any]) -> "_native.Program":
        """The copy of `program` whose kept results are those of the weights among `values`."""
        entry = _native.find_unchanged(self._entries, values)
        if entry and entry.wrappers == _wrappers.get():
            self._changes = 0
            return entry.program
        try:
            return self._add(self._thawed or program, values)
        except TypeError:
            return _native.copy_program(program)  # which refuses these inputs

    def _add(self, program: "_native.Program", values: list[Any]) -> "_native.Program":
        positions = [at for at, _, _, is_frozen in _native.inputs(program) if is_frozen]
        weights = [values[position] for position in positions]
        requests = tuple(zip(positions, map(_bytes_to_compare, weights), strict=True))
        stamps = _native.take_stamps(self._aten(), values, requests)
        storages = [each.untyped_storage() for each in weights]
        key = tuple(map(id, storages)), tuple(map(id, weights))
        if thawed := self._thaw(key, values, len(positions)):
            return self._add(thawed, values)

        entries = self._entries
        for oldest in [each for each in list(entries) if each[0] == key[0]][: 1 - _MAX_SHARING]:
            entries.pop(oldest, None)
        forget = functools.partial(entries.pop, key)
        copy = _native.copy_program(program)
        references = [weakref.ref(each, forget) for each in storages]
        entries[key] = _Entry(stamps, copy, _wrappers.get(), references)
        self._latest = key, stamps
        return copy

    def _thaw(self, key: Any, values: list[Any], count: int) -> "_native.Program | None":
        """A buffer that changes between all calls, such as a counter or a cache, would have all
        other weights prepared again each time."""
        if not self._latest or key != self._latest[0] and self._latest[0] in self._entries:
            return None
        self._changes += 1
        changed = _native.find_changes(self._latest[1], values)
        if self._changes < _MAX_CHANGES or len(changed) in (0, count):
            return None
        document = _marked(self._document, set(self._document.frozen).difference(changed))
        self._changes, self._latest = 0, None
        if thawed := self._load(document):
            self._document, self._thawed = document, thawed
            self._entries.clear()
        return thawed
