"""Installing the Python package, and what it does to `import torch`."""

import os
import re
import subprocess
import sys

import compiled
import pytest
from harness import ROOT, private_daemon


def python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env={**os.environ, **variables}, capture_output=True, text=True, check=True
    )


def test_codes_are_the_librarys():
    header = (ROOT / "client/include/compiled.h").read_text()
    names = re.findall(r"^    COMPILED_(?:ERROR_(\w+)|OK),", header, re.MULTILINE)
    assert [name or "OK" for name in names] == [code.name for code in sorted(compiled.Code)]


@pytest.mark.parametrize("version", ["2.10.0", "3.0.0.dev1"])
def test_unsupported_version_is_left_alone(version):
    result = python(
        f"import sys, torch, compiled; torch.__version__ = {version!r}\n"
        "finders = list(sys.meta_path)\n"
        "assert not compiled.enable() and not compiled.enable()\n"
        "assert sys.meta_path == finders"
    )
    assert result.stderr.count(f"PyTorch {version} is left as it is") == 1


def test_wheel_brings_the_daemon_and_its_libraries(tmp_path):
    subprocess.run(["make", "-s", "wheel", f"WHEELS={tmp_path}"], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("compiled-*-abi3-manylinux*.whl")
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--target", site, wheel]
    subprocess.run(install, check=True)
    with private_daemon():
        del os.environ["COMPILED_DAEMON"]
        pid = int(
            python("import compiled; print(compiled.status()['pid'])", PYTHONPATH=site).stdout
        )
        assert os.readlink(f"/proc/{pid}/exe") == str(site / "compiled/bin/compiled")
        with open(f"/proc/{pid}/maps") as maps:
            assert f"{site}/compiled.libs/libuv" in maps.read()
        subprocess.run(
            [site / "bin/compilectl", "ping"],
            env={**os.environ, "PYTHONPATH": str(site)},
            check=True,
        )
