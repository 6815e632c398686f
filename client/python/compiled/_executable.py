"""A graph's way through the daemon: submitted, loaded, and run with its host ops in ATen."""

import functools
import gc
import os
import threading
from collections.abc import Sequence
from typing import Any

from compiled import _client, _eager, _native, _profile, _torch
from compiled._errors import Error, as_in_eager
from compiled._log import warn_once

_LINES_OF_A_FAILURE = 4
_ALL_OUTPUTS = 2**31 - 1


@functools.cache
def aten() -> "_native.Aten":
    opened = _native.open_aten(*_torch.shim_arguments())
    os.register_at_fork(after_in_child=lambda: _native.note_fork(opened))
    gc.callbacks.append(functools.partial(_native.note_collection, opened))
    return opened


def _diagnostics(job: "_native.Job") -> list[str]:
    return _native.diagnostics(job).decode(errors="replace").splitlines()


def submit(label: str, spec: dict[str, Any], uncached: bool) -> "_native.Job":
    label = label.encode(errors="replace").decode()
    return _native.submit_graph(_client.shared(), label, spec, uncached)


def wait(job: "_native.Job") -> "_native.Code":
    try:
        _client.wait(job)
    except Error as error:
        lines = dict.fromkeys([error.message.partition("\n")[0], *_diagnostics(job)])
        raise Error(error.code, "; ".join([*lines][:_LINES_OF_A_FAILURE])) from None
    for line in _diagnostics(job):
        warn_once(line)
    return _native.code_of_job(job)


def _describe(target: str, _is_fallback: bool) -> "_native.HostOp":
    function, *rest = _torch.describe_op(_eager.find_function(target, {}), checks_strides=False)
    return _torch.with_complex_scalars(function), *rest  # type: ignore[return-value]


def load(
    code: "_native.Code", *, trusts_ops: bool, visible_outputs: int = _ALL_OUTPUTS
) -> "_native.Program":
    describe = functools.cache(_describe)
    return _native.load_program(aten(), code, describe, None, visible_outputs, trusts_ops)


def run(program: "_native.Program", values: list[Any], kind: str) -> None:
    """Appends the outputs to the inputs."""
    try:
        if _profile.recordings:
            _profile.run(program, values, kind)
        else:
            _native.run(program, values, None)
    except Error as error:
        raise as_in_eager(error) from None


class Executable:
    """It compiles in the background until its first use. `spec` has fields of a GraphSpec."""

    kind = "inference"  # the `graph` of its events in `compiled.record()`

    def __init__(self, text: str, label: str, **spec: object) -> None:
        self._trusts_ops = bool(spec.pop("trusts_ops", True))  # to change none of their arguments
        self._label, self._spec = label, {"text": text, "syntax": "JSON_DOCUMENT", **spec}
        self._lock = threading.Lock()
        self._program: _native.Program | None = None
        self._job: tuple[int, _native.Job] | None = os.getpid(), self._submit()

    def _submit(self) -> "_native.Job":
        return submit(self._label, self._spec, _torch.caches_are_disabled())

    def _load(self) -> "_native.Program":
        started, self._job = self._job, None
        job = started[1] if started and started[0] == os.getpid() else self._submit()
        return load(wait(job), trusts_ops=self._trusts_ops)

    @property
    def program(self) -> "_native.Program":
        """Waits for the daemon, and raises its error if it has refused the graph."""
        if self._program is None:
            with self._lock:
                self._program = self._program or self._load()
        return self._program

    def run(self, inputs: Sequence[object]) -> list[Any]:
        """Takes the placeholders and then the attributes. It raises no input's version."""
        values = [*inputs]
        run(self.program, values, self.kind)
        return values[len(inputs) :]
