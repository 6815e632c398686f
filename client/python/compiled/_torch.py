"""Every use of PyTorch's private names, for versions 2.11 to 2.16.

Importing this module imports nothing of Inductor's, which takes seconds.
"""

import contextlib
import functools
import hashlib
import os
import re
import shlex
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from compiled._imports import after_import
from compiled._log import warn_once

if TYPE_CHECKING:
    from compiled._native import HostOp

_OLDEST, _NEWEST = (2, 11), (2, 16)

Command = tuple[str, ...]  # a compiler and its flags, without the source or the output

# Waits for at most some seconds, and gives None if Inductor must build the kernel itself.
PendingKernel = Callable[[float | None], Callable[..., None] | None]


def is_supported() -> bool:
    """Says once why not."""
    version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if _OLDEST <= version <= _NEWEST:
        return True
    oldest, newest = ("{}.{}".format(*each) for each in (_OLDEST, _NEWEST))
    warn_once(f"PyTorch {torch.__version__} is left as it is: {oldest} to {newest} are supported")
    return False


# Inductor's hooks


def hook_inductor(
    *,
    reachable: Callable[[], bool],
    digest_of: Callable[[ModuleType, Callable[[], bytes]], bytes],
    expect_probes: Callable[[Sequence[tuple[str, Command]]], None],
    expect_kernel: Callable[[str, Sequence[str], str], None],
    expect_no_more: Callable[[], None],
    load_kernel: Callable[[Sequence[str], str], PendingKernel | None],
    build: Callable[[Path, Command, Path], bool],
    probe: Callable[[str, Command], bool | None],
    make_pool: Callable[[Callable[[], Any]], Any],
) -> None:
    """Has Inductor call these while the daemon is reachable, from whenever it is imported."""

    def hook(module: str, path: str, replacement: Callable[..., Any]) -> None:
        def install(owner: Any) -> None:
            *owners, name = path.split(".")
            owner = functools.reduce(getattr, owners, owner)
            original = getattr(owner, name)

            @functools.wraps(original)
            def call(*args: Any, **kwargs: Any) -> Any:
                own = functools.partial(original, *args, **kwargs)
                return replacement(own, *args, **kwargs) if reachable() else own()

            if hasattr(original, "cache_clear"):
                call.cache_clear = original.cache_clear  # type: ignore[attr-defined]
            is_static = isinstance(vars(owner)[name], staticmethod)
            setattr(owner, name, staticmethod(call) if is_static else call)

        after_import(f"torch._inductor.{module}", install)

    pools: dict[int, Any] = {}

    def process_pool(own: Callable[[], Any]) -> Any:
        if not _has_triton():
            return own()
        return pools.get(os.getpid()) or pools.setdefault(os.getpid(), make_pool(own))

    def compile_fx(
        own: Callable[[], Any], model_: object, example_inputs_: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """Has the daemon start on what the graph will need, while Inductor is still tracing it."""
        from torch._inductor.async_compile import AsyncCompile

        if kwargs.get("config_patches"):
            return own()  # which applies them, and calls itself again
        _load_digests(digest_of)
        devices = {each.device.type for each in example_inputs_ if isinstance(each, torch.Tensor)}
        is_for_triton = devices & {"cuda", "xpu"} and _has_triton()
        if devices == {"cpu"}:
            expect_probes(_slow_probes())
        elif is_for_triton and AsyncCompile.use_process_pool() and os.getpid() in pools:
            pools[os.getpid()].warm()
        return own()

    def generate(own: Callable[[], Any], *args: object, **kwargs: object) -> Any:
        expect_no_more()
        return own()

    bind = functools.partial
    hook("async_compile", "AsyncCompile.process_pool", process_pool)
    hook("async_compile", "AsyncCompile.cpp_pybinding", bind(_cpp_pybinding, load_kernel))
    hook("compile_fx", "compile_fx", compile_fx)
    hook("codegen.wrapper", "PythonWrapperCodegen.define_kernel", bind(_define, expect_kernel))
    hook("codegen.wrapper", "PythonWrapperCodegen.generate", generate)
    hook("codecache", "_precompile_header", _precompile_header)
    hook("cpp_builder", "CppBuilder.build", bind(_build, build))
    hook("cpu_vec_isa", "VecISA.check_build", bind(_check_build, probe))


def _has_triton() -> bool:
    from torch.utils import _triton

    return bool(_triton.has_triton_package())


@functools.cache
def _load_digests(digest_of: Callable[[ModuleType, Callable[[], bytes]], bytes]) -> None:
    from torch._inductor.codecache import torch_key
    from torch._inductor.runtime import triton_compat

    def compute() -> bytes:
        torch_key.clear()
        return bytes(torch_key())

    digest = digest_of(torch, compute)
    torch_key.clear()
    torch_key.set(digest)
    if triton_cache := sys.modules.get("triton.runtime.cache"):
        triton_compat.triton_key = triton_cache.triton_key  # which may have been replaced since


def _cpp_pybinding(
    load: Callable[[Sequence[str], str], PendingKernel | None],
    own: Callable[[], Any],
    _: object,
    argtypes: Sequence[str],
    source_code: str,
) -> Any:
    from torch._inductor import async_compile, codecache

    pending = load(argtypes, source_code)
    if pending is None:
        return own()
    async_compile.kernel_code_log.info("CPP+Bindings Kernel:\n%s", source_code)

    def finish(timeout: float | None = None) -> Any:
        kernel = pending(timeout) or own()
        return kernel.result() if isinstance(kernel, codecache.CodeCacheFuture) else kernel

    if async_compile.get_compile_threads() <= 1:
        return finish()  # as Inductor then waits for nothing
    future = codecache.CodeCacheFuture()
    future.result = finish
    return future


def _define(
    expect: Callable[[str, Sequence[str], str], None],
    own: Callable[[], Any],
    _: object,
    kernel_name: str,
    kernel_body: str,
    *args: object,
    **kwargs: object,
) -> Any:
    import ast

    call = re.fullmatch(
        r"\s*async_compile\.cpp_pybinding\((\[.*?\]), r?'''(.*)'''\)\s*", kernel_body, re.DOTALL
    )
    if call:
        expect(kernel_name, ast.literal_eval(call[1]), call[2])
    return own()


def _precompile_header(own: Callable[[], str], *args: object, **options: object) -> str | None:
    """The daemon precompiles what sources start with. Ahead-of-time builds stay Inductor's."""
    return own() if options.get("aot_mode") or kernel_command() is None else None


def _build(build: Callable[[Path, Command, Path], bool], own: Callable[[], None], job: Any) -> None:
    source = Path(job._sources_args)
    command = _command_of(job)
    is_plain = not (job._aot_mode or job._precompiling or job._preprocessing)
    is_ours = is_plain and source.suffix == ".cpp" and source.is_file()
    if not (is_ours and command and build(source, command, Path(job.get_target_file_path()))):
        own()


def _check_build(
    probe: Callable[[str, Command], bool | None], own: Callable[[], bool], isa: Any, code: str
) -> bool:
    from torch._inductor import exc

    command = _probe_command(isa)
    try:
        works = probe(code, command) if command else None
    except exc.CppCompileError:
        return False
    return own() if works is None else works


# C++ builds


def _command_of(builder: Any) -> Command | None:
    """None unless the line starts with a compiler of one word and a single source."""
    compiler, source, *flags = shlex.split(builder.get_command_line())
    if source != builder._sources_args or "-o" not in flags:
        return None
    output = flags.index("-o")
    return (compiler, *flags[:output], *flags[output + 2 :])


def _command_for(options: Any) -> Command | None:
    from torch._inductor import cpp_builder

    return _command_of(cpp_builder.CppBuilder(name="o", sources="i", BuildOption=options))


def _probe_command(isa: Any) -> Command | None:
    from torch._inductor import cpp_builder

    return _command_for(cpp_builder.CppTorchOptions(vec_isa=isa, warning_all=False))


def _slow_probes() -> list[tuple[str, Command]]:
    """Those with ATen's headers, which Inductor has yet to run, and would run one by one."""
    from torch._inductor import config, cpu_vec_isa, exc

    if config.cpp.vec_isa_ok is not None or cpu_vec_isa.valid_vec_isa_list.cache_info().currsize:
        return []
    features = set(cpu_vec_isa.x86_isa_checker())
    sets = [isa for isa in cpu_vec_isa.supported_vec_isa_list if set(str(isa).split()) <= features]
    try:
        return [(isa._avx_code, command) for isa in sets if (command := _probe_command(isa))]
    except exc.InvalidCxxCompiler:  # which a graph without kernels does not need
        return []


def kernel_command() -> Command | None:
    """How Inductor would build a CPU kernel now. None if it must have the files for itself."""
    from torch._inductor import codecache, cpp_builder, cpu_vec_isa

    frozen = sys.modules.get("torch.compiler._runtime_cache")
    if frozen and (frozen.capturing() or frozen.has_frozen_cpp_kernels()):
        return None
    flags = codecache.CppPythonBindingsCodeCache.cpp_compile_command_flags
    return _command_for(
        cpp_builder.CppTorchDeviceOptions(
            **flags, device_type="cpu", vec_isa=cpu_vec_isa.pick_vec_isa()
        )
    )


def tensor_data_function() -> int:
    return int(torch._C._dynamo.guards._torchinductor_pyobject_tensor_data_ptr)


def write_file(path: Path, contents: bytes) -> None:
    from torch._inductor import codecache

    codecache.write_atomic(str(path), contents, make_dirs=True)


def compile_error(command: list[str], output: str) -> Exception:
    from torch._inductor import exc

    error: Exception = exc.CppCompileError(command, output)
    return error


# Triton's workers


def source_key() -> bytes:
    from torch._inductor import codecache

    return bytes(codecache.torch_key())


@functools.cache
def toolchain() -> str:
    """Names the code of PyTorch and Triton, wherever it is installed."""
    from torch._inductor.runtime import triton_compat

    triton_key = hashlib.sha256(triton_compat.triton_key().encode()).hexdigest()
    return f"torch {torch.__version__} {source_key().hex()}\ntriton {triton_key}"


def is_readiness_check(call: "functools.partial[Any]") -> bool:
    from torch._inductor import async_compile

    return call.func is async_compile.AsyncCompile._get_ready


def choose_assembler() -> None:
    """Inductor sets this variable once in each process, but a worker has its client's."""
    from torch._inductor.runtime import compile_tasks

    compile_tasks._set_triton_ptxas_path()


def describe_call(call: "functools.partial[Any]") -> tuple[str, str | None]:
    """A label for a call to the pool and, for a Triton kernel, a text that ranks agree on."""
    from torch._inductor.runtime import compile_tasks

    if call.func is not compile_tasks._worker_compile_triton:
        return getattr(call.func, "__name__", "a Python call"), None
    load_kernel, _, config = call.args
    name, source = load_kernel.args
    source = re.sub(r"(DeviceProperties\(type='\w+', index=)\d+", r"\g<1>0", source)
    return name, f"{source}\n# {config}\n"


def worker_error(traceback: str) -> Exception:
    from torch._inductor.compile_worker import subproc_pool

    error: Exception = subproc_pool.SubprocException(traceback)
    return error


def prepare_worker(key: bytes) -> None:
    """Does once, before any fork, what each of Inductor's workers does. Touches no GPU."""
    from torch._inductor import async_compile, codecache  # noqa: F401
    from torch._inductor.compile_worker import utils
    from torch._inductor.runtime import triton_compat, triton_helpers, triton_heuristics  # noqa: F401

    codecache.torch_key.set(key)
    triton_compat.triton_key()
    utils._IN_TOPLEVEL_PROCESS = False  # so that no kernel's module is kept for the next job
    triton_helpers.set_driver_to_gpu = lambda: None  # each kernel names its target


# The backend: AOTAutograd


def compile_with_inductor(
    module: Any, inputs: Sequence[Any], mode: str | None
) -> Callable[..., Any]:
    compiled: Callable[..., Any] = torch._TorchCompileInductorWrapper(mode, None, None)(
        module, inputs
    )
    return compiled


def _replaced_in_thread(owner: object, name: str, replacement: Callable[..., object]) -> Any:
    """A context manager. Other threads may be running Inductor, and keep the original."""
    from unittest import mock

    original, thread = getattr(owner, name), threading.get_ident()

    @functools.wraps(original)
    def call(*args: object) -> object:
        return (replacement if threading.get_ident() == thread else original)(*args)

    return mock.patch.object(owner, name, call)


def _add_to_key(tag: str | None, key: Any, module: Any, inputs: Sequence[Any], *_: object) -> None:
    """Stands in for Inductor's part of AOTAutograd's key, which imports all of Inductor and reads
    all of PyTorch and Triton, to cover settings that only steer Inductor's code."""
    key.gm, key.example_inputs = module, inputs
    key.tags = tag, torch.compiler.config.cache_key_tag
    key.default_dtype = torch.get_default_dtype()
    key.autocast = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    key.quantized_activations = torch._inductor.config.post_grad_fusion_options


def _patches(cache_tag: str | None) -> Iterator[Any]:
    from torch._decomp import decompositions
    from torch._functorch import config
    from torch._functorch._aot_autograd import autograd_cache
    from torch._inductor.codecache import FxGraphHashDetails

    yield config.patch(bundled_autograd_cache=True, force_non_lazy_backward_lowering=True)
    yield torch.fx.traceback.preserve_node_meta()
    yield _replaced_in_thread(
        FxGraphHashDetails, "__init__", functools.partial(_add_to_key, cache_tag)
    )
    yield _replaced_in_thread(autograd_cache, "has_triton_package", lambda: False)
    if torch.is_grad_enabled():  # oneDNN's LSTM saves nothing when a forward graph calls it
        yield _replaced_in_thread(
            decompositions,
            "select_one_layer_lstm_function",
            lambda *_: decompositions.one_layer_lstm,
        )


def compile_with_autograd(
    module: Any,
    inputs: Sequence[Any],
    compile_graph: Callable[[str, Any, Sequence[Any]], Any],
    partition_graph: Callable[..., Any],
    decompositions: dict[Any, Callable[..., Any]],
    cache_tag: str | None,
) -> Callable[..., Any]:
    """`compile_graph` gets "inference", or "forward" and at once "backward"."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.eval_frame import innermost_fn
    from torch._functorch.aot_autograd import SerializableAOTDispatchCompiler

    def compiler(name: str) -> Any:
        bound = functools.partial(compile_graph, name)
        return SerializableAOTDispatchCompiler(output_code_base(), bound) if cache_tag else bound

    with contextlib.ExitStack() as stack:
        for patch in _patches(cache_tag):
            stack.enter_context(patch)
        compiled: Callable[..., Any] = aot_autograd(
            inference_compiler=compiler("inference"),
            fw_compiler=compiler("forward"),
            bw_compiler=compiler("backward"),
            partition_fn=partition_graph,
            decompositions=decompositions,
            keep_inference_input_mutations=True,
        )(module, inputs)
    return innermost_fn(compiled)  # type: ignore[no-any-return]  # Dynamo wraps it again


def refuses_aliasing(error: Exception) -> bool:
    """Whether AOTAutograd gave up on changed inputs that overlap but are no views of one tensor."""
    return str(error).startswith("aot_autograd() does not yet handle")


def donate_no_buffers() -> None:
    """Or `retain_graph` is refused, in case the backward graph writes over what was saved."""
    if donated := torch._guards.TracingContext.get().fw_metadata.bw_donated_idxs:
        donated.clear()


def partition(joint: Any, inputs: Any, **settings: Any) -> Any:
    """Saves what eager would, and recomputes only what is checkpointed."""
    from torch._functorch import partitioners

    return partitioners.default_partition(joint, inputs, **settings)


def rng_wrappers() -> tuple[Any, Any]:
    """What `partition` puts round a checkpointed random op, in the forward and backward graphs."""
    from torch._prims import rng_prims

    return rng_prims.run_and_save_rng_state, rng_prims.run_with_rng_state


def is_tangent(node: Any) -> bool:
    from torch._functorch import partitioners

    return bool(partitioners._is_tangent(node))


def output_code_base() -> Any:
    from torch._inductor.output_code import OutputCode

    return OutputCode


def start_output_code(code: Any) -> None:
    code._boxed_call = True
    code._time_taken_ns = 0


def cache_bypass(reason: str) -> Exception:
    from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache

    error: Exception = BypassAOTAutogradCache(reason)
    return error


# The backend: ops and tensors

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
