"""Runs each line of standard input, and prints its value or its errno's name."""

import ctypes
import errno
import importlib
import os
import sys

libc = ctypes.CDLL(None, use_errno=True)


def get(path, flags=os.O_RDONLY):
    fd = os.open(path, flags)
    try:
        return os.read(fd, 1000).decode()
    finally:
        os.close(fd)


def begin(path, text, flags=os.O_CREAT | os.O_TRUNC):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    fd = os.open(path, os.O_RDWR | flags, 0o644)
    os.write(fd, text.encode())
    return fd


def put(path, text, flags=os.O_CREAT | os.O_TRUNC):
    os.close(begin(path, text, flags))


def ls(path="."):
    return " ".join(sorted(os.listdir(path)))


def c_open(path):
    """Unlike os.open, this does not try again after a signal."""
    if libc.open(path.encode(), os.O_RDONLY) < 0:
        raise OSError(ctypes.get_errno(), path)
    return "opened"


names = {**vars(os), **globals()}
names.update({name: importlib.import_module(name) for name in ("fcntl", "mmap", "signal")})
for number, line in enumerate(sys.stdin, 1):
    try:
        code = compile(line, "<line>", "eval")
    except SyntaxError:
        code = compile(line, "<line>", "exec")
    try:
        value = eval(code, names)
    except OSError as error:
        value = errno.errorcode[error.errno]
    sys.stdout.write(f"{value}<{number}>\n")
