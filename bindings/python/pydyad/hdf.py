"""HDF5 files. This module needs h5py."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import h5py

from pydyad._access import Access
from pydyad._native import AnyPath
from pydyad.bindings import Dyad
from pydyad.context import default_dyad

_FLAGS = {
    "r": os.O_RDONLY,
    "r+": os.O_RDWR,
    # HDF5 writes in place in this mode too, so its bytes cannot follow another node's.
    "a": os.O_RDWR | os.O_CREAT,
    "w": os.O_RDWR | os.O_CREAT | os.O_TRUNC,
    "w-": os.O_RDWR | os.O_CREAT | os.O_EXCL,
    "x": os.O_RDWR | os.O_CREAT | os.O_EXCL,
}


class DyadFile(h5py.File):  # type: ignore[misc]
    """An h5py.File that is waited for and fetched as it opens, and published as it closes.

    It is not published if its with block raises. If file is given, h5py opens
    that in place of fname. Other keywords go to h5py.
    """

    def __init__(
        self,
        fname: AnyPath,
        mode: str = "r",
        file: Any = None,
        dyad_ctx: Dyad | None = None,
        metadata_wrapper: object = None,
        **options: Any,
    ) -> None:
        if mode not in _FLAGS:
            raise ValueError(f"the mode {mode!r} is not one of {', '.join(_FLAGS)}")
        self.m = mode
        self.dyad_ctx = dyad_ctx or default_dyad()
        self._access = Access(self.dyad_ctx)

        def open_file(path: bytes) -> None:
            self.fname = Path(os.fsdecode(path)).absolute()
            h5py.File.__init__(self, file or path, mode, **options)

        self._access.open(fname, _FLAGS[mode], open_file)

    def close(self) -> None:
        """Close the file, and publish it if it was changed."""
        try:
            super().close()
            self._access.finish()
        finally:
            self._access.abandon()

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is not None:
            self._access.abandon(self)
        self.close()
