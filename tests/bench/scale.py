"""Scale

The large cache is filled with copies of a real entry, and is in the page cache. Its eight
operations are start-up, a hit, a store, a store that evicts, `cache list`, `cache stats`, `why` and
`status`; stores are timed without a compiler. The queued kernels are small and all different. Those
that name their entry may be batched, and the peer runs the same compiler on every core. Each of 256
connections asks for one hit at a time; a perfect queue would serve them in strict rotation at the
measured rate. The large job is a hit whose source and result are 16 MB each. Its limit is hashing
both once and passing both through a socket.
"""

import contextlib
import hashlib
import json
import os
import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles

from figures import Row, format_figure, record, record_mean
from harness import BUILD, ctl, private_daemon, samples, seconds
from processes import proc_total

CORES = len(os.sched_getaffinity(0))
QUEUED = 1000
CLIENTS = 256
LARGE = 16 << 20

KERNEL = "void kernel(float *x, int n) {{ for (int i = 0; i < n; i++) x[i] = x[i] * {} + 1; }}\n"

FILL = """
    WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies LIMIT {})
    INSERT INTO entry (key, kind, label, size, cost_us, used_us)
    SELECT substr(hex(randomblob(26)), 2), kind, label, size, cost_us, abs(random() % used_us)
    FROM copies, (SELECT * FROM entry LIMIT 1);
    INSERT INTO body SELECT entry.id, envelope FROM entry, (SELECT * FROM body LIMIT 1) AS first
    WHERE entry.id != first.id
"""


def through_c(case: str, argument: object) -> object:
    command = [BUILD / "tests/bench/scale_client", case, str(argument)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def compare(case: str, ours: list[float], peer: str, theirs: list[float]) -> Row:
    """A row that is printed, but is published only as part of a mean."""
    medians = median(ours), median(theirs)
    print(f"  {case}:", " against ".join(map(format_figure, medians)), flush=True)
    return Row(case, "C", peer, *medians, "s", spread=None, target=None, at_most=None, detail=True)


def cache_of(entries: int) -> dict[str, list[float]]:
    with private_daemon() as directory:
        kernel = directory / "kernel.c"
        kernel.write_text(KERNEL.format(2))
        ctl("submit", kernel)
        ctl("shutdown")
        with contextlib.closing(sqlite3.connect(directory / "cache/cache.db")) as database:
            database.executescript(FILL.format(entries - 1))
        runs = [through_c("cache", kernel) for _ in range(5)]
        figures = {name: [median(run[name]) for run in runs] for name in runs[0]}
        ctl("shutdown")
        return figures | through_c("store", directory / "cache")


def cache() -> None:
    small, large = cache_of(1000), cache_of(100_000)
    rows = [compare(name, large[name], "limit: 1,000 entries", small[name]) for name in large]
    record_mean("A cache of 100,000 entries, eight operations", rows)


def queue() -> None:
    def build_directly() -> None:
        command = f"xargs -P{CORES} -I@ cc -O2 -fPIC -shared @ -o @.so"
        subprocess.run(command.split(), input="\n".join(map(str, files)), text=True, check=True)

    def time_once(action: object) -> list[float]:
        with private_daemon():
            return [seconds(action)]

    with tempfile.TemporaryDirectory() as name:
        files = [Path(name, f"{i}.c") for i in range(QUEUED)]
        for i, file in enumerate(files):
            file.write_text(KERNEL.format(i + 2))
        peer = {"peer": f"xargs -P{CORES} cc", "theirs": [seconds(build_directly)]}
        alone = time_once(lambda: ctl("submit", *files, "--", "-O2"))
        record("1,000 queued kernels, each built alone", via="CLI", ours=alone, **peer)
        with private_daemon():
            record("1,000 queued kernels, batched", via="C", ours=through_c("queue", name), **peer)


def crowd_of(clients: int) -> tuple[list[list[list[float]]], int]:
    """Each run's waits by client, and the supervisor's peak memory."""
    with private_daemon():
        runs = [through_c("crowd", clients) for _ in range(3)]
        pid = json.loads(ctl("status", "--json"))["pid"]
        return runs, proc_total([pid], "status", "VmHWM") * 1024


def time_per_job(run: list[list[float]]) -> float:
    return max(map(sum, run)) / sum(map(len, run))


def crowd() -> None:
    (lone, lone_memory), (runs, memory) = crowd_of(1), crowd_of(CLIENTS)
    each = [time_per_job(run) for run in runs]
    alone = [time_per_job(run) for run in lone]
    record(
        "256 clients, time for each hit", via="C", ours=each, peer="limit: one client", theirs=alone
    )
    perfect = [CLIENTS * time for time in each]
    tail = [quantiles([wait for waits in run for wait in waits], n=100)[-1] for run in runs]
    record(
        "256 clients, 99th percentile",
        via="C",
        ours=tail,
        peer="limit: a perfect queue",
        theirs=perfect,
    )
    slowest = [max(sum(waits) / len(waits) for waits in run) for run in runs]
    compare("mean wait of the least served client", slowest, "a perfect queue", perfect)
    record(
        "256 clients, the supervisor's peak memory",
        via="C",
        ours=[memory],
        peer="limit: one client",
        theirs=[lone_memory],
        unit="B",
    )


def hash_and_pass(data: bytes) -> list[float]:
    def both_ways() -> None:
        for _ in range(2):
            hashlib.sha256(data).digest()
            sent = sender.submit(near.sendall, data)
            far.recv_into(room, len(data), socket.MSG_WAITALL)
            sent.result()

    room = bytearray(len(data))
    near, far = socket.socketpair()
    with near, far, ThreadPoolExecutor(1) as sender:
        return samples(both_ways, 7)


def large() -> None:
    source = f'char text[] = "{random.Random(1).randbytes(LARGE // 2).hex()}";\n'
    with private_daemon() as directory:
        file = directory / "large.c"
        file.write_text(source)
        times = {
            "C": through_c("large", file),
            "CLI": samples(lambda: ctl("submit", file, "-o", os.devnull), 8)[1:],
        }
    limit = {"peer": "limit: SHA-256 and a socket", "theirs": hash_and_pass(source.encode())}
    for via, ours in times.items():
        record("A hit of 16 MB each way", via=via, ours=ours, **limit)


if __name__ == "__main__":
    for case in (cache, queue, crowd, large):
        if case.__name__ in (sys.argv[1:] or [case.__name__]):
            case()
