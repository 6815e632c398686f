"""Stands in for Inductor's pool of processes.

A compiled Triton kernel holds its rank's device, paths and tuning state, so it cannot be shared.
Each therefore takes two jobs. The first is cached and joined, and returns only Triton's files. The
second is the rank's own, and finds those files instead of compiling.
"""

from __future__ import annotations

import contextvars
import pickle
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

from compiled import _client, _inductor, _native, _server, triton_cache
from compiled._errors import Error

# Yields each job that it submits, and goes on when that has finished.
_Steps = Generator["_native.Job", None, Any]


class Pool(Executor):
    def __init__(self, inductors_pool: Callable[[], Executor]) -> None:
        self._inductors_pool = inductors_pool
        self._lock = threading.RLock()
        self._waiting: dict[int, Callable[[], None]] = {}
        self._client: _native.Client | None = None

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        call = partial(function, *args, **kwargs)
        if _inductor.is_readiness_check(call):
            # Ready at once, or each rank would compile for itself while the fork server warms.
            future.set_result(call())
        elif _inductor.may_need_gpu(call):
            return self._inductors_pool().submit(call)
        else:
            self._advance(self._run_anywhere(call, future), future)
        return future

    def warm(self) -> None:
        """Starts the fork server. If that fails, the first real call will say so."""
        self._advance(self._run_in_daemon(partial(int)), Future())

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
                resume = self._waiting.pop(address, None)  # none if Ctrl-C cut `_advance` short
            if resume:
                resume()

    def _advance(self, steps: _Steps, future: Future[Any]) -> None:
        with self._lock:
            try:
                if job := next(steps, None):
                    # The context has the caller's settings of Inductor.
                    resume = partial(contextvars.copy_context().run, self._advance, steps, future)
                    self._waiting[_native.address(job)] = resume
            except Exception as error:
                future.set_exception(error)

    def _run_anywhere(self, call: partial[Any], future: Future[Any]) -> _Steps:
        try:
            future.set_result((yield from self._run_in_daemon(call)))
        except Error as error:
            _client.warn_of_fallback(error)
            self._inductors_pool().submit(call).add_done_callback(partial(_copy_outcome, future))

    def _run_in_daemon(self, call: partial[Any]) -> _Steps:
        _inductor.choose_assembler()
        setting = _server.Setting.here()
        label, source = _inductor.describe_call(call)
        if source and triton_cache.is_ours() and not triton_cache.is_debugging():
            key = f"{_inductor.toolchain()}\n{_server.steering(setting)}\n{source}"
            files = yield from self._send(label, setting, _server.return_triton_files, call, key)
            call = partial(_server.with_triton_files, files, call)
        return pickle.loads((yield from self._send(label, setting, _server.return_pickled, call)))

    def _send(
        self,
        label: str,
        setting: _server.Setting,
        runner: Callable[[Callable[[], object]], bytes],
        call: partial[Any],
        key: str | None = None,
    ) -> _Steps:
        request = pickle.dumps((setting, pickle.dumps(partial(runner, call))))
        server = _server.command(setting)
        job = _native.submit_python(self._connection(), label, server, request, key, b"")
        yield job
        try:
            return _native.output(_client.wait(job))
        except Error as error:
            if details := _client.verdict(job, error):
                raise _inductor.worker_error(details) from None
            raise


def _copy_outcome(target: Future[Any], source: Future[Any]) -> None:
    try:
        target.set_result(source.result())
    except Exception as error:
        target.set_exception(error)
