"""The compile daemon, for PyTorch.

Every `import torch` imports this module, so it imports next to nothing until it is used.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from compiled._errors import Code, Error, ExportError, FallbackError

if TYPE_CHECKING:
    from compiled._exported import Program

__all__ = [
    "Code",
    "Error",
    "ExportError",
    "FallbackError",
    "augment",
    "enable",
    "export",
    "fallbacks",
    "load",
    "ping",
    "record",
    "status",
]


def enable() -> bool:
    """Moves the compile jobs of Inductor and Triton in this process to the daemon.

    Returns False, having said why and changed nothing, if this PyTorch is not supported.
    """
    from compiled import _dropin

    return _dropin.enable()


def export(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    freeze: bool = False,
) -> "Program":
    """Records one call of a module or function, or takes an ExportedProgram, and compiles it.

    Parameters and buffers stay live. With `freeze`, work on them alone runs once.
    """
    from compiled import _export

    return _export.export(model, args, kwargs, freeze)


def load(path: str | os.PathLike[str]) -> "Program":
    """Opens a model's artifact, which needs no daemon, or compiles a .pt2 file."""
    from compiled import _loaded

    return _loaded.load(path)


def ping() -> None:
    """Passes an empty job through a worker. Starts the daemon if none runs."""
    from compiled import _client

    _client.ping()


def status() -> dict[str, Any]:
    """What `compilectl status --json` prints. Starts the daemon if none runs."""
    from compiled import _client

    return _client.status()


def fallbacks() -> dict[str, int]:
    """How often the backend has left work to PyTorch in this process, for each reason."""
    from compiled import _fallbacks

    return dict(_fallbacks.counts)


def record() -> AbstractContextManager[list[dict[str, Any]]]:
    """Gives a list, which gains an event for each step that the backend runs within the block."""
    from compiled import _profile

    return _profile.record()


def augment(snapshot: Any) -> Any:
    """A copy of a profile or memory snapshot whose frames from generated code name their nodes."""
    from compiled import _profile

    return _profile.augment(snapshot)


def _on_torch_import() -> None:
    if os.environ.get("COMPILED_INDUCTOR", "").lower() not in ("1", "true", "yes", "on"):
        return
    try:
        enable()
    except Exception as error:  # one that escaped would break `import torch`
        from compiled._log import warn_once

        warn_once(f"COMPILED_INDUCTOR has no effect: {error}")
