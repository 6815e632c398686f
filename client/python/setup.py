"""Builds the daemon, the CLI and the extension module with the project's Makefile."""

import os
import re
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parents[2]


class Make(build_ext):
    def build_extension(self, ext: Extension) -> None:
        package = Path(self.get_ext_fullpath(ext.name)).resolve().parent
        command = ["make", "-s", f"-j{len(os.sched_getaffinity(0))}", "python-programs"]
        command += [f"PYTHON={sys.executable}", f"PACKAGE={os.path.relpath(package, ROOT)}"]
        if subprocess.run(command, cwd=ROOT, check=False).returncode != 0:
            sys.exit("The build failed. In a checkout, `tools/packages build` installs its needs.")


setup(
    version=re.findall(r"^VERSION := (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[0],
    ext_modules=[Extension("compiled._native", [], py_limited_api=True)],
    cmdclass={"build_ext": Make},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
