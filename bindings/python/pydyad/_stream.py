"""Reads a file as it grows."""

from __future__ import annotations

import ctypes
import io
import os
from typing import TYPE_CHECKING

from pydyad import _native
from pydyad.errors import DyadError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

    from pydyad.bindings import Dyad


class Stream(io.RawIOBase):
    """A descriptor from dyad_follow, whose failure says why."""

    def __init__(self, dyad: Dyad, descriptor: int, name: _native.AnyPath) -> None:
        self.name = name
        self._dyad = dyad
        self._descriptor = descriptor
        # The kernel reports a failure once, and then the end.
        self._failure: DyadError | None = None

    def readable(self) -> bool:
        """Return true."""
        return True

    def fileno(self) -> int:
        """Return the descriptor, as for select."""
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return self._descriptor

    def readinto(self, buffer: WriteableBuffer) -> int:
        """Wait for some bytes, and return their number, or 0 at the end."""
        if self._failure:
            raise self._failure
        count = ctypes.c_size_t()
        with memoryview(buffer) as view:
            address = ctypes.addressof(ctypes.c_char.from_buffer(view)) if view.nbytes else None
            read = _native.library().dyad_follow_read
            try:
                _native.call(read, self._dyad.ctx, self.fileno(), address, view.nbytes, ctypes.byref(count))
            except DyadError as failure:
                self._failure = failure
                raise
        return count.value

    def close(self) -> None:
        """End the stream."""
        if not self.closed:
            super().close()
            os.close(self._descriptor)
