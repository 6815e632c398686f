"""Redis

Redis runs on loopback, so a network would add its round trips to each remote hit. Every sample is
a new daemon with an empty cache; one that compiles has first built something else, so that it has
a worker and has read its toolchain. The graphs are the forward and backward of a four-layer Llama.
For the shared queue, each host is a daemon with one worker on this machine, and the second is given
the same kernels 100 ms after the first.
"""

import contextlib
import json
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from figures import Row, record, record_mean
from functorch.compile import make_boxed_func
from harness import BUILD, ctl, private_daemon, seconds
from llama import train_one_step
from torch._dynamo.backends.common import aot_autograd

HOSTS = 5
QUEUED = 60
HEAD_START_SECONDS = 0.1


def llama_graphs() -> dict[str, str]:
    printed = []

    def keep(graph, _inputs):
        printed.append(graph.print_readable(print_output=False, include_stride=True))
        return make_boxed_func(graph)

    train_one_step(aot_autograd(fw_compiler=keep))
    return {"Llama forward": printed[0], "Llama backward": printed[-1]}


def redis_cli(port: int, *command: str) -> str:
    words = ["redis-cli", "-h", "127.0.0.1", "-p", str(port), *command]
    return subprocess.run(words, capture_output=True, text=True, check=False).stdout


@contextlib.contextmanager
def redis_server(directory: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
        try:
            while "PONG" not in redis_cli(port, "ping") and server.poll() is None:
                time.sleep(0.01)
            yield port
        finally:
            server.terminate()


def traffic(port: int) -> str:
    """Since the last call."""
    stats = dict(re.findall(r"(\w+):(\d+)", redis_cli(port, "info", "stats")))
    redis_cli(port, "config", "resetstat")
    received, sent = (int(stats[f"total_net_{way}_bytes"]) / 1024 for way in ("input", "output"))
    commands = int(stats["total_commands_processed"]) - 1
    return f"{commands} commands, {received:.0f} KB to Redis, {sent:.0f} KB from it"


def on_new_host(file: Path, source: str, settings: dict[str, object]) -> float:
    with private_daemon(**settings) as directory:
        ctl("status")
        if not settings:  # a host that compiles has a worker, and has read its toolchain
            (directory / "other.c").write_text("int other;")
            ctl("submit", directory / "other.c")
        lines = []
        taken = seconds(lambda: lines.append(ctl("submit", file, "--json")))
        assert json.loads(lines[0])["source"] == source, lines[0]
        return taken


def remote_hit(label: str, file: Path, port: int, fleet: dict[str, object]) -> Row:
    alone = [on_new_host(file, "compiled", {}) for _ in range(HOSTS)]
    traffic(port)
    on_new_host(file, "compiled", fleet)
    print(f"  the host that compiles: {traffic(port)}")
    hits = [on_new_host(file, "remote", fleet)]
    print(f"  each other host: {traffic(port)}")
    hits += [on_new_host(file, "remote", fleet) for _ in range(HOSTS - 1)]
    case = f"Remote hit, {label}"
    return record(case, via="CLI", ours=hits, peer="compiling", theirs=alone, detail=True)


def shared_queue(files: list[Path], hosts: int, port: int, fleet: dict[str, object]) -> float:
    redis_cli(port, "flushall")
    command = [BUILD / "bin/compilectl", "submit", *files]
    with contextlib.ExitStack() as daemons:
        began, clients = time.perf_counter(), []
        for _ in range(hosts):
            daemons.enter_context(private_daemon(workers=1, **fleet))
            clients.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            time.sleep(HEAD_START_SECONDS)
        assert [client.wait() for client in clients] == [0] * hosts
        return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as name, redis_server(Path(name)) as port:
        key, graph = Path(name, "key"), Path(name, "graph.txt")
        key.write_text("a key for this benchmark")
        key.chmod(0o600)
        fleet = {"remote_cache": f"redis://127.0.0.1:{port}", "remote_key_file": key}

        rows = []
        for label, text in llama_graphs().items():
            graph.write_text(text)
            rows.append(remote_hit(label, graph, port, fleet))
        record_mean("Remote hit of a model's graph", rows, target=20)

        kernels = [Path(name, f"{i}.c") for i in range(QUEUED)]
        for i, kernel in enumerate(kernels):
            kernel.write_text(f"void scale(float *x, int n) {{ while (n--) x[n] *= {i}; }}")
        remote_hit("a C kernel", kernels[0], port, fleet)
        one, two = ([shared_queue(kernels, n, port, fleet) for _ in range(3)] for n in (1, 2))
        case = f"Two hosts with the same {QUEUED} kernels"
        record(case, via="CLI", ours=two, peer="one host", theirs=one)


if __name__ == "__main__":
    main()
