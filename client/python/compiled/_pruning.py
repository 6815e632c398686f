"""Cuts a backward graph down to the part that autograd would run when some outputs are unused.

AOTAutograd passes zeros for their gradients. But an input that only they depend on must get None,
and a zero times an infinite derivative must not put NaN into another gradient.
"""

import dataclasses
import functools
import itertools
import json
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from compiled import _eager, _torch
from compiled._document import Document

Entry = dict[str, Any]  # a node in the document's text


def _names_in(value: object) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("node"), str):
        yield value["node"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _names_in(item)


def _operands(entry: Entry) -> list[str]:
    return list(_names_in([entry.get("args"), entry.get("kwargs")]))


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    if isinstance(value, dict) and isinstance(value.get("node"), str):
        return {"node": names.get(value["node"], value["node"])}
    if isinstance(value, dict):
        return {key: _renamed(item, names) for key, item in value.items()}
    return value


def _holds_tensors(entry: Entry) -> bool:
    return "[" in entry.get("type", "")


def _is_view(entry: Entry) -> bool:
    if not entry["target"].startswith("aten."):
        return bool(entry["target"] == "operator.getitem")
    op = _eager.find_function(entry["target"], {})
    return _torch.is_op(op) and bool(op.is_view)


class Backward:
    """A set of tangents is a number, with a bit for each in the order of the graph's arguments."""

    def __init__(self, document: Document, *, is_linear: bool) -> None:
        """PyTorch's own formulas have a separate term for each tangent. The program's code need
        not, so there a node of autograd's runs whole if any of its tangents is given."""
        self._document, self._fields = document, json.loads(document.text)
        *nodes, self._output = self._fields["nodes"]
        count = len(document.inputs)
        self._inputs = list(zip(document.inputs, nodes[:count], strict=True))
        self._calls: list[Entry] = nodes[count:]
        traces = {each["name"]: each.get("stack_trace") for each in self._calls}
        for entry in self._calls:
            entry["stack_trace"] = traces[entry.pop("stack_trace_of", entry["name"])]

        self._bits = {position: 1 << i for i, position in enumerate(document.tangents)}
        self._sources = {entry["name"]: self._bits.get(at, 0) for at, entry in self._inputs}
        self._follow(self._calls)
        if not is_linear:
            gradients = [each for each in self._calls if self._sources[each["name"]]]
            for _, group in itertools.groupby(gradients, self._autograd_node):
                self._join(list(group))

    def _union(self, names: Iterable[str]) -> int:
        return functools.reduce(operator.or_, map(self._sources.__getitem__, names), 0)

    def _follow(self, calls: list[Entry]) -> None:
        """Notes the tangents that each is computed from. A size is computed from none."""
        for entry in calls:
            is_tensor = _holds_tensors(entry) or entry["target"] == "operator.getitem"
            self._sources[entry["name"]] = self._union(_operands(entry)) if is_tensor else 0

    def _autograd_node(self, entry: Entry) -> object:
        return entry["name"] if entry["name"] in self._document.gradient_sums else entry["seq_nr"]

    def _join(self, calls: list[Entry]) -> None:
        self._follow(calls)
        names = [each["name"] for each in calls]
        self._sources.update(dict.fromkeys(names, self._union(names)))

    def independent_of(self, given: int) -> int:
        """The other tangents that meet these in no op with a saved tensor, which eager frees."""
        saved = {e["name"] for at, e in self._inputs if _holds_tensors(e) and at not in self._bits}
        spent = given
        for entry in self._calls:
            sources = self._sources[entry["name"]]
            if _holds_tensors(entry) and not saved.isdisjoint(_operands(entry)):
                if not sources:
                    saved.add(entry["name"])
                elif sources & given:
                    spent |= sources
        return sum(self._bits.values()) & ~spent

    def _without(self, entry: Entry, idle: set[str]) -> list[Entry]:
        """The call with zeros for its idle operands, after the calls that make those."""
        operands = _operands(entry)
        if idle.isdisjoint(operands) or entry["name"] in idle or not self._sources[entry["name"]]:
            return [entry]
        if entry["name"] in self._document.gradient_sums:
            return [{**entry, "args": [*({"node": n} for n in operands if n not in idle), 0]}]
        names = {name: f"{entry['name']}_zero_{name}" for name in operands if name in idle}
        zero = {key: entry[key] for key in entry.keys() - {"kwargs", "type"}}
        zero["target"] = "aten.zeros_like.default"
        zeros = [{**zero, "name": new, "args": [{"node": old}]} for old, new in names.items()]
        changed = {key: _renamed(entry[key], names) for key in ("args", "kwargs") if key in entry}
        return [*zeros, {**entry, **changed}]

    def _calls_for(self, results: list[Entry], idle: set[str]) -> tuple[list[Entry], set[str]]:
        """With the names of all that they read."""
        calls = [each for entry in self._calls for each in self._without(entry, idle)]
        read, kept = set(_names_in(results)), []
        for entry in reversed(calls):
            is_check = not _holds_tensors(entry)
            may_act = entry["name"] not in idle and (is_check or not self._document.is_repeatable)
            if may_act or entry["name"] in read:
                kept.append(entry)
                read.update(_operands(entry))
        return kept[::-1], read

    def pruned(self, given: int) -> Document:
        """For a call with only these tangents. It is the same document if zeros do no harm."""
        document = self._document
        idle = {name for name, sources in self._sources.items() if sources and not sources & given}
        first = document.arguments + len(document.constants)
        names = {position: entry["name"] for position, entry in self._inputs}
        names |= {first + i: each["node"] for i, each in enumerate(self._output["args"])}
        unused = {at for at in document.outputs if names.get(at) in idle}
        if not unused and all(_is_view(each) for each in self._calls if each["name"] in idle):
            return document

        # A new constant, None, takes the first result's position.
        wanted = [at for at in sorted(set(document.outputs) - unused) if at >= first]
        moved = dict.fromkeys(unused, first) | {at: first + 1 + i for i, at in enumerate(wanted)}
        results = [{"node": names[at]} for at in wanted]
        calls, read = self._calls_for(results, idle)
        inputs = {
            at: entry
            for at, entry in self._inputs
            if entry["name"] in read or at in self._bits or not _holds_tensors(entry)
        }
        nodes = [*inputs.values(), *calls, {**self._output, "args": results}]
        return dataclasses.replace(
            document,
            text=json.dumps({**self._fields, "nodes": nodes}, sort_keys=True),
            constants=[*document.constants, None],
            inputs=list(inputs),
            outputs=[moved.get(at, at) for at in document.outputs],
            visible_results=len(results),
            unshifted=[at for at in document.unshifted if at in inputs],
            perhaps_lazy=[at for at in document.perhaps_lazy if at in inputs],
            changed=[at for at in document.changed if at in inputs],
            fallbacks=[],
        )
