import errno
import subprocess

import pytest

import pydyad


def test_lines_arrive_as_they_are_written(pair):
    with pydyad.dyad_open(pair.out / "log", "wb", buffering=0, dyad_ctx=pair.producer) as log:
        stream = pair.consumer.follow(pair.into / "log")
        log.write(b"one\n")
        assert stream.readline() == b"one\n"
        log.write(b"two\n")
    with stream:
        assert list(stream) == [b"two\n"]
    with pytest.raises(ValueError, match="closed"):
        stream.fileno()


def test_appends_are_followed_until_the_directory_is_sealed(pair):
    with pair.consumer.follow(pair.publish("d/log", b"one\n"), until_sealed=True) as stream:
        assert stream.readline() == b"one\n"
        with pydyad.dyad_open(pair.out / "d/log", "ab", dyad_ctx=pair.producer) as log:
            log.write(b"two\n")
        assert stream.readline() == b"two\n"
        dyad = pydyad._native.prefix() / "bin/dyad"
        subprocess.run([dyad, "seal", pair.out / "d"], env=pair.producing, check=True)
        assert stream.read() == b""


def test_a_failure_says_why_and_stays(pair):
    with pydyad.dyad_open(pair.out / "f", "wb", buffering=0, dyad_ctx=pair.producer) as file:
        file.write(b"first")
        stream = pair.consumer.follow(pair.into / "f")
        assert stream.read(5) == b"first"
        file.truncate(1)
    with stream:
        for _ in range(2):
            with pytest.raises(OSError, match="changed bytes") as failure:
                stream.read()
            assert failure.value.errno == errno.ESTALE
