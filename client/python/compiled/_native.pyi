from collections.abc import Callable
from typing import Any, NewType, TypeVar

Client = NewType("Client", object)
Job = NewType("Job", object)
Aten = NewType("Aten", object)
Program = NewType("Program", object)
Stamps = NewType("Stamps", object)
_Entry = TypeVar("_Entry", bound=tuple[object, ...])

# A function; its name and overload in the dispatcher; the codes of its results; and for each
# parameter its name, its codes and perhaps a default; and whether to check its results' strides.
# native/operator.h explains the codes.
Parameter = tuple[object, ...]
HostOp = tuple[Callable[..., object], str | None, str, str, tuple[Parameter, ...], bool]

# A name, a region, a file and line, each node's name, target, annotations and stack trace, and
# whether it runs once.
Step = tuple[str, int, str, int, list[tuple[str, str, str, str | None]], bool]

def connect(daemon: bytes, /) -> Client: ...
def wait(job: Job, seconds: float, /) -> bool: ...
def next_finished(client: Client, /) -> int: ...
def address(job: Job, /) -> int: ...
def output(job: Job, /) -> bytes: ...
def diagnostics(job: Job, /) -> bytes: ...
def report(job: Job, /) -> bytes: ...
def submit_ping(client: Client, /) -> Job: ...
def submit_status(client: Client, /) -> Job: ...
def submit_cxx(
    client: Client,
    label: str,
    name: str,
    source: str,
    compiler: bytes,
    flags: tuple[bytes, ...],
    entry: str | None,
    uncached: bool,
    /,
) -> Job: ...
def submit_python(
    client: Client, label: str, server: bytes | None, call: bytes, key: str | None, value: bytes, /
) -> Job: ...
def load_kernel(job: Job, entry: str, codes: str, data_of: int, /) -> Callable[..., None]: ...
def is_loadable(job: Job, /) -> bool: ...
def submit_graph(
    client: Client,
    label: str,
    text: str,
    split_on: tuple[bytes, ...],
    only: tuple[bytes, ...],
    uncached: bool,
    /,
) -> Job: ...
def open_aten(
    torch: object, wrap: object, library: bytes, sample: object, implementation: int, /
) -> Aten: ...
def note_fork(aten: Aten, /) -> None: ...
def note_collection(aten: Aten, phase: str, facts: dict[str, int], /) -> None: ...
def load_program(
    aten: Aten,
    job: Job,
    describe: Callable[[str, bool], HostOp],
    inputs: tuple[int, ...],
    visible_outputs: int,
    /,
) -> Program: ...
def copy_program(program: Program, /) -> Program: ...
def frozen_inputs(program: Program, /) -> list[int]: ...

# Notes which tensor each of some values is, with its address, its version and its first bytes. A
# request is a position and a number of bytes. A tensor that has no version is copied whole.
def take_stamps(
    aten: Aten, values: list[object], requests: tuple[tuple[int, int], ...], /
) -> Stamps: ...
def find_changes(stamps: Stamps, values: list[object], /) -> list[int]: ...

# Each entry starts with its stamps.
def find_unchanged(entries: dict[Any, _Entry], values: list[object], /) -> _Entry | None: ...
def steps(program: Program, /) -> list[Step]: ...
def augment(client: Client, json: str, /) -> bytes: ...

# Takes the inputs from their positions in `values`, and appends the outputs. Raises Code.USAGE if
# it refused the inputs, and so has changed nothing. `timings` gets two 64-bit numbers for each
# step: nanoseconds and bytes. Returns the first checked op whose result had other strides than the
# graph states, and was copied into those.
def run(program: Program, values: list[object], timings: bytearray | None, /) -> str | None: ...
