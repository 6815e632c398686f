"""`compiled.load`: a program that holds its own weights and state."""

import json
import os
from typing import Any

from compiled import _call_spec, _client, _executable, _native
from compiled._binding import Binding
from compiled._errors import Code, ExportError
from compiled._exported import Program, require_support, written_inputs


class LoadedProgram(Program):
    def __init__(self, code: "_native.Code", name: str) -> None:
        self._program = _executable.load(code, trusts_ops=False)
        text = _native.call_spec(self._program)
        fields = json.loads(text) if text else {}
        if "in_spec" not in fields:
            raise ExportError(Code.INPUT, f"{name} is the artifact of a graph, not of a model")
        super().__init__(
            Binding(_call_spec.Arguments.read(fields)), _call_spec.read_builder(fields)
        )
        self._plain, self._written = self._program, written_inputs(self._program)

    def _run_with_gradients(self, values: list[Any]) -> None:
        self._run_without_gradients(values, "it was loaded from a file")

    def save(self, *_: Any, **__: Any) -> None:
        advice = "copy its artifact, or give its .pt2 file to `compilectl submit`"
        raise ExportError(Code.USAGE, f"a loaded program cannot be saved; {advice}")

    def reset(self) -> None:
        _native.reset(self._program)


def load(path: str | os.PathLike[str]) -> Program:
    require_support()
    name, encoded = os.fsdecode(path), os.fsencode(path)
    if not name.endswith(".pt2"):
        return LoadedProgram(_native.open_artifact(encoded), name)
    label = os.path.basename(encoded).decode(errors="replace")
    return LoadedProgram(_native.compile_pt2(_client.shared(), label, encoded), name)
