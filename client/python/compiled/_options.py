"""What `torch.compile(..., options={...})` may tell the backend."""

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from compiled._log import warn_once

_matched: set[str] = set()  # the selectors of `only` that some graph has had a node for


def _matches(selector: str, annotations: Mapping[str, object]) -> bool:
    key, equals, wanted = selector.partition("=")
    value = annotations.get(key)
    return key in annotations and (not equals or wanted in (str(value), json.dumps(value)))


@dataclasses.dataclass(frozen=True)
class Options:
    strict: bool = False
    freeze: bool = False
    split_on: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    save: str | None = None

    def selectors_for(self, annotations: Sequence[Mapping[str, object]]) -> tuple[str, ...]:
        """Those of `only` that match one of a graph's sets of annotations."""
        return tuple(s for s in self.only if any(_matches(s, each) for each in annotations))

    def report_idle_selectors(self, annotations: Sequence[Mapping[str, object]]) -> None:
        """It is no error, since a graph break may have put the annotated nodes in a later graph."""
        _matched.update(self.selectors_for(annotations))
        for selector in set(self.only) - _matched:
            keys = ", ".join(sorted({key for each in annotations for key in each})) or "none"
            warn_once(f"only={selector!r} has matched no node; the graph's keys are: {keys}")


def _strings(name: str, value: object) -> tuple[str, ...]:
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) and item for item in items):
        raise TypeError(f"the option {name} takes a string or a list of strings, not {value!r}")
    return tuple(map(str, items))


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"the option {name} takes True or False, not {value!r}")
    return value


def read(given: Mapping[str, Any]) -> Options:
    names = [field.name for field in dataclasses.fields(Options)]
    if unknown := sorted(given.keys() - {*names, "freezing"}):
        raise ValueError(f"the backend has no option {unknown[0]!r}, only {', '.join(names)}")
    inductors = given.get("freezing", bool(torch._inductor.config.freezing))
    return Options(
        strict=_flag("strict", given.get("strict", False)),
        freeze=_flag("freeze", given.get("freeze", inductors)),
        split_on=_strings("split_on", given.get("split_on", ())),
        only=_strings("only", given.get("only", ())),
        save=os.path.abspath(given["save"]) if given.get("save") else None,
    )
