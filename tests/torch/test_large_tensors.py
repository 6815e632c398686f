"""What only large tensors reach: threads, partial reductions, tiles, strands and streaming stores.

Where it can, a case uses small whole numbers, whose sums are exact in any order.
"""

import dataclasses

import cases
import pytest
import torch
import torch.nn.functional as F
from cases import Case, compile_function


def whole(*shape, dtype=torch.float32):
    return torch.randint(-3, 4, shape).to(dtype)


def reductions(x):
    last = x.ndim - 1
    results = [x.sum(dims) for dims in (0, last, (0, last), None)]
    return (
        *results,
        x.amax(1),
        x.argmin(0),
        x.argmax(),
        (x > 2).any(0),
        (x - x.amin(last, True)).sum(0),
    )


def transposes(x, y):
    return x + y.mT, y.mT.contiguous(), (x * y.mT).sum(-1), (x * y.mT).sum(-2), x.mT.flip(-1) * y


def rows(x, y):
    return x.softmax(-1), x.log_softmax(0), F.layer_norm(x + y.mT, x.shape[-1:]), F.gelu(x).tanh()


def scatters(x, index, updates):
    spread = index[:, None].expand_as(updates)
    return (
        x.index_add(0, index, updates),
        x.t().index_add(1, index, updates.t()),
        x.scatter(0, spread, updates),
        x.scatter_reduce(0, (spread + updates.long()) % len(x), updates, "amax"),
        x[index].cumsum(0),
        x.gather(1, (x.long() + 3) % x.shape[1]),
    )


def writes(x, y):
    x.copy_(x.flip(0) + y.mT)
    y.sub_(y.amax(1, keepdim=True))
    y[1:].add_(x.mT[:-1])
    return x.sum(0)


def around_thresholds(sweep):
    shapes = [
        (129, 2049),
        (2, 65537),
        (5, 257, 17),
        (33, 127),
        (31, 4096),
        (70001, 3),
        (1, 8193, 9),
    ]
    for shape in shapes[: 3 * sweep]:
        x, y = whole(*shape), whole(*shape).mT.contiguous()
        yield Case(f"reductions of {shape}", reductions, [x])
        yield Case(f"transposes of {shape}", transposes, [x, y])
    for height, width in [(257, 515), (130, 1024), (4099, 7)][:sweep]:
        x, y = whole(height, width), whole(width, height)
        index = torch.randint(height, [600])
        yield Case(f"rows of {width}", rows, [x, y])
        yield Case(f"scatters of {width}", scatters, [x, index, whole(600, width)])
        yield Case(f"writes of {width}", writes, [x, y])


@pytest.mark.parametrize("target", cases.targets())
def test_sizes_around_the_thresholds(target, sweep):
    torch.manual_seed(0)
    cases.check(list(around_thresholds(sweep)), target)


def test_large_symbolic_sizes(sweep):
    torch.manual_seed(0)
    cases.check([dataclasses.replace(case, symbolic=True) for case in around_thresholds(sweep)])


def test_outputs_that_are_written_past_the_caches():
    torch.manual_seed(0)
    x = whole(2048, 4112)
    cases.check([Case("streams", lambda x: [x + 1, x[:, 3:4099] - x.amax(1, keepdim=True)], [x])])


@pytest.mark.parametrize("symbolic", [False, True])
def test_long_sums_are_as_accurate_as_eagers(symbolic):
    def tenths(shape, dims):
        x = torch.full(shape, 0.1)
        return Case(f"{shape} over {dims}", lambda x: x.sum(dims), [x], symbolic=symbolic)

    sums = [((32, 4096, 16), 1), ((400000, 3), 0), ((1000, 32, 49), (0, 2)), ((1000003,), 0)]
    cases.check([tenths(*each) for each in sums])


def test_more_elements_than_an_i32_counts():
    def last_and_count(down, across):
        hits = (down[:, None] & across).flatten()
        return hits.sum(), hits[-3:].clone()

    down, across = torch.ones(2**16 + 1, dtype=torch.bool), torch.ones(2**15 + 1, dtype=torch.bool)
    across[-2] = False
    program = compile_function(last_and_count, down[:3], across[:4], types=["b8[s0]", "b8[s1]"])
    count, last = program(down, across)
    assert count == (2**16 + 1) * 2**15 and last.tolist() == [True, False, True]
