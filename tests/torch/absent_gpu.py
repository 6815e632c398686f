"""Has Inductor generate and compile real Triton kernels for an H100 that is not there."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from torch._dynamo import device_interface
from torch._inductor import async_compile, graph
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from triton.backends.compiler import GPUTarget

TARGET = GPUTarget("cuda", 90, 32)
PROPERTIES = SimpleNamespace(
    name="H100",
    major=9,
    minor=0,
    multi_processor_count=132,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    warp_size=32,
    total_memory=80 << 30,
    L2_cache_size=50 << 20,
    shared_memory_per_block_optin=227 << 10,
)


@contextlib.contextmanager
def _pretending():
    cuda = device_interface.CudaInterface
    answers = [
        (torch.cuda, "get_device_properties", PROPERTIES),
        (torch.cuda, "get_device_capability", (9, 0)),
        (torch.cuda, "current_device", 0),
        (cuda, "get_device_properties", PROPERTIES),
        (cuda.Worker, "get_device_properties", PROPERTIES),
        (cuda, "get_compute_capability", 90),
        (torch._inductor.scheduler, "has_triton", True),
        (async_compile.AsyncCompile, "use_process_pool", True),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, answer in answers:
            stack.enter_context(mock.patch.object(owner, name, return_value=answer))
        driver = SimpleNamespace(get_current_target=lambda: TARGET)
        stack.enter_context(mock.patch.object(triton.runtime.driver, "_active", driver))
        yield


def generate(function, *inputs):
    """The name and source of each kernel for the function, were its CPU inputs on GPU 0."""
    module = make_fx(function, select_decomp_table(), tracing_mode="fake")(*inputs)
    gpu = torch.device("cuda", 0)
    for node in module.graph.nodes:
        node.meta.clear()
        if "device" in node.kwargs:
            node.update_kwarg("device", gpu)
    module.recompile()

    mode = FakeTensorMode(shape_env=ShapeEnv())
    with _pretending(), V.set_fake_mode(mode), torch.no_grad():
        with mode:
            fakes = [
                torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=gpu) for x in inputs
            ]
            FakeTensorProp(module, mode).propagate_dont_convert_inputs(*fakes)
        lowering = graph.GraphLowering(module, fakes, shape_env=mode.shape_env, is_inference=True)
        debug = torch._inductor.debug.DebugContext()
        with (
            V.set_graph_handler(lowering),
            V.set_extern_kernel_nodes([]),
            V.set_debug_handler(debug),
        ):
            lowering.run(*fakes)
            with mock.patch.object(async_compile.AsyncCompile, "triton") as submit:
                lowering.codegen()
    return [call.args for call in submit.call_args_list]


def compile_on_rank(kernels, rank):
    """What a generated wrapper does, short of loading the cubins into a GPU."""
    compiler = async_compile.AsyncCompile()
    with (
        mock.patch.object(CachingAutotuner, "_make_launchers"),
        mock.patch.object(CachingAutotuner, "_dynamic_scale_rblock"),
        mock.patch("torch._inductor.runtime.triton_helpers.set_driver_to_gpu"),
    ):
        scope = {
            name: compiler.triton(name, source.replace("index=0", f"index={rank}"))
            for name, source in kernels
        }
        compiler.wait(scope)
    return scope
