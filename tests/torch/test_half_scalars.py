"""A number beside f16 or bf16 tensors is rounded where eager rounds it, and nowhere else.

Each op gets numbers that the type cannot hold, and elements that lie next to them, where a
comparison or a difference shows whether the number was rounded.
"""

import math
import random

import cases
import pytest
import samples
import torch
from extra_samples import all_samples
from torch.utils._pytree import tree_map_only

# Each type rounds one of these up and the other down. The extremes are out of f16's range.
NUMBERS = [0.3, 0.35]
EXTREMES = [1e-8, 1e5]
LENGTH = 128  # which leaves nothing to eager's scalar code

# Eager also rounds their statistics, weights or states, so a result may be nearer to float64.
ROUNDING_MORE = ["batch_norm", "upsample", "attention", "lstm", "gru", "rnn_", "encoder_layer"]
ROUNDING_MORE += ["instance_norm", "addbmm", "cosine_sim", "margin_loss", "ranking", "poisson"]


def is_elementwise(sample):
    name = sample.op.overloadpacket.__name__
    return samples.is_pointwise(sample) or name.startswith("_foreach") and name != "_foreach_norm"


def around(number, dtype):
    near = torch.tensor([number, -number, 1 - number, 1 / number], dtype=dtype)
    steps = [near.nextafter(torch.full_like(near, end)) for end in (-math.inf, math.inf)]
    values = torch.cat([near, *steps, torch.tensor([0, 1, -1, 3], dtype=dtype)])
    return values[values.abs() < 100]


def in_half(sample, dtype, number, rng):
    """The sample's arguments in this type. A pointwise op gets new operands."""

    def converted(x):
        if not is_elementwise(sample):
            return x.to(dtype) if x.is_floating_point() else x
        values = around(number, dtype) if x.is_floating_point() else torch.tensor([0, 1]).to(x)
        return values[rng.choices(range(len(values)), k=LENGTH)]

    arguments = tree_map_only(torch.Tensor, converted, sample.arguments)
    return arguments | ({"dtype": dtype} if "dtype" in arguments and not sample.inputs else {})


def stand_ins(sample, parameter, number, rng):
    """A 0-d tensor of a wider type counts as a number, too."""
    kind = str(parameter.real_type)
    if kind in ("number", "float", "Optional[number]", "Optional[float]"):
        return [number]
    is_operand = kind == "Tensor" and samples.is_pointwise(sample) and len(sample.inputs) > 1
    if not is_operand or "backward" in str(sample.op) or sample.op.namespace != "aten":
        return []
    wide = torch.tensor(number, dtype=rng.choice([torch.float32, torch.float64]))
    return [wide, number] if parameter.name == "other" else [wide]


def variants(sample, dtype, rng):
    for parameter in sample.op._schema.arguments:
        for number in NUMBERS + EXTREMES * is_elementwise(sample):
            for given in stand_ins(sample, parameter, number, rng):
                arguments = in_half(sample, dtype, number, rng) | {parameter.name: given}
                case = sample.changed(**arguments)
                case.name += f" near {number}"
                case.rounds_as_eager = not any(word in case.name for word in ROUNDING_MORE)
                if samples.is_defined(case) and samples.runs(case):
                    yield case


@pytest.fixture(scope="module", params=[torch.float16, torch.bfloat16], ids=str)
def found(request, sweep):
    rng, found = random.Random(0), []
    for each in all_samples(sweep).values():
        floating = [x for x in each if all(t.dtype != torch.float64 for t in x.inputs)]
        for sample in sorted(floating, key=lambda x: -sum(t.numel() for t in x.inputs))[:1]:
            found += variants(sample, request.param, rng)
    return found


def test_values(found):
    cases.check(found)


def test_gradients(found):
    def is_wanted(case):
        takes_number = all(x.ndim for x in case.inputs) and "backward" not in case.name
        return takes_number and is_elementwise(case) and samples.find_leaves(case)

    cases.check(list(filter(is_wanted, found)), joint=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_colliding_sums_are_rounded_as_often_as_eagers(dtype):
    def sums(base, index, rows):
        return [
            base[0, 0].index_add(0, index, rows[:, 0, 0]),
            base.index_add(0, index, rows),
            base.index_add(0, index.int(), rows),
            base.index_add(0, index, rows, alpha=2),
            base.index_add(1, index, rows.transpose(0, 1)),
            base.index_add(-1, index, rows.transpose(0, 2)),
            base.index_put([index], rows, accumulate=True),
            *(
                torch.ops.aten.embedding_dense_backward(rows[:, 0], index, 4, 1, by_frequency)
                for by_frequency in (False, True)
            ),
        ]

    index, rows = torch.randint(3, (9000,)), torch.rand(9000, 4, 4).to(dtype)
    inputs = torch.zeros(4, 4, 4, dtype=dtype), index, rows
    torch.testing.assert_close(cases.compile_function(sums, *inputs)(*inputs), sums(*inputs))
