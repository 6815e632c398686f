"""Runs a function in eager PyTorch and through the backend, and compares all that it did."""

import compiled
import torch
from cases import twin_of
from torch.utils._pytree import tree_leaves


def compile_strictly(function, *, dynamic=None, fullgraph=True, **options):
    return torch.compile(
        function,
        backend="compiled",
        dynamic=dynamic,
        fullgraph=fullgraph,
        options={"strict": True, **options},
    )


def graphs_compiled():
    """For how many graphs the daemon holds code."""
    kinds = compiled.status()["cache"]["kinds"]
    return sum(each["entries"] for each in kinds if each["kind"] == "graph-code")


def backpropagate(outputs):
    generator = torch.Generator().manual_seed(1)
    roots = [each for each in outputs if isinstance(each, torch.Tensor) and each.requires_grad]
    tangents = [torch.randn(each.shape, generator=generator).to(each.dtype) for each in roots]
    torch.autograd.backward(roots, tangents)


def _observe(function, inputs):
    copies = twin_of([each.detach() for each in inputs])
    for copy, original in zip(copies, inputs, strict=True):
        copy.requires_grad_(original.requires_grad)
    torch.manual_seed(0)
    outputs = tree_leaves(function(*copies))
    backpropagate(outputs)
    tensors = [each for each in outputs + copies if isinstance(each, torch.Tensor)]
    storages = [each.untyped_storage().data_ptr() for each in tensors if each.numel()]
    return (
        {"outputs": outputs, "inputs": copies, "gradients": [each.grad for each in copies]},
        [(each.stride(), each.storage_offset()) for each in tensors if each.numel() > 1],
        [storages.index(each) for each in storages],
    )


def check(function, *inputs, run=None, **tolerances):
    """Outputs, changed inputs, gradients, strides and aliasing must all be eager's."""
    values, *layout = _observe(run or compile_strictly(function), inputs)
    expected_values, *expected_layout = _observe(function, inputs)
    torch.testing.assert_close(values, expected_values, **tolerances)
    assert layout == expected_layout
