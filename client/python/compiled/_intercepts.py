"""What a call can do without the dispatcher seeing it: read a tensor, or steer autograd.

A function mode sees only the outermost of PyTorch's functions, so the methods that read a tensor
are replaced on its class for as long as the recording lasts. Other threads get the originals.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.dlpack
from torch.overrides import TorchFunctionMode

from compiled import _snapshot, _stacks, _torch
from compiled._recorder import HiddenStepError, Recorder

_Tensor = torch.Tensor

_READERS = {
    **{f"__{name}__": f"{name}()" for name in ("bool", "int", "float", "complex")},
    **{name: f"{name}()" for name in ("item", "tolist", "numpy")},
    "__index__": "its use as an integer",
    "__repr__": "printing",
    "__format__": "printing",
}
_POINTERS = ("data_ptr", "const_data_ptr", "untyped_storage", "__dlpack__")
_CALLBACKS = ("apply_", "map_", "map2_")
_HOOKS = ("register_hook", "retain_grad", "register_post_accumulate_grad_hook")

# Composite ops that read their second argument's elements straight from its memory.
_SIZED_BY_SECOND = (
    *(torch.tensor_split, _Tensor.tensor_split, torch.gru, torch.rnn_tanh, torch.rnn_relu),
    *(torch._pack_padded_sequence, torch._pad_packed_sequence),
)

# These give a view or a copy, as their first argument's strides decide.
_MAY_COPY = (
    *(torch.reshape, torch.flatten, torch.ravel),
    *(_Tensor.reshape, _Tensor.reshape_as, _Tensor.flatten, _Tensor.ravel, _Tensor.contiguous),
)


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    """Libraries leave out their tests of tensors' values if they see this."""
    compiler = torch.compiler
    with contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:  # a part of the model may be compiled
            stack.enter_context(compiler.set_stance("force_eager"))
        if hasattr(compiler, "_session_flags"):
            flags = compiler._IS_COMPILING, compiler._IS_EXPORTING
            stack.enter_context(compiler._session_flags(*flags))
        else:
            for flag in "_is_compiling_flag", "_is_exporting_flag":
                stack.callback(setattr, compiler, flag, getattr(compiler, flag))
                setattr(compiler, flag, True)
        yield


class Intercepts(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.modules: dict[int, torch.nn.Module] = {}  # that were called, or asked for their mode
        self.asked_grad_mode = False
        self.asked_requires_grad = False
        self._recorder = recorder
        self._is_switching = False  # within no_grad's own methods
        self._handlers: dict[Any, Callable[..., Any]] = {
            **dict.fromkeys(_SIZED_BY_SECOND, self._call_sized),
            torch.lstm: self._call_lstm,
            torch.nn.functional.rrelu: self._call_rrelu,
            _Tensor.requires_grad.__get__: self._ask_requires_grad,
            _Tensor.grad_fn.__get__: self._ask_requires_grad,
            _Tensor.requires_grad.__set__: self._set_requires_grad,
            _Tensor.requires_grad_: self._set_requires_grad,
            _Tensor.detach_: self._detach,
            torch.detach_: self._detach,
            **dict.fromkeys(_MAY_COPY, self._view_or_copy),
            _Tensor.to: self._convert,
            _Tensor.stride: self._ask_layout,
            _Tensor.dim_order: self._ask_layout,
            _Tensor.is_contiguous: self._ask_layout,
            _Tensor.storage_offset: self._ask_layout,
            _Tensor.data.__set__: self._refuse("it assigns to a tensor's .data"),
            _Tensor.grad.__get__: self._refuse("it uses a tensor's .grad"),
            _Tensor.grad.__set__: self._refuse("it assigns to a tensor's .grad"),
            _Tensor.backward: self._refuse("it calls backward()"),
            torch.autograd.backward: self._refuse("it calls backward()"),
            torch.autograd.grad: self._differentiate,
        }

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if recorder.is_paused:
            return func(*args, **kwargs)
        if handler := self._handlers.get(func):
            return handler(func, *args, **kwargs)
        count, refusal = len(recorder.tape.calls), recorder.refusal
        try:
            return func(*args, **kwargs)
        except HiddenStepError:
            recorder.forget_since(count, refusal)
        with torch._C._AutoDispatchBelowAutograd():  # so that composite ops come whole
            return func(*args, **kwargs)

    def _refuse(self, reason: str) -> Callable[..., Any]:
        return lambda *_, **__: self._recorder.refuse(reason)

    def _call_sized(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        for each in (*args[1:2], *kwargs.values()):
            is_sizes = isinstance(each, _Tensor) and not each.is_floating_point()
            if is_sizes and not self._recorder.is_constant(each):
                self._recorder.refuse(f"{func.__name__} takes its sizes from a tensor's values")
        return func(*args, **kwargs)

    def _call_lstm(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        """The daemon generates a plain LSTM, but not the ops that PyTorch makes of one."""
        if len(args) != 9 or isinstance(args[1], _Tensor):
            return self._call_sized(func, *args, **kwargs)
        _, (hidden, cell), _, _, _, dropout, train, *_ = args
        if hidden.shape != cell.shape:
            return func(*args)
        if torch.is_autocast_enabled("cpu"):
            return self._call_lstm_in_autocast(func, *args)
        if dropout and train:
            return self._call_lstm_by_layer(func, *args)
        self._recorder.keeps_composites = True
        try:
            with torch._C._AutoDispatchBelowAutograd():
                return func(*args)
        finally:
            self._recorder.keeps_composites = False

    def _call_lstm_in_autocast(
        self, func: Any, x: Any, state: Any, weights: Any, *rest: Any
    ) -> Any:
        """Autocast converts all the operands if oneDNN runs the layers, as a small call shows."""
        dtype = torch.get_autocast_dtype("cpu")
        with self._paused():
            one = torch.zeros(1, 1, 1, dtype=x.dtype, device="cpu")
            gates = [one.new_zeros(4, 1)] * 2
            *_, cell = func(one, (one, one), gates, False, 1, 0.0, False, False, False)
        if cell.dtype != dtype:
            return func(x, state, weights, *rest)
        state, weights = ([each.to(dtype) for each in part] for part in (state, weights))
        with _torch.without_autocast():
            return self._call_lstm(func, x.to(dtype), state, weights, *rest)

    def _call_lstm_by_layer(self, func: Any, *args: Any) -> Any:
        """With dropout between the layers. Eager draws its masks with time first."""
        x, state, weights, biases, layers, dropout, _, both_ways, batch_first = args
        x, count, ends = x.transpose(0, 1) if batch_first else x, len(weights) // layers, []
        for layer, start in enumerate(zip(*(each.chunk(layers) for each in state), strict=True)):
            x = torch.dropout(x.contiguous(), dropout, True) if layer else x
            own = weights[layer * count : (layer + 1) * count]
            x, *end = self._call_lstm(func, x, start, own, biases, 1, 0.0, True, both_ways, False)
            ends.append(end)
        return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*ends, strict=True))

    def _call_rrelu(
        self, _: Any, x: Any, lower: float, upper: float, training: bool, inplace: bool
    ) -> Any:
        """PyTorch's op writes its slopes to an argument, and has no gradient in its pure form."""
        if not training:
            return torch.nn.functional.leaky_relu(x, (lower + upper) / 2, inplace)
        draw = torch.ops.aten.rrelu_with_noise_functional
        slopes = draw(x.detach(), torch.empty_like(x), lower, upper, True)[1]
        return x.mul_(slopes) if inplace else x * slopes

    def _ask_requires_grad(self, func: Any, tensor: torch.Tensor) -> Any:
        if _stacks.is_users(sys._getframe(2).f_code):
            self.asked_grad_mode = self.asked_requires_grad = True
            if isinstance(func(tensor), torch.autograd.graph.Node):
                self._recorder.forbid_gradient("it takes a grad_fn, to which it may add a hook")
        return func(tensor)

    def _ask_layout(self, func: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if _stacks.is_users(sys._getframe(2).f_code):
            if func is _Tensor.storage_offset:
                self._recorder.fix_offset(tensor)
            self._recorder.value_of(tensor)  # which may be a weight that no op has taken yet
            self._recorder.fix_strides()
        return func(tensor, *args, **kwargs)

    def _view_or_copy(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        for tensor in args[0] if args else kwargs["input"], result:
            if value := self._recorder.known_value(tensor):
                value.memory.may_be_shared = True
        return result

    def _convert(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        has_format = "memory_format" in kwargs
        return self._view_or_copy(func, *args, **kwargs) if has_format else func(*args, **kwargs)

    def _set_requires_grad(self, func: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        (wanted,) = (*args, *kwargs.values()) or (True,)
        if id(tensor) in self._recorder.snapshot.objects and wanted != tensor.requires_grad:
            self._recorder.refuse("it changes whether a weight requires a gradient")
        if not wanted and self._recorder.known_value(tensor):
            self._recorder.rebind(tensor, tensor.detach())
        return func(tensor, *args, **kwargs)

    def _detach(self, func: Any, tensor: torch.Tensor) -> Any:
        if id(tensor) in self._recorder.snapshot.objects and tensor.requires_grad:
            self._recorder.refuse("it changes whether a weight requires a gradient")
        self._recorder.rebind(tensor, tensor.detach())
        return func(tensor)

    def _differentiate(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        self._recorder.forbid_gradient("it calls torch.autograd.grad")
        return func(*args, **kwargs)

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self._recorder.is_paused = True
        try:
            yield
        finally:
            self._recorder.is_paused = False

    def _read(self, how: str, original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        recorder = self._recorder
        with self._paused():
            is_constant = recorder.is_constant(tensor)
            result = original(tensor.clone(), *args, **kwargs)  # which may raise by itself
            if not is_constant:
                recorder.refuse_read(how)
            if how == "numpy()":
                recorder.value_of(tensor).memory.is_exposed, result.flags.writeable = True, False
        return result

    def _add_hook(self, original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if id(tensor) in self._recorder.snapshot.objects:
            self._recorder.refuse("it adds a hook to a weight")
        self._recorder.forbid_gradient(f"it calls {original.__name__}")
        return original(tensor, *args, **kwargs)

    def _check_all(self, _: Any, error_type: Any, condition: Any, message: Any = None) -> None:
        """For torch._check_tensor_all, which each run then checks."""
        text = message if isinstance(message, str) else "a check of a tensor's values has failed"
        torch._assert_async(condition.all(), text)

    def _detect_causal(self, original: Any, mask: Any, is_causal: Any = None, *size: Any) -> Any:
        """Transformer layers compare a mask with the causal one, only to choose a faster kernel."""
        is_known = mask is None or self._recorder.is_constant(mask)
        return original(mask, is_causal, *size) if is_known else is_causal is True

    def _ask_grad_mode(self, original: Any) -> Any:
        """If gradients were off anyway, only `no_grad` shows where the model turns them off."""
        code = sys._getframe(2).f_code
        switches = not self._is_switching and code.co_filename.endswith("autograd/grad_mode.py")
        if _stacks.is_users(code) or switches and not self._recorder.had_grad:
            self.asked_grad_mode = True
        return original()

    def _switch_grad(self, note: Callable[[], None], original: Any, *args: Any) -> Any:
        note()
        self._is_switching = True
        try:
            return original(*args)
        finally:
            self._is_switching = False

    def _call_module(self, original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self._recorder
        outer = recorder.module_name
        if id(module) in recorder.snapshot.objects:
            self.modules[id(module)] = module
            recorder.module_name = recorder.snapshot.name_of(module)
        if any(module._get_backward_hooks()) or module._get_backward_pre_hooks():
            recorder.forbid_gradient(f"{recorder.module_name or 'the model'} has a backward hook")
        try:
            return original(module, *args, **kwargs)
        finally:
            recorder.module_name = outer

    def _mode_property(self) -> property:
        """A method other than `forward` reads its module's mode without a call of the module."""

        def read(module: Any) -> Any:
            if id(module) in self._recorder.snapshot.objects:
                self.modules[id(module)] = module
            if "training" not in vars(module):
                raise AttributeError("training")
            return vars(module)["training"]

        return property(read, lambda module, mode: vars(module).update(training=mode))

    def _replacements(self) -> Iterator[tuple[Any, str, Callable[..., Any]]]:
        """Each function gets the original before its own arguments."""
        for name, how in _READERS.items():
            yield _Tensor, name, functools.partial(self._read, how)
        for name in filter(functools.partial(hasattr, _Tensor), _POINTERS):
            yield _Tensor, name, self._refuse(f"a tensor's memory reaches Python through {name}()")
        for name in _CALLBACKS:
            yield _Tensor, name, self._refuse(f"a tensor's values reach Python through {name}()")
        for name in _HOOKS:
            yield _Tensor, name, self._add_hook
        for owner in torch, torch.utils.dlpack:
            yield (
                owner,
                "to_dlpack",
                self._refuse("a tensor's memory reaches Python through DLPack"),
            )
        yield torch, "_check_tensor_all_with", self._check_all
        yield torch.nn.modules.transformer, "_detect_is_causal_mask", self._detect_causal
        yield torch, "is_grad_enabled", self._ask_grad_mode
        enter, leave = self._recorder.enter_no_grad, self._recorder.leave_no_grad
        yield torch.no_grad, "__enter__", functools.partial(self._switch_grad, enter)
        yield torch.no_grad, "__exit__", functools.partial(self._switch_grad, leave)
        yield torch.nn.Module, "_call_impl", self._call_module

    def _replace(self, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        original, thread, recorder = getattr(owner, name), threading.get_ident(), self._recorder

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            if recorder.is_paused or threading.get_ident() != thread:
                return original(*args, **kwargs)
            return replacement(original, *args, **kwargs)

        setattr(owner, name, call)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_exporting())
            stack.callback(setattr, self._recorder, "is_paused", True)  # for what the model kept
            for owner, name, replacement in self._replacements():
                own = vars(owner).get(name, _snapshot.ABSENT)
                stack.callback(_snapshot.put, owner, name, own)
                self._replace(owner, name, replacement)
            own = vars(torch.nn.Module).get("training", _snapshot.ABSENT)
            stack.callback(_snapshot.put, torch.nn.Module, "training", own)
            torch.nn.Module.training = self._mode_property()
            with self, self._recorder:
                yield
