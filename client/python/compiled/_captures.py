"""Watches the variables that a function under `allow_in_graph` reads.

Dynamo does not look into such a function, and so guards none of them, but the trace holds their
values. Code and modules that are installed, PyTorch's among them, count as constant.
"""

import functools
import inspect
import site
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

_INSTALLED = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    f"{Path(torch.__file__).parent}/",
    "<frozen ",
)
_COMPARED_BY_VALUE = (bool, int, float, complex, str, bytes, frozenset)
WRAPPERS = (types.MethodType, staticmethod, classmethod, property, functools.partial)
WRAPPED = ("__func__", "__self__", "fget", "func", "args", "keywords")


def names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def is_installed_file(file: str) -> bool:
    """The packages of another environment count too, since a `.pth` file can add them."""
    return file.startswith(_INSTALLED) or "/site-packages/" in file or "/dist-packages/" in file


def is_installed(definition: type | types.ModuleType) -> bool:
    module = inspect.getmodule(definition)
    file = getattr(module, "__file__", None)
    is_main = getattr(module, "__name__", "") == "__main__"
    return not is_main and (is_installed_file(file) if file else module is not None)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # it is not bound yet
        return None


class Captures:
    """It follows every attribute that any of the functions names, on every object that it meets."""

    def __init__(self, functions: Iterable[object]) -> None:
        self._values: list[tuple[Callable[[], object], object]] = []
        self._seen: dict[int, object] = {}
        self._names = {"__call__", "__getattr__", "__getitem__", "__init__", "forward"}
        self._namespaces: list[tuple[Any, set[str]]] = []  # each with the names that are watched
        self.has_own_code = False

        self._pending: list[Any] = [each for each in functions if inspect.isfunction(each)]
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for namespace, watched in self._namespaces:
                for name in (self._names & namespace.keys()) - watched:
                    watched.add(name)
                    self._watch(functools.partial(namespace.get, name))
        for namespace, _ in self._namespaces:  # a new attribute can hide its class's
            self._watch(functools.partial(frozenset(self._names).intersection, namespace))

    def _watch(self, read: Callable[[], Any]) -> None:
        self._values.append((read, value := read()))
        self._pending.append(value)

    def _visit_function(self, function: Any) -> None:
        is_own = not is_installed_file(function.__code__.co_filename)
        cells = [functools.partial(_contents, cell) for cell in function.__closure__ or ()]
        if not is_own:  # but it may be a decorator's
            self._pending += filter(callable, (read() for read in cells))
            return
        self.has_own_code = True
        names = set(names_in(function.__code__))
        self._names |= names
        parts = "__code__", "__defaults__", "__kwdefaults__"
        own = [functools.partial(getattr, function, part) for part in parts]
        for read in *own, *cells, *(functools.partial(function.__globals__.get, n) for n in names):
            self._watch(read)
        self._namespaces.append((vars(function), set()))

    def _visit_object(self, value: Any) -> None:
        for each in value.__mro__ if isinstance(value, type) else [value]:
            if not isinstance(each, type | types.ModuleType) or not is_installed(each):
                self._namespaces.append((getattr(each, "__dict__", {}), set()))
        if not isinstance(value, type | types.ModuleType):
            self._pending.append(type(value))

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen or value is None or type(value) in _COMPARED_BY_VALUE:
            return
        self._seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, set):
            self._watch(functools.partial(frozenset, value))
        elif isinstance(value, dict | list | tuple):
            self._watch(value.__len__)
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                self._watch(functools.partial(getattr(value, "get", value.__getitem__), key))
        elif isinstance(value, WRAPPERS):
            self._pending += (getattr(value, name, None) for name in WRAPPED)
        else:
            self._visit_object(value)

    def have_changed(self) -> bool:
        for read, then in self._values:
            now = read()
            is_plain = type(now) is type(then) and type(now) in _COMPARED_BY_VALUE
            if now is not then and not (is_plain and now == then):
                return True
        return False
