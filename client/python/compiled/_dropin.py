"""Joins Inductor's and Triton's hooks to the parts of this package that stand in for them.

Each part is imported when its hook is first called, which keeps `import torch` fast.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from compiled import _inductor, _torch
from compiled._imports import after_import


def _lazy(module: str, function: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(f"compiled.{module}"), function)(*args, **kwargs)

    return call


@functools.cache
def enable() -> bool:
    if not _torch.is_supported():
        return False
    _inductor.hook_inductor(
        reachable=_lazy("_client", "reachable"),
        digest_of=_lazy("_digests", "of_package"),
        expect_probes=_lazy("_cxx", "expect_probes"),
        expect_kernel=_lazy("_cxx", "expect_kernel"),
        expect_no_more=_lazy("_cxx", "expect_no_more"),
        load_kernel=_lazy("_cxx", "load_kernel"),
        build=_lazy("_cxx", "build"),
        probe=_lazy("_cxx", "probe"),
        make_pool=_lazy("_pool", "Pool"),
    )
    install = _lazy("triton_cache", "install")
    after_import("triton", lambda _: install(_inductor.may_share_triton_kernels))
    return True
