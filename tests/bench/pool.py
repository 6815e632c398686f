"""The pool

Empty jobs pass through a worker, by way of the C library and of Inductor's `SubprocPool`. Both
have 8 workers. Start runs from no process at all to the first result. Memory is the PSS of all of a
pool's processes once it has quiesced, on a host where nothing else uses the daemon's libraries.
"""

import json
import subprocess
import time
from collections.abc import Callable

from figures import record
from harness import BUILD, ctl, private_daemon, samples, seconds
from processes import family, proc_total
from torch._inductor.compile_worker.subproc_pool import SubprocPool

WORKERS = 8
IDLE_SECONDS = 3
PIPELINED_JOBS = 4000

ROWS = {
    "start": ("Start to first result", {"target": 50}),
    "round_trip": ("Round trip", {}),
    "pipelined": ("Pipelined, each job", {"target": 4}),
    "wake": ("First result after quiescing", {"target": 20}),
    "shutdown": ("Shutdown", {"detail": True}),
    "memory": ("Memory when quiesced", {"unit": "B", "at_most": 12 << 20}),
    "wakeups": (f"Wake-ups in {IDLE_SECONDS} idle seconds", {"unit": "", "at_most": 0}),
}

Figures = dict[str, list[float]]


def watch_idle(pid: int) -> Figures:
    def switches() -> int:
        return proc_total(family(pid), "task/*/status", "ctxt_switches")

    time.sleep(1)
    before = switches()
    time.sleep(IDLE_SECONDS)
    return {
        "wakeups": [switches() - before],
        "memory": [proc_total(family(pid), "smaps_rollup", r"\bPss") * 1024],
    }


def measure_ours() -> Figures:
    with private_daemon(workers=WORKERS):
        client = BUILD / "tests/bench/pool_client"
        figures = json.loads(subprocess.run(client, check=True, stdout=subprocess.PIPE).stdout)
        pid = json.loads(ctl("status", "--json"))["pid"]
        ctl("quiesce")
        return figures | watch_idle(pid) | {"shutdown": [seconds(lambda: ctl("shutdown"))]}


def after_quiescing(pool: SubprocPool, action: Callable[[], object]) -> float:
    pool.quiesce()
    while len(family(pool.process.pid)) > 2:  # one child may be multiprocessing's tracker
        time.sleep(0.1)
    time.sleep(0.3)
    return seconds(action)


def measure_peer() -> Figures:
    def ping() -> None:
        pool.submit(int).result()

    def pipeline() -> None:
        for future in [pool.submit(int) for _ in range(PIPELINED_JOBS)]:
            future.result()

    began = time.perf_counter()
    pool = SubprocPool(WORKERS)
    ping()
    figures = {
        "start": [time.perf_counter() - began],
        "round_trip": samples(ping, 2000),
        "pipelined": [taken / PIPELINED_JOBS for taken in samples(pipeline, 3)],
        "wake": [after_quiescing(pool, ping) for _ in range(5)],
    }
    after_quiescing(pool, int)
    return figures | watch_idle(pool.process.pid) | {"shutdown": [seconds(pool.shutdown)]}


def main() -> None:
    ours, theirs = measure_ours(), measure_peer()
    for key, (case, terms) in ROWS.items():
        record(case, via="C", ours=ours[key], peer="SubprocPool", theirs=theirs[key], **terms)


if __name__ == "__main__":
    main()
