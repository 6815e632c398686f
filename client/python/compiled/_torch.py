"""The supported versions of PyTorch, and what its private names tell of ops and tensors."""

import contextlib
import functools
import re
import sysconfig
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from compiled._log import warn_once

if TYPE_CHECKING:
    from compiled._native import HostOp

_OLDEST, _NEWEST = (2, 11), (2, 16)

_OWN_NAMESPACES = ("aten", "prims", "mkldnn", "_c10d_functional", "_c10d_functional_autograd")

OP_MODULES = (torch._C._nn, torch._VF, torch.fft, torch.linalg, torch.special)

LAZY_CONJUGATE = torch.ops.aten._conj.default

_TYPE_CODES = {
    "TensorType": "T",
    "IntType": "i",
    "SymIntType": "i",
    "FloatType": "f",
    "BoolType": "b",
    "StringType": "s",
    "ScalarTypeType": "d",
    "LayoutType": "l",
    "MemoryFormatType": "m",
    "DeviceObjType": "D",
}


def is_supported() -> bool:
    """Says once why not."""
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        warn_once("PyTorch is left as it is: free-threaded Python is not supported")
        return False
    version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if _OLDEST <= version <= _NEWEST:
        return True
    oldest, newest = ("{}.{}".format(*each) for each in (_OLDEST, _NEWEST))
    warn_once(f"PyTorch {torch.__version__} is left as it is: {oldest} to {newest} are supported")
    return False


def is_op(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def _namespace_of(target: Any) -> str | None:
    if isinstance(target, torch._ops.OpOverloadPacket):
        return str(target._qualified_op_name.partition("::")[0])
    return target.namespace if is_op(target) else None


def is_own_op(target: object) -> bool:
    return _namespace_of(target) in _OWN_NAMESPACES


def is_custom_op(target: object) -> bool:
    return _namespace_of(target) not in (None, *_OWN_NAMESPACES)


def replaced_ops() -> set[str]:
    """Those of ATen's that the program has given a kernel of its own, as "add.Tensor"."""
    for_the_cpu = re.compile("aten/(.*)/(|(Autograd|Autocast)?CPU|Autograd|Composite.*)")
    return {found[1] for found in map(for_the_cpu.fullmatch, [*torch.library._impls]) if found}


def is_replaced(op: Any, replaced: set[str]) -> bool:
    return op.name().removeprefix("aten::") in replaced


def native_function_names() -> list[str]:
    return dir(torch._C._VariableFunctions)


def is_random(target: Any) -> bool:
    return is_op(target) and torch.Tag.nondeterministic_seeded in target.tags


def parameter_names(op: Any) -> list[str]:
    return [each.name for each in op._schema.arguments]


def changes_argument(target: Any) -> bool:
    return is_op(target) and bool(target._schema.is_mutable)


def resizes_storage(target: object) -> bool:
    """Of a call in Dynamo's graph. AOTAutograd drops resizes that cancel out, but keeps the writes
    between them."""
    return _namespace_of(target) == "inductor" and "resize_storage_bytes_" in str(target)


def nodes_of(module: Any) -> list[Any]:
    """With those of nested graphs."""
    graphs = [each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule)]
    return [node for graph in graphs for node in graph.nodes]


def is_composite(target: Any) -> bool:
    """Whether tracing sees the ops that it calls."""
    ops = [target] if is_op(target) else [getattr(target, each) for each in target.overloads()]
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return all(op.has_kernel_for_dispatch_key(key) for op in ops)


def name_of_higher_order_op(target: object) -> str | None:
    return target.name() if isinstance(target, torch._ops.HigherOrderOperator) else None


def is_with_effects(target: object) -> bool:
    return name_of_higher_order_op(target) == "with_effects"


def name_of_call(node: Any) -> str:
    """For a higher-order op that only wraps another, the name of that."""
    function = next(filter(is_op, node.args[:2]), node.target)
    return str(function if is_op(function) else getattr(function, "__name__", function))


def _type_codes(kind: Any) -> str:
    prefix = {"OptionalType": "?", "ListType": "["}.get(kind.kind())
    return (
        prefix + _type_codes(kind.getElementType()) if prefix else _TYPE_CODES.get(kind.kind(), "x")
    )


def _is_native(op: Any) -> bool:
    """Whether it runs no Python. The shim would lose the type of an exception from that."""
    if not is_custom_op(op):
        return is_op(op)
    prefix = op.name().replace("::", "/") + "/"
    return {each for each in torch.library._impls if each.startswith(prefix)} <= {f"{prefix}Meta"}


def describe_op(op: Any, *, checks_strides: bool) -> "HostOp":
    results = (
        [_type_codes(each.real_type) for each in op._schema.returns] if _is_native(op) else ["x"]
    )
    if not set(results) <= {"T", "[T", "i", "f", "b"}:
        return op, None, "", "", (), checks_strides
    parameters = tuple(
        (each.name, _type_codes(each.real_type), each.default_value)[: 2 + each.has_default_value()]
        for each in op._schema.arguments
    )
    codes = "".join(result[0] for result in results)
    names = op._schema.name, op._schema.overload_name
    return op, *names, codes, parameters, checks_strides


def with_complex_scalars(op: Any) -> Any:
    """A host op gets a complex number as the list of its parts."""
    parameters = enumerate(op._schema.arguments if is_op(op) else ())
    kinds = "Tensor", "number", "Optional[number]", "complex"
    scalars = {key for at, x in parameters if str(x.type) in kinds for key in (at, x.name)}

    def read(key: object, value: object) -> object:
        return complex(*value) if type(value) is list and key in scalars else value

    def call(*args: object, **kwargs: object) -> Any:
        keywords = {key: read(key, each) for key, each in kwargs.items()}
        return op(*(read(at, each) for at, each in enumerate(args)), **keywords)

    return call if scalars else op


def fills_new_memory() -> bool:
    """Whether `empty` and its kin now give NaN, or the largest integer."""
    fills = torch._C._get_deterministic_fill_uninitialized_memory()
    return bool(fills and torch.are_deterministic_algorithms_enabled())


def watch_settings(module: Any) -> Callable[[], str | None]:
    """For those that decide what Dynamo's graph does, but do not make Dynamo trace again. The
    function says why the trace does not hold now. Every call asks it, so it reads little."""
    names = " ".join(str(node.target) for node in nodes_of(module) if node.op.startswith("call"))
    readers: list[Callable[[], object]] = []
    if "attention" in names:
        readers += torch._C._get_flash_sdp_enabled, torch._C._get_math_sdp_enabled
    if "empty" in names or "resize" in names:
        readers.append(fills_new_memory)
    settings, replaced = [read() for read in readers], replaced_ops()
    kernels, forward_ad = torch.library._impls, torch.autograd.forward_ad
    count, is_replaced_since = len(kernels), False

    def objection() -> str | None:
        nonlocal count, is_replaced_since
        if forward_ad._current_level >= 0:  # only ATen's ops pass a tangent on
            return "forward-mode differentiation is on"
        if len(kernels) != count:
            is_replaced_since, count = replaced_ops() != replaced, len(kernels)
        if is_replaced_since or readers and [read() for read in readers] != settings:
            return "the choice of kernels, or the filling of new memory, has changed since tracing"
        return None

    return objection


@functools.cache
def float8_saturates() -> bool:
    """Older versions give NaN for a number that is too large for `float8_e4m3fn`."""
    from torch._subclasses.fake_tensor import unset_fake_temporarily

    with unset_fake_temporarily():
        return not torch.tensor(1e3, device="cpu").to(torch.float8_e4m3fn).float().isnan()


def outside_dispatch_modes() -> Any:
    """A context manager."""
    return torch.utils._python_dispatch._disable_current_modes()


def caches_are_disabled() -> bool:
    return bool(torch.compiler.config.force_disable_caches)


def shim_arguments() -> tuple[object, object, bytes, object, int]:
    """For `_native.open_aten`."""
    sample = torch.empty(0, device="cpu")
    wrap = torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs
    return torch, wrap, b"libtorch_python.so", sample, sample._cdata


def dtype_name(dtype: Any) -> str:
    from torch.utils._dtype_abbrs import dtype_abbrs

    return str(dtype_abbrs[dtype])


def dtype_named(name: str) -> torch.dtype | None:
    from torch.utils._dtype_abbrs import dtype_abbrs

    return next((dtype for dtype, each in dtype_abbrs.items() if each == name), None)


def flaw_of(tensor: Any) -> str | None:
    """Why a tensor's elements are not simply what lies in its memory."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return "a sparse, nested or quantized tensor"
    return "a tensor that is lazily conjugated, negated or zeroed" if is_lazy(tensor) else None


def is_lazy(tensor: Any) -> bool:
    return bool(tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())


def storage_of(value: Any) -> int | None:
    """A number that tensors have in common if they share memory."""
    has_storage = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return int(value.untyped_storage()._cdata) if has_storage else None


def storage_of_node(node: Any) -> int | None:
    return storage_of(node.meta.get("val"))


def any_overlap(tensors: list[torch.Tensor]) -> bool:
    """Whether AOTAutograd takes any two of these, all on one storage, to overlap."""
    return bool(torch._C._dynamo.guards.compute_overlapping_tensors(tensors, symbolic=False))


def may_have_changed(traced: object) -> bool:
    """Of a fake input that Dynamo has traced. Making one can count as a change too."""
    return isinstance(traced, torch.Tensor) and (traced.is_inference() or traced._version > 0)


def versions_of(tensors: list[torch.Tensor]) -> list[int]:
    """Each change to a tensor raises its version. A tensor from inference mode has none."""
    return [0 if each.is_inference() else each._version for each in tensors]


def with_version_of(base: Any, view: Any) -> Any:
    """Lets autograd notice that a view has been changed through its base."""
    shared = base.detach()
    shared.data = view
    return shared


def take_history(tensor: torch.Tensor, alias: torch.Tensor) -> None:
    """Both have the same elements in the same memory, so nothing is copied or changed."""
    with torch.autograd._unsafe_preserve_version_counter(tensor):
        tensor.copy_(alias)


def without_autocast() -> Any:
    """A context manager. The graph has its casts, so host ops must add none."""
    is_on = torch._C._is_any_autocast_enabled()
    return torch._C._DisableAutocast() if is_on else contextlib.nullcontext()


def accumulates_with_hook(node: Any) -> bool:
    """Whether a node of autograd's is that of a leaf whose gradient passes through a hook."""
    return isinstance(node, torch._C._functions.AccumulateGrad) and bool(
        node.variable._backward_hooks
    )
