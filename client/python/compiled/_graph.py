"""A forward or backward graph as AOTAutograd calls and caches it.

What is cached is the document, never the code. Loading submits it again, so the daemon's own key
decides whether code can be reused, and an evicted artifact costs a compile but no tracing.
"""

import contextlib
import functools
import hashlib
import operator
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from compiled import (
    _autograd,
    _eager,
    _executable,
    _fallbacks,
    _inductor,
    _native,
    _profile,
    _torch,
)
from compiled._document import OWN_FUNCTIONS, SHIFTED, Document
from compiled._errors import Code, Error, as_in_eager
from compiled._freezing import Programs
from compiled._options import Options


def _picker(positions: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _load(function: str, name: str, options: Options, document: Document) -> Any:
    return Graph(document, function, name, options)._program


class EagerGraph(_autograd.output_code_base()):  # type: ignore[misc]
    """A backward graph that has no document, and so is not cached."""

    def __init__(self, module: Any) -> None:
        _autograd.start_output_code(self)
        self._module = module

    def prepare_for_serialization(self) -> None:
        raise _autograd.cache_bypass("the graph runs in eager PyTorch")

    def __call__(self, values: list[Any]) -> Any:
        return self._module.forward(*values)


class Graph(_autograd.output_code_base()):  # type: ignore[misc]
    """It compiles in the background from `start` until its first call."""

    may_be_cached = True

    def __init__(self, document: Document, function: str, name: str, options: Options) -> None:
        _autograd.start_output_code(self)
        self.document, self._options = document, options
        self._function, self._name = function, name
        self._only = options.selectors_for(document.annotations)
        self._uncached = _torch.caches_are_disabled()
        self._outputs = _picker(document.outputs)
        load = functools.partial(_load, function, name, options)
        self._by_weights = Programs(_executable.aten, document, load) if document.frozen else None
        self._functions = {**OWN_FUNCTIONS, **document.functions}
        self._job: tuple[int, _native.Job] | None = None  # with the process that it belongs to
        self._checks_strides = False  # of some op's results
        self._has_run = False
        self._flaw: str | None = None  # why it cannot run

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.document, self._function, self._name, self._options)

    def prepare_for_serialization(self) -> None:
        if not self.may_be_cached:
            raise _autograd.cache_bypass("the key lacks something that tracing read")

    def post_compile(self, *_: object) -> None:
        self.start()

    def start(self) -> None:
        for reason in dict.fromkeys(self.document.fallbacks):
            self._fall_back(reason)
        if self._name != "backward":
            self._options.report_idle_selectors(self.document.annotations)
        if not self.document.any_layout:
            self._compile()

    def _compile(self) -> None:
        if self._options.save:
            self._save(Path(self._options.save))
        if self._is_selected():
            with contextlib.suppress(Error):  # the first call tries again, and reports it
                self._job = os.getpid(), self._submit()

    def __call__(self, values: list[Any]) -> Sequence[Any]:
        if self.document.any_layout:
            self.document = self.document.laid_out_like(values)
            self._compile()
        document, program = self.document, self._program
        values += document.constants
        try:
            if self._by_weights and program:
                program = self._by_weights.find(program, values)
            for position in document.perhaps_lazy:
                if _torch.is_lazy(values[position]):
                    values[position] = self._resolve(values[position])
            if document.unshifted and document.is_shifted(values):
                raise Error(Code.USAGE, SHIFTED)
            if program is None:
                self._run_eagerly(values)
            elif self._checks_strides:
                self._run_checked(program, values)
            elif _profile.recordings:
                _profile.run(program, values, self._name)
            else:
                _native.run(program, values, None)
        except Error as error:
            self._recover(error, values)
        for view, base in document.saved_views:
            values[view] = _torch.with_version_of(values[base], values[view])
        outputs = self._outputs(values)
        values.clear()
        return outputs

    def _run_checked(self, program: "_native.Program", values: list[Any]) -> None:
        """The trace rests on the strides that an op's fake gives, so a run in which the op gave
        others is undone. Inputs are copied for that only once, since they can be large."""
        if self._flaw:
            raise Error(Code.USAGE, self._flaw)
        document, count, state = self.document, len(values), torch.get_rng_state()
        copies = {} if self._has_run else {at: values[at].clone() for at in document.changed}
        if _profile.recordings:
            op = _profile.run(program, values, self._name)
        else:
            op = _native.run(program, values, None)
        self._has_run = True
        if op:
            self._flaw = f"{op} gave a result with other strides than its fake's"
            if document.is_reversible and len(copies) == len(document.changed):
                torch.set_rng_state(state)
                for position, copy in copies.items():
                    values[position].data.copy_(copy)
                del values[count:]
                raise Error(Code.USAGE, self._flaw)

    def run_op_by_op(self, values: list[Any]) -> Sequence[Any]:
        values += self.document.constants
        self._run_eagerly(values)
        return self._outputs(values)

    def part(self, document: Document) -> "Graph":
        """For what is left of its document."""
        return Graph(document, self._function, self._name, self._options)

    def _recover(self, error: Error, values: list[Any]) -> None:
        """Leaves the call to PyTorch, unless the run has had an effect or PyTorch fails too."""
        if error.code == Code.USAGE:
            self._fall_back(error.message)
            if self._name != "backward":
                raise _fallbacks.UnsuitableInputsError(error.message) from None
            return self._run_eagerly(values)
        failure = as_in_eager(error)
        if not self.document.is_repeatable:
            raise failure from None
        try:
            self._run_eagerly(values)
        except Exception as eagers:
            raise failure from eagers
        self._program = None
        return self._fall_back(error.message)

    def _resolve(self, lazy: Any) -> Any:
        """A copy will do for a gradient, but the graph may change or return any other input."""
        if self._name != "backward":
            raise Error(Code.USAGE, "an input is lazily conjugated or negated")
        return lazy.clone()

    def _run_eagerly(self, values: list[Any]) -> None:
        values += self._eager(*(values[position] for position in self.document.inputs))

    def _fall_back(self, reason: str) -> None:
        _fallbacks.report(reason, strict=self._options.strict)

    def _is_selected(self) -> bool:
        return not self._options.only or bool(self._only)

    def _save(self, directory: Path) -> None:
        text = self.document.text.encode()
        name = f"{self._name}_{hashlib.sha256(text).hexdigest()[:12]}.json"
        _inductor.write_file(directory / name, text)

    def _submit(self) -> "_native.Job":
        spec = {"text": self.document.text, "split_on": self._options.split_on, "only": self._only}
        return _executable.submit(f"{self._function} {self._name}", spec, self._uncached)

    def _wait(self) -> "_native.Code":
        started, self._job = self._job, None
        job = started[1] if started and started[0] == os.getpid() else self._submit()
        return _executable.wait(job)

    def _has_traced_strides(self, target: str) -> bool:
        """Not the backend's own functions."""
        return target not in OWN_FUNCTIONS and not target.startswith("python.as_strided_past")

    def _describe(self, target: str, is_fallback: bool) -> "_native.HostOp":
        if is_fallback and target not in self._functions:
            self._fall_back(f"no code is generated for {target}")
        function = _eager.find_function(target, self._functions)
        checks = is_fallback and self._has_traced_strides(target)
        self._checks_strides |= checks
        return _torch.describe_op(function, checks_strides=checks)

    @functools.cached_property
    def _eager(self) -> Callable[..., list[object]]:
        return _eager.build(self.document.text, self._functions)

    @functools.cached_property
    def _program(self) -> "_native.Program | None":
        if not self._is_selected():
            return None
        try:
            code, document = self._wait(), self.document
            describe = functools.cache(self._describe)
            inputs, visible = tuple(document.inputs), document.visible_results
            trusts_ops = True  # AOTAutograd has made the graph functional
            return _native.load_program(
                _executable.aten(), code, describe, inputs, visible, trusts_ops
            )
        except (Error, ImportError, AttributeError) as error:
            self._fall_back(f"the graph was not compiled: {error}")
        return None
