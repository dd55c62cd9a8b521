"""h5py, and what reaches DYAD through fsspec. Nothing here is preloaded."""

import errno
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from pydyad import Dyad, DyadError


@pytest.fixture
def systems(pair):
    fsspec = pytest.importorskip("fsspec")
    return fsspec.filesystem("dyad", dyad=pair.producer), fsspec.filesystem("dyad", dyad=pair.consumer)


def test_numpy_arrays_as_buffers(pair):
    numpy = pytest.importorskip("numpy")
    values = numpy.arange(600, dtype=">f8").reshape(20, 30)
    rows = numpy.empty((2, 30), dtype=">f8")
    assert pair.consumer.read_into(pair.publish("f", values.tobytes()), rows, 7 * 240) == rows.nbytes
    assert (rows == values[7:9]).all()


def test_hdf5(pair):
    pytest.importorskip("h5py")
    from pydyad.hdf import DyadFile

    with pytest.raises(KeyError), DyadFile(pair.out / "f.h5", "w", dyad_ctx=pair.producer) as file:
        file["absent"]
    assert pair.consumer.listdir() == []
    for mode, key in ("w", "a"), ("r+", "b"), ("a", "c"):
        written = DyadFile(str(pair.out / "f.h5"), mode, dyad_ctx=pair.producer)
        written[key] = [1, 2, 3]
        written.close()
        with DyadFile(pair.into / "f.h5", "r", dyad_ctx=pair.consumer) as file:
            assert (max(file), list(file[key])) == (key, [1, 2, 3])


def test_file_system(pair, systems):
    ours, theirs = systems
    ours.pipe({"d/e/f": b"0123456789", "dyad://g": b"g"})
    assert theirs.find("") == ["d/e/f", "g"]
    assert theirs.glob("dyad://d/*/f") == ["d/e/f"]
    assert [(each["name"], each["type"]) for each in theirs.ls("/")] == [("d", "directory"), ("g", "file")]
    assert (theirs.size("d/e/f"), theirs.exists("h"), theirs.exists("g/h")) == (10, False, False)
    assert [theirs.cat_file("d/e/f", *span) for span in ((2, 5), (-3, None), (8, 99))] == [
        b"234",
        b"789",
        b"89",
    ]
    assert not (pair.into / "d/e/f").exists()
    assert pickle.loads(pickle.dumps(theirs)).cat("d/e/f") == b"0123456789"
    ours.mv("g", "d/h")
    ours.rm("d/e", recursive=True)
    assert theirs.find("") == ["d/h"]
    with pytest.raises(FileNotFoundError):
        theirs.cat("g")
    with pytest.raises(DyadError, match=r"\.\."):
        theirs.cat("../g")
    with pytest.raises(DyadError, match="DYAD_PATH_PRODUCER"):
        theirs.pipe("g", b"")


def test_an_open_file_never_mixes_versions(systems):
    ours, theirs = systems
    ours.pipe("f", b"a" * 1000)
    with theirs.open("f", block_size=10) as file:
        assert file.read(5) == b"aaaaa"
        ours.pipe("f", b"b" * 1001)
        with pytest.raises(DyadError) as raised:
            file.read()
    assert raised.value.errno == errno.ESTALE


def test_a_failed_write_is_not_published(pair, systems):
    fsspec = pytest.importorskip("fsspec")
    ours, theirs = systems
    opened = fsspec.open("dyad://f", "wt", dyad_ctx=pair.producer)
    with pytest.warns(UserWarning, match="not published"), pytest.raises(KeyError), opened as file:
        file.write("part")
        raise KeyError
    with ours.transaction:
        ours.pipe("g", b"whole")
        assert theirs.find("") == []
    assert theirs.find("") == ["g"]


def test_a_failure_is_not_taken_for_an_absent_file(pair, tmp_path):
    fsspec = pytest.importorskip("fsspec")
    lost = fsspec.filesystem("dyad", dyad=Dyad.connect({**pair.consuming, "DYAD_STATE_DIR": str(tmp_path)}))
    for probe in lost.exists, lost.isfile, lost.isdir, lost.cat, lost.find, lost.get_mapper("").__getitem__:
        with pytest.raises(ConnectionRefusedError):
            probe("f")
    with pytest.raises(ConnectionRefusedError):
        lost.get_mapper("").getitems(["f", "g"], on_error="omit")


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_pandas_with_the_reader_first(pair, systems, await_waiter, name):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"x": range(200_000), "y": 0.5})
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(pandas.read_csv, f"dyad://{name}", storage_options={"dyad_ctx": pair.consumer})
        await_waiter()
        table.to_csv(f"dyad://{name}", index=False, storage_options={"dyad_ctx": pair.producer})
        assert reading.result().equals(table)


def test_zarr(pair, systems):
    zarr = pytest.importorskip("zarr")
    writing, reading = {"dyad_ctx": pair.producer}, {"dyad_ctx": pair.consumer}
    for value in 7, 8:  # the second store replaces the first
        shape = {"shape": (40, 40), "chunks": (10, 10), "dtype": "i4", "fill_value": -1}
        written = zarr.open_array("dyad://a.zarr", mode="w", storage_options=writing, **shape)
        written[: 100 // value] = value
        assert (zarr.open_array("dyad://a.zarr", mode="r", storage_options=reading)[:] == written[:]).all()
        assert (written[0, 0], written[39, 39]) == (value, -1)


def test_xarray(pair, systems):
    xarray, numpy = pytest.importorskip("xarray"), pytest.importorskip("numpy")
    pytest.importorskip("zarr")
    data = xarray.Dataset({"t": (("x", "y"), numpy.arange(600.0).reshape(20, 30))}, {"x": range(20)})
    data.to_zarr("dyad://x.zarr", storage_options={"dyad_ctx": pair.producer})
    assert xarray.open_zarr("dyad://x.zarr", storage_options={"dyad_ctx": pair.consumer}).load().equals(data)
