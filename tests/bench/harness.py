"""What the benchmarks share: a private daemon, timing, and a table of figures beside a peer's."""

import contextlib
import os
import statistics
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


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def samples(action: Callable[[], object], repeats: int) -> list[float]:
    return [seconds(action) for _ in range(repeats)]


def median_seconds(action: Callable[[], object], repeats: int) -> float:
    return statistics.median(samples(action, repeats))


def format_seconds(value: float) -> str:
    scale, unit = (1, "s") if value >= 0.9995 else (1e3, "ms") if value >= 9.995e-4 else (1e6, "us")
    return f"{value * scale:.3g} {unit}"


class Report:
    """Prints a row for each figure as it comes. A ratio above 1 is in our favour."""

    def __init__(self, peer: str) -> None:
        self.row("", "compiled", peer, "ratio", "target")

    def row(self, name: str, ours: str, theirs: str, ratio: str = "", verdict: str = "") -> None:
        print(f"{name:<44}{ours:>12}{theirs:>14}{ratio:>9}  {verdict}".rstrip(), flush=True)

    def times(self, name: str, ours: float, theirs: float, target: float | None = None) -> None:
        """Both are in seconds. `target` is the least ratio aimed for."""
        ratio = theirs / ours
        verdict = self.verdict(f"{target:g}x", ratio >= target) if target else ""
        self.row(name, format_seconds(ours), format_seconds(theirs), f"{ratio:.2f}x", verdict)

    @staticmethod
    def verdict(target: str, met: bool) -> str:
        return f"{target}: {'met' if met else 'MISSED'}"
