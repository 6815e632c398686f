"""The dispatch mode that writes a call's ATen ops on a tape.

Every tensor that an op takes must have a known origin: an earlier op, a literal, or a tensor that
was there before the call. A tensor's value may reach Python only if its memory has no sources.

Code outside the dispatcher, such as an extension's, can still take a pointer to the elements. So
memory is marked copy-on-write between ops. Nothing shares it, so taking such a pointer copies
nothing, but it clears the mark.
"""

import contextlib
import dataclasses
import weakref
from typing import Any, NoReturn

import torch
import torch.fx.traceback
from torch.utils._python_dispatch import TorchDispatchMode

from compiled import _notation, _ops, _torch
from compiled._errors import Code, ExportError
from compiled._repeats import COSTLY, Repeats
from compiled._snapshot import Snapshot
from compiled._stacks import Stacks
from compiled._tape import UNKNOWN, Call, Input, Memory, Tape, Value

ANY_INPUT = -1  # as sources

_Tensor = torch.Tensor
_base = torch._C.TensorBase  # whose methods are never intercepted
_storage_id = torch._C._storage_id
_is_marked = torch._C._is_cow_tensor
_is_grad_enabled = torch.is_grad_enabled
_AS_THEY_ARE = frozenset((int, bool, str, type(None)))
_CLONE = torch.ops.aten.clone.default

_TAKES_RESULT = "compiled.export takes its result"
_USE_EXPORT = f"torch.export can make it symbolic, and {_TAKES_RESULT}"
_RAW_ACCESS = "code outside PyTorch's dispatcher, such as an extension's, uses a tensor's memory"
_CUSTOM_FUNCTION = "it calls a torch.autograd.Function or a reentrant checkpoint"

_known_ops: dict[Any, _ops.Op] = {}


class HiddenStepError(ExportError):
    """It may have come from within a composite op, which can then be recorded whole."""


def _is_dispatched(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not _Tensor.__torch_dispatch__


def _version_of(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True  # so that they come here, to be refused

    def __init__(
        self, snapshot: Snapshot, stacks: Stacks, constants: set[int], repeats: Repeats | None
    ) -> None:
        """`constants` are the ids of older tensors that count as having no sources."""
        super().__init__()
        self.tape, self.snapshot, self.stacks = Tape(), snapshot, stacks
        self.refusal: ExportError | None = None  # kept, since the model may catch it
        self.failure: str | None = None  # the line of an op that failed on its operands' values
        self.is_paused = False
        self.keeps_composites = False
        self.module_name = ""
        self.no_grad_depth = 0
        self.had_grad = _is_grad_enabled()
        self.was_inference = torch.is_inference_mode_enabled()

        # Why gradients would be wrong, and for which inputs.
        self.without_gradient: dict[str, int] = {}

        # The inputs whose strides matter beyond their elements' order, and those whose offset does.
        self.fixed_strides: set[int] = set()
        self.fixed_offsets: set[int] = set()

        # The inputs that the snapshot lacks, each with the line of its first use.
        self.strangers: list[tuple[int, str]] = []

        # Literals in a NumPy array's memory, each with its first value and its line.
        self.borrowed: list[tuple[torch.Tensor, torch.Tensor, str]] = []

        self._constants, self._repeats = constants, repeats
        self._values: dict[int, Value] = {}
        self._memories: dict[int, Memory] = {}  # of the inputs
        self._types: dict[tuple[Any, ...], str] = {}
        self._labels: tuple[object, dict[str, Any]] = None, {}
        self._annotations: dict[str, dict[str, Any]] = {}  # by module, with those labels
        self._generator = torch.get_rng_state()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it

    def refuse(self, reason: str, kind: type[ExportError] = ExportError) -> NoReturn:
        error = kind(Code.INPUT, f"cannot export: {reason}\n{self.stacks.users_line()}".rstrip())
        self.refusal = self.refusal or error
        raise error

    def forbid_gradient(self, reason: str, sources: int = ANY_INPUT) -> None:
        text = f"{reason}\n{self.stacks.users_line()}".rstrip()
        self.without_gradient[text] = self.without_gradient.get(text, 0) | sources

    def _type_of(self, tensor: torch.Tensor) -> str:
        if not tensor.is_cpu:
            self.refuse(f"a tensor is on the device {tensor.device}, not on the CPU")
        try:
            return _notation.type_of(tensor)
        except _notation.UnsupportedError as error:
            self.refuse(str(error))

    def _register(self, tensor: torch.Tensor, memory: Memory) -> Value:
        value = self._values[id(tensor)] = Value(memory, weakref.ref(tensor))
        return value

    def add_input(self, tensor: torch.Tensor, name: str, *, has_sources: bool = True) -> Input:
        text, inputs = self._type_of(tensor), self.tape.inputs
        address = _storage_id(tensor)
        memory = self._memories.setdefault(address, Memory(address, 0, len(inputs)))
        memory.sources |= (UNKNOWN << 1 << len(inputs)) if has_sources else 0
        autograd = _version_of(tensor), tensor.requires_grad, tensor.grad_fn is not None
        inputs.append(Input(name, tensor, self._register(tensor, memory), text, *autograd))
        return inputs[-1]

    def add_argument(self, tensor: torch.Tensor, name: str) -> None:
        given = self.add_input(tensor, name)
        given.is_argument = True
        self._mark(tensor, given.value.memory)

    def _add_attribute(self, tensor: torch.Tensor) -> Value:
        if _is_dispatched(type(tensor)):
            self.refuse(f"a result is of the tensor subclass {type(tensor).__name__}")
        if id(tensor) in self.snapshot.objects:
            name, is_constant = self.snapshot.name_of(tensor), id(tensor) in self._constants
            return self.add_input(tensor, name, has_sources=not is_constant).value
        self.strangers.append((len(self.tape.inputs), self.stacks.users_line()))
        return self.add_input(tensor, "captured").value

    def known_value(self, tensor: torch.Tensor) -> Value | None:
        value = self._values.get(id(tensor))
        return value if value is not None and value.tensor() is tensor else None

    def value_of(self, tensor: torch.Tensor) -> Value:
        value = self._values.get(id(tensor))
        if value is None or value.tensor() is not tensor:
            value = self._add_attribute(tensor)
        if value.memory.is_armed and not _is_marked(tensor):
            self.refuse(_RAW_ACCESS, HiddenStepError)
        return value

    def is_constant(self, tensor: torch.Tensor) -> bool:
        value = self.known_value(tensor)
        return not value.memory.sources if value else id(tensor) in self._constants

    def _mark(self, tensor: torch.Tensor, memory: Memory) -> None:
        try:
            _base._lazy_clone(tensor)
        except RuntimeError:  # it is not PyTorch's own memory
            return
        memory.is_armed = True

    def _encode(self, given: Any, tensors: list[torch.Tensor], operands: list[Value]) -> Any:
        if isinstance(given, _Tensor):
            value = self.value_of(given)
            tensors.append(given)
            operands.append(value)
            return value.reference
        if isinstance(given, list | tuple):
            return [
                each if type(each) in _AS_THEY_ARE else self._encode(each, tensors, operands)
                for each in given
            ]
        if isinstance(given, complex):
            return {"complex": [_notation.literal(given.real), _notation.literal(given.imag)]}
        if isinstance(given, torch.Generator):
            if given._cdata != torch.default_generator._cdata:
                self.refuse("a random op has a generator of its own")
            return None
        try:
            return _notation.literal(given)
        except _notation.UnsupportedError:
            self.refuse(f"an op has an argument of the type {type(given).__name__}")

    def _current_annotations(self) -> dict[str, Any]:
        given = torch.fx.traceback.get_current_meta().get("custom")
        if given != self._labels[0]:
            self._labels = given and dict(given), _notation.labels(given or {}, [])
            self._annotations = {}
        name = self.module_name
        if name not in self._annotations:
            self._annotations[name] = ({"module_fqn": name} if name else {}) | self._labels[1]
        return self._annotations[name]

    def _is_without_grad(self) -> bool:
        """By the model's own choice. Autograd also turns gradients off in a custom function."""
        if self.no_grad_depth and not _is_grad_enabled():
            return True
        if torch._C._is_fwd_grad_enabled():
            return self.had_grad and not _is_grad_enabled()
        if torch.is_inference_mode_enabled():
            return not self.was_inference
        if _CUSTOM_FUNCTION not in "".join(self.without_gradient):
            self.forbid_gradient(_CUSTOM_FUNCTION)
        return False

    def enter_no_grad(self) -> None:
        self._is_without_grad()  # notes a custom function, whose ops would now hide it
        self.no_grad_depth += 1

    def leave_no_grad(self) -> None:
        self.no_grad_depth -= 1

    def check_generator(self) -> None:
        if not torch.equal(self._generator, torch.get_rng_state()):
            self.refuse("the random generator has been seeded or restored")

    def fix_strides(self) -> None:
        """Those of any input so far may have passed to the tensor at hand."""
        self.fixed_strides.update(range(len(self.tape.inputs)))

    def fix_offset(self, tensor: torch.Tensor) -> None:
        if (origin := self.value_of(tensor).memory.origin) is not None:
            if _base.storage_offset(self.tape.inputs[origin].tensor):
                self.refuse("it uses the offset of an input that does not start its storage")
            self.fixed_offsets.add(origin)

    def _prepare_write(self, op: _ops.Op, tensor: torch.Tensor) -> None:
        value = self.value_of(tensor)
        memory = value.memory
        is_input = memory.origin is not None and any(x.tensor is tensor for x in self.tape.inputs)
        if op.replaces_storage or op.changes_layout and is_input:
            self.refuse(
                f"{op.target} changes the storage or the sizes of a tensor that it is given"
            )
        origin = None if memory.origin is None else self.tape.inputs[memory.origin]
        if origin and origin.had_history and not origin.is_argument and _is_grad_enabled():
            self.refuse(f"{op.target} changes {origin.name}, whose grad_fn could not be restored")
        if memory.is_exposed:
            self.refuse(f"{op.target} changes a tensor that shares its memory with NumPy")
        if memory.may_be_shared:
            self.fix_strides()
        if not memory.is_written and (memory.origin is not None or not memory.sources):
            storage = _base.untyped_storage(tensor)
            memory.backup = storage, storage.clone()
        memory.is_written = True

    def _check_hazards(
        self, func: Any, op: _ops.Op, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[torch.Tensor]:
        """Returns the tensors that the op is about to write."""
        given = op.by_name(args, kwargs)
        if op.is_foreign and op.written:
            self.refuse(f"the custom op {op.target} changes an argument")
        if op.may_size_by_data and not all(
            map(self.is_constant, _ops.size_givers(func, args, kwargs))
        ):
            self.refuse(f"the size of the result of {op.target} depends on data; {_USE_EXPORT}")
        if op.takes_offset and (origin := self.value_of(args[0]).memory.origin) is not None:
            self.fixed_strides.add(origin)
            if given.get("storage_offset") is not None:
                self.fix_offset(args[0])
        if op.has_fixed_mask and (mask := given.get("attn_mask")) is not None:
            reason = "an attention mask needs one, but did not when the call was recorded"
            self.forbid_gradient(reason, self.value_of(mask).memory.sources)
        written = op.written_tensors(given)
        for tensor in written:
            self._prepare_write(op, tensor)
        if written or op.is_foreign:  # a kernel may first take its pointer in a parallel loop
            for tensor in written or _ops.tensors_in([*given.values()]):
                _base.data_ptr(tensor)
        return written

    def _add_tensor(self, func: Any, tensor: torch.Tensor, call: Call) -> tuple[Value, str]:
        try:
            address, key = _storage_id(tensor), (func, tensor.dtype, tensor.shape, tensor.stride())
        except RuntimeError:
            self._type_of(tensor)
            raise
        text = self._types.get(key)
        if text is None or not tensor.is_cpu:
            text = self._types[key] = self._type_of(tensor)
        for operand in call.operands:
            if operand.memory.address == address:
                if _known_ops[func].is_custom:
                    self.refuse(f"the custom op {func} returns a view of its argument")
                return self._register(tensor, operand.memory), text
        memory = Memory(address, call.sources)
        self._mark(tensor, memory)
        return self._register(tensor, memory), text

    def _add_result(self, func: Any, result: object, call: Call) -> None:
        self.tape.calls.append(call)
        if isinstance(result, _Tensor):
            call.result, call.type = self._add_tensor(func, result, call)
        elif isinstance(result, tuple | list):
            types = []
            for index, item in enumerate(result):
                arguments, operands = [call.result.reference, index], call.operands
                part = Call(
                    *("operator.getitem", arguments, None, operands, Value(), "None"),
                    *(call.trace, call.annotations, call.no_grad, call.sources),
                )
                self._add_result(func, item, part)
                part.operands = [call.result]
                types.append(part.type)
            call.type = f"({', '.join(types)})"
        elif result is not None:
            if call.sources and not _known_ops[func].only_describes:
                self.refuse_read(str(func), HiddenStepError)
            call.type = _notation.type_of(result)

    def refuse_read(self, how: str, kind: type[ExportError] = ExportError) -> NoReturn:
        self.refuse(f"a tensor's value reaches Python through {how}, and would be fixed", kind)

    def _add_literal(self, tensor: torch.Tensor) -> torch.Tensor:
        """Each run gets its own copy. That of this run may lie in a NumPy array's memory."""
        with torch.inference_mode(False):
            kept = tensor.detach().clone()
        self.add_input(kept, "constant", has_sources=False)
        result: torch.Tensor = self._record(_CLONE, self._op(_CLONE), (kept,), {})
        if not _base.untyped_storage(tensor).resizable():
            self.borrowed.append((tensor, kept, self.stacks.users_line()))
            self.value_of(result).memory.is_exposed = True
        return result

    def _note_resize(
        self, call: Call, out: torch.Tensor, old: torch.Tensor, *, had_memory: bool
    ) -> None:
        """An empty tensor that is given as `out` becomes one of the result's size."""
        value = self.value_of(out)
        if had_memory or value.memory.origin is not None:
            out.data = old
            self.refuse(f"{call.target} resizes its `out`, which is an input or has elements")
        args, keywords = [[*out.shape], [*out.stride()]], {"dtype": _notation.literal(out.dtype)}
        made = dataclasses.replace(
            call, target="aten.empty_strided.default", args=args, kwargs=keywords, operands=[]
        )
        made.result, made.type = Value(value.memory), self._type_of(out)
        self.tape.calls.append(made)
        call.operands.append(made.result)
        call.kwargs = {
            key: made.result.reference if each is value.reference else each
            for key, each in (call.kwargs or {}).items()
        }

    def _compute(
        self, func: Any, op: _ops.Op, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """For an op whose operands' values may differ in a replay."""
        repeats = self._repeats
        if repeats and op.is_foreign:
            repeats.require_values()
        try:
            return (
                repeats.call(func, args, kwargs)
                if repeats and func in COSTLY
                else func(*args, **kwargs)
            )
        except Exception as error:
            if repeats:
                repeats.require_values()
            if isinstance(error, IndexError | torch.linalg.LinAlgError) or not func._schema.returns:
                self.failure = self.stacks.users_line()
            raise

    def _record(self, func: Any, op: _ops.Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors: list[torch.Tensor] = []
        operands: list[Value] = []
        encoded = self._encode(args, tensors, operands)
        keywords = {key: self._encode(each, tensors, operands) for key, each in kwargs.items()}
        written = self._check_hazards(func, op, args, kwargs) if op.has_hazards else ()
        outs = [(x, x.detach(), _base.untyped_storage(x).nbytes()) for x in written if op.has_out]
        sources = UNKNOWN if op.is_foreign else 0
        if not op.ignores_values:
            for operand in operands:
                sources |= operand.memory.sources
        if op.is_seeded:
            self.check_generator()
        try:
            result = self._compute(func, op, args, kwargs) if sources else func(*args, **kwargs)
        finally:
            for tensor, operand in zip(tensors, operands, strict=True):
                if operand.memory.is_armed and not _is_marked(tensor):
                    self._mark(tensor, operand.memory)
        call = Call(
            *(op.target, encoded, keywords, operands, Value(), "None"),
            *(self.stacks.current(), self._current_annotations(), self._is_without_grad()),
        )
        if op.is_seeded:
            before, self._generator = self._generator, torch.get_rng_state()
            call.draws = not torch.equal(before, self._generator)
        call.sources = sources | UNKNOWN if call.draws else sources
        call.has_effect = bool(written) or result is None or op.is_foreign
        for tensor in written:
            self.value_of(tensor).memory.sources |= call.sources
        for tensor, old, size in outs:
            if tensor.shape != old.shape:
                self._note_resize(call, tensor, old, had_memory=size > 0)
        self._add_result(func, result, call)
        return result

    def _op(self, func: Any) -> _ops.Op:
        if name := _torch.name_of_higher_order_op(func):
            self.refuse(f"it calls {name}; torch.export can trace that, and {_TAKES_RESULT}")
        if func not in _known_ops:
            _known_ops[func] = _ops.Op(func)
        return _known_ops[func]

    def _decompose(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Without autograd, a composite op comes whole. NotImplemented if it must stay so."""
        count, refusal = len(self.tape.calls), self.refusal
        self.is_paused = False
        is_tracked = _known_ops[func].tracks_aliases  # or else its parts must note views and writes
        tracking = (
            contextlib.nullcontext if is_tracked else torch.overrides.enable_reentrant_dispatch
        )
        try:
            with self, tracking():
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        except HiddenStepError:
            if any(each.alias_info for each in func._schema.returns):
                raise
            self.forget_since(count, refusal)
            return NotImplemented
        finally:
            self.is_paused = True

    def forget_since(self, count: int, refusal: ExportError | None) -> None:
        del self.tape.calls[count:]
        self.refusal = refusal

    def _dispatch_unusual(
        self, func: Any, op: _ops.Op, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if op.is_ignored:
            return func(*args, **kwargs)
        if op.is_literal and not self.known_value(args[0]):
            return self._add_literal(args[0])
        if op.is_composite and not self.keeps_composites:
            result = self._decompose(func, args, kwargs)
            if result is not NotImplemented:
                return result
        return self._record(func, op, args, kwargs)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if self.is_paused:
            return func(*args, **kwargs or {})
        if types and any(map(_is_dispatched, types)):
            if any(each.requires_grad and type(each) in types for each in _ops.tensors_in(args)):
                self.forbid_gradient("a tensor subclass needs one")
            return NotImplemented  # it calls plain ops, which come here
        op = _known_ops.get(func) or self._op(func)
        self.is_paused = True  # for a custom op's own code
        try:
            handle = self._dispatch_unusual if op.is_unusual else self._record
            return handle(func, op, args, kwargs or {})
        finally:
            self.is_paused = False

    def rebind(self, tensor: torch.Tensor, result: torch.Tensor) -> None:
        """From now on the tensor stands for that result, which shares its memory."""
        value = self._values[id(tensor)] = self.value_of(result)
        value.tensor = weakref.ref(tensor)

    def survivors(self) -> list[tuple[torch.Tensor, Value]]:
        """The tensors that ops have made, and that are still alive."""
        inputs = {id(each.tensor) for each in self.tape.inputs}
        pairs = ((each.tensor(), each) for key, each in self._values.items() if key not in inputs)
        return [(tensor, value) for tensor, value in pairs if tensor is not None]

    def restore_inputs(self) -> None:
        for each in self.tape.inputs:
            tensor, memory = each.tensor, each.value.memory
            if memory.is_armed:
                _base.data_ptr(tensor)
            if memory.is_written:
                restore(tensor, memory, had_history=each.had_history and not each.is_argument)
                if each.version is not None:
                    torch._C._autograd._unsafe_set_version_counter((tensor,), (each.version,))


def restore(tensor: torch.Tensor, memory: Memory, *, had_history: bool = False) -> None:
    """To what it was before the first write."""
    if memory.backup:
        storage, copy = memory.backup
        memory.backup = None
        if storage.nbytes() != copy.nbytes():
            storage.resize_(copy.nbytes())
        storage.copy_(copy)
    if tensor.grad_fn is not None and not had_history:
        (tensor if tensor._base is None else tensor._base).detach_()
