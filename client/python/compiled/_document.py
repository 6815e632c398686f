"""Writes an FX graph as the daemon's document; proto/graph.schema.json describes that."""

import dataclasses
import json
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from compiled import _autograd, _checks, _int4, _rewrites, _saved, _torch
from compiled._notation import (
    OFFSET_POSITIONS,
    BareDocument,
    labels,
    literal,
    name_of,
    sizes_of,
    type_of,
)
from compiled._notation import UnsupportedError as UnsupportedError

_MODULES = {"_operator": "operator", "math": "math", "builtins": "builtins", "torch": "torch"}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_PASSED = (torch.Tensor, int, float, *_SYMBOLIC)

SHIFTED = "as_strided reads an input that does not start its storage"

# What AOTAutograd leaves of a change to an input's elements. Any other change is to the tensor
# itself, such as to its storage or its sizes, and the runtime sees only its memory.
_WRITES = (torch.ops.aten.copy_.default, torch.ops.aten._foreach_copy_.default)

# Ops that PyTorch does not have, and that are no fallback.
OWN_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "python.swap_rng_state.default": _rewrites.swap_rng_state,
    "compiled.any_layout.default": _saved.any_layout,
}
_OWN_TARGETS = {function: target for target, function in OWN_FUNCTIONS.items()}


@dataclasses.dataclass
class Document(BareDocument):
    """A graph, and how a call's values pass through it.

    The call's arguments, then `constants`, then the graph's results make one list. `inputs` and
    `outputs` are positions in that, so a value that is only passed on never enters the graph.
    """

    arguments: int = 0
    constants: list[object] = dataclasses.field(default_factory=list)
    outputs: list[int] = dataclasses.field(default_factory=list)
    visible_results: int = 0  # how many of the first results the user may get
    unshifted: list[int] = dataclasses.field(default_factory=list)  # must start their storage
    perhaps_lazy: list[int] = dataclasses.field(default_factory=list)  # which no guard rules out
    saved_views: list[tuple[int, int]] = dataclasses.field(default_factory=list)  # and their bases
    annotations: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # each set, once
    fallbacks: list[str] = dataclasses.field(default_factory=list)
    changed: list[int] = dataclasses.field(default_factory=list)  # the inputs that it writes
    tangents: list[int] = dataclasses.field(default_factory=list)
    gradient_sums: set[str] = dataclasses.field(default_factory=set)  # the nodes' names
    is_repeatable: bool = True  # running it has no effect but its results
    is_reversible: bool = True  # nor any but on its inputs and the generator

    # By position, the sizes of the inputs whose strides only a call can tell.
    any_layout: dict[int, list[str]] = dataclasses.field(default_factory=dict)

    # By target, the calls that the document only names.
    functions: dict[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)

    def is_shifted(self, arguments: Sequence[Any]) -> bool:
        return any(arguments[position].storage_offset() for position in self.unshifted)

    def laid_out_like(self, arguments: Sequence[Any]) -> "Document":
        fields = json.loads(self.text)
        for position, node in zip(self.inputs, fields["nodes"], strict=False):
            if position in self.any_layout and not arguments[position].is_contiguous():
                sizes = self.any_layout[position]
                strides = _dense_strides(sizes, arguments[position].stride())
                node["type"] = node["type"].partition("[")[0] + sizes_of(sizes) + sizes_of(strides)
        return dataclasses.replace(self, text=json.dumps(fields), any_layout={})

    def positions_read(self) -> set[int]:
        return {*self.inputs, *self.outputs}


def annotations_of(node: Node, complaints: list[str]) -> dict[str, Any]:
    return labels(node.meta.get("custom", {}), complaints)


def refuse_pinned_memory(node: Node) -> None:
    """Once the graph is functional, a change to such a tensor gives one that is not pinned."""
    if node.kwargs.get("pin_memory"):
        raise UnsupportedError("the graph asks for pinned memory")


def _dense_strides(sizes: Sequence[str], example: Sequence[int]) -> list[str]:
    """With the dimensions in the order that the example's strides give them."""
    order = sorted(range(len(sizes)), key=example.__getitem__)
    inside = ([sizes[each] for each in order[: order.index(dim)]] for dim in range(len(sizes)))
    return ["*".join(["1", *(f"({size})" for size in each)]) for each in inside]


def _target(function: Any) -> str:
    if _torch.is_op(function):
        return str(function)
    if function in _OWN_TARGETS:
        return _OWN_TARGETS[function]
    module, name = _MODULES.get(function.__module__), getattr(function, "__name__", "")
    is_known = name.lstrip("_").startswith("sym_") if module == "torch" else module is not None
    if not is_known or module == "builtins" and name not in ("abs", "round"):
        raise UnsupportedError
    return f"{module}.{name}"


def _is_token(node: Node) -> bool:
    """Whether an input only orders effects. It may come as None."""
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor) or sizes_of(value.shape) != "[0]":
        return False
    calls = (user for user in node.users if user.op != "output")
    return all(_torch.is_with_effects(each.target) and each.args[0] is node for each in calls)


def _closure(node: Node, operands: list[Node], objects: Mapping[Node, object]) -> Any:
    """The node's call as a function of its operands. It holds no node, and so no fake tensor."""
    target, names = node.target, [operand.name for operand in operands]
    fixed = {each.name: objects[each] for each in node.all_input_nodes if each in objects}
    template = map_arg((node.args, node.kwargs), lambda each: operator.itemgetter(each.name))

    def call(*values: object) -> object:
        known = {**fixed, **dict(zip(names, values, strict=True))}
        args, kwargs = torch.fx.node.map_aggregate(
            template, lambda leaf: leaf(known) if isinstance(leaf, operator.itemgetter) else leaf
        )
        return target(*args, **kwargs)

    return call


class _Writer:
    def __init__(self, module: GraphModule, unread: list[Node]) -> None:
        self.module = module
        self.unread = unread
        self.placeholders: list[dict[str, Any]] = []
        self.calls: list[dict[str, Any]] = []
        self.arguments = {n: i for i, n in enumerate(module.graph.find_nodes(op="placeholder"))}
        self.document = Document(arguments=len(self.arguments))
        self.positions = dict(self.arguments)
        self.objects: dict[Node, object] = {}  # attributes that are no tensors
        self.first_with_trace: dict[str | None, str] = {}
        self.stand_ins: dict[Node, Node] = {}
        self.unwrapped: set[Node] = set()  # calls of with_effects, written as what they wrap
        self.written: list[Any] = []
        self.replaced = _torch.replaced_ops()

    def add_constant(self, value: object) -> int:
        self.document.constants.append(value)
        return len(self.arguments) + len(self.document.constants) - 1

    def add_input(self, node: Node, value: object) -> None:
        if isinstance(value, torch.Tensor) and (value.is_complex() or _autograd.is_tangent(node)):
            self.document.perhaps_lazy.append(self.positions[node])
        if _autograd.is_tangent(node):
            self.document.tangents.append(self.positions[node])
        if isinstance(value, torch.Tensor) and _saved.has_any_layout(node):
            self.document.any_layout[self.positions[node]] = list(map(str, value.shape))
        self.placeholders.append({"name": node.name, "op": "placeholder", "type": type_of(value)})
        self.document.inputs.append(self.positions[node])

    def add_attribute(self, node: Node) -> None:
        value = operator.attrgetter(node.target)(self.module)
        if isinstance(value, torch.Tensor):
            self.positions[node] = self.add_constant(value)
            self.add_input(node, value)
        else:
            self.objects[node] = value

    def argument(self, value: Any) -> object:
        if isinstance(value, Node):
            if value in self.objects:
                raise UnsupportedError
            return {"node": self.stand_ins.get(value, value).name}
        if isinstance(value, tuple | list):
            return [self.argument(item) for item in value]
        return literal(value)

    def needs_eager(self, op: Any, value: object) -> bool:
        """Whether the op means something else in this process than it does to the daemon."""
        name = op.overloadpacket.__name__
        if "empty" in name or name.startswith("resize"):
            return _torch.fills_new_memory()
        if name in ("_to_copy", "copy") and getattr(value, "dtype", None) == torch.float8_e4m3fn:
            return not _torch.float8_saturates()
        return _torch.is_replaced(op, self.replaced)

    def inputs_under(self, nodes: Any) -> list[int]:
        """The positions of those that share memory with these."""
        bases: set[int | None] = set()
        map_arg(nodes, lambda each: bases.add(_torch.storage_of(each.meta["val"])))
        inputs = self.arguments.items() if bases else ()
        return [at for each, at in inputs if _torch.storage_of(each.meta.get("val")) in bases]

    def note_effects(self, node: Node) -> None:
        target = node.target
        changes = _torch.changes_argument(target)
        if changes and target not in _WRITES:
            raise UnsupportedError(f"{target} changes an input's storage or sizes")
        if changes:
            self.written.append(node.args[0])
        if _torch.is_with_effects(target) or "c10d" in str(target):
            self.document.is_reversible = False
        is_foreign = _torch.is_op(target) and target.namespace not in ("aten", "prims", "compiled")
        if changes or is_foreign or _torch.is_random(target) or _torch.is_with_effects(target):
            self.document.is_repeatable = False

    def plain_call(self, node: Node) -> dict[str, Any]:
        function, args, value = node.target, node.args, node.meta.get("val")
        wraps = _torch.is_with_effects(function)
        if wraps:
            _, function, *args = args
        if _torch.is_own_op(function) and self.needs_eager(function, value):
            raise UnsupportedError
        call = {"target": _target(function), "args": self.argument(args)}
        if node.kwargs:
            call["kwargs"] = {key: self.argument(item) for key, item in node.kwargs.items()}
        if wraps:
            self.unwrapped.add(node)
            value = value[1] if len(value) == 2 else value[1:]
        if _torch.is_op(function):
            self.note_offset(call["target"], node)
        if _torch.is_op(function) or isinstance(value, torch.Tensor):
            call |= {} if function is _saved.any_layout else {"type": type_of(value)}
        return call

    def opaque_call(self, node: Node) -> dict[str, Any]:
        if _torch.is_with_effects(node.target):
            raise UnsupportedError(f"the graph has the effect {node.args[1]}")
        if node.target is _rewrites.as_strided_past_an_input:
            self.note_offset("aten.as_strided.default", node)
        operands = [each for each in node.all_input_nodes if each not in self.objects]
        name = getattr(node.target, "__name__", "call").replace(".", "_")
        target = f"python.{name}_{len(self.document.functions)}.default"
        self.document.functions[target] = _closure(node, operands, self.objects)
        self.document.is_repeatable = False
        self.document.fallbacks.append(f"{_torch.name_of_call(node)} runs in Python")
        return {
            "target": target,
            "args": self.argument(operands),
            "type": type_of(node.meta["val"]),
        }

    def note_offset(self, target: object, node: Node) -> None:
        position = OFFSET_POSITIONS.get(str(target))
        if position is None:
            return
        given = [*node.args[position:], node.kwargs.get("storage_offset")]
        if any(each is not None for each in given):
            self.document.unshifted += self.inputs_under(node.args[0])

    def unwrap_item(self, node: Node) -> dict[str, Any] | None:
        """Host ops keep their order, so an effect's token need only be passed on."""
        effect, index = node.args
        if index == 0:
            self.stand_ins[node] = self.stand_ins.get(effect.args[0], effect.args[0])
        elif len(effect.meta["val"]) == 2:
            self.stand_ins[node] = effect
        else:
            return {**self.plain_call(node), "args": [{"node": effect.name}, index - 1]}
        return None

    def call_of(self, node: Node) -> dict[str, Any] | None:
        if node.target is operator.getitem and node.args[0] in self.unwrapped:
            return self.unwrap_item(node)
        try:
            return self.plain_call(node)
        except UnsupportedError as error:
            if error.args or "val" not in node.meta:
                raise UnsupportedError(*error.args or [f"the graph calls {node.target}"]) from None
        return self.opaque_call(node)

    def trace_of(self, node: Node) -> dict[str, Any]:
        first = self.first_with_trace.setdefault(node.stack_trace, node.name)
        is_repeat = node.stack_trace and first != node.name
        return {"stack_trace_of": first} if is_repeat else {"stack_trace": node.stack_trace}

    def add_call(self, node: Node, backward: bool) -> None:
        refuse_pinned_memory(node)
        self.note_effects(node)
        if _autograd.is_gradient_sum(node):
            self.document.gradient_sums.add(node.name)
        if call := self.call_of(node):
            annotations = annotations_of(node, self.document.fallbacks)
            if annotations not in self.document.annotations[-1:]:
                self.document.annotations.append(annotations)
            call |= {"name": node.name, "op": "call_function", "seq_nr": node.meta.get("seq_nr")}
            call |= self.trace_of(node) | ({"annotations": annotations} if annotations else {})
            self.calls.append({**call, "backward": True} if backward else call)

    def add_output(self, values: Iterable[object], visible: int | None) -> None:
        values = [self.stand_ins.get(v, v) if isinstance(v, Node) else v for v in values]
        fixed = {i: self.add_constant(v) for i, v in enumerate(values) if not isinstance(v, Node)}
        first = len(self.arguments) + len(self.document.constants)
        results: list[object] = []
        for index, value in enumerate(values):
            if index not in fixed and value not in self.positions:
                self.positions[value] = first + len(results)
                results.append(self.argument(value))
            self.document.outputs.append(fixed[index] if index in fixed else self.positions[value])
            if visible is None or index < visible:
                self.document.visible_results = len(results)
        results += map(self.argument, self.unread)
        self.calls.append({"name": "output", "op": "output", "args": results})
        self.document.changed = self.inputs_under(self.written)
        if visible is not None:
            self.note_saved_views([*self.arguments, *values[:visible]], values[visible:])

    def note_saved_views(self, reachable: list[object], saved: list[object]) -> None:
        """Those of one input or output, which the user could change before the backward call."""
        bases: dict[int | None, set[int]] = {}
        for node in reachable:
            if isinstance(node, Node):
                bases.setdefault(_torch.storage_of_node(node), set()).add(self.positions[node])
        bases.pop(None, None)
        for node in saved:
            if (
                isinstance(node, Node)
                and len(found := bases.get(_torch.storage_of_node(node), ())) == 1
            ):
                self.document.saved_views += [
                    (self.positions[node], base) for base in found if base != self.positions[node]
                ]

    def add(self, node: Node, backward: bool, visible: int | None) -> None:
        value = node.meta.get("val")
        if node.op == "call_function":
            self.add_call(node, backward)
        elif node.op == "get_attr":
            self.add_attribute(node)
        elif node.op == "output":
            self.add_output(node.args[0], visible)
        elif _is_token(node):
            return
        elif isinstance(value, _PASSED):
            self.add_input(node, value)
        elif any(user.op != "output" for user in node.users):
            raise UnsupportedError(f"the graph has an input of the type {type(value).__name__}")


def write(module: GraphModule, *, backward: bool, visible_outputs: int | None) -> Document:
    """Only the first `visible_outputs` can reach the user, if that is given."""
    unread = [] if backward else _checks.unread_results(module.graph)
    writer = _Writer(module, unread)
    for node in module.graph.nodes:
        writer.add(node, backward, visible_outputs)
    fields = {
        "version": 1,
        "default_dtype": name_of(torch.get_default_dtype()),
        **_int4.describe_layout(module.graph),
        "nodes": writer.placeholders + writer.calls,
    }
    writer.document.text = json.dumps(fields, separators=(",", ":"))
    return writer.document
