"""test/bindings runs these. By hand: PYTHONPATH=build/python pytest bindings/python/tests"""

import os
import signal
import time
import traceback
import types

import pytest

import pydyad


@pytest.fixture(scope="session")
def group():
    with pydyad.Group(nodes=2) as started:
        yield started


@pytest.fixture
def pair(group):
    """A producer on one node and a consumer on the other, in a namespace of their own."""
    name = f"t{next(_serial)}"
    settings = {"DYAD_KVS_NAMESPACE": name, "DYAD_TIMEOUT": "60"}
    out, into = (node.directory / name for node in group.nodes)
    out.mkdir()
    into.mkdir()
    producing = {**group.nodes[0].settings, **settings, "DYAD_PATH_PRODUCER": str(out)}
    consuming = {**group.nodes[1].settings, **settings, "DYAD_PATH_CONSUMER": str(into)}
    producing["DYAD_PATH_CONSUMER"] = consuming["DYAD_PATH_PRODUCER"] = ""
    with pydyad.Dyad.connect(producing) as producer, pydyad.Dyad.connect(consuming) as consumer:

        def publish(name, data):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            with pydyad.dyad_open(out / name, "wb", dyad_ctx=producer) as file:
                file.write(data)
            return into / name

        yield types.SimpleNamespace(
            producer=producer,
            consumer=consumer,
            out=out,
            into=into,
            producing=producing,
            consuming=consuming,
            publish=publish,
        )


_serial = iter(range(10**6))


def _fork(work):
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            signal.alarm(120)
            work()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return pid


@pytest.fixture
def in_children():
    """Runs each function in a forked child, all at once, and requires that none raises."""

    def run(*works):
        children = [_fork(work) for work in works]
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * len(works)

    return run


@pytest.fixture
def await_waiter(pair):
    """Returns once a program waits on the consumer's node."""

    def wait():
        deadline = time.monotonic() + 60
        while not any(row["waiters"] for row in pair.producer.status()["nodes"]):
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait
