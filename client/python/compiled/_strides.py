"""Corrects the strides that fake tensors give while AOTAutograd traces.

For operands that are not contiguous, those often differ from eager's. The trace would hold them,
and with them whether `contiguous` and `reshape` copy. So eager is asked: for the ops below, the
order of a result's dimensions depends on the operands' strides and on which sizes are 1, and
not on the other sizes.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate

from compiled import _torch

_LOSSES = ["binary_cross_entropy", "huber_loss", "mse_loss", "smooth_l1_loss"]
_PADS = [f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (2, 3)]
_ACTIVATIONS = ["elu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu"]
_ACTIVATIONS += ["log_sigmoid", "mish", "softplus", "softshrink"]

# Besides those tagged as pointwise. Each takes operands whose sizes have all been cut to 2.
_OPS = {
    *(name + way for name in _LOSSES + _PADS + _ACTIVATIONS for way in ("", "_backward")),
    "_batch_norm_no_update",
    "_batch_norm_with_update",
    "_batch_norm_with_update_functional",
    "_log_softmax",
    "_log_softmax_backward_data",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training",
    "_prelu_kernel",
    "_prelu_kernel_backward",
    "_softmax",
    "_weight_norm_interface",
    "binary_cross_entropy_with_logits",
    "channel_shuffle",
    "dequantize_per_channel",
    "dequantize_per_tensor",
    "floor_divide",
    "index_fill",
    "log_sigmoid_forward",
    "native_batch_norm",
    "native_batch_norm_backward",
    "native_dropout_backward",
    "nll_loss2d_backward",
    "nll_loss2d_forward",
    "quantize_per_channel",
    "quantize_per_tensor",
    "sort",
    "tril",
    "triu",
}

# These lay their results out as a clone of their first operand.
_COPIES = {
    *(f"{kind}_like" for kind in ("empty", "full", "ones", "zeros")),
    *("_to_copy", "_unsafe_index_put", "clone", "fill", "flip", "index_put"),
}

# These do not take such operands, but their results are always contiguous.
_CONTIGUOUS = {
    torch.ops.aten.glu_backward.default,
    torch.ops.aten.native_layer_norm.default,
    torch.ops.aten.native_layer_norm_backward.default,
    torch.ops.aten.normal.float_Tensor,
    torch.ops.aten.normal.Tensor_float,
    torch.ops.aten.normal.Tensor_Tensor,
}

# Methods whose pure forms give contiguous results.
_UPDATES = {
    *("addbmm_", "addmm_", "addr_", "baddbmm_", "cumprod_", "cumsum_", "renorm_", "tril_", "triu_"),
    *("index_add_", "index_copy_", "index_reduce_", "masked_fill_", "masked_scatter_"),
    *("scatter_", "scatter_add_", "scatter_reduce_"),
}


@functools.cache
def _can_ask(op: Any) -> bool:
    if not _torch.is_op(op) or op.namespace not in ("aten", "quantized_decomposed"):
        return False
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    if is_random or any(result.alias_info for result in op._schema.returns):
        return False
    name = op.overloadpacket.__name__
    if name in ("_foreach_copy", "_foreach_zero"):  # programs call only their in-place forms
        return False
    is_listed = name in _OPS or name in _COPIES or name.startswith("_foreach_")
    return not _torch.changes_argument(op) and (is_listed or torch.Tag.pointwise in op.tags)


def _leaves(values: Any) -> list[Any]:
    leaves: list[Any] = []
    map_aggregate(values, leaves.append)
    return leaves


def _tensors(values: Any) -> list[torch.Tensor]:
    return [each for each in _leaves(values) if isinstance(each, torch.Tensor)]


def _hint(value: Any) -> Any:
    """What a symbolic number is in the call that is traced, or None. It adds no guard."""
    is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return value.node.hint if is_symbolic else value


def _hints(sizes: Sequence[Any]) -> list[Any]:
    return list(map(_hint, sizes))


def _has_order(tensor: torch.Tensor, order: Sequence[int]) -> bool:
    """Whether it is dense, with these dimensions from the outermost in."""
    sizes, strides, expected = _hints(tensor.shape), _hints(tensor.stride()), 1
    for dim in reversed(order):
        if strides[dim] != expected:
            return False
        expected *= sizes[dim]
    return True


def _is_plain(tensor: torch.Tensor) -> bool:
    if not tensor.is_cpu or _torch.flaw_of(tensor):
        return False
    return all(_hints(tensor.shape)) and None not in _hints(tensor.stride())


def fills_storage(tensor: torch.Tensor) -> bool:
    """Whether, in the call that is traced, it is contiguous and all that its storage holds."""
    if not _is_plain(tensor) or not _has_order(tensor, range(tensor.ndim)):
        return False
    size = math.prod(_hints(tensor.shape)) * tensor.element_size()
    return bool(size == _hint(tensor.untyped_storage().nbytes()))


def _shrunk_strides(sizes: Sequence[int], strides: Sequence[int]) -> Sequence[int]:
    """A dense tensor stays so, since eager then takes short cuts that decide the strides of
    dimensions of size 1. Any other keeps its strides, as does a dimension that steps past it."""
    shrunk, step = {1: 1}, 1
    for stride, size in sorted(zip(strides, sizes, strict=True)):
        if size > 1 and stride != step:
            return strides
        shrunk[step * size] = shrunk[step] * min(size, 2)
        step *= size
    return [
        shrunk[max(each for each in shrunk if each <= stride)] if 0 < stride <= step else stride
        for stride in strides
    ]


def _shrunk(value: Any) -> Any:
    """A real operand with its dimensions in the same order. Only a few pages are touched."""
    if not isinstance(value, torch.Tensor):
        return _hint(value)
    sizes = [min(size, 2) for size in _hints(value.shape)]
    strides = _shrunk_strides(_hints(value.shape), _hints(value.stride()))
    return torch.empty_strided(sizes, strides, dtype=value.dtype, device="cpu").fill_(1)


def _with_strides(fake: torch.Tensor, strides: Sequence[Any]) -> torch.Tensor:
    if _hints(strides) == _hints(fake.stride()):
        return fake
    with fake.fake_mode:
        return torch.empty_strided(fake.shape, strides, dtype=fake.dtype, device=fake.device)


def _contiguous(result: Any) -> Any:
    if result is None or not _is_plain(result):
        return result
    return _with_strides(result, [math.prod(result.shape[d + 1 :]) for d in range(result.ndim)])


def _laid_out_like(real: torch.Tensor, fake: torch.Tensor, given: dict[int, Any]) -> torch.Tensor:
    """`given` has the operands' strides by their hints: a dimension of size 1 may keep one."""
    if not _is_plain(fake) or list(real.shape) != [min(size, 2) for size in _hints(fake.shape)]:
        return fake
    strides: list[Any] = [None] * real.ndim
    step: Any = 1
    for dim in sorted(range(real.ndim), key=lambda dim: (real.stride(dim), real.size(dim))):
        is_kept = real.size(dim) == 1 and not 0 < real.stride(dim) <= real.numel()
        strides[dim] = given.get(real.stride(dim), step) if is_kept else step
        step = step * fake.shape[dim]
    return _with_strides(fake, strides)


def _corrected(results: Any, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operands, name = _tensors([args, kwargs]), op.overloadpacket.__name__
    if not all(map(_is_plain, operands)):
        return results
    if op.namespace == "aten" and all(_has_order(x, range(x.ndim)) for x in operands):
        return results
    if name.removesuffix("_backward") in _PADS:
        args = [*args[:-1], [0] * len(args[-1])]
    elif name == "channel_shuffle":
        args = [args[0], 1]
    elif name in _COPIES:
        op, args, kwargs = torch.clone, args[:1], {"memory_format": kwargs.get("memory_format")}
    try:
        with torch._C._DisableTorchDispatch(), torch._C._DisablePythonDispatcher():
            reals = _tensors(op(*map_aggregate(args, _shrunk), **map_aggregate(kwargs, _shrunk)))
    except (RuntimeError, IndexError, TypeError, ValueError):
        return results  # if the call itself is wrong, running it will say so
    fakes = _tensors(results)
    if len(reals) != len(fakes):
        return results
    given = {_hint(stride): stride for each in operands for stride in each.stride()}
    corrected = map(functools.partial(_laid_out_like, given=given), reals, fakes)
    return map_aggregate(results, lambda x: next(corrected) if isinstance(x, torch.Tensor) else x)


def dispatch(
    own: Callable[..., Any], mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Stands in for `FakeTensorMode.dispatch`, which is `own`."""
    results = own(mode, op, types, args, kwargs or {})
    if op in _CONTIGUOUS:
        return map_aggregate(results, _contiguous)
    return _corrected(results, op, args, kwargs or {}) if _can_ask(op) else results


def _loses_contiguity(node: Node) -> bool:
    """Whether tracing replaces the call by ops that follow its input's strides, as eager's kernel
    does not. Pooling, which `interpolate` does for `area`, is not replaced."""
    packet = getattr(node.target, "overloadpacket", node.target)
    aten = torch.ops.aten
    if packet in (F.one_hot, aten.upsample_nearest1d, aten._upsample_nearest_exact1d):
        return True
    if node.target not in (F.interpolate, F.upsample, F.upsample_nearest):
        return False
    return node.meta["example_value"].ndim == 3 and "area" not in _leaves([node.args, node.kwargs])


def _forgets_strides(node: Node) -> bool:
    """Whether it changes a tensor that is not contiguous, by an op whose pure form, which tracing
    puts in its place, gives one that is. An input keeps its strides anyway."""
    value = node.meta.get("example_value")
    if node.op != "call_method" or node.target not in _UPDATES:
        return False
    if not isinstance(value, torch.Tensor) or not _is_plain(value):
        return False
    inputs = (each.meta.get("example_value") for each in node.graph.find_nodes(op="placeholder"))
    is_input = _torch.storage_of(value) in map(_torch.storage_of, inputs)
    return not is_input and not _has_order(value, range(value.ndim))


def _follow_with(node: Node, method: str, *before: Node) -> None:
    """Its users get the result of the method, whose last argument it is."""
    users = list(node.users)
    with node.graph.inserting_after(node):
        call = node.graph.call_method(method, (*before, node))
    call.meta = dict(node.meta)
    for user in users:
        user.replace_input_with(node, call)
    node.graph.owning_module.recompile()


def correct_graph(module: GraphModule) -> None:
    """Changes Dynamo's graph, for the calls that `dispatch` never sees as they are."""
    for node in _torch.nodes_of(module):
        if _loses_contiguity(node):
            _follow_with(node, "contiguous")
        elif _forgets_strides(node):
            changed = node.args[0]
            with node.graph.inserting_before(node):
                copy = node.graph.call_method("clone", (changed,))
            copy.meta = dict(node.meta)
            node.update_arg(0, copy)
            _follow_with(node, "copy_", changed)
