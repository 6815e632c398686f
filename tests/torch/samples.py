"""Calls of single ATen ops, taken from what PyTorch's OpInfo samples dispatch.

A sample runs under inference mode, which shows composite ops whole, and with autograd, which shows
the ops that they are made of and their backward ops.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import random
import warnings

import op_table
import torch
from cases import Case, twin_of
from runner import DTYPES
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

MAX_ELEMENTS = 1000
REFUSALS = (RuntimeError, IndexError, TypeError, ValueError)
UNTAGGED = {  # as pointwise
    *("floor_divide", "hardswish", "log_sigmoid", "softshrink", "_prelu_kernel"),
    *(f"{name}_backward" for name in ("elu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh")),
    *(f"{name}_backward" for name in ("leaky_relu", "mish", "softplus", "softshrink")),
}
UNSET_RESULTS = ("empty", "resize")


def is_supported(value):
    if isinstance(value, torch.Tensor):
        plain = value.layout == torch.strided and value.is_cpu and not value._is_zerotensor()
        return plain and value.dtype in DTYPES and value.numel() <= MAX_ELEMENTS
    if isinstance(value, torch.dtype):
        return value in DTYPES
    return not isinstance(value, complex | torch.Generator)


def reads_storage(name):
    """Whether eager may look at the storage around a tensor, which a graph's input lacks."""
    return any(word in name for word in ("as_strided", "resize", "sym_storage_offset"))


def fills_storage(tensor):
    return tensor.storage_offset() == 0 and tensor.nbytes == tensor.untyped_storage().nbytes()


def describe(value):
    if isinstance(value, torch.Tensor):
        strides = "" if value.is_contiguous() else list(value.stride())
        return f"{DTYPES[value.dtype][0]}{list(value.shape)}{strides}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(describe, value))}]"
    return repr(value)


@dataclasses.dataclass
class Sample(Case):
    """A case that is one call, from which others can be made."""

    op: torch._ops.OpOverload | None = None
    arguments: dict | None = None  # by name, with the defaults

    def changed(self, /, **arguments):
        return case_of(self.op, *self.as_passed(**arguments))

    def as_passed(self, /, **arguments):
        """By position, where the schema allows it."""
        given = self.arguments | arguments
        keywords = [each.name for each in self.op._schema.arguments if each.kwarg_only]
        args = tuple(value for name, value in given.items() if name not in keywords)
        return args, {name: given[name] for name in keywords}


def default_of(parameter):
    """A schema gives a number for a type or a memory format."""
    kind, value = str(parameter.real_type), parameter.default_value
    if value is not None and "ScalarType" in kind:
        return torch.int64
    return torch.contiguous_format if value is not None and "MemoryFormat" in kind else value


def by_name(op, args, kwargs):
    parameters = op._schema.arguments
    given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
    return {each.name: given.get(each.name, default_of(each)) for each in parameters}


def case_of(op, args, kwargs):
    leaves, tree = tree_flatten((args, kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    for i in places:
        leaves[i] = twin_of([leaves[i].detach()])[0]
    tensors = [leaves[i] for i in places]
    others = [None if i in places else leaf for i, leaf in enumerate(leaves)]

    def call(*inputs):
        given = dict(zip(places, inputs, strict=True))
        values = [given.get(i, x) for i, x in enumerate(others)]
        if any(x.dtype != own.dtype for x, own in zip(inputs, tensors, strict=True)):
            values = [torch.float64 if x is tensors[0].dtype else x for x in values]
        args, kwargs = tree_unflatten(values, tree)
        return op(*args, **kwargs)

    words = [*map(describe, args), *(f"{key}={describe(value)}" for key, value in kwargs.items())]
    unset = any(word in str(op) for word in UNSET_RESULTS)
    case = Sample(f"{op}({', '.join(words)})", call, tensors, one_op=True, checks_values=not unset)
    # These chain products through a softmax or through gates, which magnify their error.
    chains = ("attention", "encoder_layer", "lstm", "gru.", "gru_", "rnn_")
    case.one_op = not any(word in str(op) for word in chains)
    case.op, case.arguments = op, by_name(op, *tree_unflatten(leaves, tree))
    return case


class Collector(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.cases = collections.defaultdict(dict)

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        wanted = str(op) in op_table.rows() and all(map(is_supported, leaves))
        # The shape of a graph's input cannot change.
        wanted = wanted and torch.Tag.inplace_view not in op.tags
        if wanted and reads_storage(str(op)):
            wanted = fills_storage(args[0])
        with torch.inference_mode(False):
            case = case_of(op, args, kwargs) if wanted else None
        result = op(*args, **kwargs)
        wanted = case and is_defined(case) and not is_declined(case)
        if wanted and all(map(is_supported, tree_leaves(result))):
            self.cases[str(op)].setdefault(case.name, case)
        return result


def run_sample(info, sample, collector):
    # With scores in the hundreds, either side's error is by chance several times the other's.
    if "scaled_dot_product" in info.name:
        sample.input.detach().div_(16)

    def call():
        return info.op(sample.input, *sample.args, **sample.kwargs)

    with contextlib.suppress(RuntimeError), collector:
        with torch.inference_mode():
            call()
        roots = [x for x in tree_leaves(call()) if getattr(x, "requires_grad", False)]
        torch.autograd.backward(roots, [torch.randn_like(root) for root in roots])


def is_relevant(info, names):
    own = {info.name.rsplit(".", 1)[-1], info.aten_name, info.name.replace(".", "_")}
    return bool(own & names) or info.name.startswith(("nn.functional.", "__"))


@functools.cache
def opinfo_cases(samples_per_op, dtypes_per_op):
    """Cases by target. Each OpInfo is tried in float32, if it has that, and in some other types."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db

        names = {target.split(".")[1] for target in op_table.rows()}
        collector = Collector()
        for info in op_db:
            if not is_relevant(info, names):
                continue
            rng = random.Random(info.full_name)  # so that a new op changes no other's samples
            others = [d for d in DTYPES if d in info.dtypes and d != torch.float32]
            dtypes = [torch.float32] * (torch.float32 in info.dtypes)
            for dtype in dtypes + rng.sample(others, min(dtypes_per_op - len(dtypes), len(others))):
                torch.manual_seed(0)
                trains = dtype.is_floating_point and info.supports_autograd
                samples = info.sample_inputs("cpu", dtype, requires_grad=trains)
                samples = list(itertools.islice(samples, 20 * samples_per_op))
                for sample in rng.sample(samples, min(samples_per_op, len(samples))):
                    run_sample(info, sample, collector)
    return {target: list(cases.values()) for target, cases in collector.cases.items()}


def is_checked(target):
    host = op_table.rows()[target]["host"]
    return host in (None, "matrix products", "convolution", "linear algebra", "sorting")


def pool(sweep):
    """Samples by target, of the ops whose results are checked."""
    found = opinfo_cases(samples_per_op=2 + sweep, dtypes_per_op=sweep)
    return {target: each for target, each in found.items() if is_checked(target)}


def is_defined(case):
    """Whether eager's result is fixed by the arguments."""
    negative_unsigned = case.name.startswith("aten.arange") and "-" in case.name
    random_mask = "dropout.default" in case.name and case.name.endswith("True)")
    if random_mask or case.arguments.get("dropout_p"):
        return False
    if case.name.startswith("aten.topk"):
        values = case.arguments["self"].sort(case.arguments["dim"]).values
        has_ties = values.ndim > 0 and (values.diff(dim=case.arguments["dim"]) == 0).any()
        return case.arguments["sorted"] and not has_ties
    return not (negative_unsigned and "uint8" in case.name)


def is_declined(case):
    """Whether it is a call that its row leaves to the host, which needs its type to be stated."""
    given, name = case.arguments, case.op.overloadpacket.__name__
    if name in ("linalg_norm", "linalg_matrix_norm"):
        count = given["self"].ndim if given["dim"] is None else len(given["dim"])
        return count == 2 and given["ord"] in (2, -2, "nuc")
    if name in ("embedding_bag", "_embedding_bag_forward_only"):
        return given["include_last_offset"]
    if name == "instance_norm":
        return given["use_input_stats"] and given["running_mean"] is not None
    return name == "avg_pool3d" and not given["self"].is_floating_point()


def find_leaves(case):
    """Notes in the case which inputs autograd differentiates. False if there are none."""

    def differentiates(position):
        inputs = twin_of(case.inputs)
        try:
            inputs[position].requires_grad_()
            results = tree_leaves(case.function(*inputs))
            roots = [x for x in results if getattr(x, "requires_grad", False)]
            torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])
        except (RuntimeError, NotImplementedError):
            return False
        return inputs[position].grad is not None

    # Autograd is wrong for as_strided_scatter, as test_gradients.py shows.
    name = case.name.split(".")[1]
    if name.endswith("_") or name == "as_strided_scatter":
        return False
    case.leaves = tuple(filter(differentiates, range(len(case.inputs))))
    return bool(case.leaves)


def relaid(case, rng):
    """The case, with the dimensions of each input in some other order in memory."""

    def shuffled(x):
        order = rng.sample(range(x.ndim), x.ndim)
        if "flash_attention" in case.name:  # eager takes rows to be contiguous
            order.sort(key=lambda dim: dim == x.ndim - 1)
        return torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x)

    inputs = [shuffled(x) for x in case.inputs]
    name = f"{case.name} on {describe(inputs)}"
    return dataclasses.replace(case, name=name, inputs=inputs, checks_strides=is_pointwise(case))


def with_special_values(case, rng):
    """The case, with zeros, infinities and NaNs among the elements of its floating inputs."""

    def sprinkled(x):
        values = rng.choices([0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan], k=x.numel())
        kept = torch.tensor(rng.choices([True, False], k=x.numel())).view(x.shape).bool()
        return torch.where(kept, x, torch.tensor(values).view(x.shape).to(x.dtype))

    inputs = [sprinkled(x) if x.is_floating_point() else x for x in case.inputs]
    return dataclasses.replace(case, inputs=inputs)


def is_pointwise(sample):
    return torch.Tag.pointwise in sample.op.tags or sample.op.overloadpacket.__name__ in UNTAGGED


def runs(case):
    try:
        case.function(*twin_of(case.inputs))
    except REFUSALS:
        return False
    return True


def raises(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception:
        return True
    return False


def can_be_traced(function, args, kwargs):
    """Otherwise Dynamo raises the error, or leaves the call to eager, before any backend runs."""

    def trace():
        with FakeTensorMode(allow_non_fake_inputs=True) as mode, enable_python_dispatcher():
            fake_args, fake_kwargs = tree_map_only(torch.Tensor, mode.from_tensor, (args, kwargs))
            function(*fake_args, **fake_kwargs)

    return not raises(trace)
