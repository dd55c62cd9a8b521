"""A failure reaches the caller with its cause, and never as "absent" or an empty result."""

import errno
import pickle
import subprocess

import pytest

import pydyad
from pydyad import Dyad, DyadError, _native

fsspec = pytest.importorskip("fsspec")

# Each gets a file system, and a local directory. The listing of top/d fails.
LISTINGS = {
    "ls": lambda fs, _: fs.ls("top/d"),
    "walk": lambda fs, _: list(fs.walk("top/d")),
    "walk from above": lambda fs, _: list(fs.walk("top")),
    "walk upward": lambda fs, _: list(fs.walk("top", topdown=False)),
    "find": lambda fs, _: fs.find("top", withdirs=True),
    "glob": lambda fs, _: fs.glob("top/d/*.csv"),
    "deep glob": lambda fs, _: fs.glob("top/**"),
    "du": lambda fs, _: fs.du("top"),
    "expand_path": lambda fs, _: fs.expand_path("top", recursive=True),
    "cat": lambda fs, _: fs.cat("top/d/*", on_error="omit"),
    "get": lambda fs, local: fs.get("top", local, recursive=True),
    "copy": lambda fs, _: fs.copy("top", "other", recursive=True),
    "mv": lambda fs, _: fs.mv("top/d/*.csv", "other"),
    "rm": lambda fs, _: fs.rm("top", recursive=True),
    "open_files": lambda fs, _: fsspec.open_files("dyad://top/d/*.csv", dyad_ctx=fs.dyad),
    "keys": lambda fs, _: list(fs.get_mapper("top")),
    "len": lambda fs, _: len(fsspec.get_mapper("dyad://top", dyad_ctx=fs.dyad)),
    "clear": lambda fs, _: fs.get_mapper("top").clear(),
    "clear after pickling": lambda fs, _: pickle.loads(pickle.dumps(fs.get_mapper("top"))).clear(),
}

# Each gets a file system, and the name of a file that cannot be looked up.
LOOKUPS = {
    **{
        name: lambda fs, path, name=name: getattr(fs, name)(path)
        for name in ("info", "exists", "lexists", "isfile", "isdir", "size", "checksum", "ukey", "glob", "rm")
    },
    "sizes": lambda fs, path: fs.sizes([path]),
    "cat_ranges": lambda fs, path: fs.cat_ranges([path], 0, 1),
    "in": lambda fs, path: path in fs.get_mapper(""),
    "get": lambda fs, path: fs.get_mapper("").get(path),
    "pop": lambda fs, path: fs.get_mapper("").pop(path, None),
    "del": lambda fs, path: fs.get_mapper("").__delitem__(path),
}


@pytest.fixture(params=[errno.EIO, errno.ETIMEDOUT, errno.ECONNREFUSED], ids=errno.errorcode.get)
def failing(request, group, pair, tmp_path):
    """A file system on which questions about top/d fail, and the errno value that they give."""
    pair.publish("top/d/a.csv", b"1")
    (pair.into / "top/d").mkdir(parents=True)
    both_roles = {**pair.consuming, "DYAD_PATH_PRODUCER": str(pair.into)}
    settings = {**both_roles, "DYAD_TASK_IN": str(pair.into / "top/d")}
    if request.param == errno.EIO:
        task = [_native.prefix() / "bin/dyad", "run", "--out", pair.out / "top/d", "false"]
        assert subprocess.run(task, env={**group.nodes[0].environ, **pair.producing}).returncode == 1
    elif request.param == errno.ETIMEDOUT:
        settings["DYAD_TIMEOUT"] = "20ms"
    else:
        settings["DYAD_STATE_DIR"] = str(tmp_path / "no service")
    with Dyad.connect(settings) as dyad:
        yield fsspec.filesystem("dyad", dyad=dyad), request.param


def outcome(call, *arguments):
    try:
        return f"returned {call(*arguments)!r}"
    except DyadError as error:
        return error.errno


def test_a_listing_that_fails_is_not_empty(failing, tmp_path):
    fs, number = failing
    outcomes = {name: outcome(call, fs, str(tmp_path / "copy")) for name, call in LISTINGS.items()}
    assert outcomes == dict.fromkeys(LISTINGS, number)


def test_a_lookup_that_fails_is_not_absent(failing):
    fs, number = failing
    outcomes = {name: outcome(call, fs, "top/d/b.csv") for name, call in LOOKUPS.items()}
    assert outcomes == dict.fromkeys(LOOKUPS, number)


def test_what_is_absent_still_is(pair):
    fs = fsspec.filesystem("dyad", dyad=pair.producer)
    assert (list(fs.walk("d")), fs.glob("d/*"), fs.find("d"), fs.du("d")) == ([], [], [], 0)
    (pair.out / "dangling").symlink_to("nothing")
    assert (fs.lexists("d"), fs.lexists("dangling"), fs.exists("dangling")) == (False, True, False)
    mapping = fs.get_mapper("d")
    mapping.clear()
    mapping.update(a=b"0123", b=b"")
    assert fs.cat_ranges(["d/a"], 1, 3) == [b"12"]
    del mapping["a"]
    with pytest.raises(KeyError):
        del mapping["a"]
    assert list(mapping) == ["b"]
    mapping.clear()
    assert list(mapping) == []


def test_a_group_that_cannot_be_asked_is_not_taken_for_absent(monkeypatch):
    monkeypatch.setenv("DYAD_NODE", "not/a/name")
    with pytest.raises(DyadError, match="DYAD_NODE"):
        pydyad.group._service_runs()
