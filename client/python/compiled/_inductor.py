"""The drop-in's uses of Inductor's private names.

Importing this module imports nothing of Inductor's, which takes seconds.
"""

import functools
import hashlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from compiled import _torch
from compiled._imports import after_import

Command = tuple[str, ...]  # a compiler and its flags, without the source or the output

# Waits for at most some seconds, and gives None if Inductor must build the kernel itself.
PendingKernel = Callable[[float | None], Callable[..., None] | None]


# Hooks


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
        if not _torch.caches_are_disabled():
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


def may_share_triton_kernels() -> bool:
    """Not once `torch.compiler.precompile` carries Triton's cache, since it refuses a manager."""
    is_carried = "torch.compiler._triton_runtime_cache" in sys.modules
    return not is_carried and not _torch.caches_are_disabled()


def worker_variables() -> dict[str, str]:
    """The environment that Inductor would start a worker with."""
    from torch._inductor import utils

    own = {"TORCH_WARM_POOL": "0", "LD_LIBRARY_PATH": utils.get_ld_library_path()}
    return {**utils.python_subprocess_env(), **own}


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


def may_need_gpu(call: "functools.partial[Any]") -> bool:
    """Of Inductor's own calls, only a Triton kernel's is known to compile without one."""
    from torch._inductor.runtime import compile_tasks

    is_inductors = (getattr(call.func, "__module__", None) or "").startswith("torch._inductor.")
    return is_inductors and call.func is not compile_tasks._worker_compile_triton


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
