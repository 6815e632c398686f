"""The calls that a recording has made, and the document that holds them."""

import dataclasses
import json
import keyword
import re
from collections.abc import Container
from typing import Any

import torch

from compiled import _int4, _notation

UNKNOWN = 1  # among sources: a random op or a custom op

_RESERVED = ("self", "inf", "nan")  # in a printed graph


class Memory:
    """A storage. Its `sources` have a bit for each input that its contents depend on."""

    __slots__ = (
        *("address", "sources", "origin", "backup"),
        *("is_written", "is_armed", "is_exposed", "may_be_shared"),
    )

    def __init__(self, address: int, sources: int, origin: int | None = None) -> None:
        self.address, self.sources = address, sources
        self.origin = origin  # the first input in it
        self.backup: tuple[Any, Any] | None = None  # itself, and a copy from before any write
        self.is_written = False
        self.is_armed = False  # so that access from outside the dispatcher shows
        self.is_exposed = False  # to NumPy, which would not see a later write
        self.may_be_shared = False  # with another, or not, if the inputs had other strides


class Value:
    """The result of a node. `reference` is how an argument names it, once it has a name."""

    __slots__ = ("memory", "reference", "tensor")

    def __init__(self, memory: Any = None, tensor: Any = None) -> None:
        self.reference: dict[str, Any] = {"node": None}
        self.memory: Memory = memory
        self.tensor = tensor  # a weak reference


@dataclasses.dataclass(slots=True)
class Input:
    name: str  # a placeholder's, or an attribute's path
    tensor: Any
    value: Value
    type: str
    version: int | None
    required_grad: bool
    had_history: bool
    is_argument: bool = False
    alias_of: tuple[int, int] | None = None  # an earlier input, and the offset from it


@dataclasses.dataclass(slots=True)
class Call:
    target: str
    args: list[Any]
    kwargs: dict[str, Any] | None
    operands: list[Value]
    result: Value
    type: str
    trace: str
    annotations: dict[str, Any]
    no_grad: bool
    sources: int = 0
    has_effect: bool = False
    draws: bool = False  # from the random generator


def identifier(text: str, taken: set[str]) -> str:
    """A name that is not yet taken, and now is."""
    stem = re.sub(r"\W", "_", text)
    name = stem = stem if stem.isidentifier() and not keyword.iskeyword(stem) else f"_{stem}"
    count = 0
    while name in taken:
        name = f"{stem}_{(count := count + 1)}"
    taken.add(name)
    return name


class Tape:
    def __init__(self) -> None:
        self.inputs: list[Input] = []  # the arguments come first
        self.calls: list[Call] = []
        self.outputs: list[Value] = []
        self.default_dtype = torch.get_default_dtype()

    def release(self) -> None:
        """Lets go of the tensors, which writing does not need."""
        for each in self.inputs:
            each.tensor = None
        for call in self.calls:
            if call.result.memory:
                call.result.memory.backup = None

    def live_calls(self, keeps_draws: bool) -> list[Call]:
        needed, live = set(self.outputs), []
        for call in reversed(self.calls):
            if call.has_effect or call.result in needed or keeps_draws and call.draws:
                needed.update(call.operands)
                live.append(call)
        return live[::-1]

    def _write_input(self, given: Input, taken: set[str]) -> dict[str, Any]:
        name = identifier(given.name if given.is_argument else f"p_{given.name}", taken)
        given.value.reference["node"] = name
        node: dict[str, Any] = {"name": name, "op": "placeholder", "type": given.type}
        if not given.is_argument:
            node |= {"op": "get_attr", "target": given.name}
        if given.alias_of:
            node["alias_of"] = self.inputs[given.alias_of[0]].value.reference["node"]
            node["alias_offset"] = given.alias_of[1]
        return node

    def _write_calls(self, calls: list[Call], taken: Container[str]) -> list[dict[str, Any]]:
        nodes = []
        first_with_trace: dict[str, str] = {}
        for number, call in enumerate(calls):
            name = f"{call.target.split('.')[1]}_{number}"
            while name in taken:
                name += "_"
            call.result.reference["node"] = name
            node: dict[str, Any] = {
                "name": name,
                "op": "call_function",
                "target": call.target,
                "args": call.args,
                "type": call.type,
                "seq_nr": number,
            }
            if call.kwargs:
                node["kwargs"] = call.kwargs
            if call.trace:
                first = first_with_trace.setdefault(call.trace, name)
                node |= {"stack_trace": call.trace} if first is name else {"stack_trace_of": first}
            if call.annotations:
                node["annotations"] = call.annotations
            if call.no_grad:
                node["no_grad"] = True
            nodes.append(node)
        return nodes

    def write(self, call_spec: str | None = None) -> str:
        """With a `call_spec` it is for an artifact. That has no generator to keep in step with
        eager's, so it leaves out random ops if no result needs one."""
        calls = self.live_calls(keeps_draws=call_spec is None)
        if call_spec is not None and any(call.draws for call in calls):
            calls = self.live_calls(keeps_draws=True)
        taken = {*_RESERVED}
        nodes = [self._write_input(each, taken) for each in self.inputs]
        nodes += self._write_calls(calls, taken)
        outputs = [value.reference for value in self.outputs]
        nodes.append({"name": identifier("output", taken), "op": "output", "args": outputs})
        header: dict[str, Any] = {"version": 1}
        header["default_dtype"] = _notation.name_of(self.default_dtype)
        if str(_int4.PRODUCT) in {call.target for call in calls}:
            header |= _int4.layout()
        if call_spec is not None:
            header["call_spec"] = call_spec
        return json.dumps({**header, "nodes": nodes}, separators=(",", ":"), check_circular=False)
