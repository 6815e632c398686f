"""The daemon's pool beside Inductor's SubprocPool, both with 8 workers, on empty jobs."""

import json
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from harness import BUILD, Report, ctl, median_seconds, private_daemon, seconds
from torch._inductor.compile_worker.subproc_pool import SubprocPool

WORKERS = 8
IDLE_SECONDS = 3
MAX_MEGABYTES = 8

TIMES = {
    "start": ("start to first result", 50),
    "round_trip": ("round trip", 3),
    "pipelined": ("pipelined, each job", 4),
    "wake": ("first result after quiescing", 20),
}


def read(file: Path) -> str:
    """A file of /proc, whose process may have just gone."""
    try:
        return file.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in lists for child in read(file).split()]
    return [pid, *(member for child in children for member in family(child))]


def total(pid: int, pattern: str, field: str) -> int:
    """Sums a field of /proc over a process and its descendants."""
    files = [file for member in family(pid) for file in Path(f"/proc/{member}").glob(pattern)]
    return sum(int(n) for file in files for n in re.findall(rf"{field}:\s+(\d+)", read(file)))


def watch_idle(pid: int) -> dict[str, float]:
    time.sleep(1)
    switches = total(pid, "task/*/status", "ctxt_switches")
    time.sleep(IDLE_SECONDS)
    return {
        "wakeups": total(pid, "task/*/status", "ctxt_switches") - switches,
        "megabytes": total(pid, "smaps_rollup", r"\bPss") / 1024,
    }


def measure_ours() -> dict[str, float]:
    with private_daemon(workers=WORKERS):
        client = BUILD / "tests/bench/pool_client"
        samples = json.loads(subprocess.run(client, check=True, stdout=subprocess.PIPE).stdout)
        figures = {name: median(values) for name, values in samples.items()}
        pid = json.loads(ctl("status", "--json"))["pid"]
        ctl("quiesce")
        return figures | watch_idle(pid) | {"shutdown": seconds(lambda: ctl("shutdown"))}


def after_quiescing(pool: SubprocPool, action: Callable[[], object]) -> float:
    pool.quiesce()
    while len(family(pool.process.pid)) > 2:  # one child may be multiprocessing's tracker
        time.sleep(0.1)
    time.sleep(0.3)
    return seconds(action)


def measure_peer() -> dict[str, float]:
    def ping() -> None:
        pool.submit(int).result()

    def pipeline() -> None:
        for future in [pool.submit(int) for _ in range(jobs)]:
            future.result()

    jobs = 4000
    began = time.perf_counter()
    pool = SubprocPool(WORKERS)
    ping()
    figures = {
        "start": time.perf_counter() - began,
        "round_trip": median_seconds(ping, 2000),
        "pipelined": median_seconds(pipeline, 3) / jobs,
        "wake": median(after_quiescing(pool, ping) for _ in range(5)),
    }
    after_quiescing(pool, int)
    return figures | watch_idle(pool.process.pid) | {"shutdown": seconds(pool.shutdown)}


def main() -> None:
    ours, peer = measure_ours(), measure_peer()
    report = Report("SubprocPool")
    for key, (name, target) in TIMES.items():
        report.times(name, ours[key], peer[key], target)
    report.times("shutdown", ours["shutdown"], peer["shutdown"])
    report.row(
        "quiesced memory, PSS of all processes",
        f"{ours['megabytes']:.1f} MB",
        f"{peer['megabytes']:.0f} MB",
        f"{peer['megabytes'] / ours['megabytes']:.2f}x",
        report.verdict(f"{MAX_MEGABYTES} MB", ours["megabytes"] <= MAX_MEGABYTES),
    )
    report.row(
        f"wake-ups in {IDLE_SECONDS} s of idleness",
        str(ours["wakeups"]),
        str(peer["wakeups"]),
        verdict=report.verdict("none", ours["wakeups"] == 0),
    )


if __name__ == "__main__":
    main()
