"""The op table against PyTorch's schemas, and the manual against the table."""

import functools

import op_table
import torch
import torch._inductor.inductor_prims  # registers prims.fma
import torch.ao.quantization.fx._decomposed  # registers quantized_decomposed
from compiled import _recurrent  # noqa: F401 (registers compiled.lstm_steps)

# Core ATen's host ops are of these kinds only.
HOST_GROUPS = {
    "matrix products",
    "convolution",
    "pooling and resampling",
    "sorting",
    "FFT",
    "random numbers",
}


def overload(target):
    return functools.reduce(getattr, target.split("."), torch.ops)


def core_targets():
    for schema in torch._C._jit_get_all_schemas():
        if schema.name.startswith("aten::"):
            target = (
                f"aten.{schema.name.removeprefix('aten::')}.{schema.overload_name or 'default'}"
            )
            if torch.Tag.core in overload(target).tags:
                yield target


def test_every_core_op_has_a_row():
    # Functionalization turns an `out` overload into the plain one.
    core = [target for target in core_targets() if not target.endswith(".out")]
    assert len(core) > 180
    assert [target for target in core if target not in op_table.rows()] == []
    assert {op_table.rows()[target]["host"] for target in core} <= {None, *HOST_GROUPS}


def test_schemas_are_pytorchs():
    differences = []
    for target, row in op_table.rows().items():
        if row["twin"] or target.count(".") == 1 or target.startswith("compiled."):
            continue
        arguments = overload(target)._schema.arguments
        theirs = [[each.name, each.has_default_value(), each.kwarg_only] for each in arguments]
        if row["parameters"] not in (None, theirs):
            differences.append(f"{target}: {row['parameters']} is not {theirs}")
    assert differences == []


def test_the_manual_is_current():
    assert op_table.MANUAL.read_text() == op_table.manual(), "run `make op-manual`"
