"""One recorded call, after which the model, its arguments and the generators are as they were."""

import contextlib
import gc
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NoReturn

import torch

from compiled import _recorder, _stacks
from compiled._binding import Contents
from compiled._call_spec import Arguments, Result
from compiled._errors import Code, ExportError
from compiled._intercepts import Intercepts
from compiled._repeats import Repeats
from compiled._snapshot import Change, Snapshot
from compiled._tape import Value

# Recordings replace methods of classes, so they take turns.
_lock = threading.RLock()

_SETTINGS = {
    "the default dtype": torch.get_default_dtype,
    "whether gradients are enabled": torch.is_grad_enabled,
    "whether autocast is on": lambda: torch.is_autocast_enabled("cpu"),
}

# By module, the attribute in which its hook has the name of the weight.
_DERIVING_HOOKS = {
    "torch.nn.utils.weight_norm": "name",
    "torch.nn.utils.spectral_norm": "name",
    "torch.nn.utils.prune": "_tensor_name",
}


def refuse(reason: str, where: str = "") -> NoReturn:
    raise ExportError(Code.INPUT, f"cannot export: {reason}\n{where}".rstrip())


def _derived_weights(module: torch.nn.Module) -> list[str]:
    """The attributes that PyTorch's own hooks compute afresh before each call."""
    names = []
    for hook in module._forward_pre_hooks.values():
        if attribute := _DERIVING_HOOKS.get(getattr(type(hook).__call__, "__module__", "")):
            names.append(getattr(hook, attribute))
    return names


def _may_overlap_itself(tensor: torch.Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """With a version and a history of its own. It is on the same memory, unless its strides would
    leave no room for the elements of a later call's."""
    data = tensor.data.contiguous() if _may_overlap_itself(tensor) else tensor.data
    alias = data.data
    if tensor.requires_grad and not tensor.is_inference():
        alias.requires_grad_()
        if not tensor.is_leaf:  # so that it may be changed in place
            with torch.enable_grad():
                alias = torch.ops.aten._unsafe_view(alias, alias.shape)
            alias.data = data
    vars(alias).update(vars(tensor))
    return alias


@contextlib.contextmanager
def _isolated() -> Iterator[None]:
    """Without the collector, all that the call makes stays in the youngest generation."""
    with _lock, contextlib.ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        stack.callback(torch.set_autocast_enabled, "cpu", torch.is_autocast_enabled("cpu"))
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.rand((), device="cpu")  # so that seeding it again, as it was, shows too
        stack.callback(torch.clear_autocast_cache)
        torch.clear_autocast_cache()
        yield


class LineFinder:
    """Traces a call, to find the line after which something is first true."""

    def __init__(self, has_happened: Callable[[Snapshot], bool]) -> None:
        self.line = ""
        self._has_happened = has_happened
        self._latest = ""

    @contextlib.contextmanager
    def tracing(self, recorder: _recorder.Recorder) -> Iterator[None]:
        def trace(frame: FrameType, event: str, _: object) -> Any:
            if self.line or recorder.is_paused or not _stacks.is_users(frame.f_code):
                return None
            if self._has_happened(recorder.snapshot):
                self.line = self._latest
            elif event == "line":
                self._latest = _stacks.format_frame(frame)
            elif event == "return" and frame.f_back and _stacks.is_users(frame.f_back.f_code):
                self._latest = _stacks.format_frame(frame.f_back)
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(previous)


class Recording:
    """`cached` are tensors that an earlier recording made and left in Python's state. If
    `are_constant`, their values may reach Python."""

    def __init__(
        self,
        model: Any,
        arguments: Arguments,
        leaves: list[Any],
        *,
        cached: Sequence[torch.Tensor] = (),
        are_constant: bool = False,
        finder: LineFinder | None = None,
        repeats: Repeats | None = None,
    ) -> None:
        self.changes: list[Change] = []
        self.left: list[tuple[torch.Tensor, Value]] = []  # new tensors that the changes hold
        self.has_left_argument = False
        self.outcome: list[torch.Tensor] = []  # copies of the results, if there are changes
        self.final: dict[int, torch.Tensor] = {}  # and of what was written, by id or by position
        self.written: list[int] = []  # the inputs whose version rose
        self.objects = [leaves[at] for at in arguments.objects]
        self._cached = cached
        with _isolated():
            self._take_snapshot(model, arguments)
            stacks = _stacks.Stacks()
            constants = set(map(id, cached)) if are_constant else set()
            self.recorder = _recorder.Recorder(self.snapshot, stacks, constants, repeats)
            self.intercepts, self.tape = Intercepts(self.recorder), self.recorder.tape
            changes: list[Change] = []
            try:
                self._call(model, arguments, leaves, finder, changes)
            finally:
                stacks.root = None
                while changes:  # none may keep a new tensor alive
                    changes.pop().undo()
                self.recorder.restore_inputs()
            torch.clear_autocast_cache()
            self._check_survivors()

    def _take_snapshot(self, model: Any, arguments: Arguments) -> None:
        self.snapshot = Snapshot()
        self.snapshot.add("", model)
        self.snapshot.add_generators()

        # None for an object that shares something with the model.
        self.contents: list[Contents | None] = []
        for at, each in zip(arguments.objects, self.objects, strict=True):
            contents = Contents(each)
            parts = (each, *contents.tensors.values())
            is_shared = any(id(part) in self.snapshot.objects for part in parts)
            self.contents.append(None if is_shared else contents)
            self.snapshot.add(arguments.leaf_names[at], each)

    def _arguments(self, arguments: Arguments, leaves: list[Any]) -> tuple[Any, Any]:
        leaves = [*leaves]
        for at in arguments.placeholders:
            leaves[at] = _stand_in(leaves[at])
            name = arguments.leaf_names[at]  # that of a part is in lower case, as in a .pt2 file
            self.recorder.add_argument(
                leaves[at], name if name in arguments.names else name.lower()
            )
        args, kwargs = arguments.spec.unflatten(leaves)
        for name, value in zip(arguments.names, (*args, *kwargs.values()), strict=True):
            if not isinstance(value, torch.Tensor):
                self.snapshot.add(name, value)
        return args, kwargs

    def _call(
        self,
        model: Any,
        arguments: Arguments,
        leaves: list[Any],
        finder: LineFinder | None,
        changes: list[Change],
    ) -> None:
        """Adds to `changes` all that must be undone, also if it fails."""
        recorder = self.recorder
        args, kwargs = self._arguments(arguments, leaves)
        settings = {name: read() for name, read in _SETTINGS.items()}
        tracing = finder.tracing(recorder) if finder else contextlib.nullcontext()
        recorder.stacks.root = sys._getframe()
        try:
            with self.intercepts.installed(), tracing:
                result = model(*args, **kwargs)
        except Exception as error:
            if recorder.refusal and recorder.refusal is not error:
                raise recorder.refusal from error
            raise
        finally:
            changes += self.snapshot.changes()
        if recorder.refusal:
            raise recorder.refusal
        if recorder.failure is not None:
            refuse("it catches an error that depends on a tensor's values", recorder.failure)
        for name, read in _SETTINGS.items():
            if read() != settings[name]:
                refuse(f"the call changes {name}")
        recorder.check_generator()
        recorder.stacks.root = None
        self.changes = [each for each in changes if self._is_lost(each)]
        self._finish(result)

    def _is_lost(self, change: Change) -> bool:
        """Not if it only replaces derived weights, whose old values the call has not used."""
        keys, owner = change.keys(), change.owner
        if not isinstance(owner, torch.nn.Module) or change.place is not vars(owner):
            return bool(keys)
        derived = _derived_weights(owner)
        return any(
            x not in derived or self.recorder.known_value(change.before.get(x)) for x in keys
        )

    def _finish(self, result: object) -> None:
        recorder, inputs = self.recorder, self.tape.inputs
        self.result = Result(result, [*map(id, self.objects)], self.snapshot.objects)
        tensors, self.result.tensors = self.result.tensors, []
        self.tape.outputs = [recorder.value_of(each) for each in tensors]
        for tensor, first, line in recorder.borrowed:
            if tensor.numpy().tobytes() != first.numpy().tobytes():
                refuse("a NumPy array is changed while a tensor shares its memory", line)
        for each in inputs:
            if each.value.memory.is_armed:
                recorder.value_of(each.tensor)
        self.written = [
            at
            for at, each in enumerate(inputs)
            if each.version is not None and each.version != each.tensor._version
        ]

        # For each output that is an input itself, or an earlier output, the position of that.
        firsts = {id(each.tensor): at for at, each in enumerate(inputs)}
        self.same = [firsts.setdefault(id(x), len(inputs) + at) for at, x in enumerate(tensors)]
        if self.changes or self._cached:
            self._note_outcome(tensors)

    def _note_outcome(self, results: list[torch.Tensor]) -> None:
        new = Snapshot()
        for change in self.changes:
            for key in change.keys():  # noqa: SIM118
                new.add("", change.after.get(key))
        made = {id(tensor): (tensor, value) for tensor, value in self.recorder.survivors()}
        self.left = [made[key] for key in new.objects if key in made]
        stored = (each for each in self.tape.inputs if id(each.tensor) in new.objects)
        self.has_left_argument = any(each.is_argument for each in stored)
        self.outcome = [each.detach().clone() for each in results]
        for at, each in enumerate(self.tape.inputs):
            if each.value.memory.is_written:
                key = at if each.is_argument else id(each.tensor)
                self.final[key] = each.tensor.detach().clone()
        for tensor in (*self._cached, *(tensor for tensor, _ in self.left)):
            self.final[id(tensor)] = tensor.detach().clone()

    def _escapees(self) -> list[Value]:
        kept = {id(each.tensor) for each in self.tape.inputs}
        return [
            value
            for tensor, value in self.recorder.survivors()
            if value.memory.sources and id(tensor._base) not in kept
        ]

    def _check_survivors(self) -> None:
        """A tensor that the snapshot lacks was made unseen, unless something else still holds it.
        One that the call made and that lives on has got into state that the snapshot lacks."""
        inputs, strangers = self.tape.inputs, self.recorder.strangers
        references = [weakref.ref(inputs[at].tensor) for at, _ in strangers]
        for at, _ in strangers:
            inputs[at].tensor = None
        if strangers or self._escapees():
            gc.collect(0)
        for (at, line), reference in zip(strangers, references, strict=True):
            inputs[at].tensor = reference()
            if inputs[at].tensor is None:
                refuse("a tensor was made where the recording could not see how", line)
        if not self.changes and (escapees := self._escapees()):
            call = next((each for each in self.tape.calls if each.result is escapees[0]), None)
            trace = call.trace[call.trace.rfind('  File "') :] if call else ""
            refuse("a tensor that the call made is kept after it, which a replay would lose", trace)
