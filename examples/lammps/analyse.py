"""Prints the temperature and mean squared displacement of each LAMMPS frame.

Reading a frame waits until the simulation has written it. Once the simulation
has ended, the frame after its last does not exist.
"""

import itertools
import sys
from pathlib import Path

import numpy as np

STEPS_PER_FRAME = 100
HEADER_LINES = 9


def main(frames: Path) -> None:
    start = None
    print("step  temperature  displacement")
    for step in itertools.count(0, STEPS_PER_FRAME):
        try:
            with open(frames / f"step.{step}.dump") as file:
                atoms = np.loadtxt(file, skiprows=HEADER_LINES)
        except FileNotFoundError:
            return
        positions, velocities = atoms[:, :3], atoms[:, 3:]
        if start is None:
            start = positions
        temperature = (velocities**2).mean()
        displacement = ((positions - start) ** 2).sum(axis=1).mean()
        print(f"{step:4}  {temperature:11.3f}  {displacement:12.3f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
