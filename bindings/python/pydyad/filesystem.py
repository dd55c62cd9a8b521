"""The fsspec file system, dyad://NAME. This module needs fsspec."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import shutil
import stat
import sys
import warnings
from collections.abc import Iterator
from datetime import datetime, timezone
from glob import has_magic
from pathlib import Path
from typing import Any

from fsspec.mapping import FSMap
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from pydyad._access import Access
from pydyad.bindings import Dyad, FileInfo
from pydyad.context import default_dyad, dyad_open
from pydyad.errors import error_for

_ABSENT = FileNotFoundError, NotADirectoryError, IsADirectoryError


class _ListingFailed(Exception):
    """Carries an OSError through fsspec's walk, which takes each for an empty directory."""

    def __init__(self, error: OSError) -> None:
        super().__init__(error)
        self.error = error


def _details(name: str, info: FileInfo) -> dict[str, Any]:
    directory = stat.S_ISDIR(info.mode)
    return {
        "name": name,
        "type": "directory" if directory else "file",
        "size": 0 if directory else info.size,
        "mode": info.mode,
        "mtime": info.mtime_ns / 1e9,
        "version": info.version,
    }


class DyadFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """The names of a group. Reads use the consumer directory, and writes the producer's.

    open waits as the system call would, and then moves only the ranges that
    are read. Everything else waits as stat would, so that a store can probe.
    """

    protocol = "dyad"
    # A cached instance would outlive the Dyad that it was made with.
    cachable = False

    def __init__(self, dyad: Dyad | None = None, *, dyad_ctx: Dyad | None = None, **options: Any) -> None:
        # Beside a URL, newer releases of fsspec keep the protocol's name, dyad, for themselves.
        super().__init__(dyad=dyad, dyad_ctx=dyad_ctx, **options)
        self.dyad = dyad_ctx or dyad or default_dyad()

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        return super()._strip_protocol(path).strip("/")

    def _local(self, path: str, *, writing: bool = False) -> Path:
        name = self._strip_protocol(path)
        top = self.dyad.prod_path if writing else self.dyad.cons_path or self.dyad.prod_path
        if top is None:
            role = "PRODUCER" if writing else "CONSUMER"
            raise error_for(errno.EINVAL, f"dyad://{name}: run `dyad start`, or set DYAD_PATH_{role}")
        if ".." in name.split("/"):
            raise error_for(errno.EINVAL, f"dyad://{name}: a name cannot contain '..'")
        return top / str(name)

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        return _details(self._strip_protocol(path), self.dyad.stat(self._local(path)))

    def exists(self, path: str, **kwargs: Any) -> bool:
        return self._kind(path) is not None

    def isfile(self, path: str) -> bool:
        return self._kind(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._kind(path) == "directory"

    def _kind(self, path: str) -> str | None:
        # fsspec's own tests turn every failure into "absent", which Zarr reads as zeros.
        try:
            return str(self.info(path)["type"])
        except _ABSENT:
            return None

    def lexists(self, path: str, **kwargs: Any) -> bool:
        return self.exists(path) or self._local(path).is_symlink()

    def walk(self, path: str, *args: Any, **kwargs: Any) -> Iterator[Any]:
        # glob, find, du and every recursive call go through here.
        try:
            yield from super().walk(path, *args, **{**kwargs, "_walking": True})
        except _ListingFailed as failure:
            raise failure.error from None

    def ls(self, path: str, detail: bool = True, *, _walking: bool = False, **kwargs: Any) -> list[Any]:
        try:
            return self._list(self._strip_protocol(path), detail)
        except OSError as error:
            if _walking and not isinstance(error, _ABSENT):
                raise _ListingFailed(error) from None
            raise

    def _list(self, name: str, detail: bool) -> list[Any]:
        if self.isfile(name):
            names = [name]
        else:
            names = [f"{name}/{each}".lstrip("/") for each in self.dyad.listdir(self._local(name))]
        if not detail:
            return names
        listing = []
        for each in names:
            with contextlib.suppress(FileNotFoundError):  # withdrawn meanwhile, or a dead link
                listing.append(self.info(each))
        return listing

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any) -> Any:
        if on_error == "raise":
            return super().cat(path, recursive, **kwargs)
        found = super().cat(path, recursive, on_error="return", **kwargs)
        if not isinstance(found, dict):
            return found
        # Zarr asks to omit errors, and would read a chunk that failed as zeros.
        for result in found.values():
            if isinstance(result, Exception) and not isinstance(result, _ABSENT):
                raise result
        return {name: data for name, data in found.items() if on_error != "omit" or isinstance(data, bytes)}

    def cat_ranges(
        self,
        paths: list[str],
        starts: Any,
        ends: Any,
        max_gap: int | None = None,
        on_error: str = "return",
        **kwargs: Any,
    ) -> list[Any]:
        if not isinstance(ends, list):  # old releases of fsspec repeat starts in its place
            ends = [ends] * len(paths)
        found: list[Any] = super().cat_ranges(paths, starts, ends, max_gap, on_error=on_error, **kwargs)
        # As in cat: callers take an exception in the list for an absent file.
        for result in found:
            if isinstance(result, Exception) and not isinstance(result, _ABSENT):
                raise result
        return found

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        local = self._local(path)
        while True:
            info = self.dyad.stat(local)
            first, last, _ = slice(start, end).indices(info.size)
            if (first, last) == (0, info.size):
                with dyad_open(local, "rb", dyad_ctx=self.dyad) as whole:
                    return bytes(whole.read()[start:end])
            try:
                return _read_range(self.dyad, local, info.version, first, last)
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise

    def _open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        autocommit: bool = True,
        cache_options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> _Reader | _Writer:
        if mode == "rb":
            return _Reader(self, path, mode, block_size, cache_options=cache_options, **kwargs)
        local = self._local(path, writing=True)
        try:
            return _Writer(self.dyad, local, mode, autocommit)
        except FileNotFoundError:
            if mode.startswith("r"):
                raise
        self.dyad.makedirs(local.parent, exist_ok=True)
        return _Writer(self.dyad, local, mode, autocommit)

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **kwargs: Any) -> None:
        # fsspec's own looks first and then writes, so that two nodes could both create.
        with self.open(path, "xb" if mode == "create" else "wb", **kwargs) as file:
            file.write(value)

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], timezone.utc)

    def created(self, path: str) -> datetime:
        """Return the time of the newest version, which is the only one that travels."""
        return self.modified(path)

    def mkdir(self, path: str, create_parents: bool = True, **kwargs: Any) -> None:
        make = self.dyad.makedirs if create_parents else self.dyad.mkdir
        make(self._local(path, writing=True))

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        self.dyad.makedirs(self._local(path, writing=True), exist_ok=exist_ok)

    def rmdir(self, path: str) -> None:
        if self.dyad.listdir(self._local(path)):
            raise error_for(errno.ENOTEMPTY, f"dyad://{path}: the directory is not empty")
        if self._strip_protocol(path):
            for local in dict.fromkeys([self._local(path, writing=True), self._local(path)]):
                with contextlib.suppress(FileNotFoundError):
                    self.dyad.rmdir(local)

    def rm_file(self, path: str) -> None:
        if self.isdir(path) and not self._local(path).is_symlink():
            self.rmdir(path)
        else:
            self.dyad.unlink(self._local(path, writing=True))

    def mv(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> None:
        """Rename each file or tree at once, moving no bytes. With maxdepth, copy and remove."""
        if maxdepth is not None:
            super().mv(path1, path2, recursive=recursive, maxdepth=maxdepth, **kwargs)
            return
        several = isinstance(path1, list) or has_magic(str(path1))
        sources = path1 if isinstance(path1, list) else self.expand_path(path1) if several else [path1]
        if isinstance(path2, list):
            if len(path2) != len(sources):
                raise ValueError("mv needs as many targets as sources")
            targets = path2
        elif several or str(path2).endswith("/") or self.isdir(path2):
            directory = self._strip_protocol(path2)
            targets = [f"{directory}/{self._local(source).name}" for source in sources]
            if self._strip_protocol(path1) == directory:
                return
        else:
            targets = [path2]
        for source, target in zip(sources, targets):
            self._rename(source, target)

    def _rename(self, source: str, target: str) -> None:
        old, new = self._local(source, writing=True), self._local(target, writing=True)
        try:
            self.dyad.rename(old, new)
        except FileNotFoundError:
            if not self.lexists(source):
                raise
            self.dyad.makedirs(new.parent, exist_ok=True)
            self.dyad.rename(old, new)

    def cp_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        if self.info(path1)["type"] == "directory":
            self.makedirs(path2, exist_ok=True)
            return
        with self.open(path1, "rb") as source, self.open(path2, "wb") as target:
            shutil.copyfileobj(source, target)

    def get_mapper(
        self, root: str = "", check: bool = False, create: bool = False, missing_exceptions: Any = None
    ) -> _Mapper:
        return _Mapper(root, self, check, create, missing_exceptions)


class _Mapper(FSMap):  # type: ignore[misc]
    """fsspec's own mapping ignores a failure to clear, and calls a failure to delete KeyError."""

    def clear(self) -> None:
        with contextlib.suppress(*_ABSENT):
            self.fs.rm(self.root, recursive=True)
        self.fs.makedirs(self.root, exist_ok=True)

    def __delitem__(self, key: str) -> None:
        try:
            self.fs.rm(self._key_to_str(key))
        except _ABSENT as error:
            raise KeyError(key) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _Mapper, (self.root, self.fs, False, False, self.missing_exceptions)


def _read_range(dyad: Dyad, path: Path, version: int, start: int, end: int) -> bytes:
    buffer = bytearray(max(0, end - start))
    count = dyad.read_into(path, buffer, start, version=version)
    return bytes(memoryview(buffer)[:count])


class _Reader(AbstractBufferedFile):  # type: ignore[misc]
    """Reads the version that was newest when it opened."""

    DEFAULT_BLOCK_SIZE = 1 << 20

    def __init__(self, fs: DyadFileSystem, path: str, *args: Any, **kwargs: Any) -> None:
        self._local = fs._local(path)
        info = fs.dyad.stat(self._local, wait=True)
        if stat.S_ISDIR(info.mode):
            raise error_for(errno.EISDIR, f"dyad://{path} is a directory")
        self._details = _details(path, info)
        super().__init__(fs, path, *args, **{**kwargs, "size": info.size})

    def _fetch_range(self, start: int, end: int) -> bytes:
        version = self._details["version"]
        return _read_range(self.fs.dyad, self._local, version, start, min(end, self.size))


class _Writer(io.BufferedRandom):
    """A local file that is published as it closes, or when its transaction commits."""

    def __init__(self, dyad: Dyad, path: Path, mode: str, autocommit: bool) -> None:
        access = self._access = Access(dyad)
        self._autocommit = autocommit
        self._handled_before = sys.exc_info()[1]

        def opener(name: str, flags: int) -> int:
            return access.open(name, flags, lambda resolved: os.open(resolved, flags, 0o666))

        super().__init__(io.FileIO(path, mode.replace("+", "") + "+", opener=opener))

    def close(self) -> None:
        if self.closed:
            return
        # fsspec and pandas close in their own __exit__, without passing the exception on.
        if sys.exc_info()[1] not in (None, self._handled_before):
            self.discard()
            warnings.warn(f"dyad: {self.name} was closed by an exception, so is not published", stacklevel=2)
        try:
            self.flush()
            super().close()
        except BaseException:
            self.discard()
            super().close()
            raise
        if self._autocommit:
            self.commit()

    def commit(self) -> None:
        self._access.finish()

    def discard(self) -> None:
        self._access.abandon(self)
