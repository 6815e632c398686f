"""Triton's cache on disk, backed by the daemon's.

What is shared is a compiled kernel's files, under the hash that Triton gives them. A program that
does not import PyTorch can set TRITON_CACHE_MANAGER=compiled.triton_cache:SharedCache.
"""

import contextlib
import functools
import inspect
import io
import json
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import triton
from triton import knobs
from triton._C import libtriton
from triton.runtime import cache

from compiled import _client, _digests

Group = dict[str, str]  # a kernel's files: the path for each name


def install(may_share: Callable[[], bool]) -> None:
    """Only as the default, so a cache manager of the user's own wins, whenever it is chosen."""
    knob = knobs.cache.knob_descriptors["manager_class"]
    users_choice = knob.get
    knob.get = lambda: users_choice() or (SharedCache if may_share() else None)

    compute = inspect.unwrap(cache.triton_key)

    @functools.cache
    def triton_key() -> str:
        if not may_share():
            return str(compute())
        return _digests.of_package(triton, lambda: compute().encode()).decode()

    cache.triton_key = triton_key


def is_debugging() -> bool:
    """Whether Triton must really compile, or may make other files than its hash stands for."""
    settings = knobs.compilation
    return any((settings.override, settings.dump_ir, settings.always_compile, settings.use_ir_loc))


def variable_names() -> set[str]:
    """Of Triton's settings, some of which lack its prefix."""
    groups = [each for each in vars(knobs).values() if isinstance(each, knobs.base_knobs)]
    names = {knob.key for group in groups for knob in group.knob_descriptors.values()}
    return names.union(libtriton.get_cache_invalidating_env_vars())


def _pack(groups: dict[str, Group]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for key, group in groups.items():
            for name, path in group.items():
                archive.writestr(zipfile.ZipInfo(f"{key}/{name}"), Path(path).read_bytes())
    return buffer.getvalue() if groups else b""


def _is_shareable(filename: str, group: Group) -> bool:
    """The hash covers the path of an `ir_override` file, but not its contents."""
    return not json.loads(Path(group[filename]).read_bytes()).get("ir_override")


class _Cache(cache.FileCacheManager):  # type: ignore[misc]
    def unpack(self, files: bytes, filename: str) -> Group | None:
        """Puts this kernel's part of an archive on disk."""
        if not files:
            return None
        group = {}
        with zipfile.ZipFile(io.BytesIO(files)) as archive:
            for member in map(Path, archive.namelist()):
                if member.parent.name == self.key:
                    group[member.name] = self.put(archive.read(str(member)), member.name)
        if filename not in group:
            return None
        cache.FileCacheManager.put_group(self, filename, group)
        return group


class SharedCache(_Cache):
    """For kernels that this process compiles itself."""

    def get_group(self, filename: str) -> Group | None:
        group: Group | None = super().get_group(filename)
        if group or is_debugging():
            return group
        return self.unpack(_client.recall(Path(filename).stem, self._shared_key()), filename)

    def put_group(self, filename: str, group: Group) -> None:
        super().put_group(filename, group)
        if _is_shareable(filename, group) and not is_debugging():
            _client.remember(Path(filename).stem, self._shared_key(), _pack({self.key: group}))

    def _shared_key(self) -> str:
        return f"{self.key}, binary only: {knobs.compilation.store_binary_only}"


@contextlib.contextmanager
def _managed_by(manager: type) -> Iterator[None]:
    knobs.cache.manager_class = manager
    try:
        yield
    finally:
        del knobs.cache.manager_class


@contextlib.contextmanager
def recording() -> Iterator[io.BytesIO]:
    """Fills a buffer with an archive of what Triton compiles in the block.

    What is on disk is not taken, since a run that overrode a kernel may have left it there.
    """
    groups: dict[str, Group] = {}

    class Recorder(_Cache):
        def get_group(self, filename: str) -> Group | None:
            return groups.get(self.key)

        def put_group(self, filename: str, group: Group) -> None:
            super().put_group(filename, group)
            if _is_shareable(filename, group):
                groups[self.key] = group

    buffer = io.BytesIO()
    with _managed_by(Recorder):
        yield buffer
    buffer.write(_pack(groups))


def replaying(files: bytes) -> contextlib.AbstractContextManager[None]:
    """Has Triton find in the block what `recording` saw. Its own hash decides what is a hit."""

    class Replayer(_Cache):
        def get_group(self, filename: str) -> Group | None:
            return super().get_group(filename) or self.unpack(files, filename)

    return _managed_by(Replayer)


def is_ours() -> bool:
    return knobs.cache.manager_class is SharedCache
