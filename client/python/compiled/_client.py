"""This process's connection to the daemon, and waiting for its jobs."""

from __future__ import annotations

import functools
import json
import os
from concurrent import futures
from typing import Any

from compiled import _native, _programs
from compiled._errors import Code, Error
from compiled._log import warn_once

_shared: dict[int, _native.Client] = {}  # for each process, since a forked child needs its own


def connect() -> _native.Client:
    """A new connection, which cancels its jobs when dropped. Starts the daemon if none listens."""
    daemon = os.environ.get("COMPILED_DAEMON") or _programs.path_of("compiled")
    return _native.connect(os.fsencode(daemon))


def shared() -> _native.Client:
    """Threads that connect at the same moment all get the first connection."""
    return _shared.get(os.getpid()) or _shared.setdefault(os.getpid(), connect())


@functools.cache
def reachable() -> bool:
    """Whether `shared` has a connection. Tries once in a process, and says why not."""
    try:
        shared()
    except Error as error:
        warn_of_fallback(error)
        return False
    return True


os.register_at_fork(after_in_child=reachable.cache_clear)


def warn_of_fallback(error: Error) -> None:
    warn_once(f"compiling without the daemon: {error}")


def wait(job: _native.Job, timeout: float | None = None) -> _native.Job:
    """Returns the job once it has succeeded, or raises its error."""
    if not _native.wait(job, float("inf") if timeout is None else timeout):
        raise futures.TimeoutError
    return job


def verdict(job: _native.Job, error: Error) -> str | None:
    """Why the job itself failed, in full. None if the daemon did, so that another try may work."""
    if error.code not in (Code.INPUT, Code.LIMIT):
        return None
    return _native.diagnostics(job).decode(errors="replace") or error.message


def ping() -> None:
    wait(_native.submit_ping(shared()))


def status() -> dict[str, Any]:
    report: dict[str, Any] = json.loads(_native.report(wait(_native.submit_status(shared()))))
    return report


def recall(label: str, key: str) -> bytes:
    """What `remember` was given for the key, or nothing."""
    return _exchange(label, key, b"")


def remember(label: str, key: str, value: bytes) -> None:
    _exchange(label, key, value)


def _exchange(label: str, key: str, value: bytes) -> bytes:
    if not reachable():
        return b""
    try:
        return _native.output(wait(_native.submit_python(shared(), label, None, b"", key, value)))
    except Error as error:
        warn_of_fallback(error)
        return b""
