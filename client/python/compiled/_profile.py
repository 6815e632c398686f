"""Records the steps that graphs run, and traces frames back to nodes."""

import contextlib
import json
import struct
from collections.abc import Iterator
from typing import Any

from compiled import _client, _native

Event = dict[str, Any]

# Shared by all threads, since autograd may run a backward graph on its own.
recordings: dict[int, list[Event]] = {}


@contextlib.contextmanager
def record() -> Iterator[list[Event]]:
    events: list[Event] = []
    recordings[id(events)] = events
    try:
        yield events
    finally:
        del recordings[id(events)]


def _event(step: "_native.Step", nanoseconds: int, size: int) -> Event:
    name, region, filename, line, nodes, once = step
    return {
        "name": name,
        "region": region,
        "once": once,
        "seconds": nanoseconds / 1e9,
        "bytes": size,
        "frames": [{"name": name, "filename": filename, "line": line}],
        "nodes": [
            {
                "name": node,
                "target": target,
                "annotations": json.loads(labels),
                "stack_trace": trace,
            }
            for node, target, labels, trace in nodes
        ],
    }


def run(program: "_native.Program", values: list[object], graph: str) -> str | None:
    timings = bytearray()
    misstated = _native.run(program, values, timings)
    steps = zip(_native.steps(program), struct.iter_unpack("QQ", timings), strict=True)
    events = [{"graph": graph, **_event(step, *timing)} for step, timing in steps if any(timing)]
    for recording in list(recordings.values()):
        recording += events
    return misstated


def augment(snapshot: Any) -> Any:
    return json.loads(_native.augment(_client.shared(), json.dumps(snapshot)))
