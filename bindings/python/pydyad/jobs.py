"""Keeps a job's results, and says what the job is doing.

Each function acts on this process's group, or on that of the Node that it is given.
"""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import Any

from pydyad import _command
from pydyad._native import AnyPath
from pydyad.group import Node


def _run(arguments: list[str], paths: list[AnyPath | None], node: Node | None) -> str:
    given = [os.fsdecode(path) for path in paths if path is not None]
    return _command.run([*arguments, "--", *given], node.environ if node else None, warns=True)


def keep(
    path: AnyPath,
    dest: AnyPath | None = None,
    *,
    replicas: int = 0,
    delete: bool = False,
    wait: bool = False,
    node: Node | None = None,
) -> None:
    """From now on, copy what is published at or below path to dest or other nodes, as `dyad keep` does."""
    if dest is None and not replicas:
        raise ValueError("keep needs a destination, or replicas")
    flags = [f"--delete={delete}", f"--wait={wait}", *([f"--replicas={replicas}"] if replicas else [])]
    _run(["keep", *flags], [path, dest], node)


def wait_kept(path: AnyPath | None = None, *, node: Node | None = None) -> None:
    """Return when all that is published has arrived, or raise OSError and name what has not."""
    _run(["keep", "--wait"], [path], node)


def cancel_keep(path: AnyPath, *, node: Node | None = None) -> None:
    """End the rules for a path."""
    _run(["keep", "--cancel"], [path], node)


def keep_rules(*, node: Node | None = None) -> list[dict[str, Any]]:
    """Return the rules with what is outstanding, as `dyad keep --json` has them."""
    rules: list[dict[str, Any]] = json.loads(_run(["keep", "--json"], [], node))["rules"]
    return rules


@dataclass(frozen=True)
class Reason:
    """What state a name is in."""

    #: A word such as "writing" or "spelling".
    cause: str
    #: A sentence, which also says what would end a wait.
    text: str
    #: Where to look, if there is one such node.
    node: str | None = None

    def __str__(self) -> str:
        return self.text


def why(path: AnyPath, *, node: Node | None = None) -> Reason:
    """Ask every node about a name, as `dyad why` does."""
    return Reason(**json.loads(_run(["why", "--json"], [path], node)))


def trace(*files: AnyPath, node: Node | None = None) -> str:
    """Write the group's timeline to each file, as `dyad trace` does, and return where the time went."""
    return _run(["trace"], list(files), node)
