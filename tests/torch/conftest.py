"""Every test here talks to one private daemon, which starts with an empty cache."""

import os
import subprocess
import tempfile

import pytest
from op_table import BUILD


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(scope="session", autouse=True)
def daemon():
    """The directory of the daemon's socket and cache. The first client starts it."""
    with (
        tempfile.TemporaryDirectory(prefix="compiled-test-", dir="/tmp") as directory,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("COMPILED_SOCKET", f"{directory}/socket")
        patch.setenv("COMPILED_CACHE_DIR", f"{directory}/cache")
        patch.setenv("COMPILED_CONFIG", os.devnull)
        patch.setenv("COMPILED_DAEMON", str(BUILD / "bin/compiled"))
        patch.setenv("COMPILED_AUTOSTART", "1")
        yield directory
        subprocess.run([BUILD / "bin/compilectl", "shutdown"], check=False, capture_output=True)


@pytest.fixture(scope="session")
def sweep():
    """By how much to multiply the number of cases."""
    return int(os.environ.get("COMPILED_TEST_SWEEP", "1"))
