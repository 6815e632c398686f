"""What `torch.compile(..., options={...})` may tell the backend."""

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Options:
    strict: bool = False
    split_on: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    save: str | None = None

    def selects(self, annotations: Mapping[str, object]) -> bool:
        """Whether `only` has a node with these annotations compiled."""
        for key, equals, wanted in (each.partition("=") for each in self.only):
            value = annotations.get(key)
            if key in annotations and (not equals or wanted in (str(value), json.dumps(value))):
                return True
        return not self.only


def _strings(name: str, value: object) -> tuple[str, ...]:
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) and item for item in items):
        raise TypeError(f"the option {name} takes a string or a list of strings, not {value!r}")
    return tuple(map(str, items))


def read(given: Mapping[str, Any]) -> Options:
    names = [field.name for field in dataclasses.fields(Options)]
    if unknown := sorted(given.keys() - names):
        raise ValueError(f"the backend has no option {unknown[0]!r}, only {', '.join(names)}")
    if not isinstance(strict := given.get("strict", False), bool):
        raise TypeError(f"the option strict takes True or False, not {strict!r}")
    return Options(
        strict=strict,
        split_on=_strings("split_on", given.get("split_on", ())),
        only=_strings("only", given.get("only", ())),
        save=os.path.abspath(given["save"]) if given.get("save") else None,
    )
