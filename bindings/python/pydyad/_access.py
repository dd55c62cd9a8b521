"""Brackets the use of a file that Python or a library opens itself."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable
from ctypes import byref, c_void_p
from typing import Any, TypeVar

from pydyad import _native
from pydyad.bindings import Dyad

_RACES_TO_LOSE = 100

File = TypeVar("File")


class _Result(enum.IntEnum):
    """dyad_access_result_t."""

    DONE = 0
    NOT_OPENED = 1
    ABANDONED = 2


class Access:
    """One use of a file. If it is never ended, the file stays unpublished."""

    def __init__(self, dyad: Dyad) -> None:
        self._handle = c_void_p()
        self._dyad = dyad
        self._library = _native.library()

    def open(self, path: _native.AnyPath, flags: int, opener: Callable[[bytes], File]) -> File:
        """Wait and fetch as the O_* flags require, and call opener with the path to open."""
        arguments = self._dyad.ctx, _native.encode(path), flags, byref(self._handle)
        races_lost = 0
        while True:
            _native.call(self._library.dyad_access_begin, *arguments)
            try:
                return opener(self._library.dyad_access_path(self._handle))
            except BaseException as error:
                published = self._library.dyad_access_published(self._handle)
                self._end(_Result.NOT_OPENED)
                evicted = published and isinstance(error, FileNotFoundError)
                if not evicted or races_lost == _RACES_TO_LOSE:
                    raise
            races_lost += 1

    def finish(self) -> None:
        """Publish the file, which must be closed, if it was changed."""
        self._end(_Result.DONE)

    def abandon(self, file: Any = None) -> None:
        """Leave the file unfinished. After finish, do nothing.

        Call it before closing, which under the preload library would publish.
        The open file is flushed, so that the service sees all that was changed.
        """
        if self._handle:
            if file is not None:
                with contextlib.suppress(Exception):
                    file.flush()
            self._library.dyad_access_end(self._take(), _Result.ABANDONED)

    __del__ = abandon

    def _take(self) -> int | None:
        handle, self._handle.value = self._handle.value, None
        return handle

    def _end(self, result: _Result) -> None:
        _native.call(lambda: self._library.dyad_access_end(self._take(), result))
