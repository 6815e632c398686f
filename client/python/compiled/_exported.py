"""What `compiled.export` and `compiled.load` return."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import torch

from compiled import _call_spec, _client, _executable, _freezing, _native, _torch
from compiled._binding import Binding
from compiled._errors import Code, Error, ExportError
from compiled._executable import Executable
from compiled._log import warn_once
from compiled._notation import BareDocument

_bind = _native.bind
_is_grad_enabled = torch.is_grad_enabled
_any_requires_grad = torch._C._any_requires_grad
_is_autocast_on = torch._C._is_any_autocast_enabled


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Lets a call run that has no gradient, and fails only if one is asked for."""

    @staticmethod
    def forward(ctx: Any, reason: str, outputs: list[Any], *_: torch.Tensor) -> Any:
        ctx.reason = reason
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *_: object) -> NoReturn:
        raise ExportError(Code.USAGE, f"the exported program has no gradient: {ctx.reason}")


def require_support() -> None:
    if not _torch.is_supported():
        raise ExportError(Code.VERSION, f"PyTorch {torch.__version__} is not supported")


def written_inputs(program: "_native.Program") -> list[int]:
    return [at for at, _, is_written, _ in _native.inputs(program) if is_written]


def save_options(targets: str | Iterable[str] | None) -> str | None:
    return targets if targets is None or isinstance(targets, str) else ",".join(targets)


class Program:
    """A compiled model. Call it as the model was called."""

    def __init__(self, binding: Binding, build: _call_spec.Builder) -> None:
        self._binding, self._build = binding, build
        self._plain: _native.Program | None = None
        self._written: list[int] = []  # the inputs whose version a run raises

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = _bind(self._binding.nested, args, kwargs)
        if values is None:
            values = self._binding.bind(args, kwargs)
        if _is_grad_enabled() and _any_requires_grad(*values):
            self._run_with_gradients(values)
        else:
            self._run(values)
        return self._build(values)

    def _choose(self, values: list[Any]) -> "_native.Program":
        """Sets `_written`, and `_plain` if every call would get the same answer."""
        raise NotImplementedError

    def _run(self, values: list[Any]) -> None:
        """Appends the outputs."""
        program = self._plain or self._choose(values)
        if _is_autocast_on():
            with _torch.without_autocast():
                _executable.run(program, values, "inference")
        else:
            _executable.run(program, values, "inference")
        if self._written:
            torch._C._increment_version([values[at] for at in self._written])

    def _run_with_gradients(self, values: list[Any]) -> None:
        raise NotImplementedError

    def _run_without_gradients(self, values: list[Any], reason: str) -> None:
        varying, count = [each for each in values if _any_requires_grad(each)], len(values)
        # Unless its history ends here too, a gradient would pass a change to an input unseen.
        arguments = values[: len(self._binding.arguments.placeholders)]
        exposed = [each for each in arguments if _is_floating(each) and not each.requires_grad]
        exposed += [each for each in varying if not each.is_leaf]
        before = _torch.versions_of(exposed)
        self._run(values)
        versions = zip(exposed, before, _torch.versions_of(exposed), strict=True)
        changed = [each for each, then, now in versions if now != then]
        places = [at for at in range(count, len(values)) if _is_floating(values[at])]
        results = [values[at] for at in places] + [each.detach() for each in changed]
        outputs = _NoGradient.apply(reason, results, *varying)
        for at, output in zip(places, outputs, strict=False):
            values[at] = output
        for each, output in zip(changed, outputs[len(places) :], strict=True):
            _torch.take_history(each, output)

    def save(
        self,
        path: str | os.PathLike[str],
        targets: str | Iterable[str] | None = None,
        allow_callbacks: bool = False,
    ) -> None:
        """Writes an artifact with the code, and the weights and state as they are now."""
        raise NotImplementedError

    def reset(self) -> None:
        """Gives a loaded program's state the values that were saved."""
        raise ExportError(Code.USAGE, "this program's state is the model's, so reset that")


def _is_floating(value: object) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


@dataclasses.dataclass
class Source:
    """A graph whose attributes are live. A position counts its inputs."""

    label: str
    text: str
    count: int  # of its inputs
    for_artifact: Callable[[], tuple[str, list[tuple[Any, ...]]]]  # with each attribute's layout
    spec: dict[str, object] = dataclasses.field(default_factory=dict)
    written: list[int] | None = None  # those whose version a run raises, if not all that it changes
    check: Callable[[list[Any]], None] | None = None  # of a call's values
    without_gradient: dict[str, list[int]] = dataclasses.field(default_factory=dict)  # by reason


class LiveProgram(Program):
    """It has a graph for inference, and one for each set of inputs that need gradients."""

    def __init__(
        self, source: Source, binding: Binding, build: _call_spec.Builder, freeze: bool
    ) -> None:
        super().__init__(binding, build)
        self._source = source
        if freeze and any(each.is_inference() for each in binding.attributes):
            warn_once(_freezing.NO_VERSION)
            freeze = False
        self._freezes = freeze
        self._differentiated: dict[tuple[bool, ...], Any] = {}

    def start(self, values: Sequence[Any]) -> None:
        """Submits the graph that a call with these inputs would need."""
        wants_gradients = _is_grad_enabled() and _any_requires_grad(*values)
        if not wants_gradients or isinstance(self._find_differentiated(values), str):
            _ = self._inference
        _executable.aten()  # not in the first call, where Dynamo might trace it

    @functools.cached_property
    def _inference(self) -> Executable:
        source = self._source
        label = f"{source.label} inference"
        return Executable(source.text, label, freeze_attributes=self._freezes, **source.spec)

    @functools.cached_property
    def _program(self) -> "_native.Program":
        program, written = self._inference.program, self._source.written
        self._written = written_inputs(program) if written is None else written
        return program

    @functools.cached_property
    def _by_weights(self) -> _freezing.Programs:
        source, ports = self._source, _native.inputs(self._inference.program)
        frozen = [at for at, _, _, is_frozen in ports if is_frozen]

        def load(document: BareDocument) -> "_native.Program":
            return Executable(document.text, f"{source.label} inference", **source.spec).program

        document = BareDocument(source.text, [*range(source.count)], frozen)
        return _freezing.Programs(_executable.aten, document, load)

    def _choose(self, values: list[Any]) -> "_native.Program":
        check, program = self._source.check, self._program
        if check:
            check(values)
        if self._freezes:
            return self._by_weights.find(program, values)
        if not check:
            self._plain = program
        return program

    def _find_differentiated(self, values: Sequence[Any]) -> Any:
        """Or why there is none."""
        source = self._source
        wanted = tuple([getattr(each, "requires_grad", False) for each in values[: source.count]])
        if wanted not in self._differentiated:
            from compiled._training import Differentiated

            reasons = source.without_gradient.items()
            reason = next((why for why, inputs in reasons if any(wanted[at] for at in inputs)), "")
            self._differentiated[wanted] = reason or Differentiated(
                source.text, source.label, wanted, source.written, **source.spec
            )
        graph = self._differentiated[wanted]
        return graph if isinstance(graph, str) else (graph, wanted)

    def _run_with_gradients(self, values: list[Any]) -> None:
        found = self._find_differentiated(values)
        if isinstance(found, str):
            return self._run_without_gradients(values, found)
        graph, wanted = found
        try:
            _ = graph.split
        except Error as error:
            if error.code != Code.INPUT:
                raise
            self._differentiated[wanted] = error.message
            return self._run_without_gradients(values, error.message)
        if self._source.check:
            self._source.check(values)
        with _torch.without_autocast():
            values += graph.run(values[: self._source.count])
        return None

    def save(
        self,
        path: str | os.PathLike[str],
        targets: str | Iterable[str] | None = None,
        allow_callbacks: bool = False,
    ) -> None:
        text, layouts = self._source.for_artifact()
        given = zip(self._binding.names, self._binding.current_attributes(), layouts, strict=True)
        weights = tuple((name, _laid_out(name, tensor, *layout)) for name, tensor, layout in given)
        options = self._source.label, save_options(targets), allow_callbacks
        client, aten = _client.shared(), _executable.aten()
        _native.save_model(client, aten, text, weights, options, os.fsencode(path))


def _laid_out(name: str, tensor: torch.Tensor, dtype: Any, shape: Any, strides: Any) -> Any:
    """With the strides that the graph states."""
    if (tensor.dtype, tensor.shape) != (dtype, shape):
        now, then = f"{tensor.dtype} {[*tensor.shape]}", f"{dtype} {[*shape]}"
        _call_spec.mismatch(f"{name} is {now}, but was {then} when the program was exported")
    if tensor.stride() == strides:
        return tensor
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu").copy_(tensor.detach())
