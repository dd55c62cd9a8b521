"""Most tests here run twice: in the process that connected, and in a forked child."""

import array
import ctypes
import errno
import functools
import mmap
import os
import pickle
import random
import stat
import subprocess

import pytest

from pydyad import Dyad, DyadError, dyad_open

DATA = random.Random(1).randbytes(3 * 2**20 + 17)


def before_and_after_fork(check):
    @pytest.mark.parametrize("forked", [False, True])
    def test(pair, in_children, forked):
        pair.producer.listdir()  # so that the child inherits connections in use
        pair.consumer.listdir()
        if forked:
            in_children(functools.partial(check, pair))
        else:
            check(pair)

    return test


@before_and_after_fork
def test_produce_and_consume(pair):
    for name in "plain", "a b/深/.x", os.fsdecode(b"\xff"):
        (pair.out / name).parent.mkdir(parents=True, exist_ok=True)
        (pair.out / name).write_bytes(DATA)
        pair.producer.produce(str(pair.out / name))
        pair.consumer.consume(pair.into / name)
        assert (pair.into / name).read_bytes() == DATA


@before_and_after_fork
def test_dyad_open_sees_each_version(pair):
    for mode, text, whole in ("w", "één", "één"), ("a", "2", "één2"), ("r+", "è", "èén2"), ("w", "x", "x"):
        with dyad_open(pair.out / "f", mode=mode, encoding="utf-8", dyad_ctx=pair.producer) as file:
            file.write(text)
        with dyad_open(pair.into / "f", encoding="utf-8", dyad_ctx=pair.consumer) as file:
            assert file.read() == whole


@before_and_after_fork
def test_an_empty_file_arrives(pair):
    with dyad_open(pair.publish("f", b""), "rb", dyad_ctx=pair.consumer) as file:
        assert file.read() == b""


@before_and_after_fork
def test_an_abandoned_change_is_never_read(pair):
    path = pair.publish("f", b"whole")
    with pytest.raises(KeyError), dyad_open(pair.out / "f", "ab", dyad_ctx=pair.producer) as file:
        file.write(b"part")
        raise KeyError
    with pytest.raises(TimeoutError):
        Dyad.connect({**pair.consuming, "DYAD_TIMEOUT": "0.2"}).consume(path)


@before_and_after_fork
def test_a_block_that_raises_publishes_nothing(pair):
    with pytest.raises(KeyError), dyad_open(pair.out / "f", "wb", dyad_ctx=pair.producer) as file:
        file.write(b"part")
        raise KeyError
    assert pair.consumer.get_metadata(pair.into / "f") is None
    with dyad_open(pair.publish("f", b"whole"), "rb", dyad_ctx=pair.consumer) as file:
        assert file.read() == b"whole"


@before_and_after_fork
def test_the_last_of_two_writers_publishes(pair):
    with dyad_open(pair.out / "f", "ab", 0, dyad_ctx=pair.producer) as outer:
        with dyad_open(pair.out / "f", "ab", 0, dyad_ctx=pair.producer) as inner:
            inner.write(b"1")
        assert pair.consumer.get_metadata(pair.into / "f") is None
        outer.write(b"2")
    assert pair.consumer.stat(pair.into / "f").size == 2


@before_and_after_fork
def test_metadata(pair):
    path = pair.publish("d/f", b"x")
    found = pair.consumer.get_metadata(str(path), should_wait=True)
    assert (found.fpath, found.owner_rank) == (b"d/f", 0)
    assert not path.exists()
    raw = pair.consumer.get_metadata(fname=str(path), raw=True)
    assert raw.contents.fpath == b"d/f"
    pair.consumer.consume_w_metadata(str(path), raw)
    assert path.read_bytes() == b"x"
    pair.consumer.free_metadata(raw)
    assert not raw
    assert pair.consumer.get_metadata(pair.into / "absent") is None
    assert pair.consumer.get_metadata("/etc/passwd") is None


@before_and_after_fork
def test_ranges(pair):
    path, size, pick = pair.publish("f", DATA), len(DATA), random.Random(2)
    edges = [(0, size), (0, 0), (size - 1, 9), (size, 9), (size + 9, 9), (2**63 - 1, 9), (2**70, 9)]
    for offset, length in edges + [(pick.randrange(size), pick.randrange(2**21)) for _ in range(20)]:
        buffer = bytearray(length)
        count = pair.consumer.read_into(path, buffer, offset)
        assert buffer[:count] == DATA[offset : offset + length]
    assert not path.exists()


@before_and_after_fork
def test_any_writable_buffer(pair):
    path = pair.publish("f", DATA)
    words = array.array("d", [0] * 8)
    for buffer in words, mmap.mmap(-1, 64), (ctypes.c_int32 * 4 * 4)(), memoryview(bytearray(99))[3:67]:
        assert pair.consumer.read_into(path, buffer, offset=5) == 64
        assert bytes(buffer) == DATA[5:69]
    words.append(0)  # it is no longer exported


@before_and_after_fork
def test_a_pinned_version_is_never_mixed(pair):
    path, buffer = pair.publish("f", b"old"), bytearray(3)
    version = pair.consumer.stat(path).version
    assert pair.consumer.read_into(path, buffer, version=version) == 3
    pair.publish("f", b"newer")
    with pytest.raises(DyadError) as raised:
        pair.consumer.read_into(path, buffer, version=version)
    assert raised.value.errno == errno.ESTALE
    assert (pair.consumer.read_into(path, buffer), buffer) == (3, b"new")


@before_and_after_fork
def test_listing_and_stat_move_nothing(pair):
    pair.publish("d/e/f", b"12345")
    pair.publish("g", b"1")
    (pair.into / "mine").touch()
    assert pair.consumer.listdir() == ["d", "g", "mine"]
    assert pair.consumer.listdir(pair.into / "d/e") == ["f"]
    assert stat.S_ISDIR(pair.consumer.stat(pair.into / "d").mode)
    info, original = pair.consumer.stat(pair.into / "d/e/f"), (pair.out / "d/e/f").stat()
    assert (info.size, info.mtime_ns, info.mode) == (5, original.st_mtime_ns, original.st_mode)
    assert not (pair.into / "d/e/f").exists()
    with pytest.raises(FileNotFoundError):
        pair.consumer.listdir(pair.into / "absent")
    with pytest.raises(NotADirectoryError):
        pair.consumer.listdir(pair.into / "g")
    pair.producer.remove(pair.out / "g")
    assert pair.consumer.listdir() == ["d", "mine"]


@before_and_after_fork
def test_links_are_followed(pair):
    pair.publish("d/f", b"12345")
    for name in "abc":
        (pair.out / name).symlink_to("d/f")
        pair.producer.produce(pair.out / name)
    assert pair.consumer.stat(pair.into / "a").size == 5
    assert pair.consumer.read_into(pair.into / "b", bytearray(9)) == 5
    pair.consumer.consume(pair.into / "c")
    assert (pair.into / "c").read_bytes() == b"12345"


@pytest.mark.parametrize("call", ["stat", "read_into", "consume", "prefetch", "open"])
@pytest.mark.parametrize(("suffix", "below"), [("/f", ""), ("", "/f")], ids=["file", "directory"])
def test_an_outdated_link_is_not_followed(group, pair, call, suffix, below):
    path = f"{pair.into}/latest{below}"
    producing = {**group.nodes[0].environ, **pair.producing}
    for step in ("1", "22"):
        pair.publish(f"{step}/f", step.encode())
        (pair.out / "new").symlink_to(step + suffix)
        (pair.out / "new").rename(pair.out / "latest")
        subprocess.run(["dyad", "publish", pair.out / "latest"], env=producing, check=True)
        if step == "1":
            pair.consumer.consume(path)
    if call == "stat":
        assert pair.consumer.stat(path).size == 2
    elif call == "read_into":
        assert pair.consumer.read_into(path, bytearray(9)) == 2
    else:
        if call == "consume":
            pair.consumer.consume(path)
        elif call == "prefetch":
            pair.consumer.prefetch([path], wait=True)
        with dyad_open(path, dyad_ctx=pair.consumer) if call == "open" else open(path) as file:
            assert file.read() == "22"


@before_and_after_fork
def test_prefetch(pair):
    paths = [pair.publish(f"f{i}", DATA[i : i + 99]) for i in range(20)]
    absent = [pair.into / f"{i:0200}" for i in range(6000)]  # more than one request holds
    pair.consumer.prefetch(absent + paths, wait=True)
    assert [path.read_bytes() for path in paths] == [DATA[i : i + 99] for i in range(20)]


@before_and_after_fork
def test_bad_arguments(pair):
    path, consumer = pair.publish("f", b"data"), pair.consumer
    for buffer in b"read-only", memoryview(bytearray(8))[::2], None, "text":
        with pytest.raises(TypeError):
            consumer.read_into(path, buffer)
    for bad, number in [
        (lambda: consumer.read_into(path, bytearray(1), -1), errno.EINVAL),
        (lambda: consumer.read_into("/etc/passwd", bytearray(1)), errno.EINVAL),
        (lambda: consumer.read_into(pair.into, bytearray(1)), errno.EISDIR),
        (lambda: consumer.prefetch(["/etc/passwd"]), errno.EINVAL),
        (lambda: consumer.listdir("/etc"), errno.EINVAL),
        (lambda: consumer.produce(path), errno.EINVAL),
        (lambda: consumer.consume(""), errno.ENOENT),
        (lambda: consumer.consume(pair.into / ("x" * 300)), errno.ENAMETOOLONG),
        (lambda: pair.producer.produce(pair.out / "absent"), errno.ENOENT),
    ]:
        with pytest.raises(RuntimeError, match="dyad: ") as raised:
            bad()
        assert isinstance(raised.value, OSError)
        assert raised.value.errno == number
    with pytest.raises(TypeError):
        consumer.consume(None)
    with pytest.raises(TypeError):
        consumer.prefetch(str(path))
    with pytest.raises(ValueError, match="null"):
        consumer.consume(f"{path}\0")


@before_and_after_fork
def test_unmanaged_files_pass_through(pair):
    elsewhere = pair.out.parent.parent / f"elsewhere-{pair.out.name}"
    with dyad_open(elsewhere, "w", dyad_ctx=pair.producer) as file:
        file.write("x")
    pair.producer.produce(elsewhere)
    pair.consumer.consume(elsewhere)
    with dyad_open(elsewhere, "r", dyad_ctx=pair.consumer) as file:
        assert (file.read(), file.name) == ("x", str(elsewhere))
    with pytest.raises(FileNotFoundError), dyad_open("/absent/f", dyad_ctx=pair.consumer):
        pass


@before_and_after_fork
def test_calls_before_init_and_after_finalize(pair):
    path = pair.publish("f", b"data")
    ended = Dyad.connect(pair.consuming)
    ended.finalize()
    ended.finalize()
    for dyad in Dyad(), ended:
        for method in dyad.produce, dyad.consume, dyad.get_metadata, dyad.stat, dyad.listdir:
            with pytest.raises(DyadError, match="not initialised"):
                method(path)
        with pytest.raises(DyadError, match="not initialised"):
            dyad.read_into(path, bytearray(1))
    pair.consumer.consume(path)  # it has the same settings, and lives on


@before_and_after_fork
def test_timeout(pair):
    with pytest.raises(TimeoutError, match="never") as raised:
        Dyad.connect({**pair.consuming, "DYAD_TIMEOUT": "0.05"}).consume(pair.into / "never")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.errno) == (type(raised.value), errno.ETIMEDOUT)


@before_and_after_fork
def test_pickling(pair):
    copy = pickle.loads(pickle.dumps(pair.consumer))
    assert copy.stat(pair.publish("f", b"data")).size == 4
