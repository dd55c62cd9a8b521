"""Runs the dyad command, for what concerns a whole group."""

from __future__ import annotations

import errno
import os
import subprocess
import sys

from pydyad import _native
from pydyad.errors import error_for


def run(arguments: list[str], environ: dict[str, str] | None, *, warns: bool = False) -> str:
    """Return what it prints. With warns, its warnings go to standard error."""
    command = [str(_native.prefix() / "bin/dyad"), *arguments]
    ended = subprocess.run(command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    said = os.fsdecode(ended.stderr)
    if ended.returncode != 0:
        said = said.strip().removeprefix("dyad: ")
        raise error_for(errno.EIO, said or f"`dyad {arguments[0]}` exited with {ended.returncode}")
    if warns:
        sys.stderr.write(said)
    return os.fsdecode(ended.stdout)
