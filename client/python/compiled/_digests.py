"""The digests that PyTorch and Triton take of their own files, remembered by the daemon.

Each process would otherwise read some hundreds of megabytes before it compiles anything.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from types import ModuleType

from compiled import _client

# A younger file could change again within the same tick of its file system's clock.
_SETTLED_AFTER_NS = 2_000_000_000

# Neither holds a module, so neither is in a digest.
_SKIPPED = ("__pycache__", "include")


def _stamps_under(directory: str) -> Iterator[tuple[int, int, int, int, str]]:
    for entry in os.scandir(directory):
        if entry.is_file():
            status = entry.stat()
            yield status.st_ctime_ns, status.st_mtime_ns, status.st_ino, status.st_size, entry.path
        elif entry.is_dir() and entry.name not in _SKIPPED:
            yield from _stamps_under(entry.path)


def stamp_of(package: ModuleType) -> str | None:
    """Changes with any of the package's files. None if that cannot be promised."""
    began = time.time_ns()
    try:
        stamps = sorted(_stamps_under(package.__path__[0]))
    except OSError:
        return None
    last_change = stamps[-1][0]
    if began - last_change < _SETTLED_AFTER_NS:
        return None
    return hashlib.sha256(repr((package.__version__, stamps)).encode()).hexdigest()


def of_package(package: ModuleType, compute: Callable[[], bytes]) -> bytes:
    """What `compute` gives, which must depend only on the package's version and files."""
    label, key = f"the digest of {package.__name__}", stamp_of(package)
    if key and (digest := _client.recall(label, key)):
        return digest
    digest = compute()
    if key and key == stamp_of(package):
        _client.remember(label, key, digest)
    return digest
