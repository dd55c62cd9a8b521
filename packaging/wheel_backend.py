"""The build backend (PEP 517 and 660). It needs Python, Go, a C compiler and make, and no package.

The wheel installs the whole tree into the environment's prefix: bin/dyad is the
real command, and the environment serves as a prefix for C and C++ programs.
As a script, `wheel_backend.py TREE DIRECTORY` packs a tree that make has built.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

PREFIX_PARTS = ("bin", "etc", "lib", "libexec", "include", "share")
# A file of a wheel: its name, its bytes, and whether it is executable.
Member = tuple[str, bytes, bool]


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """Build the tree, and return the name of its wheel."""
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["make", f"BUILD={tree}", "all"], check=True)
        return pack_wheel(Path(tree), Path(wheel_directory))


def build_editable(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """Build the tree in the checkout, and return the name of a wheel that points to it."""
    tree = Path("build").absolute()
    subprocess.run(["make", "BUILD=build", "all"], check=True)
    return pack_wheel(tree, Path(wheel_directory), _pointers)


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Pack the files that git tracks, and return the archive's name."""
    version = re.findall(r"^VERSION := (\S+)", Path("Makefile").read_text(), re.MULTILINE)[0]
    stem = f"pydyad-{version}"
    tracked = subprocess.run(["git", "ls-files", "-z"], check=True, capture_output=True, text=True).stdout
    metadata = Path("bindings/python/METADATA.in").read_text().replace("@VERSION@", version).encode()
    with tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as archive:
        for name in tracked.split("\0")[:-1]:
            archive.add(name, f"{stem}/{name}")
        entry = tarfile.TarInfo(f"{stem}/PKG-INFO")
        entry.size = len(metadata)
        archive.addfile(entry, io.BytesIO(metadata))
    return f"{stem}.tar.gz"


def _files_below(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts)


def _copies(tree: Path, stem: str) -> Iterator[Member]:
    """Yield the tree itself. Links become copies."""
    for part in PREFIX_PARTS:
        for path in _files_below(tree / part):
            executable = bool(path.stat().st_mode & 0o100)
            yield f"{stem}.data/data/{path.relative_to(tree)}", path.read_bytes(), executable
    yield from _python_files(tree, "pydyad")


def _pointers(tree: Path, stem: str) -> Iterator[Member]:
    """Yield what leads to the checkout, so that an edit or a make shows at once."""
    yield "pydyad.pth", os.fsencode(Path("bindings/python").absolute()) + b"\n", False
    command = f'#!/bin/sh\nexec {shlex.quote(str(tree / "bin/dyad"))} "$@"\n'
    yield f"{stem}.data/scripts/dyad", os.fsencode(command), True


def _python_files(tree: Path, part: str) -> Iterator[Member]:
    for path in _files_below(tree / "python" / part):
        yield str(path.relative_to(tree / "python")), path.read_bytes(), False


def _metadata(tree: Path, stem: str, tag: str) -> Iterator[Member]:
    yield from _python_files(tree, f"{stem}.dist-info")
    wheel = f"Wheel-Version: 1.0\nGenerator: dyad\nRoot-Is-Purelib: false\nTag: {tag}\n"
    yield f"{stem}.dist-info/WHEEL", wheel.encode(), False


def _add(wheel: zipfile.ZipFile, name: str, data: bytes, executable: bool) -> None:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (0o100755 if executable else 0o100644) << 16
    wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


def pack_wheel(
    tree: Path, directory: Path, contents: Callable[[Path, str], Iterator[Member]] = _copies
) -> str:
    """Pack a built tree, and return the wheel's name."""
    stem = max(tree.glob("python/pydyad-*.dist-info"), key=lambda path: path.stat().st_mtime).stem
    tag = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(directory / f"{stem}-{tag}.whl", "w") as wheel:
        for name, data, executable in chain(contents(tree, stem), _metadata(tree, stem, tag)):
            _add(wheel, name, data, executable)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            rows.writerow([name, f"sha256={digest}", len(data)])
        rows.writerow([f"{stem}.dist-info/RECORD", "", ""])
        _add(wheel, f"{stem}.dist-info/RECORD", record.getvalue().encode(), False)
    return f"{stem}-{tag}.whl"


if __name__ == "__main__":
    print(Path(sys.argv[2], pack_wheel(Path(sys.argv[1]), Path(sys.argv[2]))))
