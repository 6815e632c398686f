"""The backend's uses of the private names of Dynamo and AOTAutograd."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch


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
