"""Where a call through the backend spends its time."""

from collections import Counter, defaultdict
from statistics import median

CALLS = 9


def _ops(event):
    names = (node["target"].removeprefix("aten.").partition(".")[0] for node in event["nodes"])
    return " ".join(dict.fromkeys(names))


def print_profile(call):
    """Prints each step's median time in order, and then the totals of steps with the same ops."""
    import compiled

    calls = []
    for _ in range(CALLS):
        with compiled.record() as events:
            call()
        calls.append(events)
    totals, counts = defaultdict(float), Counter()
    for events in zip(*calls, strict=True):
        step, time = events[0], median(event["seconds"] for event in events)
        ops, node = _ops(step), step["nodes"][0]["name"] if step["nodes"] else ""
        totals[ops] += time
        counts[ops] += 1
        size = step["bytes"] / 2**10
        print(f"{time * 1e6:9.1f} µs {size:8.0f} KB  {step['name']:<28} {node:<18} {ops}")
    whole = sum(totals.values())
    print(f"\n{whole * 1e3:9.3f} ms in {counts.total()} steps")
    for ops, time in sorted(totals.items(), key=lambda pair: -pair[1]):
        print(f"{time * 1e3:9.3f} ms {time / whole:4.0%} {counts[ops]:4} x {ops}", flush=True)
