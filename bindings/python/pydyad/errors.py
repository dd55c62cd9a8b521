"""The exceptions that pydyad raises."""

from __future__ import annotations

import errno


class DyadError(OSError, RuntimeError):
    """A failed call. Where Python has a class for its errno, it is one of those too."""


class DyadFileNotFoundError(DyadError, FileNotFoundError):
    """No such file is published or here."""


class DyadFileExistsError(DyadError, FileExistsError):
    """An exclusive create found the name published."""


class DyadIsADirectoryError(DyadError, IsADirectoryError):
    """The call needs a file."""


class DyadNotADirectoryError(DyadError, NotADirectoryError):
    """The call needs a directory."""


class DyadPermissionError(DyadError, PermissionError):
    """The file, or the service's socket, is not this user's."""


class DyadTimeoutError(DyadError, TimeoutError):
    """DYAD_TIMEOUT ran out."""


class DyadConnectionRefusedError(DyadError, ConnectionRefusedError):
    """No service runs on this node."""


_CLASSES: dict[int, type[DyadError]] = {
    errno.ENOENT: DyadFileNotFoundError,
    errno.EEXIST: DyadFileExistsError,
    errno.EISDIR: DyadIsADirectoryError,
    errno.ENOTDIR: DyadNotADirectoryError,
    errno.EACCES: DyadPermissionError,
    errno.EPERM: DyadPermissionError,
    errno.ETIMEDOUT: DyadTimeoutError,
    errno.ECONNREFUSED: DyadConnectionRefusedError,
}


def error_for(number: int, text: str) -> DyadError:
    """Return the exception for an errno value and the line that explains it."""
    return _CLASSES.get(number, DyadError)(number, f"dyad: {text}")
