"""Stack traces of recorded calls. Most repeat, so each is formatted once."""

import linecache
import os
import sys
from types import CodeType, FrameType
from typing import Any

import torch

_TORCH = os.path.dirname(torch.__file__) + "/"
_LAYERS = _TORCH + "nn/modules/"
_OWN = os.path.dirname(__file__) + "/"
_PYTHON = os.path.dirname(linecache.__file__) + "/"


def is_users(code: CodeType) -> bool:
    """Any library but PyTorch and Python's own counts as the user's."""
    file = code.co_filename
    is_pythons = file.startswith((_PYTHON, "<frozen ")) and "-packages/" not in file
    return not is_pythons and not file.startswith((_TORCH, _OWN))


def _is_shown(code: CodeType) -> bool:
    return is_users(code) or code.co_name == "forward" and code.co_filename.startswith(_LAYERS)


def format_frame(frame: FrameType) -> str:
    file, line = frame.f_code.co_filename, frame.f_lineno or 0
    text = f'  File "{file}", line {line}, in {frame.f_code.co_name}\n'
    source = linecache.getline(file, line, frame.f_globals).strip()
    return (f"{text}    {source}\n" if source else text).encode(errors="replace").decode()


class Stacks:
    """Of the frames that `root` has called."""

    def __init__(self) -> None:
        self.root: FrameType | None = None
        self._traces: dict[tuple[int, ...], str] = {}
        self._frames: dict[tuple[int, int], tuple[str, CodeType]] = {}  # which keeps the id unique

    def _format(self, frame: FrameType) -> str:
        code = frame.f_code
        key = id(code), frame.f_lasti
        if key not in self._frames:
            self._frames[key] = format_frame(frame) if _is_shown(code) else "", code
        return self._frames[key][0]

    def _callers(self) -> list[FrameType]:
        frames = []
        frame: FrameType | None = sys._getframe(2) if self.root else None
        while frame is not self.root and frame is not None:
            frames.append(frame)
            frame = frame.f_back
        return frames

    def current(self) -> str:
        frames = self._callers()
        key: Any = tuple([id(frame.f_code) << 24 | frame.f_lasti for frame in frames])
        trace = self._traces.get(key)
        if trace is None:
            trace = self._traces[key] = "".join(map(self._format, reversed(frames)))
        return trace

    def users_line(self) -> str:
        """The innermost, or one of PyTorch's own layers if the user's code has no part."""
        frames = self._callers()
        shown = [each for each in frames if is_users(each.f_code)]
        shown = shown or [each for each in frames if _is_shown(each.f_code)]
        return format_frame(shown[0]) if shown else ""
