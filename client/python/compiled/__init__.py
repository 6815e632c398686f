"""The compile daemon, for PyTorch.

Every `import torch` imports this module, so it imports next to nothing until it is used.
"""

import os
from contextlib import AbstractContextManager
from typing import Any

from compiled._errors import Code, Error, FallbackError

__all__ = [
    "Code",
    "Error",
    "FallbackError",
    "augment",
    "enable",
    "fallbacks",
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
