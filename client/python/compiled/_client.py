"""This process's connection to the daemon, and waiting for its jobs."""

from __future__ import annotations

import functools
import json
import os
import time
from concurrent import futures
from typing import Any

from compiled import _native, _programs
from compiled._errors import Code, Error
from compiled._log import warn_once

# Python handles signals only between calls into C.
_WAIT_SLICE_MS = 100


def connect() -> _native.Client:
    """A new connection. Starts the daemon if none listens."""
    daemon = os.environ.get("COMPILED_DAEMON") or _programs.path_of("compiled")
    return _native.connect(os.fsencode(daemon))


@functools.cache
def shared() -> _native.Client:
    return connect()


@functools.cache
def reachable() -> bool:
    """Whether `shared` has a connection. Tries once in a process, and says why not."""
    try:
        shared()
    except Error as error:
        warn_of_fallback(error)
        return False
    return True


os.register_at_fork(after_in_child=shared.cache_clear)
os.register_at_fork(after_in_child=reachable.cache_clear)


def warn_of_fallback(error: Error) -> None:
    warn_once(f"compiling without the daemon: {error}")


def status() -> dict[str, Any]:
    report: dict[str, Any] = json.loads(_native.status(shared()))
    return report


def wait(job: _native.Job, timeout: float | None = None) -> _native.Job:
    """Returns the job once it has succeeded, or raises its error."""
    began = time.monotonic()
    while not _native.wait(job, _WAIT_SLICE_MS):
        if timeout is not None and time.monotonic() - began > timeout:
            raise futures.TimeoutError
    return job


def verdict(job: _native.Job, error: Error) -> str | None:
    """Why the job itself failed, in full. None if the daemon did, so that another try may work."""
    if error.code not in (Code.INPUT, Code.LIMIT):
        return None
    return _native.diagnostics(job).decode(errors="replace") or error.message
