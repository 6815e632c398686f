"""Writes the recorded figures into docs/performance.md, draws their chart and ranks the worst."""

import json
import os
import platform
import re
import subprocess
import textwrap
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from shutil import which

import matplotlib.pyplot as plt
from figures import ROWS_FILE, Row, format_ratio
from harness import ROOT

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/performance.svg"
START, END = "<!-- make bench writes from here -->", "<!-- to here -->"
PROGRAMS = ["gcc", "clang", "ccache", "nvcc", "redis-server"]
WORST_SHOWN = 10


@dataclass
class Benchmark:
    title: str
    method: str
    rows: list[Row] = field(default_factory=list)


def read_benchmarks() -> list[Benchmark]:
    benchmarks: dict[str, Benchmark] = {}
    for entry in map(json.loads, ROWS_FILE.read_text().splitlines()):
        title, _, method = entry["method"].partition("\n")
        benchmark = benchmarks.setdefault(title, Benchmark(title.rstrip("."), method.strip()))
        row = Row(**entry["row"])
        if not row.detail or row.lost or row.missed:
            benchmark.rows.append(row)
    return list(benchmarks.values())


def program_version(program: str) -> str:
    said = subprocess.run([program, "--version"], check=True, capture_output=True, text=True)
    return re.search(r"\d+\.\d+", said.stdout)[0]


def describe_machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = [
        f"PyTorch {version('torch')}",
        f"Triton {version('triton')}",
        f"Python {platform.python_version()}",
        *(f"{program} {program_version(program)}" for program in PROGRAMS if which(program)),
    ]
    return textwrap.fill(
        f"Measured on {len(os.sched_getaffinity(0))} cores of "
        f"{processor[1] if processor else platform.machine()} with {memory:.0f} GB, under "
        f"{platform.freedesktop_os_release()['PRETTY_NAME']} and Linux "
        f"{'.'.join(platform.release().split('.')[:2])}, with {', '.join(versions)}.",
        width=100,
        break_on_hyphens=False,
    )


def table(benchmarks: list[Benchmark]) -> str:
    lines = [
        ["Case", "Through", "compiled", "Peer", "Peer's", "Ratio", "Spread", "Target"],
        ["---", "---", "---:", "---", "---:", "---:", "---", "---"],
    ]
    for benchmark in benchmarks:
        anchor = re.sub(r"[^\w -]", "", benchmark.title.lower()).replace(" ", "-")
        lines.append([f"**[{benchmark.title}](#{anchor})**", *[""] * 7])
        for row in benchmark.rows:
            *figures, ratio, spread, target = row.cells()
            ratio = f"**{ratio}**" if row.lost else ratio
            lines.append([*figures, ratio, spread, target.replace("missed", "**missed**")])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def write_page(benchmarks: list[Benchmark]) -> None:
    methods = [f"### {benchmark.title}\n\n{benchmark.method}" for benchmark in benchmarks]
    parts = [START, describe_machine(), table(benchmarks), "## Methods", *methods, END]
    before, rest = PAGE.read_text().split(START)
    PAGE.write_text(before + "\n\n".join(parts) + rest.split(END)[1])


def draw_chart(benchmarks: list[Benchmark]) -> None:
    marks = [
        ("Faster than the peer", "#1b7f5c", "o", lambda r: not r.against_limit and not r.lost),
        ("Slower than the peer", "#c8372d", "X", lambda r: r.lost),
        ("Against a limit", "#7a7a7a", "d", lambda r: r.against_limit),
    ]
    # Text stays text, and the same figures give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "compiled"})
    figure, axes = plt.subplots(figsize=(9, 1.2 + 0.4 * len(benchmarks)), layout="constrained")
    points = [(row, y) for y, each in enumerate(benchmarks) for row in each.rows if row.ratio]
    for label, colour, marker, wanted in marks:
        chosen = [(row, y) for row, y in points if wanted(row)]
        ratios, lines = [row.ratio for row, _ in chosen], [y for _, y in chosen]
        axes.scatter(ratios, lines, c=colour, marker=marker, label=label, alpha=0.75, zorder=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("The peer's figure over ours; each mark is a row of the table")
    axes.set_yticks(range(len(benchmarks)), [benchmark.title for benchmark in benchmarks])
    axes.invert_yaxis()
    axes.grid(color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(marks), frameon=False)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def print_worst(benchmarks: list[Benchmark]) -> None:
    rated = [(row, each.title) for each in benchmarks for row in each.rows if row.ratio]
    for row, title in sorted(rated, key=lambda pair: pair[0].ratio)[:WORST_SHOWN]:
        print(f"{format_ratio(row.ratio):>7}  {title}: {row.case}, beside {row.peer}")


def main() -> None:
    benchmarks = read_benchmarks()
    write_page(benchmarks)
    draw_chart(benchmarks)
    print_worst(benchmarks)


if __name__ == "__main__":
    main()
