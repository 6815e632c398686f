"""Holds the compiler against eager PyTorch. Many cases share one graph, since a build is slow."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable
from pathlib import Path

import op_table
import torch
from runner import DTYPES, Failure, compile_document
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CASES_PER_GRAPH = 150


# With AMX, `native` would leave bf16 products to the host.
BEST_TARGET = "avx512_bf16" if "amx_bf16" in Path("/proc/cpuinfo").read_text() else "native"


@functools.cache
def targets():
    """The instruction sets to test: this CPU's best and, where it has both, the narrower one."""
    has_both = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return [BEST_TARGET, "avx2"] if has_both else [BEST_TARGET]


@dataclasses.dataclass
class Case:
    name: str
    function: Callable
    inputs: list

    # One op must be within assert_close's defaults. Longer graphs may also be within twice eager's
    # own error against float64.
    one_op: bool = False
    rounds_as_eager: bool = False  # so being nearer than eager to float64 is no excuse
    checks_values: bool = True
    checks_strides: bool = True
    symbolic: bool = False  # each size above 1 of a contiguous input is a symbol
    frozen: int = 0  # a bit for each input, which is frozen unless its memory is written
    leaves: tuple = ()  # positions of the inputs whose gradients are checked; by default all


def twin_of(tensors, dtype=None):
    """Copies with the same strides and aliasing. With `dtype`, floating ones are converted."""
    storages, copies = {}, []
    for tensor in tensors:
        flat = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
        wanted = dtype if dtype and tensor.is_floating_point() else tensor.dtype
        flat = storages.setdefault((flat.data_ptr(), flat.numel()), flat.to(wanted, copy=True))
        layout = (tensor.storage_offset(), tensor.shape, tensor.stride())
        copies.append(torch.empty(0, dtype=wanted).set_(flat.untyped_storage(), *layout))
    return copies


def type_text(value, symbolic=False):
    if isinstance(value, tuple | list):
        return f"({', '.join(map(type_text, value))})"
    if not isinstance(value, torch.Tensor):
        return "None" if value is None else type(value).__name__
    name = DTYPES[value.dtype][0]
    if symbolic and value.is_contiguous():
        return f"{name}[{', '.join(f's{n}' if n > 1 else str(n) for n in value.shape)}]"
    return f"{name}{list(value.shape)}{list(value.stride()) if value.ndim else ''}"


class Recorder(TorchDispatchMode):
    """Writes the ops that eager runs as the nodes of a graph document."""

    def __init__(self, prefix, symbolic):
        super().__init__()
        self.prefix, self.symbolic = prefix, symbolic
        self.placeholders, self.calls, self.inputs = [], [], []
        self.names = {}
        self.alive = []
        self.written = set()  # the addresses of storages

    def add(self, nodes, value, **fields):
        name = f"{self.prefix}_{len(self.placeholders) + len(self.calls)}"
        nodes.append({"name": name, **fields})
        self.names[id(value)] = name
        self.alive.append(value)
        return name

    def add_input(self, tensor):
        fields = {"op": "placeholder", "type": type_text(tensor, self.symbolic)}
        for earlier, node in zip(self.inputs, self.placeholders, strict=True):
            if tensor.numel() and torch._C._is_alias_of(earlier, tensor):
                offset = tensor.storage_offset() - earlier.storage_offset()
                fields |= {"alias_of": node["name"], "alias_offset": offset}
                break
        self.inputs.append(tensor)
        self.add(self.placeholders, tensor, **fields)

    def argument(self, value):
        if isinstance(value, torch.Tensor):
            if id(value) not in self.names:
                self.add_input(value)
            return {"node": self.names[id(value)]}
        if isinstance(value, tuple | list):
            return [self.argument(item) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        kinds = {torch.dtype: "dtype", torch.layout: "enum", torch.memory_format: "enum"}
        kind = "device" if isinstance(value, torch.device) else kinds.get(type(value))
        return {kind: str(value).removeprefix("torch.")} if kind else value

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        fields = {"op": "call_function", "target": str(op), "args": self.argument(args)}
        fields["kwargs"] = {key: self.argument(value) for key, value in kwargs.items()}
        result = op(*args, **kwargs)
        if op._schema.is_mutable:
            tensors = (x for x in tree_leaves(result) if isinstance(x, torch.Tensor))
            self.written |= {x.untyped_storage().data_ptr() for x in tensors}

        # Types are stated only where they must be, so that their inference is tested.
        several = isinstance(result, tuple | list)
        row = op_table.rows().get(str(op))
        is_unit_view = op.is_view and not several and 1 in result.shape  # never symbolic in PyTorch
        if several or not row or row["parameters"] is None or self.symbolic and is_unit_view:
            fields["type"] = type_text(result)
        name = self.add(self.calls, result, **fields)
        for index, item in enumerate(result if several else []):
            if item is not None:
                getitem = {"target": "operator.getitem", "args": [{"node": name}, index]}
                self.add(self.calls, item, op="call_function", **getitem)
        self.last_name = name
        return result

    def output(self, value):
        if isinstance(value, torch.Tensor) or value is None:
            return self.argument(value)
        return {"node": self.last_name}


class Trace:
    """A case after it has run in eager: its nodes, and what the compiled graph must give."""

    def __init__(self, case, prefix, joint):
        self.case, self.joint = case, joint
        self.recorder = Recorder(prefix, case.symbolic)
        self.after = twin_of(case.inputs)
        for tensor in self.after:
            self.recorder.add_input(tensor)
        with torch.inference_mode(), self.recorder:
            self.expected = tree_leaves(case.function(*self.after))
        self.freeze()
        self.inputs = twin_of(case.inputs) + self.recorder.inputs[len(case.inputs) :]
        self.outputs = [self.recorder.output(value) for value in self.expected]
        self.tangents = []
        if joint:
            self.differentiate()

    def freeze(self):
        memories = [tensor.untyped_storage().data_ptr() for tensor in self.after]
        varying = {memory for i, memory in enumerate(memories) if not self.case.frozen >> i & 1}
        for memory, placeholder in zip(memories, self.recorder.placeholders, strict=False):
            if memory not in varying | self.recorder.written:
                placeholder["frozen"] = True

    def gradients(self, dtype=None):
        leaves = twin_of(self.case.inputs, dtype)
        wanted = self.case.leaves or [i for i, x in enumerate(leaves) if x.is_floating_point()]
        for i in wanted:
            leaves[i].requires_grad_()

        # Autograd keeps copies, so that a case may change a tensor that the backward needs.
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            results = tree_leaves(self.case.function(*leaves))
        kept = [i for i, x in enumerate(results) if getattr(x, "requires_grad", False)]
        generator = torch.Generator().manual_seed(0)
        self.tangents = self.tangents or [
            torch.randn(results[i].shape, generator=generator).to(results[i].dtype) for i in kept
        ]
        roots = [results[i] for i in kept]
        tangents = [t.to(root.dtype) for t, root in zip(self.tangents, roots, strict=True)]
        found = torch.autograd.grad(roots, [leaves[i] for i in wanted], tangents, allow_unused=True)
        return kept, dict(zip(wanted, found, strict=True))

    def differentiate(self):
        kept, self.expected_gradients = self.gradients()
        self.expected = [self.expected[i] for i in kept]
        self.outputs = [self.outputs[i] for i in kept]
        for i in range(len(self.case.inputs)):
            if i not in self.expected_gradients:
                self.detach(self.recorder.placeholders[i])

    def detach(self, placeholder):
        """Puts a detach between an input and its users."""
        name, placeholder["name"] = placeholder["name"], placeholder["name"] + "_attached"
        call = {"name": name, "op": "call_function", "target": "aten.detach.default"}
        self.recorder.calls.insert(0, call | {"args": [{"node": placeholder["name"]}]})

    def check_values(self, actual, expected, exact):
        if self.case.rounds_as_eager and isinstance(expected, torch.Tensor):
            rtol, atol = tolerances(expected.dtype)
            rtol *= 4 if self.joint else 1  # a gradient takes several ops, and each rounds
            torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
        else:
            assert_matches_eager(actual, expected, exact, self.case.one_op and not self.joint)

    def exact_output(self, index):
        with torch.inference_mode():
            inputs = twin_of(self.case.inputs, torch.float64)
            results = tree_leaves(self.case.function(*inputs))
        return (results + inputs)[index].double()

    def check(self, outputs, gradients):
        if self.joint:
            return self.check_gradients(gradients)
        for index, (actual, expected) in enumerate(zip(outputs, self.expected, strict=True)):
            if self.case.checks_values:
                self.check_values(actual, expected, functools.partial(self.exact_output, index))
            if isinstance(expected, torch.Tensor):
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
                if self.case.checks_strides:
                    assert layout(actual) == layout(expected), (actual.stride(), expected.stride())
        for index, expected in enumerate(self.after):
            exact = functools.partial(self.exact_output, len(outputs) + index)
            self.check_values(self.inputs[index], expected, exact)
        if self.case.checks_strides:
            ours = aliasing(self.inputs[: len(self.after)] + outputs)
            assert ours == aliasing(self.after + self.expected), "the aliasing differs"

    def check_gradients(self, gradients):
        for i, expected in self.expected_gradients.items():
            zeros = torch.zeros_like(self.inputs[i])
            actual = zeros if gradients[i] is None else gradients[i]
            expected = zeros if expected is None else expected
            self.check_values(actual, expected, lambda i=i: self.gradients(torch.float64)[1][i])


def assert_matches_eager(actual, expected, exact, one_op=False):
    """`exact` gives the result of a run in float64, and is called only if that is needed."""
    try:
        torch.testing.assert_close(actual, expected, equal_nan=True)
    except AssertionError:
        comparable = isinstance(expected, torch.Tensor) and expected.is_floating_point()
        if not comparable or actual.dtype != expected.dtype or actual.shape != expected.shape:
            raise
        truth = exact()
        ours, eagers = ((x.double() - truth).abs() for x in (actual, expected))
        finite = eagers.isfinite()
        torch.testing.assert_close(actual[~finite], expected[~finite], equal_nan=True)
        worst = eagers[finite].max()
        allowed = eagers if one_op else 2 * worst
        close = torch.isclose(actual, truth.to(actual.dtype), *tolerances(actual.dtype))
        if not (close | (ours <= allowed) | ~finite).all():
            raise


def tolerances(dtype):
    return torch.testing._comparison.default_tolerances(dtype)


def layout(tensor):
    """The strides that mean something."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for size, stride in pairs if size > 1 and tensor.numel() > 0]


def aliasing(values):
    """For each tensor with elements, the first that shares its storage."""
    tensors = [x for x in values if isinstance(x, torch.Tensor) and x.numel() > 0]
    addresses = [x.untyped_storage().data_ptr() for x in tensors]
    return [addresses.index(address) for address in addresses]


def document_of(traces):
    output = {"name": "output", "op": "output", "args": [x for t in traces for x in t.outputs]}
    placeholders = [node for t in traces for node in t.recorder.placeholders]
    calls = [node for t in traces for node in t.recorder.calls]
    return {"version": 1, "nodes": [*placeholders, *calls, output]}


def _run_first(program, traces):
    """So that the run which is checked uses kept results."""
    inputs = []
    for trace in traces:
        triples = zip(trace.inputs, twin_of(trace.inputs), trace.recorder.placeholders, strict=True)
        inputs += [x if node.get("frozen") else twin for x, twin, node in triples]
    program(*inputs)


def _run_together(traces, options, host_ops):
    program = compile_document(document_of(traces), *options)
    for trace in traces:
        trace.inputs[: len(trace.case.inputs)] = twin_of(trace.case.inputs)
    if any(trace.case.frozen for trace in traces):
        _run_first(program, traces)
    inputs = [x for t in traces for x in t.inputs] + [x for t in traces for x in t.tangents]
    results = iter(program(*inputs))
    host_ops += program.host_ops
    outputs = [[next(results) for _ in t.outputs] for t in traces]
    gradients = [[next(results) for _ in t.inputs if t.joint] for t in traces]
    faults = []
    for trace, own_outputs, own_gradients in zip(traces, outputs, gradients, strict=True):
        try:
            trace.check(own_outputs, own_gradients)
        except AssertionError as error:
            faults.append(f"{trace.case.name}: {' '.join(str(error).split())}")
    return faults


def _faults(traces, options, host_ops):
    """If the whole graph fails, sets apart the case that the error names, or else bisects."""
    try:
        return _run_together(traces, options, host_ops) if traces else []
    except Failure as failure:
        if len(traces) == 1:
            return [f"{traces[0].case.name}: {failure}"]
        named = re.search(r"\b(case\d+)_\d+", str(failure))
        blamed = [t for t in traces if named and t.recorder.prefix == named[1]]
        if blamed:
            rest = [t for t in traces if t is not blamed[0]]
            return [f"{blamed[0].case.name}: {failure}", *_faults(rest, options, host_ops)]
    half = len(traces) // 2
    return _faults(traces[:half], options, host_ops) + _faults(traces[half:], options, host_ops)


def check(cases, target=BEST_TARGET, joint=False):
    """Fails unless every case matches eager. Returns the ops that went to the host's callback."""
    options = ["--target", target, *(["--joint"] if joint else [])]
    faults, host_ops = [], []
    for start in range(0, len(cases), CASES_PER_GRAPH):
        batch = cases[start : start + CASES_PER_GRAPH]
        traces = [Trace(case, f"case{i}", joint) for i, case in enumerate(batch)]
        faults += _faults(traces, options, host_ops)
    assert not faults, f"{len(faults)} of {len(cases)} cases differ:\n" + "\n".join(faults)
    return host_ops


def compile_function(function, *inputs, types=(), target=BEST_TARGET):
    """The program of what `function` does to these inputs, whose types may be stated otherwise."""
    trace = Trace(Case("", function, list(inputs)), "node", joint=False)
    for placeholder, stated in zip(trace.recorder.placeholders, types, strict=False):
        placeholder["type"] = stated
    return compile_document(document_of([trace]), "--target", target)
