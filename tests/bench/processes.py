"""What /proc says of processes."""

import re
from collections.abc import Iterable
from pathlib import Path


def _read(file: Path) -> str:
    """Its process may have just gone."""
    try:
        return file.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def family(pid: int) -> list[int]:
    """The process and its descendants."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in lists for child in _read(file).split()]
    return [pid, *(member for child in children for member in family(child))]


def proc_total(pids: Iterable[int], pattern: str, field: str) -> int:
    """Sums a field of the files that match the pattern in each process's directory."""
    files = [file for pid in pids for file in Path(f"/proc/{pid}").glob(pattern)]
    return sum(int(n) for file in files for n in re.findall(rf"{field}:\s+(\d+)", _read(file)))
