"""The layout of packed int4 weights, which depends on the vectors that PyTorch computes with."""

import functools

import torch
from torch.fx import Graph

from compiled import _torch

PRODUCT = torch.ops.aten._weight_int4pack_mm_for_cpu.default

capability = torch.backends.cpu.get_cpu_capability

_COLUMNS, _DEPTH = 64, 32


@functools.cache
def block() -> int | None:
    """The columns in a block, if PyTorch's own product reads one of the layouts that kernels do."""
    made = {"dtype": torch.float32, "device": "cpu"}
    packed = (torch.arange(_COLUMNS * _DEPTH // 2, device="cpu") * 37 % 251).to(torch.uint8)
    levels = torch.ops.aten._weight_int4pack_mm_for_cpu(
        torch.eye(_DEPTH, **made),
        packed.view(_COLUMNS, -1),
        _DEPTH,
        torch.tensor([1, 8], **made).repeat(1, _COLUMNS, 1),
    )
    for columns in (32, 64):
        blocks = packed.view(-1, _DEPTH, columns // 2)
        if levels.equal(
            torch.cat([blocks & 15, blocks >> 4], 2).transpose(0, 1).flatten(1).float()
        ):
            return columns
    return None


def describe_layout(graph: Graph) -> dict[str, int]:
    """The fields of the graph's document."""
    return layout() if graph.find_nodes(op="call_function", target=PRODUCT) else {}


def layout() -> dict[str, int]:
    with _torch.outside_dispatch_modes():
        return {"int4_block": columns} if (columns := block()) else {}
