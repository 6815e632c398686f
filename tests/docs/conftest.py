"""A reader of the manual, with the product installed and a home directory that is new."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from manual import PAGES, ROOT

BUILD = Path(os.environ["COMPILED_TEST_BUILD"])
PREFIX = BUILD / "docs-prefix"


class Reader:
    def __init__(self, home):
        self.home = home
        self.environment = {
            "HOME": str(home),
            "XDG_RUNTIME_DIR": str(home),
            "LANG": "C.UTF-8",
            "PATH": f"{PREFIX}/bin:{sys.prefix}/bin:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": f"{PREFIX}/lib/pkgconfig",
            "PYTHONPATH": str(BUILD / "python"),
            "TMPDIR": str(home),
            "VIRTUAL_ENV": sys.prefix,
        }
        (home / "examples").symlink_to(ROOT / "examples")

    def save(self, name, text):
        path = self.home / name.removeprefix("~/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def run(self, commands):
        """Standard error comes mixed into standard output, as on a terminal."""
        return subprocess.run(
            ["bash", "-e", "-c", commands],
            cwd=self.home,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )


@pytest.fixture
def reader():
    # A socket's path must be short, and pytest's own directories are not.
    with tempfile.TemporaryDirectory(prefix="compiled-docs-", dir="/tmp") as home:
        reader = Reader(Path(home))
        yield reader
        reader.run("compilectl shutdown")


@pytest.fixture(params=PAGES, ids=lambda page: page.path.stem)
def page(request):
    return request.param
