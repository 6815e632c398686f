"""Memory that calls no longer need goes back to the system."""

import ctypes
import gc
from pathlib import Path

import fresh_process
import torch
from beside_eager import compile_strictly

LARGE = 40_000  # rows, whose hidden layer takes 160 MB


def megabytes():
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/smaps_rollup").read_text().split("Anonymous:")[1].split()[0]) >> 10


def perceptron(inputs, hidden):
    layers = torch.nn.Linear(inputs, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, inputs)
    run = compile_strictly(torch.nn.Sequential(*layers).requires_grad_(False), dynamic=True)
    return lambda rows: run(torch.ones(rows, inputs))


def grow_and_shrink():
    call, other = perceptron(4, 1024), perceptron(3, 5)
    call(8), other(8)
    gc.collect()
    gc.disable()
    start = megabytes()

    def settle_on_large_calls():
        call(LARGE), call(LARGE)
        assert megabytes() - start > 100

    settle_on_large_calls()
    call(LARGE + 1)
    assert megabytes() - start < 50

    settle_on_large_calls()
    for _ in range(65):
        other(8)
    assert megabytes() - start < 30

    settle_on_large_calls()
    call = other = None
    gc.collect()
    assert megabytes() - start < 30


def test_the_pool_shrinks_with_the_calls_and_goes_with_the_model():
    fresh_process.run(grow_and_shrink)


def drop_the_last_graph():
    call = perceptron(4, 1024)
    call(8)
    gc.collect()
    start = megabytes()
    call(3000), call(3000)
    gc.collect()
    assert megabytes() - start > 10
    call = None
    torch.compiler.reset()
    gc.collect()
    assert megabytes() - start < 5


def test_the_pool_goes_with_the_last_graph():
    fresh_process.run(drop_the_last_graph)


def train_at_other_sizes():
    run = compile_strictly(lambda x, weight: (x * weight).sin().sum(), dynamic=True)
    weight = torch.ones(1024, requires_grad=True)
    run(torch.ones(8, 1), weight).backward()
    start = megabytes()
    run(torch.ones(LARGE, 1), weight).backward()
    assert megabytes() - start < 50


def test_saved_tensors_are_not_kept_while_sizes_vary():
    fresh_process.run(train_at_other_sizes)


def serve_many_lengths():
    call = perceptron(128, 256)
    call(400)
    start = megabytes()
    for rows in range(64, 400):
        call(rows)
    assert megabytes() - start < 20


def test_nothing_is_kept_for_each_shape():
    fresh_process.run(serve_many_lengths)
