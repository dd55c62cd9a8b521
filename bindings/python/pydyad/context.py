"""dyad_open, and the Dyad that it uses by default."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from pydyad._access import Access
from pydyad._native import AnyPath
from pydyad.bindings import Dyad

DYAD_IO: Dyad | None = None


def default_dyad() -> Dyad:
    """Return the registered Dyad, else the newest that is connected, else the environment's."""
    global DYAD_IO
    if DYAD_IO is not None and (DYAD_IO.prod_path or DYAD_IO.cons_path):
        return DYAD_IO
    if live := list(Dyad._live.values()):
        return live[-1]
    DYAD_IO = Dyad.connect()
    return DYAD_IO


def _open_descriptor(path: bytes, flags: int) -> int:
    return os.open(path, flags, 0o666)


@contextmanager
def dyad_open(
    file: AnyPath,
    mode: str = "r",
    *args: Any,
    dyad_ctx: Dyad | None = None,
    metadata_wrapper: object = None,
    register_dyad_ctx: bool = False,
    opener: Callable[[bytes, int], int] | None = None,
    **kwargs: Any,
) -> Iterator[IO[Any]]:
    """Open a file as open does, for a with block.

    A managed file is waited for and fetched first. One that is written is
    published when the block ends, unless the block raised.
    """
    global DYAD_IO
    if dyad_ctx is not None and register_dyad_ctx:
        DYAD_IO = dyad_ctx
    access = Access(dyad_ctx or default_dyad())
    open_descriptor = opener or _open_descriptor

    def open_managed(name: str, flags: int) -> int:
        return access.open(name, flags, lambda path: open_descriptor(path, flags))

    kwargs["opener"] = open_managed
    try:
        with open(file, mode, *args, **kwargs) as stream:
            try:
                yield stream
                if not stream.closed:
                    stream.flush()
            except BaseException:
                access.abandon(stream)
                raise
        access.finish()
    finally:
        access.abandon()
