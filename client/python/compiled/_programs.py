"""The programs that come with the package."""

import os
import signal
import sys
from typing import NoReturn


def path_of(name: str) -> str:
    return os.path.join(os.path.dirname(__file__), "bin", name)


def _become(name: str) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # which Python ignores
    os.execv(path_of(name), [name, *sys.argv[1:]])


def run_daemon() -> NoReturn:
    _become("compiled")


def run_cli() -> NoReturn:
    _become("compilectl")
