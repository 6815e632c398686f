"""What the benchmarks share: a private daemon, a check of results, and timing."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("COMPILED_TEST_BUILD", ROOT / "build"))


def ctl(*arguments: object) -> str:
    """Runs compilectl, which must succeed, and returns what it prints."""
    command = [BUILD / "bin/compilectl", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.contextmanager
def private_daemon(**settings: object) -> Iterator[Path]:
    """Points this process and its children at a daemon with an empty cache; yields its directory.

    The first client starts it, with `settings` such as workers=8.
    """
    outer = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="compiled-bench-", dir="/tmp") as directory:
        settings = {
            "socket": f"{directory}/socket",
            "cache_dir": f"{directory}/cache",
            "config": os.devnull,
            "daemon": BUILD / "bin/compiled",
            "autostart": 1,
            **settings,
        }
        os.environ.update({f"COMPILED_{key.upper()}": str(v) for key, v in settings.items()})
        try:
            yield Path(directory)
        finally:
            subprocess.run([BUILD / "bin/compilectl", "shutdown"], check=False, capture_output=True)
            os.environ.clear()
            os.environ.update(outer)


def check_close(what: str, actual, expected, tolerance: float) -> None:
    """The arrays may differ by a share of the largest expected element."""
    assert actual.shape == expected.shape, f"{what} has the shape {actual.shape}"
    error = abs(actual - expected).max() / abs(expected).max()
    assert error <= tolerance, f"{what} is off by {error:.2g}"


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def samples(action: Callable[[], object], repeats: int) -> list[float]:
    return [seconds(action) for _ in range(repeats)]
