"""The package's connection to the daemon, and what it has the daemon remember."""

import os
import signal
import sys
import threading
import types
from concurrent import futures

import compiled
import fresh_process
import pytest
import torch
from compiled import _client, _digests, _imports, _native
from harness import private_daemon
from torch._inductor import codecache
from triton.runtime import cache as triton_cache


def test_threads_that_connect_at_once_share_a_connection(monkeypatch):
    both_connecting, connect = threading.Barrier(2), _client.connect
    monkeypatch.setattr(_client, "_shared", {})
    monkeypatch.setattr(_client, "connect", lambda: (both_connecting.wait(), connect())[1])
    with futures.ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: _client.shared(), range(2))
    assert first is second


def wait_for_a_stopped_daemon():
    compiled.ping()
    daemon = compiled.status()["pid"]
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    os.kill(daemon, signal.SIGSTOP)
    try:
        job = _native.submit_ping(_client.shared())
        for timeout in (0, 0.15):
            with pytest.raises(futures.TimeoutError):
                _client.wait(job, timeout)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            compiled.status()
    finally:
        os.kill(daemon, signal.SIGCONT)
    _client.wait(job)


def test_waits_time_out_and_can_be_interrupted():
    with private_daemon():
        fresh_process.run(wait_for_a_stopped_daemon)


def test_hook_that_fails_does_not_break_an_import(tmp_path, monkeypatch, caplog):
    (tmp_path / "hooked.py").write_text("value = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    _imports.after_import("hooked", lambda module: module.missing)
    import hooked

    assert hooked.value == 1
    assert "hooked is left as it is" in caplog.text


def test_digest_is_remembered_only_for_the_same_settled_files(tmp_path, monkeypatch):
    package = types.SimpleNamespace(__name__="package", __version__="1", __path__=[str(tmp_path)])
    file = tmp_path / "inner/module.py"
    file.parent.mkdir()
    file.write_text("a")

    def digest(if_computed):
        return _digests.of_package(package, lambda: if_computed)

    monkeypatch.setattr(_digests, "_SETTLED_AFTER_NS", 10**15)
    assert [digest(b"1"), digest(b"2")] == [b"1", b"2"]
    monkeypatch.setattr(_digests, "_SETTLED_AFTER_NS", 0)
    assert [digest(b"3"), digest(b"4")] == [b"3", b"3"]

    edited = file.with_name("edited")
    edited.write_text("b")
    os.utime(edited, ns=(0, file.stat().st_mtime_ns))
    edited.replace(file)
    assert digest(b"5") == b"5"
    package.__version__ = "2"
    assert digest(b"6") == b"6"


def digests_after_a_graph():
    torch.compile(lambda x: x @ x, options={"cpp.vec_isa_ok": False})(torch.ones(32, 32))
    return codecache.torch_key(), triton_cache.triton_key()


def test_remembered_digests_are_the_packages_own():
    expected = codecache.torch_key(), triton_cache.triton_key.__wrapped__()
    assert [fresh_process.run(digests_after_a_graph) for _ in range(2)] == [expected] * 2
