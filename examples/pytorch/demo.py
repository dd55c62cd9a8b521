"""Trains on two nodes of this machine, and shows that the origin was read once.

make && PYTHONPATH=build/python python3 examples/pytorch/demo.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy

from pydyad import Group

SAMPLES = 512
VALUES = 4096


def make_samples(directory: Path) -> int:
    directory.mkdir()
    for index in range(SAMPLES):
        numpy.save(directory / f"{index:05}.npy", index + numpy.arange(VALUES))
    return sum(path.stat().st_size for path in directory.iterdir())


def main() -> int:
    train = Path(__file__).with_name("train.py")
    with tempfile.TemporaryDirectory() as origin, Group(nodes=2, origin=origin) as group:
        size = make_samples(Path(origin, "train"))
        trainers = [
            subprocess.Popen([sys.executable, train, str(rank), str(len(group.nodes))], env=node.environ)
            for rank, node in enumerate(group.nodes)
        ]
        statuses = [trainer.wait() for trainer in trainers]
        with group.nodes[0].connect() as dyad:
            rows = dyad.status()["nodes"]

    def total(counter: str) -> int:
        return sum(row[counter] for row in rows)

    print(f"in the origin:   {SAMPLES} samples, {size} bytes")
    print(f"read from there: {total('files_from_origin')} samples, {total('bytes_from_origin')} bytes")
    print(f"between nodes:   {total('bytes_fetched')} bytes")
    return int(any(statuses) or total("bytes_from_origin") != size)


if __name__ == "__main__":
    sys.exit(main())
