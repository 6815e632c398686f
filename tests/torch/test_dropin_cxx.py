"""Inductor's C++ builds in the daemon."""

import json
import os
import subprocess
import sys

import compiled
import fresh_process
import pytest
import torch
from harness import ctl, private_daemon
from torch._inductor import async_compile, config, cpu_vec_isa, exc, metrics

# Needs none of PyTorch's headers, so that Inductor's own build is quick.
PLAIN_KERNEL = """
#include <cstdint>
#include <stdexcept>
extern "C" void kernel(float* out, const int64_t count, const float value) {
    if (count < 0)
        throw std::runtime_error("a negative count");
    for (int64_t i = 0; i < count; i++)
        out[i] = value;
}
"""


def count_modules():
    with open("/proc/self/maps") as maps:
        return len({line.split()[4] for line in maps if "memfd:compiled" in line})


def misses():
    return json.loads(ctl("status", "--json"))["counters"]["misses"]


def load(source):
    compiler = async_compile.AsyncCompile()
    scope = {"kernel": compiler.cpp_pybinding(["float*", "const int64_t", "const float"], source)}
    compiler.wait(scope)
    return scope["kernel"]


def train_a_step(directory):
    os.chdir(directory)
    torch.manual_seed(0)
    model = torch.nn.TransformerEncoderLayer(32, 4, 48, dropout=0.0, activation="gelu")
    x = torch.randn(7, 3, 32)

    def step(function):
        output = function(x)
        return output, torch.autograd.grad(output.square().sum(), list(model.parameters()))

    torch.testing.assert_close(step(torch.compile(model)), step(model), atol=1e-4, rtol=1e-4)
    assert fresh_process.child_processes() == []
    return str(cpu_vec_isa.pick_vec_isa()), count_modules()


def test_training_matches_eager_and_a_second_process_builds_nothing(tmp_path):
    first = fresh_process.run(train_a_step, tmp_path)
    built = misses()
    assert first[0] != "INVALID_VEC_ISA"
    assert first[1] > 0
    assert fresh_process.run(train_a_step, tmp_path.parent) == first
    assert misses() == built


def load_together(count):
    compiler = async_compile.AsyncCompile()
    types = ["float*", "const int64_t", "const float"]
    sources = [PLAIN_KERNEL.replace("= value", f"= value + {i}") for i in range(count)]
    scope = {i: compiler.cpp_pybinding(types, source) for i, source in enumerate(sources)}
    compiler.wait(scope)
    out = torch.zeros(count)
    for i, kernel in scope.items():
        kernel(out[i:], 1, 0.5)
    assert out.tolist() == [i + 0.5 for i in range(count)]
    return count_modules()


def with_threads(count, function, *arguments):
    with config.patch(compile_threads=count):
        return function(*arguments)


def test_kernels_share_modules():
    count = 4 * len(os.sched_getaffinity(0)) + 8
    assert fresh_process.run(with_threads, 2, load_together, count) < count


def compile_varied_kernels(count):
    """Returns how many kernels Inductor generated, and how many modules hold them."""
    steps = (torch.tanh, torch.nn.functional.gelu, lambda x: x.softmax(-1), lambda x: x * x.std())

    def chain(x, weight):
        for i in range(count):
            x = steps[i % len(steps)](x @ weight + i / count)
        return x

    arguments = torch.randn(5, 35), torch.randn(35, 35) / 8
    torch.testing.assert_close(torch.compile(chain)(*arguments), chain(*arguments))
    return metrics.generated_kernel_count, count_modules()


def test_inductors_own_kernels_are_admitted_to_batches():
    count = 4 * len(os.sched_getaffinity(0)) + 8
    kernels, modules = fresh_process.run(with_threads, 2, compile_varied_kernels, count)
    assert kernels >= count
    # Each fourth has a variance, whose table of weights is filled at load, and so is built alone.
    assert 0 < modules <= count // 4 + count // 3


def misuse_kernels():
    kernel, out = load(PLAIN_KERNEL), torch.zeros(3)
    for arguments, message in (
        ((out, -1, 1.0), "a negative count"),
        ((out, 1), "requires 3 args"),
        ((out, "1", 1.0), "expected int arg"),
        ((out, 1, None), "expected float arg"),
        ((None, 1, 1.0), "non-tensor"),
    ):
        with pytest.raises(RuntimeError, match=message):
            kernel(*arguments)

    gather = torch.compile(lambda x, index: x[index] + 1, dynamic=True)
    x = torch.arange(5.0)
    assert gather(x, torch.tensor([4, 0])).tolist() == [5, 1]
    with pytest.raises((RuntimeError, IndexError), match="out of bounds"):
        gather(x, torch.tensor([5, 0]))

    with pytest.raises(exc.CppCompileError, match="undeclared_name"):
        load(PLAIN_KERNEL.replace("= value", "= undeclared_name"))


@pytest.mark.parametrize("threads", [1, 2])
def test_errors_are_inductors(threads):
    fresh_process.run(with_threads, threads, misuse_kernels)


def use_cpp_wrapper():
    x = torch.randn(40)
    with config.patch(cpp_wrapper=True):
        torch.testing.assert_close(torch.compile(torch.sin)(x), x.sin())


def test_cpp_wrapper_is_built_once():
    before = misses()
    fresh_process.run(use_cpp_wrapper)
    built = misses()
    fresh_process.run(use_cpp_wrapper)
    assert before < built == misses()


def fill(value):
    out = torch.zeros(2)
    with config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}):
        load(PLAIN_KERNEL.replace("= value", f"= value * {value}"))(out, 2, 1.0)
    return out.tolist() == [value, value]


def load_without_caches():
    def counts():
        counters = compiled.status()["counters"]
        return [counters.get(name, 0) for name in ("hits", "stores")]

    assert fill(6)
    before = counts()
    with config.patch(force_disable_caches=True):
        assert fill(6) and fill(7)
    assert counts() == before


def test_pytorchs_switch_turns_the_daemons_cache_off():
    fresh_process.run(load_without_caches)


def fill_across_a_fork():
    assert fill(2)
    fresh_process.in_a_fork(lambda: fill(3))
    assert fill(4)


def test_forked_child_gets_its_result():
    fresh_process.run(fill_across_a_fork)


def fill_without_a_daemon():
    with pytest.raises(compiled.Error) as caught:
        compiled.status()
    assert caught.value.code == compiled.Code.UNAVAILABLE
    assert fill(5)


def test_unreachable_daemon_leaves_the_work_to_inductor():
    with private_daemon(autostart=0):
        fresh_process.run(fill_without_a_daemon)


def test_variable_is_enough_for_a_script_with_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, torch\n"
        "print([name for name in ('torch._inductor', 'triton', 'compiled._native')"
        " if name in sys.modules])\n"
        "print(torch.compile(lambda x: x * 1234)(torch.ones(1)).item())\n"
    )
    variables = {**os.environ, "COMPILED_INDUCTOR": "1", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, script], env=variables, text=True)
    assert output.splitlines() == ["[]", "1234.0"]
    assert "cpp_fused_mul_0" in ctl("cache", "recent")
    assert not list(tmp_path.rglob("*.so"))
