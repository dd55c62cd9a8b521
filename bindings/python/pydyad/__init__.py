"""Files that one node writes and another opens, moved by DYAD."""

from pydyad.bindings import Dyad, FileInfo
from pydyad.context import dyad_open
from pydyad.errors import DyadError
from pydyad.group import Group, Node, mount, unmount
from pydyad.jobs import Reason, cancel_keep, keep, keep_rules, trace, wait_kept, why

__all__ = [
    "Dyad",
    "DyadError",
    "FileInfo",
    "Group",
    "Node",
    "Reason",
    "cancel_keep",
    "dyad_open",
    "keep",
    "keep_rules",
    "mount",
    "trace",
    "unmount",
    "wait_kept",
    "why",
]
