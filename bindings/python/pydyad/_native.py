"""Loads libdyad.so. ctypes releases the GIL during each call."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Union

from pydyad.errors import error_for

AnyPath = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]

PATH_MAX = 4096
RC_BADMETADATA = -1001
RC_UNTRACKED = -1005
RENAME_NOREPLACE = 1


class Metadata(ctypes.Structure):
    """dyad_metadata_t."""

    _fields_ = (("fpath", c_char_p), ("owner_rank", c_uint32))


class Info(ctypes.Structure):
    """dyad_file_info_t."""

    _fields_ = (
        ("version", c_uint64),
        ("size", c_int64),
        ("mtime_ns", c_int64),
        ("mode", c_uint32),
        ("owner_rank", c_uint32),
    )


_OUT = c_void_p  # the address of a result
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "dyad_error_text": (c_char_p,),
    "dyad_produce": (c_int, c_void_p, c_char_p),
    "dyad_consume": (c_int, c_void_p, c_char_p),
    "dyad_get_metadata": (c_int, c_void_p, c_char_p, c_bool, _OUT),
    "dyad_free_metadata": (c_int, _OUT),
    "dyad_stat": (c_int, c_void_p, c_char_p, c_bool, _OUT),
    "dyad_read_range": (c_int, c_void_p, c_char_p, c_uint64, c_int64, _OUT, c_size_t, _OUT),
    "dyad_read_range_cuda": (c_int, c_void_p, c_char_p, c_uint64, c_int64, _OUT, c_size_t, c_void_p, _OUT),
    "dyad_follow": (c_int, c_void_p, c_char_p, c_bool, _OUT),
    "dyad_follow_read": (c_int, c_void_p, c_int, _OUT, c_size_t, _OUT),
    "dyad_prefetch": (c_int, c_void_p, POINTER(c_char_p), c_size_t, c_bool),
    "dyad_mkdir": (c_int, c_void_p, c_char_p, c_uint32),
    "dyad_rmdir": (c_int, c_void_p, c_char_p),
    "dyad_unlink": (c_int, c_void_p, c_char_p),
    "dyad_rename": (c_int, c_void_p, c_char_p, c_char_p, c_uint32),
    "dyad_link": (c_int, c_void_p, c_char_p, c_char_p),
    "dyad_symlink": (c_int, c_void_p, c_char_p, c_char_p),
    "dyad_chmod": (c_int, c_void_p, c_char_p, c_uint32),
    "dyad_set_mtime": (c_int, c_void_p, c_char_p, c_int64),
    "dyad_access_begin": (c_int, c_void_p, c_char_p, c_int, _OUT),
    "dyad_access_path": (c_char_p, c_void_p),
    "dyad_access_published": (c_bool, c_void_p),
    "dyad_access_end": (c_int, c_void_p, c_int),
    "dyad_internal_directory": (c_bool, c_void_p, c_bool, _OUT),
    "dyad_py_init": (c_int, _OUT, POINTER(c_char_p)),
    "dyad_py_finalize": (None, c_void_p),
    "dyad_py_free": (None, c_void_p),
    "dyad_py_list": (c_int, c_void_p, c_char_p, _OUT, _OUT, _OUT, _OUT),
    "dyad_py_remove": (c_int, c_void_p, c_char_p),
    "dyad_py_clean": (c_int, c_void_p, c_char_p, c_bool, c_bool, c_bool, _OUT, _OUT),
    "dyad_py_status": (c_int, c_void_p, _OUT),
}


@functools.cache
def prefix() -> Path:
    """Return the installed tree, or Python environment, that holds this package."""
    here = Path(__file__).absolute()
    # An editable install runs from the checkout, with the tree that make built there.
    if here.parent.match("bindings/python/pydyad") and (here.parents[3] / "build/lib/libdyad.so").exists():
        return here.parents[3] / "build"
    for parent in (*here.resolve().parents, *here.parents):
        if (parent / "lib/libdyad.so").exists():
            return parent
    raise error_for(errno.ENOENT, f"no directory above {here} holds lib/libdyad.so; reinstall")


@functools.cache
def library() -> ctypes.CDLL:
    """Return the library, loading it on first use."""
    loaded = ctypes.CDLL(str(prefix() / "lib/libdyad.so"), use_errno=True)
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def call(function: Callable[..., int], *arguments: object, expect: tuple[int, ...] = ()) -> bool:
    """Call a function that returns dyad_rc_t. Return False for an expected failure."""
    while rc := function(*arguments):
        number = ctypes.get_errno()
        if rc in expect:
            return False
        # After a signal its handler runs here, and ends the wait by raising.
        if number != errno.EINTR:
            raise error_for(number, os.fsdecode(library().dyad_error_text()))
    return True


def encode(path: AnyPath) -> bytes:
    """Return a path as C takes it."""
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError("embedded null byte")
    return encoded


def strings(items: list[bytes]) -> ctypes.Array[c_char_p]:
    """Return an array of C strings that ends with NULL."""
    return (c_char_p * (len(items) + 1))(*items)
