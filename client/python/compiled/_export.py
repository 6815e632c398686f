"""`compiled.export`: from a recording to a program, with all that its calls must check."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from compiled import _client, _lazy_state
from compiled._binding import Allocation, Binding, Guard, Passed, autocast_state
from compiled._call_spec import Arguments, Builder, mismatch
from compiled._exported import LiveProgram, Program, Source, require_support
from compiled._recording import Recording, refuse
from compiled._snapshot import Snapshot
from compiled._tape import Input

_MODULE_LISTS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)
_PARAMETER_LISTS = (torch.nn.ParameterList, torch.nn.ParameterDict)
_SINCE = "since the program was exported"


def _label_of(model: Any) -> str:
    named = model if hasattr(model, "__qualname__") else type(model)
    return f"{getattr(named, '__module__', '')}.{named.__qualname__}"


def _name_uniquely(inputs: list[Input]) -> None:
    taken = {each.name for each in inputs if each.is_argument}
    for each in (each for each in inputs if not each.is_argument):
        stem, count = each.name or "tensor", 0
        each.name = stem
        while each.name in taken:
            each.name = f"{stem}_{(count := count + 1)}"
        taken.add(each.name)


def _state_aliases(inputs: list[Input]) -> None:
    """Sharing memory matters only where some of it is written."""
    for at, each in enumerate(inputs):
        memory = each.value.memory
        if memory.is_written and memory.origin is not None and memory.origin != at:
            first = inputs[memory.origin]
            if first.tensor.dtype != each.tensor.dtype:
                refuse(f"{first.name} and {each.name} have two types, in memory that is changed")
            offset = each.tensor.storage_offset() - first.tensor.storage_offset()
            each.alias_of = memory.origin, offset


def _make_check(recording: Recording) -> Callable[[list[Any]], None] | None:
    """For what the runtime would mend by copying, where a copy would not behave as the original."""
    inputs, recorder = recording.tape.inputs, recording.recorder
    names = [each.name for each in inputs]
    aliases = [(at, *each.alias_of) for at, each in enumerate(inputs) if each.alias_of]
    changed = {at for at, x in enumerate(inputs) if x.is_argument and x.value.memory.is_written}
    outputs = zip(recording.tape.outputs, recording.same, strict=True)
    views = {id(value.memory) for value, same in outputs if same >= len(inputs)}
    viewed = {at for at, each in enumerate(inputs) if id(each.value.memory) in views}
    fixed = changed | viewed | recorder.fixed_strides | {at for each in aliases for at in each[:2]}
    strides = [(at, inputs[at].tensor.stride()) for at in sorted(fixed)]
    offsets = sorted(recorder.fixed_offsets)
    asked = inputs if recording.intercepts.asked_requires_grad else []
    requires_grad = [each.required_grad for each in asked]

    def check(values: list[Any]) -> None:
        for at, then in strides:
            if (now := values[at].stride()) != then and _differ(values[at].shape, now, then):
                mismatch(f"the strides of {names[at]} are {now}, but the recording needs {then}")
        for at in offsets:
            if values[at].storage_offset():
                mismatch(f"{names[at]} must start its storage, since the model uses its offset")
        for at, first, offset in aliases:
            if values[at].data_ptr() - values[first].data_ptr() != offset * values[at].itemsize:
                mismatch(f"{names[at]} must share memory with {names[first]} as it did at export")
        for at, then_required in enumerate(requires_grad):
            if values[at].requires_grad != then_required:
                mismatch(f"the model reads requires_grad, and that of {names[at]} has changed")

    return check if strides or offsets or aliases or requires_grad else None


def _differ(shape: Sequence[int], now: Sequence[int], then: Sequence[int]) -> bool:
    return any(size > 1 and a != b for size, a, b in zip(shape, now, then, strict=False))


def _module_guards(snapshot: Snapshot, module: Any) -> Iterator[Guard]:
    name = snapshot.name_of(module) or "the model"
    mode = "training" if module.training else "evaluation"
    complaint = f"{name} was exported in {mode} mode, and is no longer in it"
    yield Guard(vars(module), "training", module.training, complaint)
    for holder in module._parameters, module._buffers, module._modules:
        for key, value in holder.items():
            if value is None:
                yield Guard(holder, key, None, f"{name} has got a {key} {_SINCE}")
    holder = module._parameters if isinstance(module, _PARAMETER_LISTS) else module._modules
    if holder or isinstance(module, _MODULE_LISTS + _PARAMETER_LISTS):
        yield Guard(holder, None, len(holder), f"{name} has changed {_SINCE}")


def _bind_model(binding: Binding, recording: Recording, model: Any, held: dict[int, int]) -> None:
    """`held` gives the position of each attribute that the model holds, by its id."""
    snapshot = recording.snapshot
    modules = {id(model): model} if isinstance(model, torch.nn.Module) else {}
    modules |= recording.intercepts.modules
    pending = [*modules.values()]
    while pending:
        for child in pending.pop()._modules.values():
            if id(child) in snapshot.objects and id(child) not in modules:
                modules[id(child)] = child
                pending.append(child)
    tensors = [binding.attributes[position] for position in held.values()]
    for (_, holder, key, _), value in snapshot.ways_to([*tensors, *modules.values()]):
        if isinstance(value, torch.nn.Module):
            modules[id(value)] = value
        if holder is not None and id(value) in held:
            binding.homes.setdefault(held[id(value)], []).append((holder, key))
        elif holder is not None:
            complaint = f"{snapshot.name_of(value) or 'the model'} has been replaced {_SINCE}"
            binding.guards.append(Guard(holder, key, value, complaint))
    for module in modules.values():
        binding.guards += _module_guards(snapshot, module)


def _make_binding(
    recording: Recording, model: Any, arguments: Arguments, allocations: list[Allocation]
) -> Binding:
    binding = Binding(arguments)
    attributes = [each for each in recording.tape.inputs if not each.is_argument]
    binding.names = [each.name for each in attributes]
    binding.attributes = [each.tensor for each in attributes]
    binding.allocations = allocations
    held = {id(tensor): position for position, tensor in enumerate(binding.attributes)}
    for at, given, contents in zip(
        arguments.objects, recording.objects, recording.contents, strict=True
    ):
        tensors = contents.tensors.items() if contents else ()
        paths = {held.pop(id(tensor)): path for path, tensor in tensors if id(tensor) in held}
        form = contents.form if contents else None
        binding.passed.append(Passed(arguments.leaf_names[at], given, form, paths))
    _bind_model(binding, recording, model, held)
    settings = {"the default dtype": torch.get_default_dtype, "autocast": autocast_state}
    if recording.intercepts.asked_grad_mode:
        settings["torch.is_grad_enabled(), which the model reads,"] = torch.is_grad_enabled
    binding.settings = [(name, read, read()) for name, read in settings.items()]
    return binding


def _make_builder(recording: Recording) -> Builder:
    count, objects = len(recording.tape.inputs), len(recording.objects)
    places = [at if at < count else at + objects for at in recording.same]
    return recording.result.builder(places, range(count, count + objects))


def _make_source(recording: Recording, label: str, arguments: Arguments) -> Source:
    tape, result = recording.tape, recording.result
    inputs, reasons = tape.inputs, recording.recorder.without_gradient
    layouts = [(x.tensor.dtype, x.tensor.shape, x.tensor.stride()) for x in inputs]

    written = {id(each.tensor) for each in inputs if each.value.memory.is_written}
    stateless = [
        arguments.leaf_names[at]
        for at, contents in zip(arguments.objects, recording.contents, strict=True)
        if contents and contents.tensors and written.isdisjoint(map(id, contents.tensors.values()))
    ]

    def for_artifact() -> tuple[str, list[tuple[Any, ...]]]:
        if stateless:
            name = stateless[0]
            mismatch(f"an artifact cannot take the object {name}; pass its tensors themselves")
        if aliases := [each.name for each in inputs if each.is_argument and each.alias_of]:
            mismatch(f"an artifact cannot take {aliases[0]}, which shares memory that is changed")
        call_spec = json.dumps(arguments.write() | result.write())
        return tape.write(call_spec), layouts[len(arguments.placeholders) :]

    source = Source(label, tape.write(), len(inputs), for_artifact)
    source.written, source.check = recording.written, _make_check(recording)
    if torch.is_inference_mode_enabled():
        reasons = {"it was exported in inference mode": -1}
    for reason, sources in reasons.items():
        source.without_gradient[reason] = [at for at in range(len(inputs)) if sources >> at + 1 & 1]
    return source


def _is_exported_program(model: object) -> bool:
    module = sys.modules.get("torch.export")
    return bool(module and isinstance(model, module.ExportedProgram))


def export(
    model: Any, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None, freeze: bool
) -> Program:
    require_support()
    if _is_exported_program(model):
        from compiled import _symbolic

        if args or kwargs:
            raise TypeError("an ExportedProgram has its own example arguments")
        return _symbolic.export(model, freeze)
    if not callable(model) or not isinstance(args, tuple | list):
        raise TypeError("export takes a module or function, and a tuple of its arguments")
    _client.shared()  # so that the daemon starts its workers meanwhile
    arguments, leaves = Arguments.of_call(model, args, kwargs or {})
    with _lazy_state.settled(model, arguments, leaves) as (recording, allocations):
        inputs = recording.tape.inputs
        _name_uniquely(inputs)
        _state_aliases(inputs)
        source = _make_source(recording, _label_of(model), arguments)
        binding = _make_binding(recording, model, arguments, allocations)
    program = LiveProgram(source, binding, _make_builder(recording), freeze)
    program.start([leaves[at] for at in arguments.placeholders] + binding.attributes)
    recording.tape.release()
    return program
