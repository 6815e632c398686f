"""Contenders that each have a process and take turns. One is stopped between its turns, so that
its threads cannot spin while another is timed."""

import ctypes
import math
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Collection, Mapping

from harness import seconds

PR_SET_PDEATHSIG = 1

_run: Callable[[int], object]  # in a contender's process, what makes a number of calls

# So that `timeout` leaves no daemon behind.
signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))


def chosen(variable: str, names: Collection[str], **groups: Collection[str]) -> list[str]:
    """The names that a variable of the environment picks, singly or in groups; by default, all."""
    words = os.environ.get(variable, "").split()
    known = [*names, *groups]
    if unknown := [word for word in words if word not in known]:
        sys.exit(f"{variable} has no {unknown[0]}, only {', '.join(known)}")
    picked = {name for word in words for name in groups.get(word, [word])}
    return [name for name in names if name in picked or not words]


def _serve(connection, environment):
    # A stopped process would never notice that its parent has gone.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.environ.update({name: str(value) for name, value in environment.items()})
    while call := connection.recv():
        connection.send(call[0](*call[1:]))


class Process:
    """Calls functions in a fork of this process, which must not have started OpenMP's threads."""

    def __init__(self, **environment: object):
        context = multiprocessing.get_context("fork")
        self._connection, theirs = context.Pipe()
        self._child = context.Process(target=_serve, args=(theirs, environment))
        self._child.start()
        theirs.close()

    def __call__(self, function, *arguments):
        os.kill(self._child.pid, signal.SIGCONT)
        self._connection.send((function, *arguments))
        try:
            result = self._connection.recv()
        except EOFError:
            sys.exit(f"a contender's process ended in {function.__name__}")
        os.kill(self._child.pid, signal.SIGSTOP)
        return result

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.kill()
        self._child.join()


def enter(run: Callable[[int], object]) -> None:
    """Says what this process times in a race: `run(n)` makes n calls."""
    global _run
    _run = run


def enter_step(step: Callable[[], object]) -> None:
    def run(repeats):
        for _ in range(repeats):
            step()

    enter(run)


def turn(span: float) -> float:
    """The seconds of one call. The shorter runs before the one that counts wake the threads."""
    repeats = 1
    while (took := seconds(lambda n=repeats: _run(n))) < span:
        repeats = math.ceil(repeats * 1.2 * span / took)
    return took / repeats


def race(processes: Mapping[str, Process], rounds: int, span: float) -> dict[str, list[float]]:
    """For each, the seconds of one call in every round."""
    times = {name: [] for name in processes}
    for _ in range(rounds):
        for name, process in processes.items():
            times[name].append(process(turn, span))
    return times
