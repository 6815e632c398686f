"""`torch.compile(model, backend="compiled")`."""

import functools
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from compiled import _document, _dropin, _fallbacks, _layouts, _options, _torch


@functools.cache
def _identity() -> str:
    """Of the code that writes documents. The daemon's keys have that of the daemon."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _nodes_of(module: GraphModule) -> list[Any]:
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    return [node for graph in graphs for node in graph.nodes]


def _cache_tag(module: GraphModule, options: _options.Options) -> str | None:
    """What AOTAutograd's key lacks. None if the graph must be traced each time, because an op's
    fake, gradient or decomposition is the user's code, which no key covers."""
    nodes = _nodes_of(module)
    if any(_torch.is_custom_op(node.target) for node in nodes):
        return None
    labels = [(_document.annotations_of(node, []), node.stack_trace) for node in nodes]
    autocast = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    parts = [_identity(), repr(options), repr(autocast), labels]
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
        return _torch.partition(joint, inputs, **settings)

    def compile(self, name: str, module: GraphModule, _: object) -> Any:
        from compiled import _graph

        if name == "forward":
            _torch.donate_no_buffers()
        visible = self._user_outputs if name == "forward" else None
        channels_last = set()
        if not self._options.only:
            channels_last = _layouts.choose(module.graph, self._saved_channels_last, visible)
        try:
            document = _document.write(
                module, channels_last, backward=name == "backward", visible_outputs=visible
            )
        except _document.UnsupportedError as error:
            _fallbacks.report(str(error), strict=self._options.strict)
            return _graph.EagerGraph(module)
        self._saved_channels_last = {node.name for node in channels_last}
        graph = _graph.Graph(document, name, self._options)
        graph.start()
        return graph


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
        return _torch.compile_with_inductor(module, inputs, mode)
    compiler = _Compiler(chosen)
    tag = _cache_tag(module, chosen)
    traced = _torch.compile_with_autograd(module, inputs, compiler.compile, compiler.partition, tag)

    def call(*arguments: object) -> Any:
        try:
            return traced(*arguments)
        except _fallbacks.UnsuitableInputsError:
            return module.forward(*arguments)

    return call
