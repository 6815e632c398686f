"""How nested arguments become a graph's inputs, and its outputs become a nested result."""

import collections
import inspect
import json
import operator
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils import _pytree as pytree

from compiled import _eager, _notation, _snapshot, _torch
from compiled._errors import Code, ExportError

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)

_BUILT_IN = (tuple, list, dict)
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_MAX_DEPTH = 64
_LEAF = pytree.tree_structure(0)

Builder = Callable[[list[Any]], Any]  # of a call's values, which end with the outputs


def mismatch(reason: str) -> NoReturn:
    raise ExportError(Code.USAGE, reason)


def _refuse(reason: str) -> NoReturn:
    raise ExportError(Code.INPUT, f"cannot export: {reason}")


def check_tensor(name: str, value: Any) -> None:
    """The runtime checks its type and sizes."""
    if type(value) not in PLAIN_TENSORS:
        mismatch(f"{name} must be a plain tensor, not a {type(value).__name__}")
    if not value.is_cpu:
        mismatch(f"{name} is on the device {value.device}, not on the CPU")
    if flaw := _torch.flaw_of(value):
        mismatch(f"{name} is {flaw}")


def is_fixed(value: object) -> bool:
    return _snapshot.is_constant(value) or isinstance(value, _DEFINITIONS)


def is_instance(value: object) -> bool:
    kind: Any = type(value)
    has_attributes = hasattr(value, "__dict__") or bool(_snapshot.slots_of(kind))
    is_plain = _snapshot.is_instance_type(kind) and not isinstance(
        value, (*_BUILT_IN, torch.Tensor)
    )
    return is_plain and has_attributes and not is_fixed(value)


def attributes_of(instance: object) -> Iterator[tuple[Any, str, Any]]:
    """The holder, name and value of each."""
    attributes = getattr(instance, "__dict__", {})
    yield from ((attributes, name, value) for name, value in attributes.items())
    kind: Any = type(instance)
    for name in _snapshot.slots_of(kind):
        yield instance, name, _snapshot.get(instance, name)


def _is_serializable(kind: Any) -> bool:
    known = pytree.SUPPORTED_SERIALIZED_TYPES.get(kind)
    has_name = known and known.serialized_type_name != pytree.NO_SERIALIZED_TYPE_NAME_FOUND
    return bool(has_name) and kind is not collections.namedtuple


def _portable(spec: Any) -> Any:
    """With a tuple for each container that has no name for files."""
    if spec.is_leaf():
        return spec
    children = [_portable(each) for each in spec.children()]
    kind, context = (spec.type, spec.context) if _is_serializable(spec.type) else (tuple, None)
    return pytree.TreeSpec(kind, context, children)


def _load_spec(text: str) -> Any:
    """A container whose class has not been imported becomes a dict or a tuple."""

    def known(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") is None or node["type"] in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
            return node
        keys = json.loads(node["context"]) if str(node["context"]).startswith('["') else []
        if len(keys) == len(node["children_spec"]):
            return node | {"type": "builtins.dict"}
        return node | {"type": "builtins.tuple", "context": "null"}

    return pytree.treespec_loads(json.dumps(json.loads(text, object_hook=known)))


def _write_constants(constants: Mapping[int, object], what: str) -> dict[str, object]:
    try:
        return {str(at): _notation.literal(value) for at, value in constants.items()}
    except _notation.UnsupportedError:
        mismatch(f"an artifact cannot hold one of the {what} that are no tensors")


def _read_constants(fields: Mapping[str, Any]) -> dict[int, object]:
    return {int(at): _eager.read_argument(value, {}) for at, value in fields.items()}


def _is_built_in(spec: Any) -> bool:
    return spec.is_leaf() or spec.type in _BUILT_IN and all(map(_is_built_in, spec.children()))


def _leaf_names(spec: Any, name: str) -> Iterator[str]:
    if spec.is_leaf():
        yield name
        return
    keys = getattr(spec.context, "_fields", spec.context)
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # a dataclass's
        keys = keys[0]
    has_keys = isinstance(keys, list | tuple) and len(keys) == spec.num_children
    for index, child in enumerate(spec.children()):
        yield from _leaf_names(child, f"{name}_{keys[index] if has_keys else index}")


def _parameters_of(model: Any) -> list[inspect.Parameter]:
    try:
        return [*inspect.signature(getattr(model, "forward", model)).parameters.values()]
    except (TypeError, ValueError):
        return []


def _positional_names(parameters: list[inspect.Parameter], count: int) -> list[str]:
    """At least `count`, as torch.export gives them."""
    names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    rest = next((each.name for each in parameters if each.kind == each.VAR_POSITIONAL), "args")
    return names + [f"{rest}_{index}" for index in range(count - len(names))]


class Arguments:
    """Each leaf is a constant, an object that holds state, or else a placeholder."""

    def __init__(
        self, spec: Any, names: list[str], constants: dict[int, Any], objects: list[int]
    ) -> None:
        self.spec, self.constants, self.objects = spec, constants, objects
        self.has_numbers = False  # whether a placeholder may be one
        self._ordered: list[str] = []  # the keywords that the model gets in a dict
        self._positional, self._is_built_in = names, _is_built_in(spec)
        args, kwargs = spec.children()
        self._count, self._keywords = args.num_children, list(kwargs.context)
        self.names = names[: self._count] + self._keywords
        self._specs = dict(zip(self.names, [*args.children(), *kwargs.children()], strict=True))
        self.leaf_names = [x for name, each in self._specs.items() for x in _leaf_names(each, name)]
        others = {*constants, *objects}
        self.placeholders = [at for at in range(spec.num_leaves) if at not in others]

    @classmethod
    def of_call(cls, model: Any, args: Any, kwargs: Any) -> tuple["Arguments", list[Any]]:
        leaves, spec = pytree.tree_flatten((tuple(args), dict(kwargs)))
        constants = {at: leaf for at, leaf in enumerate(leaves) if is_fixed(leaf)}
        objects = [at for at, leaf in enumerate(leaves) if is_instance(leaf)]
        parameters = _parameters_of(model)
        arguments = cls(spec, _positional_names(parameters, len(args)), constants, objects)
        if any(each.kind == each.VAR_KEYWORD for each in parameters):
            named = {each.name for each in parameters}
            arguments._ordered = [name for name in kwargs if name not in named]
        for at in arguments.placeholders:
            check_tensor(f"the argument {arguments.leaf_names[at]}", leaves[at])
        return arguments, leaves

    @classmethod
    def read(cls, fields: Mapping[str, Any]) -> "Arguments":
        spec = _load_spec(fields["in_spec"])
        count = spec.child(0).num_children
        # torch.export lists the keywords in the example's order, which need not be the signature's.
        names = fields.get("positional_names") or (fields.get("forward_arg_names") or [])[:count]
        names = names or [f"args_{index}" for index in range(count)]
        arguments = cls(spec, names, _read_constants(fields.get("constants") or {}), [])
        arguments.has_numbers = "result_constants" not in fields  # so torch.export made it
        return arguments

    def write(self) -> dict[str, Any]:
        """An artifact holds the objects' state, so it does not take them."""
        absent = [self.leaf_names[at] for at in self.objects]
        kept = {name: _portable(spec) for name, spec in self._specs.items() if name not in absent}
        keywords = [name for name in self._keywords if name in kept]
        args = [spec for name, spec in kept.items() if name not in keywords]
        kwargs = pytree.TreeSpec(dict, keywords, [kept[name] for name in keywords])
        spec = pytree.TreeSpec(tuple, None, [pytree.TreeSpec(tuple, None, args), kwargs])
        dropped = [at for at in self.objects if self.leaf_names[at] in self.names]
        leaves = [at for at in range(self.spec.num_leaves) if at not in dropped]
        constants = {
            new: self.constants.get(at)
            for new, at in enumerate(leaves)
            if at not in self.placeholders
        }
        return {
            "in_spec": pytree.treespec_dumps(spec),
            "positional_names": [name for name in self._positional if name not in absent],
            "constants": _write_constants(constants, "arguments"),
        }

    def pattern(self, leaves: Sequence[Any]) -> list[Any]:
        """The leaves, as native/bind.c matches them. It does not look for conjugates."""
        pattern = [*leaves]
        for at in self.placeholders:
            is_real = isinstance(leaves[at], torch.Tensor) and not leaves[at].is_complex()
            pattern[at] = PLAIN_TENSORS if is_real else _snapshot.ABSENT
        return pattern

    def nest(self, pattern: Sequence[Any], count: int, keywords: Iterable[str]) -> tuple[Any, Any]:
        """For a call with that many positional arguments. Its leaves must come in order."""
        if not self._is_built_in or [*self._positional[:count], *keywords] != self.names:
            return None, None
        args, kwargs = self.spec.unflatten(pattern)
        items = *args, *kwargs.values()
        return items[:count], dict(zip(keywords, items[count:], strict=True))

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        given = dict(zip(self._positional, args, strict=False))
        names = [*given, *kwargs, *["?"] * (len(args) - len(given))]
        if sorted(names) != sorted(self.names):
            mismatch(f"the program takes ({', '.join(self.names)}), not ({', '.join(names)})")
        if [name for name in kwargs if name in self._ordered] != self._ordered:
            mismatch(f"the keywords {', '.join(self._ordered)} must come in that order")
        given |= kwargs
        args = tuple(given[name] for name in self.names[: self._count])
        leaves, spec = pytree.tree_flatten((args, {name: given[name] for name in self._keywords}))
        if spec != self.spec and _portable(spec) != self.spec:
            now, then = map(pytree.treespec_pprint, (spec, self.spec))
            mismatch(f"the arguments are nested as {now}, but were exported as {then}")
        for at, value in self.constants.items():
            if not _snapshot.is_same(value, leaves[at]):
                now = "a tensor" if isinstance(leaves[at], torch.Tensor) else repr(leaves[at])
                name = self.leaf_names[at]
                mismatch(f"the argument {name} is {now}, but was exported as {value!r}")
        return leaves  # type: ignore[no-any-return]


class _Part(NamedTuple):
    """Of a result."""

    kind: str  # "output", "constant", "object", "container" or "instance"
    detail: Any
    children: Sequence["_Part"] = ()


def _make_instance(form: tuple[Any, list[str]], values: list[Any]) -> object:
    kind, names = form
    instance = kind.__new__(kind)
    for name, value in zip(names, values, strict=True):
        if value is not _snapshot.ABSENT:
            object.__setattr__(instance, name, value)
    return instance


class Result:
    """`objects` are the ids of the arguments that hold state; `old` those of all that the call did
    not make."""

    def __init__(self, result: object, objects: list[int], old: Mapping[int, object]) -> None:
        self.tensors: list[torch.Tensor] = []
        self._root = self._take_apart(result, objects, old, 0)
        self.count = len(self.tensors)

    def _take_apart(
        self, value: Any, objects: list[int], old: Mapping[int, object], depth: int
    ) -> _Part:
        def parts(items: Any) -> list[_Part]:
            return [self._take_apart(each, objects, old, depth + 1) for each in items]

        if depth > _MAX_DEPTH:
            _refuse("the result contains itself")
        if isinstance(value, torch.Tensor):
            if type(value) not in PLAIN_TENSORS:
                _refuse(f"a result is of the tensor subclass {type(value).__name__}")
            self.tensors.append(value)
            return _Part("output", len(self.tensors) - 1)
        if id(value) in objects:
            return _Part("object", objects.index(id(value)))
        is_closure = bool(getattr(value, "__closure__", None)) and id(value) not in old
        if is_fixed(value) and not is_closure or value is _snapshot.ABSENT:
            return _Part("constant", value)
        kind = pytree._get_node_type(value)
        if kind in pytree.SUPPORTED_NODES:
            items, context = pytree.SUPPORTED_NODES[kind].flatten_fn(value)
            return _Part("container", (kind, context), parts(items))
        if id(value) in old:
            return _Part("constant", value)
        if not is_instance(value) or kind.__new__ is not object.__new__:
            _refuse(f"a result is of the type {type(value).__name__}")
        attributes = {name: each for _, name, each in attributes_of(value)}
        return _Part("instance", (type(value), [*attributes]), parts(attributes.values()))

    def _builder(self, part: _Part, places: Sequence[int], objects: Sequence[int]) -> Builder:
        kind, detail = part.kind, part.detail
        if kind in ("output", "object"):
            return operator.itemgetter((places if kind == "output" else objects)[detail])
        if kind == "constant":
            return lambda _: detail
        children = [self._builder(each, places, objects) for each in part.children]
        if kind == "instance":
            return lambda values: _make_instance(detail, [each(values) for each in children])
        if (
            detail[0] is tuple
            and len(children) > 1
            and {x.kind for x in part.children} == {"output"}
        ):
            return operator.itemgetter(*(places[each.detail] for each in part.children))
        unflatten, context = pytree.SUPPORTED_NODES[detail[0]].unflatten_fn, detail[1]
        return lambda values: unflatten([each(values) for each in children], context)

    def builder(self, places: Sequence[int], objects: Sequence[int]) -> Builder:
        """Given where each output and each of the objects is among a call's values."""
        return self._builder(self._root, places, objects)

    def _spec(self, part: _Part, leaves: list[_Part]) -> Any:
        """An instance becomes a dict of those of its attributes that hold tensors."""
        if part.kind not in ("container", "instance"):
            leaves.append(part)
            return _LEAF
        if part.kind == "container":
            return pytree.TreeSpec(*part.detail, [self._spec(x, leaves) for x in part.children])
        pairs = zip(part.detail[1], part.children, strict=True)
        kept = {name: self._spec(child, leaves) for name, child in pairs if _has_output(child)}
        return pytree.TreeSpec(dict, [*kept], [*kept.values()])

    def write(self) -> dict[str, Any]:
        leaves: list[_Part] = []
        spec = _portable(self._spec(self._root, leaves))
        constants = {
            at: part.detail if part.kind == "constant" and is_fixed(part.detail) else None
            for at, part in enumerate(leaves)
            if part.kind != "output"
        }
        return {
            "out_spec": pytree.treespec_dumps(spec),
            "result_constants": _write_constants(constants, "results"),
        }


def _has_output(part: _Part) -> bool:
    return part.kind == "output" or any(map(_has_output, part.children))


def read_builder(fields: Mapping[str, Any]) -> Builder:
    spec, constants = _load_spec(fields["out_spec"]), fields.get("result_constants") or {}
    if spec.is_leaf() and not constants:
        return operator.itemgetter(-1)
    fixed = _read_constants(constants)

    def build(values: list[Any]) -> Any:
        leaves = values[len(values) - spec.num_leaves + len(fixed) :]
        for at in sorted(fixed):
            leaves.insert(at, fixed[at])
        return spec.unflatten(leaves)

    return build
