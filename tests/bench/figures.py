"""A benchmark's figures: printed as they come, and kept for `publish.py`.

Less is better in every sample, so a ratio above 1 is in our favour. The running benchmark's
docstring is its published method, and the first line of that its title.
"""

import dataclasses
import inspect
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median, quantiles

from harness import BUILD

ROWS_FILE = BUILD / "bench/rows.jsonl"

SCALES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(2**30, "GB"), (2**20, "MB"), (2**10, "KB"), (1, "B")],
    "": [(1, "")],
}


def format_figure(value: float, unit: str = "s") -> str:
    fitting = (entry for entry in SCALES[unit] if value >= 0.9995 * entry[0])
    scale, suffix = next(fitting, SCALES[unit][-1])
    return f"{float(f'{value / scale:.3g}'):g} {suffix}".rstrip()


def format_ratio(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}x"


@dataclass
class Row:
    case: str
    via: str
    peer: str
    ours: float
    theirs: float
    unit: str
    spread: Sequence[float] | None
    target: float | None
    at_most: float | None
    detail: bool

    @property
    def ratio(self) -> float | None:
        return self.theirs / self.ours if self.ours else None

    @property
    def missed(self) -> bool:
        too_slow = self.target is not None and self.theirs < self.target * self.ours
        return too_slow or (self.at_most is not None and self.ours > self.at_most)

    @property
    def lost(self) -> bool:
        return self.ours > self.theirs and not self.against_limit

    @property
    def against_limit(self) -> bool:
        """Whether the peer is no rival program, but the best that could be done."""
        return self.peer.startswith("limit: ")

    def cells(self) -> list[str]:
        """Case, interface, our figure, the peer, its figure, ratio, spread and target."""
        targets = [f"{self.target:.3g}x"] if self.target is not None else []
        if self.at_most is not None:
            targets.append(f"≤ {format_figure(self.at_most, self.unit)}")
        return [
            self.case,
            self.via,
            format_figure(self.ours, self.unit),
            self.peer,
            format_figure(self.theirs, self.unit),
            format_ratio(self.ratio) if self.ratio else "",
            "–".join(format_ratio(end)[:-1] for end in self.spread or ()),
            ", ".join([*targets, "missed"] if self.missed else targets),
        ]


def _keep(row: Row) -> Row:
    print("{:<50} {:<7}{:>9}  {:<26}{:>9}{:>8} {:<11} {}".format(*row.cells()).rstrip(), flush=True)
    method = inspect.getdoc(sys.modules["__main__"])
    ROWS_FILE.parent.mkdir(parents=True, exist_ok=True)
    with ROWS_FILE.open("a") as file:
        print(json.dumps({"method": method, "row": dataclasses.asdict(row)}), file=file)
    return row


def _quartiles(samples: Sequence[float]) -> list[float]:
    return quantiles(samples, method="inclusive") if len(samples) > 1 else [samples[0]] * 3


def record(
    case: str,
    *,
    via: str,
    ours: Sequence[float],
    peer: str,
    theirs: Sequence[float],
    unit: str = "s",
    target: float | None = None,
    at_most: float | None = None,
    detail: bool = False,
) -> Row:
    """Compares the medians of our samples and the peer's.

    `unit` is "s", "B" or "" for a count. `target` is the least ratio aimed for, and `at_most` a
    bound on our own figure. A `detail` is published only if it loses or misses its target.
    """
    our_low, _, our_high = _quartiles(ours)
    their_low, _, their_high = _quartiles(theirs)
    varied = our_low > 0 and max(len(ours), len(theirs)) > 1
    spread = (their_low / our_high, their_high / our_low) if varied else None
    medians = median(ours), median(theirs)
    return _keep(Row(case, via, peer, *medians, unit, spread, target, at_most, detail))


def record_mean(
    case: str, rows: Sequence[Row], *, peer: str | None = None, target: float | None = None
) -> Row:
    """The geometric mean of rows. Its spread runs from the worst row to the best.

    `peer` names the peers together, if they differ.
    """
    ratios = [row.theirs / row.ours for row in rows]
    mean = dataclasses.replace(
        rows[0],
        case=case,
        peer=peer or rows[0].peer,
        ours=geometric_mean(row.ours for row in rows),
        theirs=geometric_mean(row.theirs for row in rows),
        spread=(min(ratios), max(ratios)),
        target=target,
        at_most=None,
        detail=False,
    )
    return _keep(mean)
