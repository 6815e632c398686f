"""Judges a call that has changed Python's state. Only lazy initialisation is accepted.

That is a change which stores new constant tensors, or sets only private attributes. The call is
then recorded again from the state that it left. That call must change nothing more, and give the
same results. If the first went on to write a stored tensor, as it does a KV cache, the tensor is
state: the second recording starts from its first value, and becomes the program.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from compiled import _recorder, _snapshot
from compiled._binding import Allocation
from compiled._call_spec import Arguments
from compiled._recording import LineFinder, Recording, refuse
from compiled._repeats import Repeats
from compiled._snapshot import Change, Snapshot


def _is_private(change: Change) -> bool:
    keys = change.keys()
    if isinstance(change.owner, torch.nn.Module) and change.place is not vars(change.owner):
        return all(callable(change.after.get(key)) for key in keys)  # hooks
    return all(isinstance(key, str) and key.startswith("_") for key in keys)


def _stores_tensor(change: Change, left: set[int]) -> bool:
    new = Snapshot()
    for key in change.keys():  # noqa: SIM118
        new.add("", change.after.get(key))
    return not left.isdisjoint(new.objects)


def _is_initialisation(recording: Recording) -> bool:
    if recording.has_left_argument or any(
        value.memory.origin is not None or value.memory.sources and not value.memory.backup
        for _, value in recording.left
    ):
        return False
    left = {id(tensor) for tensor, _ in recording.left}
    owners = {id(each.owner) for each in recording.changes if _stores_tensor(each, left)}
    return all(id(x.owner) in owners or _is_private(x) for x in recording.changes)


def _is_identical(a: torch.Tensor, b: torch.Tensor) -> bool:
    has_same_type = (a.dtype, a.shape) == (b.dtype, b.shape)
    return has_same_type and bool(((a == b) | (a != a) & (b != b)).all())


def _agree(first: Recording, second: Recording) -> bool:
    if len(first.outcome) != len(second.outcome) or first.final.keys() != second.final.keys():
        return False
    pairs = [*zip(first.outcome, second.outcome, strict=True)]
    pairs += [(tensor, second.final[key]) for key, tensor in first.final.items()]
    return all(_is_identical(*pair) for pair in pairs)


def _work_on_inputs(recording: Recording) -> list[str]:
    """Nodes have no names yet, so this leaves out which results are the operands."""
    calls = recording.tape.live_calls(keeps_draws=True)
    return [f"{x.target} {x.args} {x.kwargs} {x.type}" for x in calls if x.sources]


@contextlib.contextmanager
def _applied(changes: list[Change]) -> Iterator[None]:
    try:
        for change in changes:
            change.apply()
        yield
    finally:
        for change in changes:
            change.undo()


def _allocations(first: Recording, left: set[int]) -> list[Allocation] | None:
    """None unless each change only sets attributes or items to new tensors and constants."""
    allocations = []
    for change in first.changes:
        items = {
            key: (change.before.get(key, _snapshot.ABSENT), change.after.get(key, _snapshot.ABSENT))
            for key in change.keys()  # noqa: SIM118
        }
        is_simple = all(
            id(new) in left or _snapshot.is_constant(new) or isinstance(new, tuple) and not new
            for _, new in items.values()
        )
        if not is_simple or not isinstance(change.place, dict):
            return None
        allocation = Allocation(None, change.place, items)
        for index, contents in enumerate(first.contents):
            for path, holder in contents.holders.items() if contents else ():
                if holder is change.place:
                    allocation = Allocation(index, path, items)
        allocations.append(allocation)
    return allocations


def _refuse(model: Any, arguments: Arguments, leaves: list[Any], first: Recording) -> NoReturn:
    """Calls the model once more, to find the line."""
    change = first.changes[0]
    key = change.keys()[0]
    finder = LineFinder(lambda snapshot: snapshot.has_changed(change.position, key))
    with contextlib.suppress(Exception):
        Recording(model, arguments, leaves, finder=finder)
    what = first.snapshot.describe(change, key)
    refuse(f"the call changes {what}, which a replay would lose", finder.line)


def _record_quickly(model: Any, arguments: Arguments, leaves: list[Any]) -> Recording | None:
    """None if the call must be recorded with all its arithmetic."""
    repeats = Repeats()
    try:
        recording = Recording(model, arguments, leaves, repeats=repeats)
    except Exception:
        if repeats.is_spoiled:
            return None
        raise
    return None if repeats.is_spoiled or repeats.has_skipped and recording.changes else recording


@contextlib.contextmanager
def settled(
    model: Any, arguments: Arguments, leaves: list[Any]
) -> Iterator[tuple[Recording, list[Allocation]]]:
    """Gives the recording to keep. Within the block, Python's state is the one that it began in."""
    first = _record_quickly(model, arguments, leaves) or Recording(model, arguments, leaves)
    if not first.changes:
        yield first, []
        return
    if not _is_initialisation(first):
        _refuse(model, arguments, leaves, first)
    cached = [tensor for tensor, _ in first.left]
    is_state = any(value.memory.sources for _, value in first.left)
    allocations = _allocations(first, set(map(id, cached))) if is_state else []
    for tensor, value in first.left if is_state else ():
        _recorder.restore(tensor, value.memory)
    with _applied(first.changes):
        second = Recording(model, arguments, leaves, cached=cached, are_constant=not is_state)
        if second.changes:  # these are the fault, and not what the first call set up
            _refuse(model, arguments, leaves, second)
        holds = allocations is not None and _agree(first, second)
        if holds and is_state:
            yield second, allocations or []
            return
    if holds:
        written = {id(x.tensor) for x in second.tape.inputs if x.value.memory.is_written}
        holds = written.isdisjoint(map(id, cached))
    if not holds or _work_on_inputs(first) != _work_on_inputs(second):
        _refuse(model, arguments, leaves, first)
    yield first, []
