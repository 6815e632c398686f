"""Triton in the daemon's fork server and cache. None of this needs a GPU."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import absent_gpu
import compiled
import fresh_process
import pytest
import torch
import triton
import triton.language as tl
from compiled import triton_cache
from harness import ctl, private_daemon
from torch._inductor import async_compile, compile_fx, config
from torch._inductor.compile_worker.subproc_pool import SubprocException
from torch._inductor.runtime import compile_tasks
from torch._subclasses.fake_tensor import FakeTensorMode
from triton import knobs
from triton.backends.nvidia.compiler import get_ptxas
from triton.runtime.cache import FileCacheManager


@pytest.fixture(scope="module")
def assemblies(tmp_path_factory):
    """Counts the kernels that ptxas has assembled, in any process."""
    directory = tmp_path_factory.mktemp("ptxas")
    log, program = directory / "log", directory / "ptxas"
    log.touch()
    program.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] || echo >>{log}\n'
        f'exec {get_ptxas(absent_gpu.TARGET.arch).path} "$@"\n'
    )
    program.chmod(0o700)
    with pytest.MonkeyPatch.context() as patch, private_daemon(workers=2):
        patch.setenv("TRITON_PTXAS_PATH", str(program))
        patch.setenv("TRITON_PTXAS_BLACKWELL_PATH", str(program))
        yield lambda: log.stat().st_size


def generate():
    def layer(x, weight):
        return (((x @ weight).softmax(-1) @ weight).relu(),)

    return absent_gpu.generate(layer, torch.empty(300, 300), torch.empty(300, 300))


@pytest.fixture(scope="module")
def kernels(assemblies):
    return fresh_process.run(generate)


def compile_kernels(kernels, rank):
    """Checks that the results are this rank's own, and returns their cubins."""
    with config.patch(compile_threads=2):
        scope = absent_gpu.compile_on_rank(kernels, rank)
    directory = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
    for kernel in scope.values():
        assert kernel.device_props.index == rank
        assert Path(kernel.filename).is_relative_to(directory)
    assert fresh_process.child_processes() == []
    cubins = sorted(path.read_bytes() for path in directory.glob(f"triton/{rank}/*/*.cubin"))
    assert len(cubins) == sum(len(kernel.compile_results) for kernel in scope.values())
    return cubins


def test_ranks_compile_each_kernel_once(assemblies, kernels):
    before = assemblies()
    ranks = [fresh_process.start(compile_kernels, kernels, rank) for rank in range(4)]
    cubins = [rank.result() for rank in ranks]
    assert all(each == cubins[0] for each in cubins)
    assert assemblies() - before == len(cubins[0]) >= len(kernels) == 2

    workers = json.loads(ctl("status", "--json"))["workers"]
    assert 0 < len(workers) <= 2
    assert len({worker["runtime"] for worker in workers}) == 1


def compile_a_bad_kernel(kernels):
    name, source = kernels[0]
    with pytest.raises(SubprocException) as caught:
        compile_kernels([(name, source.replace("tl.load", "tl.no_such_load"))], 0)
    for text in (f"Name={name}", "Traceback", "no_such_load", "_worker_compile_triton"):
        assert text in str(caught.value)


def test_error_has_the_workers_traceback(kernels):
    fresh_process.run(compile_a_bad_kernel, kernels)


def pool():
    config.compile_threads = 2
    return async_compile.AsyncCompile.process_pool()


def ask_the_worker(directory, value):
    os.chdir(directory)
    os.environ["TMPDIR"] = str(directory)
    if value:
        os.environ["SOME_VARIABLE"] = value
    for ask in (os.getcwd, tempfile.gettempdir):
        assert pool().submit(ask).result() == str(directory)
    return [pool().submit(os.getenv, "SOME_VARIABLE").result() for _ in range(4)]


def test_each_call_has_its_clients_setting(assemblies, tmp_path):
    assert fresh_process.run(ask_the_worker, tmp_path, "first") == ["first"] * 4
    assert fresh_process.run(ask_the_worker, tmp_path.parent, None) == [None] * 4


def ask_for_a_workers_variables():
    os.environ.update(CUDA_VISIBLE_DEVICES="3", TORCH_CUSTOM_PYTHONPATH="/some/where")
    names = "CUDA_VISIBLE_DEVICES", "TORCH_WARM_POOL", "PYTHONPATH"
    return [pool().submit(os.getenv, name).result() for name in names]


def test_a_worker_has_inductors_variables_and_no_gpu(assemblies):
    assert fresh_process.run(ask_for_a_workers_variables) == ["", "0", "/some/where"]


def compile_another_kind_of_kernel():
    config.worker_start_method = "fork"
    source = f"import os\nassert os.getppid() == {os.getpid()}\ndef k_main(): pass"
    pool().submit(
        compile_tasks._worker_compile_pycodecache_kernel, "k", source, "main", {}
    ).result()
    async_compile.shutdown_compile_workers()


@pytest.mark.skipif(
    not hasattr(compile_tasks, "_worker_compile_pycodecache_kernel"), reason="an older PyTorch"
)
def test_a_call_that_may_need_a_gpu_stays_in_inductors_pool():
    fresh_process.run(compile_another_kind_of_kernel)


def compile_with_a_umask(kernels, mask):
    os.umask(mask)
    compile_kernels(kernels, 0)
    files = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).rglob("*.cubin")
    return {path.stat().st_mode & 0o777 for path in files}


def test_workers_files_follow_the_clients_umask(kernels):
    for mask in (0o022, 0o007):
        assert fresh_process.run(compile_with_a_umask, kernels, mask) == {0o666 & ~mask}


def call_across_a_fork():
    unfinished = pool().submit(time.sleep, 0.2)
    fresh_process.in_a_fork(lambda: pool().submit(abs, -3).result() == 3)
    assert unfinished.result() is None


def test_forked_child_has_a_pool_of_its_own(assemblies):
    fresh_process.run(call_across_a_fork)


def call_with_a_stray_byte():
    os.environb[b"PYTHON_NOT_TEXT"] = b"\xff"
    assert pool().submit(os.getenvb, b"PYTHON_NOT_TEXT").result() == b"\xff"
    assert fresh_process.child_processes() == []
    assert compiled.status()["workers"]


def test_variables_need_not_be_text(assemblies):
    fresh_process.run(call_with_a_stray_byte)


def call_a_module(directory, value):
    directory.mkdir()
    (directory / "users_module.py").write_text(f"def value():\n    return {value}\n")
    sys.path[0] = str(directory)
    import users_module

    return [pool().submit(users_module.value).result() for _ in range(4)]


def test_users_modules_do_not_outlast_a_call(assemblies, tmp_path):
    for value in (1, 2):
        assert fresh_process.run(call_a_module, tmp_path / str(value), value) == [value] * 4


@triton.jit
def scale(pointer, FACTOR: tl.constexpr):
    offsets = tl.arange(0, 64)
    tl.store(pointer + offsets, tl.load(pointer + offsets) * FACTOR)


def compile_plain(factor):
    signature = {"pointer": "*fp32", "FACTOR": "constexpr"}
    source = triton.compiler.ASTSource(scale, signature, {"FACTOR": factor})
    return triton.compile(source, target=absent_gpu.TARGET).asm["cubin"]


def test_plain_triton_shares_the_cache(assemblies, monkeypatch):
    before = assemblies()
    first = fresh_process.run(compile_plain, 3)
    assert fresh_process.run(compile_plain, 3) == first
    assert assemblies() == before + 1
    assert fresh_process.run(compile_plain, 5) != first

    # What is compiled while kernels may be overridden is neither taken nor given.
    with monkeypatch.context() as patch:
        patch.setenv("TRITON_KERNEL_OVERRIDE", "1")
        fresh_process.run(compile_plain, 3)
        fresh_process.run(compile_plain, 7)
    fresh_process.run(compile_plain, 7)
    assert assemblies() == before + 5


def compile_without_caches(kernels):
    with config.patch(force_disable_caches=True):
        return len(compile_kernels(kernels, 0)) + bool(compile_plain(13))


def test_pytorchs_switch_has_every_kernel_compiled(assemblies, kernels):
    for _ in range(2):
        before = assemblies()
        assert fresh_process.run(compile_without_caches, kernels) == assemblies() - before


def sine(x):
    return x.sin()


def precompile(directory):
    paths = {"artifact_path": str(directory / "m.py"), "cache_path": str(directory / "m.cache")}
    x, driver = torch.ones(8), triton.backends.backends["nvidia"].driver
    with mock.patch.object(driver, "is_active", return_value=True):
        with torch.compiler.precompile.capture(sine, **paths, backend="eager") as captured:
            captured(x)
        assert torch.equal(torch.compiler.precompile.load(**paths)(x), sine(x))


@pytest.mark.skipif(
    not hasattr(getattr(torch.compiler, "precompile", None), "capture"), reason="an older PyTorch"
)
def test_precompile_carries_tritons_own_cache(tmp_path):
    fresh_process.run(precompile, tmp_path)


def choose_a_manager_late():
    assert knobs.cache.manager_class is triton_cache.SharedCache
    os.environ["TRITON_CACHE_MANAGER"] = "triton.runtime.cache:FileCacheManager"
    assert knobs.cache.manager_class is FileCacheManager


def test_users_cache_manager_wins():
    fresh_process.run(choose_a_manager_late)


@pytest.fixture
def fleet(tmp_path):
    """The settings of a daemon that shares a new Redis server."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    key = tmp_path / "key"
    key.touch(0o600)
    key.write_text("the secret of the whole fleet")
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            url = f"redis://127.0.0.1:{port}"
            yield {"remote_cache": url, "remote_key_file": key, "remote_timeout": "60s"}
        finally:
            server.kill()


def compile_both(kernels, rank):
    return compile_kernels(kernels, rank), compile_plain(11)


def test_hosts_share_through_redis(assemblies, kernels, fleet):
    results = []
    for rank in range(2):
        with private_daemon(**fleet):
            results.append((fresh_process.run(compile_both, kernels, rank), assemblies()))
    assert results[0] == results[1]


def await_condition(holds):
    for _ in range(1200):
        if holds():
            return
        time.sleep(0.05)
    raise AssertionError("it never came to hold")


def kill_a_worker_and_quiesce():
    worker, server = (pool().submit(ask).result() for ask in (os.getpid, os.getppid))
    os.kill(worker, signal.SIGKILL)
    assert pool().submit(os.getppid).result() == server

    ctl("quiesce")
    await_condition(lambda: not Path(f"/proc/{server}").exists())


def test_fork_server_survives_a_worker_and_quiesces(assemblies):
    fresh_process.run(kill_a_worker_and_quiesce)


def give_inductor_a_gpu_graph():
    config.compile_threads = 2
    with FakeTensorMode():
        inputs = [torch.empty(3, device="cuda")]
    with (
        mock.patch.object(compile_fx, "_maybe_wrap_and_compile_fx_main"),
        mock.patch.object(async_compile.AsyncCompile, "wakeup"),
    ):
        compile_fx.compile_fx(torch.fx.symbolic_trace(lambda x: x), inputs)
    await_condition(lambda: compiled.status()["workers"])
    return compiled.status()["workers"][0]["runtime"]


def test_gpu_graph_starts_the_fork_server():
    with private_daemon():
        assert sys.executable in fresh_process.run(give_inductor_a_gpu_graph)


def call_after_the_daemon_has_gone():
    os.environ["COMPILED_AUTOSTART"] = "0"
    config.worker_start_method = "fork"  # Inductor's quickest pool
    ours = pool()
    ctl("shutdown")
    assert ours.submit(os.getppid).result() == os.getpid()
    async_compile.shutdown_compile_workers()


def test_lost_daemon_leaves_calls_to_inductors_pool():
    with private_daemon():
        ctl("ping")
        fresh_process.run(call_after_the_daemon_has_gone)


def call_without_a_fork_server():
    config.worker_start_method = "fork"
    sys.executable = "/no/such/python"
    assert pool().submit(os.getppid).result() == os.getpid()
    async_compile.shutdown_compile_workers()


def test_broken_fork_server_leaves_calls_to_inductors_pool():
    fresh_process.run(call_without_a_fork_server)


def outlast_the_limit():
    with pytest.raises(SubprocException, match="--job-timeout"):
        pool().submit(time.sleep, 600).result()


def test_limit_is_inductors_exception():
    with private_daemon(job_timeout="200ms"):
        fresh_process.run(outlast_the_limit)
