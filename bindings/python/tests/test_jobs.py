import json

import pytest

import pydyad


def write(node, name, text):
    with node.connect() as dyad, pydyad.dyad_open(node.directory / name, "w", dyad_ctx=dyad) as file:
        file.write(text)


def test_results_are_kept_and_explained(tmp_path):
    with pydyad.Group(nodes=2, trace=True) as group:
        a, b = group.nodes
        write(a, "frame", "one")
        pydyad.keep(b.directory, tmp_path / "saved", replicas=1, wait=True, node=b)
        assert (tmp_path / "saved/frame").read_text() == "one"
        assert [rule.get("replicas") for rule in pydyad.keep_rules(node=a)] == [None, 1]
        with pytest.raises(OSError, match="overlaps"):
            pydyad.keep(a.directory / "-inner", tmp_path / "other", node=a)
        with pytest.raises(OSError, match="nothing is kept"):
            pydyad.wait_kept(a.directory / "typo", node=a)

        reason = pydyad.why(b.directory / "farme", node=b)
        assert reason.cause == "spelling"
        assert "frame is published" in str(reason)
        assert "SAVE" in pydyad.trace(tmp_path / "job.json", node=a)
        events = json.loads((tmp_path / "job.json").read_text())["traceEvents"]
        assert "save frame" in [event["name"] for event in events]

        pydyad.cancel_keep(a.directory, node=a)
        pydyad.keep(a.directory, tmp_path / "last", node=a)
        (tmp_path / "last").rename(tmp_path / "away")
        write(a, "unwanted", "x")
        with a.connect() as dyad:
            with pytest.raises(OSError, match="nothing was cleaned"):
                dyad.clean()
            dyad.clean(now=True)
        (tmp_path / "away").rename(tmp_path / "last")
        write(b, "late", "two")
    assert (tmp_path / "last/late").read_text() == "two"  # the end of the block has waited
