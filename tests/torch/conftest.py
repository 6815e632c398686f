"""Every test here talks to one private daemon, which starts with an empty cache."""

import os

import pytest
import torch
from harness import BUILD, private_daemon


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(scope="session", autouse=True)
def daemon():
    """The directory of the daemon's socket and cache. The first client starts it."""
    with private_daemon() as directory:
        yield directory


@pytest.fixture(autouse=True)
def seeded():
    """A test sees the same numbers on every run, whichever tests came before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def sweep():
    """By how much to multiply the number of cases."""
    return int(os.environ.get("COMPILED_TEST_SWEEP", "1"))


@pytest.fixture
def fresh_backend(tmp_path, monkeypatch):
    """Nothing is traced, cached by PyTorch, counted or warned of yet."""
    from compiled import _fallbacks, _log

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    torch.compiler.reset()
    _fallbacks.counts.clear()
    _log.warn_once.cache_clear()
