"""Counts the work that the backend leaves to PyTorch."""

import collections

from compiled._errors import FallbackError
from compiled._log import warn_once

counts: collections.Counter[str] = collections.Counter()


def report(reason: str, *, strict: bool) -> None:
    if strict:
        raise FallbackError(f"the backend is strict, but {reason}")
    counts[reason] += 1
    warn_once(f"falling back: {reason}")


class UnsuitableInputsError(RuntimeError):
    """A call breaks what AOTAutograd assumed, so only Dynamo's graph is right. Nothing has run."""
