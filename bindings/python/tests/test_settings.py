"""Ways to initialise, and to start a group."""

import os

import pytest

from pydyad import Dyad, DyadError, Group, dyad_open
from pydyad.bindings import DTLCommMode, DTLMode


def move_to(monkeypatch, settings):
    for key, value in settings.items():
        monkeypatch.setenv(key, value)


def test_init_with_arguments(pair, monkeypatch):
    move_to(monkeypatch, {**pair.consuming, "DYAD_KVS_NAMESPACE": "other", "DYAD_PATH_CONSUMER": "/other"})
    pair.publish("d/f", b"data")
    dyad = Dyad()
    dyad.init(
        kvs_namespace=pair.consuming["DYAD_KVS_NAMESPACE"],
        cons_managed_path=str(pair.into),
        relative_to_managed_path=True,
        dtl_mode="TCP",
        dtl_comm_mode=DTLCommMode.DYAD_COMM_RECV,
    )
    assert (dyad.initialized, dyad.prod_path, dyad.cons_path) == (True, None, pair.into)
    with dyad_open("d/f", "rb") as file:  # the newest Dyad is the default
        assert file.read() == b"data"
    dyad.init(cons_managed_path=pair.out)
    assert dyad.cons_path == pair.into
    dyad.init(cons_managed_path=pair.out, reinit=True)
    assert dyad.cons_path == pair.out
    dyad.finalize()
    assert str(DTLMode.DYAD_DTL_FLUX_RPC) == "FLUX_RPC"


@pytest.mark.parametrize(
    ("on", "off", "timeout", "mode", "around"),
    [
        ("1", "0", "90", "tcp", "{}"),
        (" True ", "FALSE\r", "90s\r", " TCP\r", " {}/ "),
        ("yes\n", "No", " 1.5M", "Auto", "./{}//\r"),
        ("ON\r\n", " off", "90 s", "", "\t{}\r\n"),
    ],
)
def test_settings_as_people_type_them(pair, monkeypatch, on, off, timeout, mode, around):
    pair.publish("f", b"data")
    monkeypatch.chdir(pair.into.parent)
    typed = {
        "DYAD_PATH_CONSUMER": around.format(pair.into.name),
        "DYAD_KVS_NAMESPACE": pair.consuming["DYAD_KVS_NAMESPACE"] + " \r",
        "DYAD_PATH_RELATIVE": on,
        "DYAD_SHARED_STORAGE": off,
        "DYAD_REINIT": off,
        "DYAD_TIMEOUT": timeout,
        "DYAD_DTL_MODE": mode,
        "DYAD_KEY_DEPTH": "3",
    }
    move_to(monkeypatch, {**pair.consuming, **typed})
    with Dyad() as dyad:
        monkeypatch.chdir("/")
        dyad.consume("f")
        assert (pair.into / "f").read_bytes() == b"data"
        monkeypatch.setenv("DYAD_PATH_CONSUMER", str(pair.out))
        dyad.init_env()
        assert dyad.cons_path == pair.into
        monkeypatch.setenv("DYAD_REINIT", on)
        dyad.init_env()
        assert dyad.cons_path == pair.out


@pytest.mark.parametrize(
    "key", ["DYAD_TIMEOUT", "DYAD_DTL_MODE", "DYAD_PATH_RELATIVE", "DYAD_SERVICE_MUX", "DYAD_CACHE_CAPACITY"]
)
def test_a_bad_setting_is_named(pair, key):
    with pytest.raises(DyadError, match=f"{key}.*perhaps"):
        Dyad.connect({**pair.consuming, key: "perhaps"})


def test_a_group_on_this_node(tmp_path, monkeypatch):
    move_to(monkeypatch, {"DYAD_STATE_DIR": str(tmp_path / "state"), "FLUX_URI": ""})
    with Group(tmp_path / "data") as group:
        with dyad_open(tmp_path / "data/f", "w") as file:
            file.write("x")
        with Group(tmp_path / "data"):
            pass  # it found the service running, and leaves it so
        with Dyad() as dyad:  # with the service's directories
            assert dyad.cons_path == group.nodes[0].directory == tmp_path / "data"
            assert dyad.stat(tmp_path / "data/f").version != 0
    assert os.listdir(tmp_path / "data") == ["f"]
    with pytest.raises(ConnectionRefusedError, match="dyad start"):
        group.nodes[0].connect().consume(tmp_path / "data/f")


def test_a_group_that_cannot_start_says_why():
    with pytest.raises(DyadError, match="pigeon"), Group(nodes=1, mode="pigeon"):
        pass


def test_an_origin_is_read_once(tmp_path, in_children):
    (tmp_path / "d").mkdir()
    for i in range(30):
        (tmp_path / f"d/{i:02}").write_bytes(bytes([i]) * 1000)

    def read_all(node):
        dyad = node.connect()
        paths = [node.directory / "d" / name for name in dyad.listdir(node.directory / "d")]
        assert [dyad.stat(path).size for path in paths] == [1000] * 30
        dyad.prefetch(paths[::2])
        for i, path in enumerate(paths):
            with dyad_open(path, "rb", dyad_ctx=dyad) as file:
                assert file.read() == bytes([i]) * 1000

    with Group(nodes=3, origin=tmp_path) as group:
        in_children(*(lambda node=node: read_all(node) for node in group.nodes * 2))
        rows = group.nodes[0].connect().status()["nodes"]
    assert sum(row["bytes_from_origin"] for row in rows) == 30 * 1000
