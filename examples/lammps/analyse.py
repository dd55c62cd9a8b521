"""Prints the temperature and mean squared displacement of each LAMMPS frame.

Given a directory, it reads a file for each frame. That waits until the simulation
has written it, and the frame after the last does not exist. Given one trajectory,
it reads the frames as they are added.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

STEPS_PER_FRAME = 100
HEADER_LINES = 9


def read_frames(path: Path) -> Iterator[NDArray[np.float64]]:
    with open(path) as file:
        while header := list(itertools.islice(file, HEADER_LINES)):
            atoms = int(header[3])
            yield np.loadtxt(itertools.islice(file, atoms))


def read_directory(frames: Path) -> Iterator[NDArray[np.float64]]:
    for step in itertools.count(0, STEPS_PER_FRAME):
        try:
            yield from read_frames(frames / f"step.{step}.dump")
        except FileNotFoundError:
            return


def main(source: Path) -> None:
    start = None
    print("step  temperature  displacement")
    for frame, atoms in enumerate(read_frames(source) if source.suffix else read_directory(source)):
        positions, velocities = atoms[:, :3], atoms[:, 3:]
        if start is None:
            start = positions
        temperature = (velocities**2).mean()
        displacement = ((positions - start) ** 2).sum(axis=1).mean()
        print(f"{frame * STEPS_PER_FRAME:4}  {temperature:11.3f}  {displacement:12.3f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
