"""Builds the daemon, the CLI and the extension module with the project's Makefile."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parents[2]


def run(*command: str) -> None:
    """A command that fails has said why, so no traceback is added."""
    environment = {**os.environ, "PYTHON": sys.executable}
    if status := subprocess.call(command, cwd=ROOT, env=environment):
        sys.exit(status)


class Make(build_ext):
    def build_extension(self, ext: Extension) -> None:
        package = Path(self.get_ext_fullpath(ext.name)).resolve().parent
        run("tools/packages", "--check", "build", "python")
        cores = len(os.sched_getaffinity(0))
        run(
            "make",
            "-s",
            f"-j{cores}",
            f"PACKAGE={os.path.relpath(package, ROOT)}",
            "python-programs",
        )


if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit("compiled does not support free-threaded Python; use a build that has the GIL")

setup(
    version=re.findall(r"^VERSION := (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[0],
    ext_modules=[Extension("compiled._native", [], py_limited_api=True)],
    cmdclass={"build_ext": Make},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
