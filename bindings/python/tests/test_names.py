"""Two nodes that use one directory."""

import errno
import itertools
import os
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

import pydyad

_serial = itertools.count()


@pytest.fixture(scope="module", params=[False, True], ids=["default", "posix"])
def rules(request):
    with pydyad.Group(nodes=2, posix=request.param, mode="tcp") as started:
        yield started, request.param


@pytest.fixture
def both(rules):
    group, posix = rules
    name = f"t{next(_serial)}"

    def connect(node):
        top = node.directory / name
        top.mkdir()
        settings = {"DYAD_KVS_NAMESPACE": name, "DYAD_TIMEOUT": "20", "DYAD_PATH_RELATIVE": "1"}
        directories = {"DYAD_PATH_PRODUCER": str(top), "DYAD_PATH_CONSUMER": str(top)}
        return pydyad.Dyad.connect({**node.settings, **settings, **directories})

    with connect(group.nodes[0]) as a, connect(group.nodes[1]) as b:
        yield types.SimpleNamespace(a=a, b=b, posix=posix)


def file_system(dyad):
    pytest.importorskip("fsspec")
    from pydyad.filesystem import DyadFileSystem

    return DyadFileSystem(dyad_ctx=dyad)


@pytest.fixture(params=["dyad_open", "fsspec"])
def opening(request):
    if request.param == "fsspec":
        return lambda dyad, name, mode: file_system(dyad).open(name, mode)
    return lambda dyad, name, mode: pydyad.dyad_open(name, mode, dyad_ctx=dyad)


def write(dyad, name, data):
    with pydyad.dyad_open(name, "wb", dyad_ctx=dyad) as file:
        file.write(data)


def read(dyad, name):
    with pydyad.dyad_open(name, "rb", dyad_ctx=dyad) as file:
        return file.read()


def fetched(dyad):
    return sum(row["bytes_fetched"] for row in dyad.status()["nodes"])


def test_appends_lose_nothing(both, opening):
    def append(dyad, name, data):
        with opening(dyad, name, "ab") as file:
            file.write(data)

    for i in range(8):
        append((both.a, both.b)[i % 2], "turns", b"%d" % i)
    assert read(both.a, "turns") == b"01234567"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda dyad: [append(dyad, "log", b"x") for _ in range(25)], [both.a, both.b] * 2))
    assert read(both.b, "log") == b"x" * 100


def test_a_change_in_place_is_refused(both, opening):
    write(both.a, "f", b"00")
    with pytest.raises(OSError) as raised, opening(both.b, "f", "r+b") as late:
        late.write(b"b")
        late.flush()
        with opening(both.a, "f", "r+b") as early:
            early.write(b"a")
    assert raised.value.errno == errno.ESTALE
    assert read(both.a, "f") == b"a0"


def test_hdf5_is_not_merged_as_an_append(both):
    pytest.importorskip("h5py")
    from pydyad.hdf import DyadFile

    DyadFile("f.h5", "w", dyad_ctx=both.a).close()
    late = DyadFile("f.h5", "a", dyad_ctx=both.b)
    late["b"] = 1
    with DyadFile("f.h5", "a", dyad_ctx=both.a) as early:
        early["a"] = 1
    with pytest.raises(OSError) as raised:
        late.close()
    assert raised.value.errno == errno.ESTALE
    with DyadFile("f.h5", dyad_ctx=both.a) as kept:
        assert list(kept) == ["a"]


def test_claims(both, opening):
    with opening(both.a, "f", "xb") as file:
        file.write(b"a")
        if both.posix:
            with pytest.raises(FileExistsError), opening(both.b, "f", "xb"):
                pass
    with pytest.raises(FileExistsError), opening(both.b, "f", "xb"):
        pass
    both.a.mkdir("d")
    if both.posix:
        with pytest.raises(FileExistsError):
            both.b.mkdir("d")


def test_names(both):
    a, b = both.a, both.b
    a.makedirs("d/sub/empty")
    b.makedirs("d/sub", exist_ok=True)
    write(a, "d/sub/f", b"one")
    with pytest.raises(FileExistsError):
        b.makedirs("d/sub/f", exist_ok=True)
    before = fetched(a)
    b.rename("d", "e")
    b.chmod("e/sub/f", 0o600)
    b.set_mtime("e/sub/f", 10**18)
    assert (a.listdir(), a.listdir("e/sub"), fetched(a)) == (["e"], ["empty", "f"], before)
    assert a.stat("e/sub/f")[2:4] == (10**18, 0o100600)
    b.link("e/sub/f", "hard")
    b.symlink("e/sub", "soft")
    assert read(a, "hard") == read(a, "soft/f") == b"one"
    with pytest.raises(FileExistsError):
        a.rename("hard", "e/sub/f", replace=False)
    write(a, "e/sub/f", b"two")
    b.remove("e/sub/f")
    assert a.listdir("e/sub") == (["empty"] if both.posix else ["empty", "f"])
    a.rmdir("e/sub/empty")
    assert "empty" not in b.listdir("e/sub")


def test_a_file_is_renamed_while_it_is_open(both):
    with pydyad.dyad_open("temporary", "wb", dyad_ctx=both.a) as file:
        file.write(b"x")
        both.a.rename("temporary", "final")
    assert (both.b.listdir(), read(both.b, "final")) == (["final"], b"x")


def test_fsspec(both):
    a, b = file_system(both.a), file_system(both.b)
    a.pipe({"d/sub/f": b"one", "d/g.txt": b"two", "d/h.txt": b"three"})
    a.mkdir("d/empty")
    with pytest.raises(FileExistsError):
        b.pipe_file("d/g.txt", b"", mode="create")
    assert b.modified("d/g.txt") == b.created("d/g.txt") == a.modified("d/g.txt")
    before = fetched(both.a)
    b.mv("d", "new/e", recursive=True)
    b.mv("new/e/*.txt", "new/e/sub")
    b.mv(["new/e/sub/f"], ["new/f"])
    assert fetched(both.a) == before
    assert a.find("") == ["new/e/sub/g.txt", "new/e/sub/h.txt", "new/f"]
    with pytest.raises(FileNotFoundError):
        b.mv("absent", "other/f")
    (b if both.posix else a).rm("new/e", recursive=True)
    assert a.ls("new", detail=False) == b.ls("new", detail=False) == ["new/f"]


def test_clean(both):
    a, b = both.a, both.b
    write(a, "f", b"x")
    read(b, "f")
    (b.cons_path / "mine").write_text("x")
    assert b.clean(dry_run=True) == [("0", f"{a.prod_path}/f"), ("1", f"{b.cons_path}/f")]
    assert a.clean("f", copies=True) == []
    assert (os.listdir(a.prod_path), os.listdir(b.cons_path)) == (["f"], ["mine"])
    b.clean()
    assert (a.listdir(), b.listdir()) == ([], ["mine"])
    with pytest.raises(pydyad.DyadError, match="not in a managed directory"):
        a.clean(a.prod_path.parent)


@pytest.mark.parametrize("swaps", [1, 1000])
def test_a_listing_is_of_one_directory_or_an_error(both, monkeypatch, swaps):
    for name in "de":
        both.a.mkdir(name)
        both.a.mkdir(f"{name}/of-{name}")
    read, left = pydyad.bindings._read_directory, iter(range(swaps))

    def read_after_a_swap(path):
        if next(left, None) is not None:
            for old, new in ("dx", "ed", "xe"):
                both.a.rename(old, new)
        return read(path)

    monkeypatch.setattr(pydyad.bindings, "_read_directory", read_after_a_swap)
    if swaps == 1:
        assert both.a.listdir("d") == ["of-e"]
        return
    with pytest.raises(OSError, match="keeps being renamed") as raised:
        both.a.listdir("d")
    assert raised.value.errno == errno.ESTALE
