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


def test_free_threaded_python_is_refused():
    result = python(
        "import runpy, sys, sysconfig, pytest, setuptools, torch, compiled\n"
        "sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1; sys.abiflags = 't'\n"
        "assert not compiled.enable()\n"
        "with pytest.raises(ImportError, match='free-threaded'): compiled.ping()\n"
        "with pytest.raises(SystemExit, match='free-threaded'):\n"
        f"    runpy.run_path('{ROOT}/client/python/setup.py')"
    )
    assert result.stderr.count("free-threaded Python is not supported") == 1


def pip_install(site, *arguments):
    command = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--target", site]
    subprocess.run([*command, *arguments], check=True)


def check_installation(site, tmp_path):
    """Its own daemon starts, and links generated code with its own SLEEF."""
    graph = tmp_path / "sin.txt"
    graph.write_text(
        'def forward(self, x: "f32[64]"):\n    y = torch.ops.aten.sin.default(x)\n    return (y,)\n'
    )
    with private_daemon():
        del os.environ["COMPILED_DAEMON"]
        os.environ["PYTHONPATH"] = str(site)
        pid = int(python("import compiled; print(compiled.status()['pid'])").stdout)
        assert os.readlink(f"/proc/{pid}/exe") == str(site / "compiled/bin/compiled")
        artifact = tmp_path / "sin.artifact"
        subprocess.run([site / "bin/compilectl", "submit", graph, "-o", artifact], check=True)
        assert bytes(site / "compiled/lib/compiled") in artifact.read_bytes()


def test_the_checkout_installs(tmp_path):
    pip_install(tmp_path / "site", "--no-build-isolation", ROOT / "client/python")
    check_installation(tmp_path / "site", tmp_path)


def test_wheel_brings_the_daemon_and_its_libraries(tmp_path):
    subprocess.run(["make", "-s", "wheel", f"WHEELS={tmp_path}"], cwd=ROOT, check=True)
    site = tmp_path / "site"
    pip_install(site, *tmp_path.glob("compiled-*-abi3-manylinux*.whl"))
    check_installation(site, tmp_path)

    programs = ["bin/compiled", "bin/compilectl", "lib/compiled/zygote.so", "_native.abi3.so"]
    loaded = subprocess.check_output(["ldd", *programs], cwd=site / "compiled", text=True)
    from_the_host = set(re.findall(rf"(\S+)\.so\S* => (?!{site}|\./)", loaded))
    # manylinux counts zlib as part of every host, and the linker needs it too.
    assert from_the_host <= {"libc", "libm", "libdl", "libpthread", "libz"}
