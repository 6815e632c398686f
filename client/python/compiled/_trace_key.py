"""Decides whether the trace of one of Dynamo's graphs may be cached, and completes its key.

AOTAutograd keys a trace by the graph's text and its inputs' sizes and types, and replays the guards
on integer inputs. Tracing also runs every function that the graph names, and reads settings and
what is known of symbols. So a trace is cached only if the graph can run nothing but PyTorch's own
code, whose files are in the key, as are those settings and facts.
"""

import functools
import hashlib
import inspect
import json
import types
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate

from compiled import _autograd, _digests, _document, _torch

_PYTORCH = Path(torch.__file__).parent
_BUILT_IN_MODULES = ("torch", "_operator", "math", "builtins")

# These call nothing but the nested graphs that are their arguments.
_NESTING_OPS = ("tag_activation_checkpoint", "autograd_function_apply")

# The graph's text spells these out in full.
_LITERALS = (types.NoneType, types.EllipsisType, bool, int, float, complex, str)
_ENUMERATIONS = (torch.dtype, torch.device, torch.layout, torch.memory_format)

# A subclass of Tensor would bring code of its own.
_INPUTS = (torch.Tensor, torch.nn.Parameter, torch.SymInt, int)


def is_pytorchs(function: Any) -> bool:
    """A decorator can copy a function's name and module, but not the file of its code."""
    if isinstance(function, types.FunctionType):
        layers = function, inspect.unwrap(function)
        files = (each.__code__.co_filename for each in layers if inspect.isfunction(each))
        return all(file.startswith(f"{_PYTORCH}/") for file in files)
    if isinstance(function, types.BuiltinFunctionType):
        return (function.__module__ or "").partition(".")[0] in _BUILT_IN_MODULES
    if isinstance(function, types.MethodDescriptorType):
        return issubclass(torch.Tensor, function.__objclass__)
    if isinstance(function, type):
        return function in (torch.Size, int, float, bool, slice)
    return _torch.is_own_op(function) or _torch.name_of_higher_order_op(function) in _NESTING_OPS


def _public_functions() -> dict[str, Any]:
    """PyTorch's functions call one another by these names, which a program can bind anew."""
    found = {name: vars(torch).get(name) for name in _torch.native_function_names()}
    for namespace in (torch.Tensor, torch.functional, torch.nn.functional, *_torch.OP_MODULES):
        for name, value in vars(namespace).items():
            found[f"{namespace.__name__}.{name}"] = value.fget if type(value) is property else value
    return {name: value for name, value in found.items() if _is_function(value)}


def _is_function(value: object) -> bool:
    """As opposed to data, a class or an annotation."""
    is_annotation = type(value).__module__ == "typing" or type(value) is types.GenericAlias
    is_callable = callable(value) or isinstance(value, functools.partialmethod)
    return is_callable and not is_annotation and not isinstance(value, type)


def _signature(function: Any) -> str:
    """Tells one of PyTorch's from another, and from itself with other defaults."""
    parts = "__qualname__", "__defaults__", "__kwdefaults__"
    return repr([getattr(function, part, None) for part in parts])


def _accepts_node(node: Node, module: GraphModule, lifted: set[str]) -> bool:
    leaves: list[object] = []
    map_aggregate((node.args, node.kwargs), leaves.append)
    if not all(type(each) in (Node, *_LITERALS, *_ENUMERATIONS) for each in leaves):
        return False
    if node.op == "call_function":
        return is_pytorchs(node.target)
    if node.op == "call_method":
        return isinstance(node.args[0], Node) and hasattr(torch.Tensor, node.target)
    if node.op == "get_attr":
        return node.target in lifted or isinstance(getattr(module, node.target, None), GraphModule)
    return node.op in ("placeholder", "output")


def _accepts_module(module: torch.nn.Module, lifted: set[str]) -> bool:
    """Dynamo leaves a function in `meta` for a checkpoint's policy."""
    if not isinstance(module, GraphModule) or any(map(callable, module.meta.values())):
        return False
    return all(_accepts_node(node, module, lifted) for node in module.graph.nodes)


def _accepts(root: GraphModule, inputs: Any) -> bool:
    """Parameters and buffers become inputs. Any other tensor's values would stay in the trace."""
    lifted = dict([*root.named_parameters(), *root.named_buffers()])
    return (
        all(type(each) in _INPUTS for each in (*inputs, *lifted.values()))
        and all(_accepts_module(m, set(lifted if m is root else ())) for m in root.modules())
        and not _autograd.is_intercepted()
        and not _torch.replaced_ops()
    )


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


class TraceKey:
    """`tag` goes into AOTAutograd's key. It is None if the graph must be traced each time."""

    def __init__(self, module: GraphModule, inputs: Any, *choices: object) -> None:
        """`choices` are the backend's own. JSON must be able to hold them."""
        self._lost_guards = _autograd.watch_lost_guards(module)
        self._known = self._lost_guards()
        self.tag = None
        functions = _public_functions()
        if _accepts(module, inputs) and all(map(is_pytorchs, functions.values())) and _identity():
            nodes = _torch.nodes_of(module)
            labels = [(_document.annotations_of(node, []), node.stack_trace) for node in nodes]
            names = {name: _signature(each) for name, each in functions.items()}
            facts = repr([_autograd.settings(), _autograd.facts_of_inputs(module), self._known])
            parts = [_identity(), facts, choices, labels, names]
            self.tag = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def covers_trace(self) -> bool:
        """False once tracing has assumed something, such as a float's value, that a hit would not
        have Dynamo check."""
        return self._lost_guards() == self._known
