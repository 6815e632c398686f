"""The backend's uses of the private names of Dynamo and AOTAutograd."""

import contextlib
import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from compiled import _checks, _strides, _torch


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
    def call(*args: object, **kwargs: object) -> object:
        return (replacement if threading.get_ident() == thread else original)(*args, **kwargs)

    return mock.patch.object(owner, name, call)


def _add_to_key(tag: str | None, key: Any, module: Any, inputs: Sequence[Any], *_: object) -> None:
    """Stands in for Inductor's part of AOTAutograd's key, which imports all of Inductor and reads
    all of PyTorch and Triton, to cover settings that only steer Inductor's code."""
    key.gm, key.example_inputs = module, inputs
    key.tags = tag, torch.compiler.config.cache_key_tag


def settings() -> list[object]:
    """What ops and AOTAutograd read while they are traced, besides `torch._functorch.config`."""
    from torch.backends import opt_einsum
    from torch.fx.experimental import _config

    getters = (
        "_get_deterministic_fill_uninitialized_memory",
        "_get_flash_sdp_enabled",
        "_get_math_sdp_allow_fp16_bf16_reduction",
        "_get_math_sdp_enabled",
        "_get_mkldnn_enabled",
        "_get_nnpack_enabled",
        "_get_sdp_priority_order",
        "_is_view_replay_enabled",
        "get_default_dtype",
        "is_autocast_cache_enabled",
        "is_inference_mode_enabled",
    )
    return [
        [getattr(torch._C, name)() for name in getters],
        (torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")),
        (torch.get_default_device(), torch.get_deterministic_debug_mode()),
        (torch.backends.cpu.get_cpu_capability(), torch.get_num_threads() > 1),
        (opt_einsum.is_available(), opt_einsum.enabled, opt_einsum.strategy),
        _config.save_config_portable(),
        torch._inductor.config.post_grad_fusion_options,
    ]


def watch_lost_guards(module: Any) -> Callable[[], list[str]]:
    """The function lists the guards so far that AOTAutograd's cache would not keep: it keeps those
    that name only integer inputs."""
    shapes = torch._guards.TracingContext.get().fake_mode.shape_env
    values = (node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder"))
    kept = {each.node._expr for each in values if isinstance(each, torch.SymInt)}
    return lambda: [str(each.expr) for each in shapes.guards if each.expr.free_symbols - kept]


def facts_of_inputs(module: Any) -> list[object]:
    """What tracing may read of them, and AOTAutograd's key lacks."""
    shapes = torch._guards.TracingContext.get().fake_mode.shape_env
    values = (node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder"))
    tensors = (each for each in values if isinstance(each, torch.Tensor))
    places = [(x.is_leaf, x._is_view(), _torch.flaw_of(x) or x.storage_offset()) for x in tensors]
    return [places, shapes.settings, shapes.var_to_range, shapes.replacements]


def is_transformed() -> bool:
    """Whether ops now pass through a transform such as `vmap`."""
    return torch._C._functorch.peek_interpreter_stack() is not None


def has_dispatch_mode() -> bool:
    return bool(torch._C._len_torch_dispatch_stack())


def is_intercepted() -> bool:
    """Whether ops now pass through a transform, or a mode of the program's."""
    from torch.utils._device import DeviceContext

    modes = torch.overrides._get_current_function_mode_stack()
    has_mode = has_dispatch_mode() or any(type(mode) is not DeviceContext for mode in modes)
    return has_mode or is_transformed()


def name_of_function() -> str:
    """Of the one that Dynamo has traced, past any wrappers that pass on all their arguments."""
    codes = torch._guards.TracingContext.get_traced_code()
    if not codes:
        return "torch.compile"
    variadic = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    code = next((each for each in codes if each.co_flags & variadic != variadic), codes[0])
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    line = f":{code.co_firstlineno}" if name == "<lambda>" else ""
    return f"{os.path.basename(code.co_filename)}:{name}{line}"


_is_impure = torch.fx.Node.is_impure


def _is_impure_or_check(node: Any, *args: Any, **kwargs: Any) -> bool:
    return bool(_is_impure(node, *args, **kwargs)) or _checks.checks_values(node)


@contextlib.contextmanager
def _keeping_unused_ops(keeps: bool) -> Iterator[None]:
    """Dropping a random op would change what all later ones draw, and others may have to fail."""
    is_impure = _is_impure_or_check if keeps else _is_impure
    with (
        torch._inductor.config.patch(fallback_random=keeps),
        _replaced_in_thread(torch.fx.Node, "is_impure", is_impure),
    ):
        yield


def _recurrent_patches() -> Iterator[Any]:
    from torch._decomp import decompositions

    from compiled import _recurrent

    own_choice, trains = decompositions.select_one_layer_lstm_function, torch.is_grad_enabled()

    def choose(*arguments: Any) -> Any:
        if not is_transformed() and _recurrent.suits(*arguments):
            return _recurrent.layer
        # oneDNN's LSTM saves nothing when a forward graph calls it.
        return decompositions.one_layer_lstm if trains else own_choice(*arguments)

    yield _replaced_in_thread(decompositions, "select_one_layer_lstm_function", choose)
    layers = functools.partial(_recurrent.with_dropout, decompositions._rnn_helper)
    yield _replaced_in_thread(decompositions, "_rnn_helper", layers)


def _patches(cache_tag: str | None) -> Iterator[Any]:
    from torch._functorch import config
    from torch._functorch._aot_autograd import autograd_cache
    from torch._inductor.codecache import FxGraphHashDetails
    from torch._subclasses.fake_tensor import FakeTensorMode

    yield config.patch(bundled_autograd_cache=True, force_non_lazy_backward_lowering=True)
    if config.backward_pass_autocast == "same_as_forward":
        yield config.patch(backward_pass_autocast="off")  # programs leave autocast before backward
    if not cache_tag:
        yield config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False)
    yield _keeping_unused_ops(True)
    yield torch.fx.traceback.preserve_node_meta()
    yield _replaced_in_thread(
        FxGraphHashDetails, "__init__", functools.partial(_add_to_key, cache_tag)
    )
    yield _replaced_in_thread(autograd_cache, "has_triton_package", lambda: False)
    yield _replaced_in_thread(
        FakeTensorMode, "dispatch", functools.partial(_strides.dispatch, FakeTensorMode.dispatch)
    )
    yield from _recurrent_patches()


def compile_with_autograd(
    module: Any,
    inputs: Sequence[Any],
    compile_graph: Callable[[str, Any, Sequence[Any]], Any],
    partition_graph: Callable[..., Any],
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
            keep_inference_input_mutations=True,
        )(module, inputs)
    return innermost_fn(compiled)  # type: ignore[no-any-return]  # Dynamo wraps it again


def is_restart(error: Exception) -> bool:
    """Whether it asks Dynamo to trace again, as with a float's value in place of its symbol."""
    return isinstance(error, torch._dynamo.exc.RestartAnalysis)


def refuses_aliasing(error: Exception) -> bool:
    """Whether AOTAutograd gave up on changed inputs that overlap but are no views of one tensor."""
    return str(error).startswith("aot_autograd() does not yet handle")


def donate_no_buffers() -> None:
    """Or `retain_graph` is refused, in case the backward graph writes over what was saved."""
    if donated := torch._guards.TracingContext.get().fw_metadata.bw_donated_idxs:
        donated.clear()


def next_sequence_number() -> int:
    """That of the next node of autograd's that this thread makes."""
    return int(torch.autograd._get_sequence_nr())


def compiled_node(outputs: Sequence[Any], first: int) -> Any:
    """The node that runs these outputs' backward graph, or None. Those numbered before `first`
    belong to inputs."""
    for output in outputs:
        for tensor in (output, getattr(output, "_base", None)):
            node: Any = getattr(tensor, "grad_fn", None)
            if type(node).__name__ == "CompiledFunctionBackward" and node._sequence_nr() >= first:
                return node
    return None


def mirrors_graph(node: Any, inputs: int) -> bool:
    """Whether its inputs and outputs are just those of Dynamo's graph."""
    function = node._forward_cls
    return len(node.needs_input_grad) == inputs and not (
        function.maybe_subclass_metadata
        or function.metadata.num_intermediate_bases
        or function.metadata.num_mutated_inp_runtime_indices
    )


def replace_backward(node: Any, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the node, its gradients, and a function that does what it replaces."""
    node.replacement = replacement
    function = node._forward_cls
    if hasattr(function, "own_backward"):
        return

    def backward(node: Any, *given: Any) -> Any:
        run = functools.partial(node._forward_cls.own_backward, node, *given)
        gradients = given[0] if isinstance(given[0], list) else given
        return node.replacement(node, gradients, run) if hasattr(node, "replacement") else run()

    function.own_backward, function.backward = function.backward, torch.compiler.disable(backward)


def backward_graph(node: Any) -> Any:
    """What the backend made of it, or None if subclasses stand between the node and that."""
    from torch._dynamo.eval_frame import innermost_fn

    function = node._forward_cls
    return None if function.maybe_subclass_metadata else innermost_fn(function.compiled_bw)


def saved_values(node: Any) -> list[Any]:
    """The backward graph's arguments before its tangents."""
    others = (getattr(node, name, ()) for name in ("_tensors_no_vc_check", "opaque_objects"))
    return [*node.symints, *node.saved_tensors, *(each for group in others for each in group)]


def count_tokens(node: Any) -> int:
    """They order the backward graph's effects, and end its arguments and its results."""
    return int(node._forward_cls.metadata.num_backward_tokens)


def keeps_graph() -> bool:
    """Whether the backward call that is running has `retain_graph`."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def zeros_for(node: Any, position: int) -> torch.Tensor:
    expected = node._input_metadata[position]
    return torch.zeros(expected.shape, dtype=expected.dtype, device="cpu")


def _must_run_unused(node: Any) -> bool:
    is_forward = node.meta.get("partitioner_tag") == "is_forward"
    acts = _torch.is_random(node.target) or _checks.checks_values(node)
    return is_forward and acts and not node.users


def partition(joint: Any, inputs: Any, *, num_fwd_outputs: int, **settings: Any) -> Any:
    """Saves what eager would, and recomputes only what is checkpointed. Unused ops that must run
    are outputs meanwhile, so that only the forward graph gets them."""
    from torch._functorch import partitioners
    from torch.utils._pytree import tree_leaves

    kept = list(map(_checks.tensor_of, list(filter(_must_run_unused, joint.graph.nodes))))
    if kept:
        output = joint.graph.output_node()
        output.args = ([*kept, *tree_leaves(output.args)],)
        output.meta.pop("desc", None)
    with _keeping_unused_ops(False):
        forward, backward = partitioners.default_partition(
            joint, inputs, num_fwd_outputs=len(kept) + num_fwd_outputs, **settings
        )
    if kept:
        output = forward.graph.output_node()
        output.args = (output.args[0][len(kept) :],)
    return forward, backward


def rng_wrappers() -> tuple[Any, Any]:
    """What `partition` puts round a checkpointed random op, in the forward and backward graphs."""
    from torch._prims import rng_prims

    return rng_prims.run_and_save_rng_state, rng_prims.run_with_rng_state


def is_tangent(node: Any) -> bool:
    from torch._functorch import partitioners

    return bool(partitioners._is_tangent(node))


def is_gradient_sum(node: Any) -> bool:
    """Whether autograd itself adds two gradients of one tensor."""
    return bool(node.meta.get("is_gradient_acc")) and node.target is torch.ops.aten.add.Tensor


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
