"""Starts services for the length of a with block, and mounts their directory."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pydyad import _native
from pydyad._command import run
from pydyad.bindings import Dyad


@dataclass(frozen=True)
class Node:
    """A node that a Group started."""

    directory: Path
    #: The variables that put a program on this node. "" means unset.
    settings: dict[str, str]

    @property
    def environ(self) -> dict[str, str]:
        """The whole environment for a subprocess on this node."""
        merged = {**os.environ, **self.settings}
        return {key: value for key, value in merged.items() if value or key not in self.settings}

    def connect(self) -> Dyad:
        """Return a new Dyad on this node."""
        return Dyad.connect(self.settings)


def mount(point: _native.AnyPath, *, node: Node | None = None) -> None:
    """Show the group's directory through FUSE on every node, as `dyad mount` does.

    {node} in the path stands for each node's name. The group is this process's, or that of node.
    """
    run(["mount", "--", os.fsdecode(point)], node.environ if node else None)


def unmount(point: _native.AnyPath | None = None, *, node: Node | None = None) -> None:
    """Undo mount; without a path, for every mount."""
    points = [] if point is None else [os.fsdecode(point)]
    run(["mount", "-u", "--", *points], node.environ if node else None)


def _service_runs() -> bool:
    try:
        run(["status"], None)
    except OSError as error:
        # After any other failure there may be services, which must not be taken for ours and stopped.
        if "no service is running" not in str(error):
            raise
        return False
    return True


class Group:
    """The services of a group, started when a with block begins and stopped when it ends.

    By default this is `dyad start DIRECTORY`: every rank inside Flux, else this
    node. A service that ran before is used and left running. With nodes, it is
    a private group of that many on this machine, each in its own subdirectory.
    Without a directory, a temporary one is used. Other keywords are flags of
    `dyad start`, such as mode, origin, capacity, posix and trace.
    """

    def __init__(
        self, directory: _native.AnyPath | None = None, *, nodes: int | None = None, **flags: object
    ) -> None:
        if nodes is not None and nodes < 1:
            raise ValueError("a group needs at least one node")
        self.nodes: list[Node] = []
        self._directory = None if directory is None else os.path.abspath(os.fsdecode(directory))
        self._count = nodes
        self._flags = [
            f"--{name}={value}"
            for name, values in flags.items()
            for value in (values if isinstance(values, (list, tuple)) else [values])
            if value is not None
        ]
        self._cleanup = contextlib.ExitStack()
        self._process = os.getpid()

    def __enter__(self) -> Group:
        self._process = os.getpid()
        with contextlib.ExitStack() as cleanup:
            scratch = tempfile.mkdtemp(prefix="dyad-")
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
            directory = self._directory or f"{scratch}/data/{{node}}"
            if self._count is None:
                self.nodes = [self._start_here(directory, cleanup)]
            else:
                self.nodes = [
                    self._start_private(str(rank), directory, scratch, cleanup) for rank in range(self._count)
                ]
                # Results are kept while every node still runs.
                cleanup.callback(run, ["stop"], self.nodes[0].environ, warns=True)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        if os.getpid() == self._process:  # a forked child leaves the services to its parent
            self._cleanup.close()

    def _start_here(self, directory: str, cleanup: contextlib.ExitStack) -> Node:
        ran_before = _service_runs()
        run(["start", *self._flags, directory], None)
        if not ran_before:
            cleanup.callback(run, ["stop"], None, warns=True)
        with Dyad.connect(_roles("" if "{node}" in directory else directory)) as dyad:
            actual = dyad.cons_path or dyad.prod_path or Path(directory)
        node = Node(actual, _roles(str(actual)))
        cleanup.enter_context(node.connect())  # dyad_open's default while the block lasts
        return node

    def _start_private(self, name: str, directory: str, scratch: str, cleanup: contextlib.ExitStack) -> Node:
        own = directory.replace("{node}", name) if "{node}" in directory else f"{directory}/{name}"
        place = {"DYAD_GROUP": "", "DYAD_STATE_DIR": f"{scratch}/state"}
        node = Node(Path(own), {**place, **_roles(own), "DYAD_NODE": name, "FLUX_URI": ""})
        run(["start", "--here", *self._flags, own], node.environ)
        cleanup.callback(run, ["stop", "--here", "--now"], node.environ)
        return node


def _roles(directory: str) -> dict[str, str]:
    return {"DYAD_PATH_PRODUCER": directory, "DYAD_PATH_CONSUMER": directory}
