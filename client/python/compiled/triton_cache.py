"""Triton's cache on disk, backed by the daemon's.

What is shared is a compiled kernel's files, under the hash that Triton gives them. A program that
does not import PyTorch can set TRITON_CACHE_MANAGER=compiled.triton_cache:SharedCache.
"""

import contextlib
import io
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from triton import knobs
from triton._C import libtriton
from triton.runtime.cache import FileCacheManager

from compiled import _client, _native
from compiled._errors import Error

Group = dict[str, str]  # a kernel's files: the path for each name


def install(triton: ModuleType) -> None:
    """Leaves a cache manager of the user's own in place."""
    if triton.knobs.cache.manager_class is None:
        triton.knobs.cache.manager_class = SharedCache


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


class _Cache(FileCacheManager):  # type: ignore[misc]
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
        FileCacheManager.put_group(self, filename, group)
        return group


class SharedCache(_Cache):
    """For kernels that this process compiles itself."""

    def get_group(self, filename: str) -> Group | None:
        return super().get_group(filename) or self.unpack(self._exchange(filename, b""), filename)

    def put_group(self, filename: str, group: Group) -> None:
        super().put_group(filename, group)
        if _is_shareable(filename, group):
            self._exchange(filename, _pack({self.key: group}))

    def _exchange(self, filename: str, files: bytes) -> bytes:
        if is_debugging() or not _client.reachable():
            return b""
        toolchain = "binary only" if knobs.compilation.store_binary_only else None
        label = Path(filename).stem
        try:
            job = _native.submit_python(
                _client.shared(), label, None, b"", self.key, toolchain, files
            )
            return _native.output(_client.wait(job))
        except Error as error:
            _client.warn_of_fallback(error)
            return b""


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
