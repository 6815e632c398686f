"""Stands in for Inductor's pool of processes.

A compiled Triton kernel holds its rank's device, paths and tuning state, so it cannot be shared.
Each therefore takes two jobs. The first is cached and joined, and returns only Triton's files. The
second is the rank's own, and finds those files instead of compiling.
"""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

from compiled import _client, _native, _server, _torch, triton_cache
from compiled._errors import Error

# Yields each job that it submits, and goes on when that has finished.
_Steps = Generator["_native.Job", None, None]


class Pool(Executor):
    def __init__(self, inductors_pool: Callable[[], Executor]) -> None:
        self._inductors_pool = inductors_pool
        self._lock = threading.RLock()
        self._waiting: dict[int, tuple[_Steps, Future[Any]]] = {}
        self._client: _native.Client | None = None

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        call = partial(function, *args, **kwargs)
        if not _torch.is_readiness_check(call):
            self._advance(self._run(call, future), future)
            return future

        # Ready at once, or each rank would compile for itself while the fork server warms.
        future.set_result(call())
        if _torch.is_using_gpu():
            self.submit(int)
        return future

    def _connection(self) -> _native.Client:
        """One of its own, so that every job that finishes on it is the pool's."""
        if self._client is None:
            self._client = _client.connect()
            threading.Thread(target=self._collect, name="compiled", daemon=True).start()
        return self._client

    def _collect(self) -> None:
        while True:
            address = _native.next_finished(self._connection())
            with self._lock:
                waiter = self._waiting.pop(address)
            self._advance(*waiter)

    def _advance(self, steps: _Steps, future: Future[Any]) -> None:
        with self._lock:
            try:
                if job := next(steps, None):
                    self._waiting[_native.address(job)] = steps, future
            except Exception as error:
                future.set_exception(error)

    def _run(self, call: partial[Any], future: Future[Any]) -> _Steps:
        _torch.choose_assembler()
        server, setting = _server.command(), _server.Setting.here()
        label, key = _torch.describe_call(call)

        def send(function: Callable[[], bytes], source: str | None = None) -> _native.Job:
            toolchain = source and f"{_torch.toolchain()}\n{_server.settings()}"
            request = pickle.dumps((setting, pickle.dumps(function)))
            return _native.submit_python(
                self._connection(), label, server, request, source, toolchain, b""
            )

        job = None
        try:
            own_call = call
            if key and triton_cache.is_ours() and not triton_cache.is_debugging():
                yield (job := send(partial(_server.return_triton_files, call), key))
                files = _native.output(_client.wait(job))
                own_call = partial(_server.with_triton_files, files, call)
            yield (job := send(partial(_server.return_pickled, own_call)))
            future.set_result(pickle.loads(_native.output(_client.wait(job))))
        except Error as error:
            if job and (details := _client.verdict(job, error)):
                raise _torch.worker_error(details) from None
            _client.warn_of_fallback(error)
            self._inductors_pool().submit(call).add_done_callback(partial(_copy_outcome, future))


def _copy_outcome(target: Future[Any], source: Future[Any]) -> None:
    try:
        target.set_result(source.result())
    except Exception as error:
        target.set_exception(error)
