"""Threads, forks and signals."""

import errno
import functools
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pydyad import DyadError, dyad_open


def python(group, settings, code, *arguments, prefix=()):
    environ = {**group.nodes[0].environ, **settings}
    command = [*prefix, sys.executable, "-c", code, *arguments]
    return subprocess.Popen(command, env=environ, stderr=subprocess.PIPE, text=True)


def test_thirty_thousand_calls_in_four_workers(pair, in_children):
    contents = [random.Random(i).randbytes(5000) for i in range(50)]
    paths = [pair.publish(f"f{i}", data) for i, data in enumerate(contents)]

    def work(worker):
        pick, buffer = random.Random(worker), bytearray(100)
        for turn in range(1500):  # five calls each
            i, offset = pick.randrange(50), pick.randrange(4900)
            assert pair.consumer.read_into(paths[i], buffer, offset) == 100
            assert buffer == contents[i][offset : offset + 100]
            assert pair.consumer.get_metadata(paths[i]).fpath == b"f%d" % i
            pair.consumer.consume(paths[i])
            assert paths[i].read_bytes() == contents[i]
            own = pair.publish(f"w{worker}", b"%d" % turn)
            with dyad_open(own, "rb", dyad_ctx=pair.consumer) as file:
                assert file.read() == b"%d" % turn

    # The fork catches the parent inside both the C library and the Go runtime.
    done = threading.Event()

    def repeat(call):
        while not done.wait(0.001):
            call()

    with ThreadPoolExecutor() as pool:
        busy = [pool.submit(repeat, call) for call in (pair.consumer.status, pair.consumer.listdir)]
        try:
            in_children(*(functools.partial(work, worker) for worker in range(4)))
        finally:
            done.set()
        for future in busy:
            future.result()


def test_status_raises_in_a_forked_child(pair, in_children):
    def child():
        with pytest.raises(DyadError, match="forked") as raised:
            pair.consumer.status()
        assert raised.value.errno == errno.ENOTSUP

    assert sorted(row["name"] for row in pair.consumer.status()["nodes"]) == ["0", "1"]
    in_children(child)


def test_a_wait_releases_the_gil_and_outlasts_finalize(pair, await_waiter):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(pair.consumer.consume, pair.into / "late")
        await_waiter()
        pair.consumer.finalize()
        path = pair.publish("late", b"here")
        waiting.result()
    assert path.read_bytes() == b"here"


def interrupt(process, number):
    """Signals a process once it sleeps: a handler that runs before that interrupts nothing."""
    status, asleep = Path(f"/proc/{process.pid}/status"), 0
    while asleep < 2:
        assert process.poll() is None
        time.sleep(0.01)
        asleep = asleep + 1 if "State:\tS" in status.read_text() else 0
    process.send_signal(number)


def test_only_a_handler_that_raises_ends_a_wait(group, pair, await_waiter):
    code = """
import pydyad, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGUSR1, lambda *_: print("handled", file=sys.stderr, flush=True))
with pydyad.dyad_open(sys.argv[1]): pass"""
    process = python(group, pair.consuming, code, pair.into / "never")
    await_waiter()
    interrupt(process, signal.SIGUSR1)
    assert process.stderr.readline() == "handled\n"
    await_waiter()
    assert process.poll() is None
    interrupt(process, signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]


def test_a_block_that_raises_publishes_nothing_under_the_preload(group, pair):
    code = """
import pydyad, sys
try:
    with pydyad.dyad_open(sys.argv[1] + "/part", "w") as file:
        file.write("part")
        raise KeyError
except KeyError:
    with pydyad.dyad_open(sys.argv[1] + "/whole", "w") as file:
        file.write("whole")"""
    process = python(group, pair.producing, code, pair.out, prefix=["dyad", "run", "--"])
    assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
    assert pair.consumer.listdir() == ["whole"]
