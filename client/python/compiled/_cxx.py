"""Inductor's C++ builds, as jobs of the daemon.

Where the daemon cannot do one, each function returns None or False, and Inductor does it itself.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from compiled import _client, _inductor, _native, _torch
from compiled._errors import Error

_EXTRA_FLAGS = (
    "-w",  # Inductor discards warnings, and ATen's headers draw many, which would rule out a batch
    "-fdebug-prefix-map=/proc/self/cwd=.",  # or line tables would tie a build to its directory
)

_PROBE = "Inductor's ISA probe"
_early_probes: list[_native.Job] = []  # a job that is dropped is cancelled

_ENTRY = "compiled_call"

# What native/kernel.c calls. It needs no header, so kernels can share a translation unit.
_ENTRY_SOURCE = """
extern "C" void {entry}(const int64_t* words, const float* reals, void* (*data_of)(void*),
                        void (*fail)(const char*)) {{
    try {{
        kernel({arguments});
    }} catch (const std::exception& exception) {{
        fail(exception.what());
    }} catch (...) {{
        fail("unhandled error");
    }}
}}
"""
_SCALAR_CODES = {"int64_t": "i", "uintptr_t": "a", "float": "f"}
_ARGUMENTS = {
    "t": "({type})data_of((void*)words[{index}])",
    "i": "words[{index}]",
    "a": "(uintptr_t)words[{index}]",
    "f": "reals[{index}]",
}


def _with_kernel_libraries(command: _inductor.Command) -> _inductor.Command:
    """A batch may leave no symbol undefined, and PyTorch's checks throw through libc10. No kernel
    calls the two that are left out, which only slow the link."""
    return (*(flag for flag in command if flag not in ("-ltorch", "-ltorch_python")), "-lc10")


def _submit(label: str, source: str, command: _inductor.Command, entry: str | None) -> _native.Job:
    # Named by content, so that Inductor's cache directory stays out of the key.
    name = hashlib.sha256(source.encode()).hexdigest()[:16] + ".cpp"
    if "COMPILED_DEBUG_DIR" not in os.environ:  # line tables add a tenth to a build
        command = tuple(word for word in command if word not in ("-g1", "-gline-tables-only"))
    compiler, *flags = map(os.fsencode, (*command, *_EXTRA_FLAGS))
    client, uncached = _client.shared(), _torch.caches_are_disabled()
    return _native.submit_cxx(client, label, name, source, compiler, tuple(flags), entry, uncached)


class _Kernel(NamedTuple):
    source: str
    codes: str
    command: _inductor.Command

    def submit(self, label: str) -> _native.Job:
        return _submit(label, self.source, _with_kernel_libraries(self.command), _ENTRY)


def _describe(types: Sequence[str], source: str) -> _Kernel | None:
    types = [each.replace("const ", "") for each in types]
    codes = "".join("t" if each.endswith("*") else _SCALAR_CODES.get(each, "?") for each in types)
    command = _inductor.kernel_command()
    if command is None or "?" in codes:
        return None
    arguments = ", ".join(
        _ARGUMENTS[code].format(type=types[index], index=index) for index, code in enumerate(codes)
    )
    entry = _ENTRY_SOURCE.format(entry=_ENTRY, arguments=arguments)
    return _Kernel(source.strip() + "\n" + entry, codes, command)


class _HeadStart:
    """Builds kernels while Inductor is still generating the rest of the graph.

    A batch costs as much to start as ten kernels do to build, so only large graphs send any early.
    """

    LEAST_BATCH = 24

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[_Kernel, str] = {}
        self._sent: dict[_Kernel, _native.Job] = {}

    def add(self, kernel: _Kernel, label: str) -> None:
        with self._lock:
            self._held[kernel] = label
            if len(self._held) >= self.LEAST_BATCH:
                self._send_held()

    def flush(self) -> None:
        with self._lock:
            self._send_held()

    def claim(self, kernel: _Kernel) -> _native.Job:
        with self._lock:
            if kernel not in self._sent:
                self._held.setdefault(kernel, "Inductor's C++ kernel")
            self._send_held()
            return self._sent.pop(kernel)

    def _send_held(self) -> None:
        held, self._held = self._held, {}
        self._sent.update({kernel: kernel.submit(label) for kernel, label in held.items()})


_head_start = _HeadStart()
os.register_at_fork(after_in_child=_head_start.reset)


def expect_kernel(label: str, types: Sequence[str], source: str) -> None:
    with contextlib.suppress(Error):  # `load_kernel` will meet it again
        if kernel := _describe(types, source):
            _head_start.add(kernel, label)


def expect_no_more() -> None:
    with contextlib.suppress(Error):
        _head_start.flush()


def load_kernel(types: Sequence[str], source: str) -> _inductor.PendingKernel | None:
    kernel = _describe(types, source)
    if kernel is None:
        return None
    try:
        job = _head_start.claim(kernel)
    except Error as error:
        _client.warn_of_fallback(error)
        return None

    def finish(timeout: float | None) -> Callable[..., None] | None:
        try:
            _client.wait(job, timeout)
            return _native.load_kernel(job, _ENTRY, kernel.codes, _inductor.tensor_data_function())
        except Error:
            return None  # Inductor's own build then reports it, with the file on disk

    return finish


def _compile(label: str, source: str, command: _inductor.Command) -> _native.Job | None:
    """Raises Inductor's error if the source is at fault."""
    job = None
    try:
        job = _submit(label, source, command, None)
        return _client.wait(job)
    except Error as error:
        if job and (output := _client.verdict(job, error)):
            raise _inductor.compile_error([command[0], label, *command[1:]], output) from None
        _client.warn_of_fallback(error)
        return None


def build(source: Path, command: _inductor.Command, target: Path) -> bool:
    text = source.read_text(encoding="utf-8")
    may_include_neighbours = '#include "' in text
    job = None if may_include_neighbours else _compile(str(source), text, command)
    if job:
        _inductor.write_file(target, _native.output(job))
    return job is not None


def expect_probes(probes: Sequence[tuple[str, _inductor.Command]]) -> None:
    """`probe` will join these jobs, or find their results."""
    with contextlib.suppress(Error):
        _early_probes[:] = [_submit(_PROBE, *each, None) for each in probes]


def probe(source: str, command: _inductor.Command) -> bool | None:
    """Whether the source builds and loads. This process has the libraries that kernels will."""
    job = _compile(_PROBE, source, command)
    return _native.is_loadable(job) if job else None
