"""Files that one node writes and another opens, moved by DYAD."""

from pydyad.bindings import Dyad, FileInfo
from pydyad.context import dyad_open
from pydyad.errors import DyadError
from pydyad.group import Group, Node, mount, unmount

__all__ = ["Dyad", "DyadError", "FileInfo", "Group", "Node", "dyad_open", "mount", "unmount"]
