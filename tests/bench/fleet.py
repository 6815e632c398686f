"""A model's graph from Redis on loopback, beside compiling it; and what that costs Redis."""

import contextlib
import json
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from functorch.compile import make_boxed_func
from harness import Report, ctl, private_daemon, seconds
from torch._dynamo.backends.common import aot_autograd
from transformers import LlamaConfig, LlamaForCausalLM

HOSTS = 5


def llama_graphs() -> dict[str, str]:
    printed = []

    def record(graph: torch.fx.GraphModule, _inputs: object) -> object:
        printed.append(graph.print_readable(print_output=False, include_stride=True))
        return make_boxed_func(graph)

    config = LlamaConfig(
        vocab_size=1024,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=4,
        use_cache=False,
    )
    model = torch.compile(LlamaForCausalLM(config), backend=aot_autograd(fw_compiler=record))
    tokens = torch.zeros(4, 64, dtype=torch.long)
    model(input_ids=tokens, labels=tokens).loss.backward()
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


def main() -> None:
    report = Report("compiling")
    notes = []
    kernel = "void scale(float *x, int n) { while (n--) x[n] *= 2; }"
    with tempfile.TemporaryDirectory() as name, redis_server(Path(name)) as port:
        key = Path(name) / "key"
        key.write_text("a key for this benchmark")
        key.chmod(0o600)
        fleet = {"remote_cache": f"redis://127.0.0.1:{port}", "remote_key_file": key}
        for label, text in {**llama_graphs(), "C kernel": kernel}.items():
            file = Path(name) / ("kernel.c" if text is kernel else "graph.txt")
            file.write_text(text)
            alone = statistics.median(on_new_host(file, "compiled", {}) for _ in range(HOSTS))
            traffic(port)
            on_new_host(file, "compiled", fleet)
            notes.append(f"{label}, the host that compiles: {traffic(port)}")
            hits = [on_new_host(file, "remote", fleet)]
            notes.append(f"{label}, each other host: {traffic(port)}")
            hits += [on_new_host(file, "remote", fleet) for _ in range(HOSTS - 1)]
            report.times(label, statistics.median(hits), alone, None if text is kernel else 20)
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
