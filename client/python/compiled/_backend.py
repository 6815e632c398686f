"""`torch.compile(model, backend="compiled")`."""

import functools
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from compiled import (
    _aliasing,
    _autograd,
    _decompositions,
    _digests,
    _document,
    _dropin,
    _fallbacks,
    _layouts,
    _options,
    _rewrites,
    _torch,
)

_OTHER_OVERLAP = "inputs that the graph changes do not overlap as they did when it was traced"
_UNTRACEABLE_OVERLAP = "inputs that the graph changes overlap, but are no views of one tensor"


@functools.cache
def _identity() -> str | None:
    """Of the code that writes documents, or None while PyTorch's is changing. The daemon's keys
    have that of the daemon."""
    if not (stamp := _digests.stamp_of(torch)):
        return None
    digest = hashlib.sha256(stamp.encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _nodes_of(module: GraphModule) -> list[Any]:
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    return [node for graph in graphs for node in graph.nodes]


def _cache_tag(
    module: GraphModule, sharing: _aliasing.Sharing, options: _options.Options
) -> str | None:
    """What AOTAutograd's key lacks. None if the graph must be traced each time, because an op's
    fake, gradient or decomposition is the user's code, which no key covers."""
    nodes = _nodes_of(module)
    if not _identity() or any(_torch.is_custom_op(node.target) for node in nodes):
        return None
    labels = [(_document.annotations_of(node, []), node.stack_trace) for node in nodes]
    parts = [_identity(), repr(options), _torch.prefers_onednn(), sorted(sharing.overlaps), labels]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _leaves_cpu(module: GraphModule) -> bool:
    values = (node.meta.get("example_value") for node in _nodes_of(module))
    return any(isinstance(value, torch.Tensor) and not value.is_cpu for value in values)


class _Compiler:
    """Compiles the graphs that AOTAutograd makes from one of Dynamo's."""

    def __init__(self, options: _options.Options) -> None:
        self._options = options
        self._user_outputs: int | None = None
        self._saved_channels_last: set[str] = set()

    def partition(self, joint: GraphModule, inputs: Any, **settings: Any) -> Any:
        self._user_outputs = settings["num_fwd_outputs"]
        forward, backward = _autograd.partition(joint, inputs, **settings)
        _rewrites.unwrap_random_ops(forward.graph, backward.graph)
        return forward, backward

    def compile(self, name: str, module: GraphModule, inputs: Sequence[Any]) -> Any:
        from compiled import _graph

        if name == "forward":
            _autograd.donate_no_buffers()
        visible = self._user_outputs if name == "forward" else None
        _rewrites.read_storages_in_python(module.graph)
        _rewrites.conjugate_at_once(module.graph)
        channels_last = set()
        if not self._options.only:
            channels_last = _layouts.choose(module.graph, self._saved_channels_last, visible)
        try:
            document = _document.write(
                module, channels_last, backward=name == "backward", visible_outputs=visible
            )
        except _document.UnsupportedError as error:
            _fallbacks.report(str(error), strict=self._options.strict)
            module.recompile()
            return _graph.EagerGraph(module)
        if name != "backward" and document.is_shifted(inputs):
            # The trace holds this offset, and nothing guards it, so only Dynamo's graph will do.
            raise _document.UnsupportedError(_document.SHIFTED)
        self._saved_channels_last = {node.name for node in channels_last}
        graph = _graph.Graph(document, name, self._options)
        graph.start()
        return graph


def _trace(
    module: GraphModule, inputs: Sequence[Any], tag: str | None, options: _options.Options
) -> Any:
    for node in filter(_aliasing.returns_view, _nodes_of(module)):
        raise _document.UnsupportedError(f"{node.target} returns a view of its argument")
    compiler = _Compiler(options)
    decompositions = {} if options.only else _decompositions.table()
    try:
        return _autograd.compile_with_autograd(
            module, inputs, compiler.compile, compiler.partition, decompositions, tag
        )
    except (AssertionError, RuntimeError) as error:
        if _autograd.refuses_aliasing(error):
            raise _document.UnsupportedError(_UNTRACEABLE_OVERLAP) from None
        raise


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
    try:
        traced = _trace(module, inputs, _cache_tag(module, sharing, chosen), chosen)
    except _document.UnsupportedError as error:
        _fallbacks.report(str(error), strict=chosen.strict)
        return module.forward  # type: ignore[no-any-return]

    def call(*arguments: object) -> Any:
        if sharing.needs_check and not sharing.holds_for(arguments):
            _fallbacks.report(_OTHER_OVERLAP, strict=chosen.strict)
            return module.forward(*arguments)
        try:
            return traced(*arguments)
        except _fallbacks.UnsuitableInputsError:
            return module.forward(*arguments)

    return call
