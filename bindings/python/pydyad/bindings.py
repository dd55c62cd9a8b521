"""The connection between a program and its node's service."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import errno
import io
import json
import operator
import os
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path
from stat import S_ISDIR
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from pydyad import _device, _native
from pydyad._native import AnyPath, call, encode
from pydyad._stream import Stream
from pydyad.errors import error_for

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_LIST_TRIES = 20
_HIDDEN = 255
_TEMPORARY_PREFIX = b".dyad-tmp-"
_LARGEST_OFFSET = 2**63 - 1

DyadMetadataWrapper = _native.Metadata


class DTLMode(enum.Enum):
    """Modes by name. Any mode may also be given as a string."""

    DYAD_DTL_UCX = "UCX"
    DYAD_DTL_MARGO = "MARGO"
    DYAD_DTL_FLUX_RPC = "FLUX_RPC"

    def __str__(self) -> str:
        return self.value


class DTLCommMode(enum.IntEnum):
    """Accepted and ignored: every program can both publish and fetch."""

    DYAD_COMM_NONE = 0
    DYAD_COMM_RECV = 1
    DYAD_COMM_SEND = 2
    DYAD_COMM_END = 3


class DyadMetadata:
    """What get_metadata found: the file's name, and its owner's rank."""

    def __init__(self, fpath: bytes, owner_rank: int) -> None:
        self.fpath = fpath
        self.owner_rank = owner_rank
        self.mdata = ctypes.pointer(_native.Metadata(fpath, owner_rank))


class FileInfo(NamedTuple):
    """What stat found. A directory, or a file that is not published, has version 0."""

    version: int
    size: int
    mtime_ns: int
    mode: int
    owner_rank: int


def _read_directory(path: bytes) -> tuple[list[bytes], int]:
    """Return the names in a directory, and its inode."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return [os.fsencode(name) for name in os.listdir(descriptor)], os.fstat(descriptor).st_ino
    finally:
        os.close(descriptor)


class Dyad:
    """A program's directories and settings.

    Threads and forked children may share one, and it can be pickled. A with
    block calls init_env if need be, and finalize.
    """

    # For dyad_open; the newest is last.
    _live: weakref.WeakValueDictionary[int, Dyad] = weakref.WeakValueDictionary()

    def __init__(self) -> None:
        self.initialized = False
        self.ctx = c_void_p()
        self.prod_path: Path | None = None
        self.cons_path: Path | None = None
        self._settings: dict[str, str] = {}
        self._library = _native.library()

    def init(
        self,
        debug: bool = False,
        check: bool = False,
        shared_storage: bool = False,
        reinit: bool = False,
        async_publish: bool = False,
        fsync_write: bool = False,
        key_depth: int = 3,
        key_bins: int = 1024,
        service_mux: int = 1,
        kvs_namespace: str | None = None,
        prod_managed_path: AnyPath | None = None,
        cons_managed_path: AnyPath | None = None,
        relative_to_managed_path: bool = False,
        dtl_mode: DTLMode | str | None = None,
        dtl_comm_mode: DTLCommMode = DTLCommMode.DYAD_COMM_RECV,
        flux_handle: int | None = None,
    ) -> None:
        """Connect with these settings. A second call does nothing unless reinit is true."""
        if self._has_directory() and not reinit:
            return
        settings = {
            "DYAD_SYNC_DEBUG": str(bool(debug)),
            "DYAD_SHARED_STORAGE": str(bool(shared_storage)),
            "DYAD_ASYNC_PUBLISH": str(bool(async_publish)),
            "DYAD_FSYNC_WRITE": str(bool(fsync_write)),
            "DYAD_PATH_RELATIVE": str(bool(relative_to_managed_path)),
            "DYAD_SERVICE_MUX": str(service_mux or 1),
            "DYAD_PATH_PRODUCER": os.fsdecode(prod_managed_path or ""),
            "DYAD_PATH_CONSUMER": os.fsdecode(cons_managed_path or ""),
        }
        if kvs_namespace:
            settings["DYAD_KVS_NAMESPACE"] = kvs_namespace
        if dtl_mode:
            settings["DYAD_DTL_MODE"] = str(dtl_mode)
        self._connect(settings)

    def init_env(
        self,
        dtl_comm_mode: DTLCommMode = DTLCommMode.DYAD_COMM_RECV,
        flux_handle: int | None = None,
    ) -> None:
        """Connect with the environment's settings. A second call needs DYAD_REINIT."""
        reinit = os.environ.get("DYAD_REINIT", "").strip().lower() in ("1", "true", "yes", "on")
        if reinit or not self._has_directory():
            self._connect({})

    @classmethod
    def connect(cls, settings: Mapping[str, str] | None = None) -> Dyad:
        """Return a Dyad with these variables on top of the environment's. "" unsets one."""
        dyad = cls()
        dyad._connect(dict(settings or {}))
        return dyad

    def _connect(self, settings: dict[str, str]) -> None:
        entries = _native.strings([encode(f"{key}={value}") for key, value in settings.items()])
        call(self._library.dyad_py_init, byref(self.ctx), entries)
        self.prod_path, self.cons_path = self._directory(True), self._directory(False)
        self._settings = {
            **settings,
            "DYAD_PATH_PRODUCER": str(self.prod_path or ""),
            "DYAD_PATH_CONSUMER": str(self.cons_path or ""),
        }
        self.initialized = True
        if self._has_directory():
            Dyad._live[id(self)] = self

    def _directory(self, producer: bool) -> Path | None:
        path = ctypes.create_string_buffer(_native.PATH_MAX)
        found = self._library.dyad_internal_directory(self.ctx, producer, path)
        return Path(os.fsdecode(path.value)) if found else None

    def _has_directory(self) -> bool:
        return bool(self.prod_path or self.cons_path)

    def finalize(self) -> None:
        """Disconnect. Calls in progress finish, and later ones raise."""
        self._library.dyad_py_finalize(self.ctx)
        self.initialized, self.prod_path, self.cons_path = False, None, None
        self._live.pop(id(self), None)

    def __del__(self) -> None:
        if self.initialized:
            self._library.dyad_py_finalize(self.ctx)

    def __enter__(self) -> Dyad:
        if not self.initialized:
            self.init_env()
        return self

    def __exit__(self, *exception: object) -> None:
        self.finalize()

    def __reduce__(self) -> tuple[Any, ...]:
        return (type(self).connect, (self._settings,)) if self.initialized else (type(self), ())

    def produce(self, fname: AnyPath) -> None:
        """Publish a finished file. Outside the producer directory, do nothing."""
        call(self._library.dyad_produce, self.ctx, encode(fname))

    def consume(self, fname: AnyPath) -> None:
        """Wait for a file and fetch it. Outside the consumer directory, do nothing."""
        call(self._library.dyad_consume, self.ctx, encode(fname))

    def get_metadata(self, fname: AnyPath, should_wait: bool = False, raw: bool = False) -> Any:
        """Return a DyadMetadata, or None for a file that is absent or not the consumer's.

        With raw, return a ctypes pointer to the same two fields.
        """
        found = ctypes.POINTER(_native.Metadata)()
        arguments = self.ctx, encode(fname), should_wait, byref(found)
        absent = _native.RC_BADMETADATA, _native.RC_UNTRACKED
        if not call(self._library.dyad_get_metadata, *arguments, expect=absent):
            return None
        metadata = DyadMetadata(found.contents.fpath, found.contents.owner_rank)
        self._library.dyad_free_metadata(byref(found))
        return metadata.mdata if raw else metadata

    def free_metadata(self, metadata_wrapper: Any) -> None:
        """Make a raw pointer null. The garbage collector frees the memory either way."""
        if isinstance(metadata_wrapper, ctypes.POINTER(_native.Metadata)):
            c_void_p.from_buffer(metadata_wrapper).value = None

    def consume_w_metadata(self, fname: AnyPath, metadata_wrapper: Any) -> None:
        """Fetch the newest version of a file, unless the metadata is None."""
        if metadata_wrapper:
            self.consume(fname)

    def stat(self, path: AnyPath, *, wait: bool = False) -> FileInfo:
        """Describe a file or directory without fetching it. With wait, wait as an open would."""
        info = _native.Info()
        call(self._library.dyad_stat, self.ctx, encode(path), wait, byref(info))
        return FileInfo(info.version, info.size, info.mtime_ns, info.mode, info.owner_rank)

    def read_into(
        self, path: AnyPath, buffer: WriteableBuffer | _device.CudaArray, offset: int = 0, *, version: int = 0
    ) -> int:
        """Fill a contiguous buffer from an offset, moving only those bytes; return their number.

        It is short only at the end of the file. The bytes are all of one version:
        the newest, or the one that stat gave (ESTALE once that is replaced).
        An array on a GPU is filled after the work that is queued on its stream.
        """
        interface = getattr(buffer, "__cuda_array_interface__", None)
        if interface is not None:
            memory = _device.memory_of(buffer, interface)
            return self._read_range(self._library.dyad_read_range_cuda, path, version, offset, *memory)
        with memoryview(cast("WriteableBuffer", buffer)) as view:
            if view.readonly or not view.c_contiguous:
                raise TypeError(_device.NOT_CONTIGUOUS)
            # The view keeps the memory in place; ctypes need not hold it too.
            address = ctypes.addressof(ctypes.c_char.from_buffer(view)) if view.nbytes else None
            read = self._library.dyad_read_range
            return self._read_range(read, path, version, offset, address, view.nbytes)

    def _read_range(
        self, read: Callable[..., int], path: AnyPath, version: int, offset: int, *memory: int | None
    ) -> int:
        offset = operator.index(offset)
        if offset < 0:
            raise error_for(errno.EINVAL, f"{os.fsdecode(path)}: the offset is negative")
        count = c_size_t()
        call(read, self.ctx, encode(path), version, min(offset, _LARGEST_OFFSET), *memory, byref(count))
        return count.value

    def follow(self, path: AnyPath, *, until_sealed: bool = False) -> io.BufferedReader:
        """Wait until a file is published or a writer has begun it, and read it as it is written.

        It ends when the file is published or, with until_sealed, goes on through later appends until
        its directory is sealed. A read raises if the writer fails or changes bytes that were read.
        """
        descriptor = ctypes.c_int()
        call(self._library.dyad_follow, self.ctx, encode(path), until_sealed, byref(descriptor))
        return io.BufferedReader(Stream(self, descriptor.value, path))

    def prefetch(self, paths: Iterable[AnyPath], *, wait: bool = False) -> None:
        """Fetch those of the files that exist, in the background unless wait is true."""
        if isinstance(paths, (str, bytes, os.PathLike)):
            raise TypeError("prefetch takes a list of paths, not one path")
        encoded = [encode(path) for path in paths]
        call(self._library.dyad_prefetch, self.ctx, _native.strings(encoded), len(encoded), wait)

    def listdir(self, path: AnyPath | None = None) -> list[str]:
        """Return the sorted names in a directory, here or published, by default the top one."""
        if path is None:
            path = self.cons_path or self.prod_path or "."
        kinds, on_disk = self._list_both(path)
        return sorted(
            os.fsdecode(name)
            for name in {*kinds, *on_disk}
            if kinds.get(name) != _HIDDEN and not name.startswith(_TEMPORARY_PREFIX)
        )

    def _list_both(self, path: AnyPath) -> tuple[dict[bytes, int], list[bytes]]:
        """Return the service's listing and the disk's, of one directory.

        A rename may put another in its place between the two.
        """
        seen = set()
        for _ in range(_LIST_TRIES):
            kinds, directory, inode = self._list_published(path)
            failure = None
            try:
                on_disk, found = _read_directory(directory)
            except OSError as error:
                on_disk, found, failure = [], 0, error
            if inode in (0, found):
                break
            seen.add((inode, found))
        else:
            # A difference that never changes is no rename: the service has other storage.
            if len(seen) > 1:
                raise error_for(errno.ESTALE, f"{os.fsdecode(path)}: it keeps being renamed")
        if failure and not (kinds and failure.errno == errno.ENOENT):
            self._require_directory(path, failure)
        return kinds, on_disk

    def _list_published(self, path: AnyPath) -> tuple[dict[bytes, int], bytes, int]:
        """Return the type of each name, and the path and inode of the directory on disk."""
        directory = ctypes.create_string_buffer(_native.PATH_MAX)
        inode, address, length = ctypes.c_uint64(), c_void_p(), c_size_t()
        try:
            results = directory, byref(inode), byref(address), byref(length)
            call(self._library.dyad_py_list, self.ctx, encode(path), *results)
            records = ctypes.string_at(address, length.value)
        finally:
            self._library.dyad_py_free(address)

        kinds: dict[bytes, int] = {}
        at = 0
        while at < len(records):
            end = records.index(b"\0", at + 1)
            kinds[records[at + 1 : end]], at = records[at], end + 1
        return kinds, directory.value, inode.value

    def _require_directory(self, path: AnyPath, error: OSError) -> None:
        number = error.errno or errno.EIO
        if number == errno.ENOENT:
            if S_ISDIR(self.stat(path).mode):
                return
            number = errno.ENOTDIR
        raise error_for(number, f"{os.fsdecode(path)}: {os.strerror(number)}") from None

    def remove(self, path: AnyPath) -> None:
        """Unlink a file that must be managed."""
        call(self._library.dyad_py_remove, self.ctx, encode(path))

    def unlink(self, path: AnyPath) -> None:
        """Remove a file. Another node's goes for the group under --posix, and otherwise only its copy."""
        call(self._library.dyad_unlink, self.ctx, encode(path))

    def mkdir(self, path: AnyPath, mode: int = 0o777) -> None:
        """Make a directory and publish it."""
        call(self._library.dyad_mkdir, self.ctx, encode(path), mode)

    def makedirs(self, path: AnyPath, mode: int = 0o777, exist_ok: bool = False) -> None:
        """Make a directory and those above it that are missing, as os.makedirs does."""
        try:
            try:
                self.mkdir(path, mode)
            except FileNotFoundError:
                parent = os.path.dirname(encode(path).rstrip(b"/"))
                if not parent:
                    raise
                self.makedirs(parent, exist_ok=True)
                self.mkdir(path, mode)
        except FileExistsError:
            if not (exist_ok and self._is_directory(path)):
                raise

    def _is_directory(self, path: AnyPath) -> bool:
        info = _native.Info()
        unmanaged = (_native.RC_UNTRACKED,)
        with contextlib.suppress(FileNotFoundError):
            if call(self._library.dyad_stat, self.ctx, encode(path), False, byref(info), expect=unmanaged):
                return S_ISDIR(info.mode)
        return os.path.isdir(encode(path))

    def rmdir(self, path: AnyPath) -> None:
        """Remove an empty directory."""
        call(self._library.dyad_rmdir, self.ctx, encode(path))

    def rename(self, source: AnyPath, target: AnyPath, *, replace: bool = True) -> None:
        """Rename a file or a tree at once for every node, moving no bytes."""
        flags = 0 if replace else _native.RENAME_NOREPLACE
        call(self._library.dyad_rename, self.ctx, encode(source), encode(target), flags)

    def link(self, source: AnyPath, path: AnyPath) -> None:
        """Make path a hard link to source."""
        call(self._library.dyad_link, self.ctx, encode(source), encode(path))

    def symlink(self, target: AnyPath, path: AnyPath) -> None:
        """Make path a symbolic link to target."""
        call(self._library.dyad_symlink, self.ctx, encode(target), encode(path))

    def chmod(self, path: AnyPath, mode: int) -> None:
        """Set the mode. No bytes move for another node's file."""
        call(self._library.dyad_chmod, self.ctx, encode(path), mode)

    def set_mtime(self, path: AnyPath, mtime_ns: int | None = None) -> None:
        """Set the modification time, by default to now. No bytes move for another node's file."""
        mtime_ns = time.time_ns() if mtime_ns is None else operator.index(mtime_ns)
        if abs(mtime_ns) > _LARGEST_OFFSET:
            raise OverflowError("the time does not fit in 64 bits")
        call(self._library.dyad_set_mtime, self.ctx, encode(path), mtime_ns)

    def clean(
        self, path: AnyPath | None = None, *, copies: bool = False, dry_run: bool = False, now: bool = False
    ) -> list[tuple[str, str]]:
        """Remove on every node what was published or copied, as `dyad clean` does.

        With dry_run, remove nothing, and return the node and path of all that would go.
        With now, do not first save what is to be kept there.
        """
        address, length = c_void_p(), c_size_t()
        arguments = None if path is None else encode(path), copies, dry_run, now
        try:
            call(self._library.dyad_py_clean, self.ctx, *arguments, byref(address), byref(length))
            fields = os.fsdecode(ctypes.string_at(address, length.value)).split("\0")
        finally:
            self._library.dyad_py_free(address)
        return sorted(zip(fields[0::2], fields[1::2]))

    def status(self) -> dict[str, Any]:
        """Return what `dyad status --json` prints. In a forked child, raise."""
        address = c_void_p()
        try:
            call(self._library.dyad_py_status, self.ctx, byref(address))
            report: dict[str, Any] = json.loads(ctypes.string_at(address))
        finally:
            self._library.dyad_py_free(address)
        return report
