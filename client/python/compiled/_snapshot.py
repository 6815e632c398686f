"""The Python state that a call can reach: where its tensors are, and what the call changed.

The walk follows containers, attributes and closures. It enters the globals and classes only of code
that is not installed, and no object of the standard library's or of PyTorch's internals.
"""

import array
import collections
import contextlib
import ctypes
import enum
import functools
import gc
import math
import operator
import queue
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn.modules.lazy import LazyModuleMixin

from compiled import _captures
from compiled._errors import Code, ExportError

ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "absent"})()
MODULE_DICTS = ("_parameters", "_buffers", "_modules")

_CONSTANTS = (
    *(bool, int, float, complex, str, bytes, range, slice, frozenset, enum.Enum, torch.Size),
    *(type(None), type(...), torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_PLAINLY_CONSTANT = frozenset(_CONSTANTS)
_CONTAINERS = frozenset((dict, collections.OrderedDict, list, collections.deque, set))
_PLAIN_DATA = ("types", "argparse", "collections")


def is_constant(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return isinstance(value, _CONSTANTS) or bool(numpy and isinstance(value, numpy.generic))


def is_same(old: Any, new: Any) -> bool:
    """Whether code that does not ask for their identity cannot tell them apart."""
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, float):
        return repr(old) == repr(new) or math.isnan(old) and math.isnan(new)
    if isinstance(old, tuple | list):
        return len(old) == len(new) and all(map(is_same, old, new))
    return (is_constant(old) or isinstance(old, types.MethodType)) and bool(old == new)


@functools.cache
def is_instance_type(kind: Any) -> bool:
    """Whether its objects are what their attributes say."""
    module = str(kind.__module__)
    package = module.partition(".")[0]
    is_internal = package in sys.stdlib_module_names and package not in _PLAIN_DATA
    is_internal |= package == "compiled" or module.startswith("torch._")
    return not is_internal and not issubclass(kind, type | types.ModuleType)


@functools.cache
def slots_of(kind: Any) -> tuple[str, ...]:
    classes = (each for each in kind.__mro__ if "__slots__" in vars(each))
    members = (item for each in classes for item in vars(each).items())
    return tuple(name for name, each in members if isinstance(each, types.MemberDescriptorType))


def get(holder: Any, key: Any) -> Any:
    if isinstance(holder, dict):
        return dict.get(holder, key, ABSENT)
    with contextlib.suppress(IndexError, AttributeError, ValueError):
        return holder[key] if isinstance(key, int) else getattr(holder, key)
    return ABSENT


def put(holder: Any, key: Any, value: object) -> None:
    if not isinstance(holder, dict):
        base: Any = type if isinstance(holder, type) else object
        base.__delattr__(holder, key) if value is ABSENT else base.__setattr__(holder, key, value)
    elif value is ABSENT:
        del holder[key]
    else:
        holder[key] = value


class _Names(NamedTuple):
    """Some of the globals in a dict, or of the attributes of a class, a cell or an object."""

    holder: Any
    names: tuple[str, ...]


class _Opaque(NamedTuple):
    """State that can only be read and written whole, such as a generator's."""

    read: Callable[[], object]
    write: Callable[[Any], object]


def _progress(iterator: Any) -> object:
    """How far one of Python's own iterators has come. Most show that only in their own memory."""
    if frame := getattr(iterator, "gi_frame", None):
        held, own = [*frame.f_locals.values()], frame.f_lasti
    else:
        size = type(iterator).__basicsize__
        held = gc.get_referents(iterator)
        own = ctypes.string_at(id(iterator), size)[object.__basicsize__ :]
    marks = [repr(each) if is_constant(each) else id(each) for each in held]
    return own, marks, [_progress(x) for x in held if _is_iterator(x) and x is not iterator]


def _is_iterator(value: object) -> bool:
    return isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools")


def _cannot_undo(_: object) -> None:
    pass


def _opaque(value: Any) -> _Opaque | None:
    numpy, generators = sys.modules.get("numpy"), sys.modules.get("numpy.random")
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return _Opaque(value.getstate, value.setstate)
    if generators and isinstance(value, generators.RandomState):
        return _Opaque(functools.partial(value.get_state, legacy=False), value.set_state)
    if generators and isinstance(value, generators.Generator):
        bits = value.bit_generator
        return _Opaque(lambda: bits.state, functools.partial(setattr, bits, "state"))
    if numpy and type(value) is numpy.ndarray and value.flags.writeable:
        return _Opaque(value.copy, functools.partial(numpy.copyto, value))
    if isinstance(value, set):
        return _Opaque(lambda: frozenset(value), functools.partial(set.__init__, value))
    if isinstance(value, bytearray | array.array):
        return _Opaque(lambda: value[:], functools.partial(value.__setitem__, slice(None)))
    if isinstance(value, queue.Queue | queue.SimpleQueue):
        return _Opaque(value.qsize, _cannot_undo)
    if _is_iterator(value):
        return _Opaque(functools.partial(_progress, value), _cannot_undo)
    return None


def _is_equal(old: Any, new: Any) -> bool:
    """Of what an `_Opaque` has read."""
    if isinstance(old, dict):
        return old.keys() == new.keys() and all(map(_is_equal, old.values(), new.values()))
    return bool(old.tobytes() == new.tobytes() if hasattr(old, "tobytes") else old == new)


def _container_base(container: object) -> Any:
    """Its methods reach what is stored, whereas a subclass's may compute, load or refuse items."""
    return next(each for each in type(container).__mro__ if each in _CONTAINERS)


def _read(place: Any) -> dict[Any, Any]:
    if isinstance(place, _Names):
        return {name: get(place.holder, name) for name in place.names}
    if isinstance(place, _Opaque):
        return {None: place.read()}
    base = _container_base(place)
    return dict(base.items(place) if isinstance(place, dict) else enumerate(base.__iter__(place)))


def _write(place: Any, items: dict[Any, Any]) -> None:
    if isinstance(place, _Names):
        for name, value in items.items():
            if get(place.holder, name) is not value:
                put(place.holder, name, value)
    elif isinstance(place, _Opaque):
        place.write(items[None])
    else:
        base = _container_base(place)
        base.clear(place)
        if isinstance(place, dict):
            for key, value in items.items():
                base.__setitem__(place, key, value)
        else:
            (base.update if base is set else base.extend)(place, items.values())


def _is_untouched(place: Any, before: dict[Any, Any]) -> bool:
    if isinstance(place, _Opaque):
        return _is_equal(before[None], place.read())
    now = place if type(place) is dict else _read(place)
    return all(map(operator.is_, now.values(), before.values())) and [*now] == [*before]


def _is_bookkeeping(key: object, new: object) -> bool:
    """What an import or a warning leaves behind."""
    return isinstance(new, types.ModuleType) or isinstance(key, str) and key.startswith("__")


class Edge(NamedTuple):
    """`get(holder, key)` leads from `owner` to an object. With no holder, it always will."""

    owner: object
    holder: Any
    key: Any
    label: object  # its part in a path, or None


class Change(NamedTuple):
    position: int  # among the snapshot's places
    owner: object
    place: Any
    before: dict[Any, Any]
    after: dict[Any, Any]

    def keys(self) -> list[Any]:
        """Of the items that differ to the program."""
        old, new = self.before, self.after
        keys = [
            key
            for key in {**old, **new}
            if not is_same(old.get(key, ABSENT), new.get(key, ABSENT))
            and not _is_bookkeeping(key, new.get(key))
        ]
        is_reordered = old.keys() == new.keys() and [*old] != [*new]
        return [None] if isinstance(self.place, _Opaque) or is_reordered else keys

    def apply(self) -> None:
        _write(self.place, self.after)

    def undo(self) -> None:
        _write(self.place, self.before)


class Snapshot:
    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}
        self._edges: dict[int, list[Edge]] = {}  # to each object; the first is the shortest way
        self._names: dict[int, str] = {}
        self._places: list[tuple[object, Any, dict[Any, Any]]] = []  # each with its owner
        self._watched: set[tuple[int, str]] = set()
        self._pending: collections.deque[Any] = collections.deque()

    def add(self, name: str, root: object) -> None:
        self._follow(None, None, None, name or None, root)
        while self._pending:
            self._visit(self._pending.popleft())

    def add_generators(self) -> None:
        self.add("Python's random generator", random.random.__self__)  # type: ignore[attr-defined]
        if generators := sys.modules.get("numpy.random"):
            self.add("NumPy's random generator", generators.random.__self__)

    def _follow(self, owner: object, holder: Any, key: Any, label: object, value: Any) -> None:
        if type(value) in _PLAINLY_CONSTANT or value is ABSENT:
            return
        edge = Edge(owner, holder, key, label)
        if edges := self._edges.get(id(value)):
            edges.append(edge)
        else:
            self._edges[id(value)], self.objects[id(value)] = [edge], value
            self._pending.append(value)

    def _watch(self, owner: object, place: Any, holder: Any, label: object = ABSENT) -> None:
        self._places.append((owner, place, items := _read(place)))
        for key, value in items.items():
            if type(value) not in _PLAINLY_CONSTANT:
                self._follow(owner, holder, key, key if label is ABSENT else label, value)

    def _watch_names(self, owner: object, holder: Any, names: Iterable[str]) -> None:
        new = tuple(name for name in names if (id(holder), name) not in self._watched)
        self._watched.update((id(holder), name) for name in new)
        self._watch(owner, _Names(holder, new), holder)

    def _visit_module(self, module: Any) -> None:
        """Most of a module's attributes are empty containers, which lead nowhere."""
        if isinstance(module, torch.jit.ScriptModule):
            raise ExportError(Code.INPUT, "cannot export: the model has a TorchScript module")
        if isinstance(module, LazyModuleMixin) and module.has_uninitialized_params():
            raise ExportError(Code.INPUT, "cannot export: a lazy module needs a first call")
        attributes, places = vars(module), self._places
        places.append((module, attributes, attributes.copy()))
        for key, value in attributes.items():
            kind = type(value)
            if kind in _PLAINLY_CONSTANT:
                continue
            if (kind is collections.OrderedDict or kind is dict or kind is set) and not value:
                places.append((module, value, {}))
            elif key in MODULE_DICTS and isinstance(value, dict):
                self._watch(module, value, value)
            else:
                self._follow(module, attributes, key, key, value)

    def _visit_function(self, function: Any) -> None:
        code = function.__code__
        is_own = not _captures.is_installed_file(code.co_filename)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if is_own:
                self._watch(cell, _Names(cell, ("cell_contents",)), cell, None)
                self._follow(function, None, None, name, cell)
            elif callable(contents := get(cell, "cell_contents")):  # a decorator's
                self._follow(function, cell, "cell_contents", None, contents)
        if not is_own:
            return
        names = tuple(dict.fromkeys(_captures.names_in(code)))
        self._watch_names(function, function.__globals__, names)
        self._watch(function, vars(function), vars(function))
        for defaults in function.__defaults__, function.__kwdefaults__:
            self._follow(function, None, None, "defaults", defaults)
        modules: Iterable[Any] = map(function.__globals__.get, names)
        for module in modules:
            is_module = isinstance(module, types.ModuleType) and module.__name__ != "compiled"
            if is_module and not _captures.is_installed(module):
                self._watch_names(module, vars(module), names)

    def _visit_instance(self, value: Any) -> None:
        kind: Any = type(value)
        if isinstance(value, torch.nn.Module):
            self._visit_module(value)
        elif isinstance(attributes := getattr(value, "__dict__", None), dict):
            self._watch(value, attributes, attributes)
        if slots := slots_of(kind):
            self._watch(value, _Names(value, slots), value)
        if id(kind) not in self.objects:
            self._follow(None, None, None, kind.__name__, kind)

    def _visit_class(self, kind: type) -> None:
        if not _captures.is_installed(kind):
            data = {name: each for name, each in vars(kind).items() if not hasattr(each, "__get__")}
            self._watch_names(kind, kind, data)
            for name in vars(kind):
                if name not in data:
                    self._follow(kind, None, None, name, vars(kind)[name])
            for base in kind.__bases__:
                self._follow(None, None, None, base.__name__, base)

    def _visit(self, value: Any) -> None:
        kind: Any = type(value)
        if issubclass(kind, torch.Tensor):
            if vars(value):  # a subclass keeps its tensors there
                self._watch(value, vars(value), vars(value))
        elif issubclass(kind, torch.nn.Module):
            self._visit_instance(value)
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif issubclass(kind, type):
            self._visit_class(value)
        elif issubclass(kind, tuple):
            for index, item in enumerate(tuple.__iter__(value)):
                self._follow(value, None, None, index, item)
        elif issubclass(kind, dict | list | collections.deque):
            self._watch(value, value, value)
            if is_instance_type(kind):
                self._visit_instance(value)
        elif issubclass(kind, _captures.WRAPPERS):
            for name in _captures.WRAPPED:
                self._follow(value, None, None, None, getattr(value, name, None))
        elif opaque := _opaque(value):
            self._places.append((value, opaque, _read(opaque)))
        elif is_instance_type(kind):
            self._visit_instance(value)

    def name_of(self, value: object) -> str:
        """Its shortest path, as `named_parameters` writes one."""
        if id(value) not in self._names:
            owner, _, _, label = self._edges[id(value)][0]
            parts = (
                "" if owner is None else self.name_of(owner),
                "" if label is None else str(label) if is_constant(label) else "item",
            )
            self._names[id(value)] = ".".join(filter(None, parts))
        return self._names[id(value)]

    def ways_to(self, values: Iterable[object]) -> Iterator[tuple[Edge, Any]]:
        """Each edge on any path to these, and where it leads."""
        pending = {id(value): None for value in values if id(value) in self._edges}
        seen = set(pending)
        while pending:
            key, _ = pending.popitem()
            for edge in self._edges[key]:
                yield edge, self.objects[key]
                if edge.owner is not None and id(edge.owner) not in seen:
                    seen.add(id(edge.owner))
                    pending[id(edge.owner)] = None

    def changes(self) -> list[Change]:
        return [
            Change(position, owner, place, before, _read(place))
            for position, (owner, place, before) in enumerate(self._places)
            if (before or type(place) not in _CONTAINERS or place)
            and not _is_untouched(place, before)
        ]

    def has_changed(self, position: int, key: object) -> bool:
        owner, place, before = self._places[position]
        if _is_untouched(place, before):
            return False
        return key in Change(position, owner, place, before, _read(place)).keys()  # noqa: SIM118

    def describe(self, change: Change, key: object) -> str:
        is_global = isinstance(change.place, _Names) and isinstance(change.place.holder, dict)
        if is_global:
            return f"the global {key}"
        is_named = isinstance(key, str) and key != "cell_contents"
        attributes = vars(change.owner) if isinstance(change.owner, torch.nn.Module) else {}
        held_as = [name for name, each in attributes.items() if each is change.place]
        within = [name for name in held_as[:1] if name not in MODULE_DICTS]
        parts = self.name_of(change.owner), *within, key if is_named else ""
        return ".".join(filter(None, map(str, parts))) or "the model"
