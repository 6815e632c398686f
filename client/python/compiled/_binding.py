"""Finds a call's values: its arguments' tensors, then the attributes, then the objects passed.

native/bind.c recognises a call that is like the last one. Any other comes here, and is either
refused with the reason or becomes the one that is expected next.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from compiled import _call_spec, _native, _snapshot
from compiled._call_spec import Arguments, check_tensor, mismatch
from compiled._snapshot import ABSENT

Path = tuple[Any, ...]

_NO_KEYWORDS: dict[str, object] = {}
_is_autocast_on = functools.partial(torch.is_autocast_enabled, "cpu")
_autocast_type = functools.partial(torch.get_autocast_dtype, "cpu")


def autocast_state() -> object:
    return _autocast_type() if _is_autocast_on() else "off"


class Contents:
    """All that an argument holds, if it is an object such as a KV cache."""

    def __init__(self, root: object) -> None:
        self.form: dict[Path, object] = {}  # a constant, or the type of a tensor or a container
        self.tensors: dict[Path, torch.Tensor] = {}
        self.holders: dict[Path, Any] = {}  # of each dict's items or object's attributes
        self.places: list[object] = []  # for native/bind.c
        self._seen: dict[int, Path] = {}
        self._visit((), root)

    def _visit(self, path: Path, value: Any) -> None:
        is_container = isinstance(value, dict | list | tuple | set)
        if not (is_container or isinstance(value, torch.Tensor) or _call_spec.is_instance(value)):
            self.form[path] = value
            return
        first = self._seen.setdefault(id(value), path) if type(value) is not tuple else path
        self.form[path] = type(value) if first == path else first
        if first != path:
            return
        if isinstance(value, torch.Tensor):
            self.form[path], self.tensors[path] = torch.Tensor, value
            return
        if isinstance(value, set):
            self.form[path], items = frozenset(value), []
        elif isinstance(value, dict):
            items = [(value, key, item) for key, item in value.items()]
        elif is_container:
            items = [(value, key, item) for key, item in enumerate(value)]
        else:
            items = [*_call_spec.attributes_of(value)]
        self.holders[path] = holder = value if is_container else getattr(value, "__dict__", ())
        self.places += holder, None, len(holder)
        for holder, key, item in items:
            self.places += (holder, key, item) if key is not None and item is not ABSENT else ()
            self._visit((*path, key), item)


@dataclasses.dataclass
class Passed:
    """An argument that holds state. Another object of the same form may take its place."""

    name: str
    latest: object
    form: dict[Path, object] | None  # None if the model holds it too, so that only itself will do
    attributes: dict[int, Path]  # by position


class Guard(NamedTuple):
    holder: Any
    key: Any  # None for its length
    expected: object
    complaint: str

    def holds(self) -> bool:
        if self.key is None:
            return len(self.holder) == self.expected
        return _snapshot.is_same(self.expected, _snapshot.get(self.holder, self.key))


class Allocation(NamedTuple):
    """What the first call would do to an object that makes its state lazily."""

    passed: int | None  # with a path into that argument; or else with the holder itself
    where: Any
    items: dict[Any, tuple[Any, Any]]  # the old and the new

    def apply(self, holder: Any) -> list[tuple[Any, Any, Any]]:
        """Returns what undoes it."""
        items = self.items.items()
        if not all(_snapshot.is_same(old, _snapshot.get(holder, key)) for key, (old, _) in items):
            return []
        with torch.inference_mode(False):
            for key, (_, new) in items:
                _snapshot.put(holder, key, new.clone() if isinstance(new, torch.Tensor) else new)
        return [(holder, key, old) for key, (old, _) in items]


class Binding:
    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments
        self.names: list[str] = []  # of the attributes
        self.attributes: list[torch.Tensor] = []
        self.homes: dict[int, list[tuple[Any, Any]]] = {}  # each holder and key of an attribute
        self.guards: list[Guard] = []
        self.passed: list[Passed] = []
        self.allocations: list[Allocation] = []
        self.settings: list[tuple[str, Any, object]] = []  # a name, a function and its result
        self.nested: tuple[object, ...] = (None, None, (), None, (), (), ())  # which fits no call
        self._flat: tuple[Any, ...] = self.nested

    def _check_settings(self) -> None:
        if torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state():
            mismatch("an exported program cannot be traced, or run under a dispatch mode")
        if torch.autograd.forward_ad._current_level >= 0:
            mismatch("an exported program has no forward-mode derivative")
        for name, read, then in self.settings:
            if (now := read()) != then:
                mismatch(f"{name} is {now}, but was {then} when the program was exported")

    def _quick_settings(self) -> list[Any]:
        quick = [torch._C._len_torch_dispatch_stack, torch._C._get_tracing_state]
        for _, read, _ in self.settings:
            if read is not autocast_state:
                quick.append(read)
            elif torch._C._is_any_autocast_enabled():
                quick += _is_autocast_on, _autocast_type
            else:
                quick.append(torch._C._is_any_autocast_enabled)
        return [item for read in quick for item in (read, read())]

    def _allocate(self, objects: Sequence[object]) -> list[tuple[Any, Any, Any]]:
        contents = [Contents(each) for each in objects] if self.allocations else []
        undo = []
        for each in self.allocations:
            is_held = each.passed is None
            holder = each.where if is_held else contents[each.passed or 0].holders.get(each.where)
            undo += each.apply(holder) if isinstance(holder, dict) else []
        return undo

    def _find_held(self, position: int, places: list[Any]) -> Any:
        (holder, key), *others = homes = self.homes[position]
        tensor = _snapshot.get(holder, key)
        if tensor is ABSENT:
            mismatch(f"{self.names[position]} has been removed since the program was exported")
        if any(_snapshot.get(*home) is not tensor for home in others):
            mismatch(f"{self.names[position]} was tied, but has been replaced in only some places")
        for home in homes:
            places += *home, tensor
        return tensor

    def _find_passed(self, passed: Passed, given: object, places: list[Any]) -> dict[int, Any]:
        if passed.form is None:
            if given is not passed.latest:
                mismatch(f"the argument {passed.name} must be the object that it was at export")
            return {}
        contents = Contents(given)
        for path in {**passed.form, **contents.form}:
            then, now = passed.form.get(path, ABSENT), contents.form.get(path, ABSENT)
            if not _snapshot.is_same(then, now):
                name = ".".join(map(str, (passed.name, *path)))
                mismatch(f"{name} is {now!r}, but was {then!r} when the program was exported")
        places += contents.places
        return {position: contents.tensors[path] for position, path in passed.attributes.items()}

    def _find_attributes(self, objects: Sequence[object], places: list[Any]) -> list[Any]:
        """Adds to `places` all that must stay as it is for these to be the ones."""
        for guard in self.guards:
            if not guard.holds():
                mismatch(guard.complaint)
            is_length = guard.key is None
            now = guard.expected if is_length else _snapshot.get(guard.holder, guard.key)
            places += guard.holder, guard.key, now
        found = {position: self._find_held(position, places) for position in self.homes}
        for passed, given in zip(self.passed, objects, strict=True):
            found |= self._find_passed(passed, given, places)
        attributes = [*self.attributes]
        for position, tensor in found.items():
            if tensor is not attributes[position]:
                check_tensor(self.names[position], tensor)
                attributes[position] = tensor
        return attributes

    def current_attributes(self) -> list[torch.Tensor]:
        """With the state that was passed last. It changes nothing."""
        objects = [each.latest for each in self.passed]
        undo = self._allocate(objects)
        try:
            return self._find_attributes(objects, [])
        finally:
            _put_all(undo)

    def _expect(self, leaves: list[Any]) -> list[Any]:
        """Returns the values that follow the arguments."""
        self._check_settings()
        objects = [leaves[at] for at in self.arguments.objects]
        places: list[Any] = [vars(torch.autograd.forward_ad), "_current_level", -1]
        undo = self._allocate(objects)
        try:
            attributes = self._find_attributes(objects, places)
        except BaseException:
            _put_all(undo)
            raise
        self.attributes, held = attributes, attributes + objects
        for passed, given in zip(self.passed, objects, strict=True):
            passed.latest = given
        checks = _call_spec.PLAIN_TENSORS, torch._C.TensorBase.is_neg
        common = *checks, tuple(self._quick_settings()), tuple(places), tuple(held)
        self._flat = tuple(self.arguments.pattern(leaves)), _NO_KEYWORDS, *common
        return held

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        arguments = self.arguments
        leaves = arguments.flatten(args, kwargs)
        values = _native.bind(self._flat, tuple(leaves), _NO_KEYWORDS)
        if values is None:
            for at in arguments.placeholders:
                if not isinstance(leaves[at], int | float) or not arguments.has_numbers:
                    check_tensor(f"the argument {arguments.leaf_names[at]}", leaves[at])
            values = [leaves[at] for at in arguments.placeholders] + self._expect(leaves)
        pattern, _, *common = self._flat
        self.nested = *arguments.nest(pattern, len(args), kwargs), *common
        return values


def _put_all(items: Iterable[tuple[Any, Any, Any]]) -> None:
    for holder, key, value in items:
        _snapshot.put(holder, key, value)
