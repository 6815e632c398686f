"""The supported versions of PyTorch, and what its private names tell of ops and tensors."""

import functools
import re
from typing import TYPE_CHECKING, Any

import torch

from compiled._log import warn_once

if TYPE_CHECKING:
    from compiled._native import HostOp

_OLDEST, _NEWEST = (2, 11), (2, 16)

_OWN_NAMESPACES = ("aten", "prims", "mkldnn", "_c10d_functional", "_c10d_functional_autograd")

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
    version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if _OLDEST <= version <= _NEWEST:
        return True
    oldest, newest = ("{}.{}".format(*each) for each in (_OLDEST, _NEWEST))
    warn_once(f"PyTorch {torch.__version__} is left as it is: {oldest} to {newest} are supported")
    return False


def is_op(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def is_custom_op(target: Any) -> bool:
    if isinstance(target, torch._ops.OpOverloadPacket):
        return target._qualified_op_name.partition("::")[0] not in _OWN_NAMESPACES
    return is_op(target) and target.namespace not in _OWN_NAMESPACES


def is_composite(target: Any) -> bool:
    """Whether tracing sees the ops that it calls."""
    ops = [target] if is_op(target) else [getattr(target, each) for each in target.overloads()]
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return all(op.has_kernel_for_dispatch_key(key) for op in ops)


def is_with_effects(target: object) -> bool:
    return isinstance(target, torch._ops.HigherOrderOperator) and target.name() == "with_effects"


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


def describe_op(op: Any) -> "HostOp":
    results = (
        [_type_codes(each.real_type) for each in op._schema.returns] if _is_native(op) else ["x"]
    )
    if not set(results) <= {"T", "[T", "i", "f", "b"}:
        return op, None, "", "", (), False
    parameters = tuple(
        (each.name, _type_codes(each.real_type), each.default_value)[: 2 + each.has_default_value()]
        for each in op._schema.arguments
    )
    codes = "".join(result[0] for result in results)
    return op, op._schema.name, op._schema.overload_name, codes, parameters, prefers_onednn()


def prefers_onednn() -> bool:
    """For products of `float32` matrices."""
    return _blas_is_narrow() and bool(torch.backends.mkldnn.enabled)


@functools.cache
def _blas_is_narrow() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, where oneDNN then multiplies faster."""
    backends = torch.backends
    if not (backends.mkl.is_available() and backends.mkldnn.is_available()):
        return False
    with open("/proc/cpuinfo") as cpus:
        return "AuthenticAMD" in cpus.read(200) and backends.cpu.get_cpu_capability() == "AVX512"


def shim_arguments() -> tuple[object, bytes, object, int]:
    """For `_native.open_aten`."""
    sample = torch.empty(0, device="cpu")
    return torch, b"libtorch_python.so", sample, sample._cdata


def dtype_name(dtype: Any) -> str:
    from torch.utils._dtype_abbrs import dtype_abbrs

    return str(dtype_abbrs[dtype])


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


def any_overlap(tensors: list[torch.Tensor]) -> bool:
    """Whether AOTAutograd takes any two of these, all on one storage, to overlap."""
    return bool(torch._C._dynamo.guards.compute_overlapping_tensors(tensors, symbolic=False))


def may_have_changed(traced: object) -> bool:
    """Of a fake input that Dynamo has traced. Making one can count as a change too."""
    return isinstance(traced, torch.Tensor) and (traced.is_inference() or traced._version > 0)


def fused_attention() -> tuple[Any, Any]:
    """The ops of attention on the CPU, forward and backward."""
    return (
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default,
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default,
    )
