"""Caches for Inductor that hold its probes and precompiled header, and no model's kernel."""

import os
import shutil
import tempfile

from harness import BUILD
from turns import Process

PRIMED = BUILD.resolve() / "bench-backend"


def _compile_something():
    import torch
    from torch._inductor.utils import run_and_get_code

    _, sources = run_and_get_code(torch.compile(lambda x: x.sin() * 2), torch.ones(999))
    assert "at::vec" in sources[0], "Inductor is not vectorising"


def prime():
    PRIMED.mkdir(exist_ok=True)
    # Inductor keeps its precompiled header under TMPDIR, whatever its cache directory is.
    os.environ["TMPDIR"] = str(PRIMED)
    with Process(TORCHINDUCTOR_CACHE_DIR=PRIMED / "cache") as call:
        call(_compile_something)


def fresh(parent):
    """A copy of the primed cache, in a new directory."""
    return shutil.copytree(PRIMED / "cache", tempfile.mkdtemp(dir=parent), dirs_exist_ok=True)
