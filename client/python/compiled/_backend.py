"""`torch.compile(model, backend="compiled")`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from compiled import (
    _aliasing,
    _autograd,
    _captures,
    _document,
    _dropin,
    _fallbacks,
    _freezing,
    _int4,
    _options,
    _replay,
    _rewrites,
    _saved,
    _strides,
    _torch,
    _trace_key,
)
from compiled._errors import FallbackError

_OTHER_OVERLAP = "inputs that the graph changes do not overlap as they did when it was traced"
_UNTRACEABLE_OVERLAP = "inputs that the graph changes overlap, but are no views of one tensor"
_OTHER_CAPTURES = "a function under allow_in_graph reads a variable that has changed since tracing"


def _leaves_cpu(module: GraphModule) -> bool:
    values = (node.meta.get("example_value") for node in _torch.nodes_of(module))
    return any(isinstance(value, torch.Tensor) and not value.is_cpu for value in values)


class _Compiler:
    """Compiles the graphs that AOTAutograd makes from one of Dynamo's."""

    def __init__(self, function: str, key: _trace_key.TraceKey, options: _options.Options) -> None:
        self._function, self._key, self._options = function, key, options
        self._user_outputs: int | None = None
        self.weights: list[str] = []

    def partition(self, joint: GraphModule, inputs: Any, **settings: Any) -> Any:
        self._user_outputs = settings["num_fwd_outputs"]
        forward, backward = _autograd.partition(joint, inputs, **settings)
        _rewrites.unwrap_random_ops(forward.graph, backward.graph)
        if not self._options.only:
            _saved.free_layouts(forward.graph, backward.graph, settings["num_fwd_outputs"])
        return forward, backward

    def compile(self, name: str, module: GraphModule, inputs: Sequence[Any]) -> Any:
        from compiled import _graph

        if name == "forward":
            _autograd.donate_no_buffers()
        try:
            document = self._write(name, module)
        except _document.UnsupportedError as error:
            if name != "backward":
                raise  # Dynamo's graph is closer to eager than this one
            _fallbacks.report(str(error), strict=self._options.strict)
            module.recompile()
            return _graph.EagerGraph(module)
        if name != "backward" and document.is_shifted(inputs):
            # The trace holds this offset, and nothing guards it, so only Dynamo's graph will do.
            raise _document.UnsupportedError(_document.SHIFTED)
        if name == "inference" and self.weights:
            document = _freezing.freeze(document, module, self.weights)
        graph = _graph.Graph(document, self._function, name, self._options)
        graph.may_be_cached = self._key.covers_trace() and not document.functions
        graph.start()
        return graph

    def _write(self, name: str, module: GraphModule) -> _document.Document:
        visible = self._user_outputs if name == "forward" else None
        _rewrites.read_storages_in_python(module.graph)
        _rewrites.conjugate_at_once(module.graph)
        return _document.write(module, backward=name == "backward", visible_outputs=visible)


def _refuse_what_tracing_loses(module: GraphModule, inputs: Sequence[Any]) -> None:
    if any(isinstance(each, torch.Tensor) and each.is_mkldnn for each in inputs):
        raise _document.UnsupportedError("an input has oneDNN's layout")  # its fake is strided
    for node in _torch.nodes_of(module):
        if _aliasing.returns_view(node):
            raise _document.UnsupportedError(f"{node.target} returns a view of its argument")
        if _aliasing.has_doubtful_out(node):
            raise _document.UnsupportedError(f"only eager can check the out of {node.name}")
        if _aliasing.assumes_no_unit_size(node):
            raise _document.UnsupportedError(f"{node.name} depends on whether a size is 1")
        if _torch.resizes_storage(node.target):
            raise _document.UnsupportedError("the graph resizes a storage")
        _document.refuse_pinned_memory(node)


def _trace(
    module: GraphModule,
    inputs: Sequence[Any],
    sharing: _aliasing.Sharing,
    options: _options.Options,
) -> Any:
    _refuse_what_tracing_loses(module, inputs)
    _strides.correct_graph(module)
    function = _autograd.name_of_function()
    weights = _freezing.weights_of(module, inputs) if options.freeze else []
    key = _trace_key.TraceKey(
        module,
        inputs,
        function,
        repr(options),
        _int4.capability(),
        sorted(sharing.overlaps),
        weights,
    )
    compiler = _Compiler(function, key, options)
    compiler.weights = weights
    try:
        return _autograd.compile_with_autograd(
            module, inputs, compiler.compile, compiler.partition, key.tag
        )
    except (FallbackError, _document.UnsupportedError):
        raise
    except Exception as error:
        if _autograd.is_restart(error):
            raise
        if _autograd.refuses_aliasing(error):
            raise _document.UnsupportedError(_UNTRACEABLE_OVERLAP) from None
        # If the program is at fault, Dynamo's graph will raise what eager does.
        summary = str(error).strip().partition("\n")[0]
        reason = f"the graph could not be traced: {type(error).__name__}: {summary}"
        raise _document.UnsupportedError(reason) from error


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    **_: object,
) -> Callable[..., Any]:
    chosen = _options.read(options or {})
    if not _torch.is_supported():
        return torch.compiler.disable(module.forward)  # type: ignore[no-any-return]
    if _leaves_cpu(module):
        _dropin.enable()
        return _autograd.compile_with_inductor(module, inputs, mode)
    sharing = _aliasing.Sharing(module, inputs)
    captures = _captures.Captures(node.target for node in _torch.nodes_of(module))
    try:
        traced = _trace(module, inputs, sharing, chosen)
    except _document.UnsupportedError as error:
        _fallbacks.report(str(error), strict=chosen.strict)
        return module.forward  # type: ignore[no-any-return]
    if chosen.freeze:
        traced = _freezing.watch_wrappers(traced, module, inputs)
    if torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in inputs):
        traced = _replay.Replayable(module, traced, strict=chosen.strict)
    settings_objection = _torch.watch_settings(module)
    has_checks = sharing.needs_check or captures.has_own_code

    def objection(arguments: Sequence[object]) -> str | None:
        if sharing.needs_check and not sharing.holds_for(arguments):
            return _OTHER_OVERLAP
        return _OTHER_CAPTURES if captures.have_changed() else None

    def call(*arguments: object) -> Any:
        if reason := settings_objection() or has_checks and objection(arguments):
            _fallbacks.report(reason, strict=chosen.strict)
            return module.forward(*arguments)
        try:
            return traced(*arguments)
        except _fallbacks.UnsuitableInputsError:
            return module.forward(*arguments)

    return call
