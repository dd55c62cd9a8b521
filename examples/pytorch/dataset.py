"""A map-style dataset, and a sampler that fetches ahead of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy
import torch
from torch.utils.data import Dataset, Sampler

from pydyad import Dyad, dyad_open


class Samples(Dataset):  # type: ignore[misc]
    """The .npy files of one managed directory. The listing includes the origin's files."""

    def __init__(self, dyad: Dyad, directory: Path) -> None:
        self.dyad = dyad
        self.paths = [directory / name for name in dyad.listdir(directory) if name.endswith(".npy")]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        with dyad_open(self.paths[index], "rb", dyad_ctx=self.dyad) as file:
            return torch.from_numpy(numpy.load(file)), index


class Prefetching(Sampler):  # type: ignore[misc]
    """Follows another sampler, and keeps the service one to two windows ahead of it."""

    def __init__(self, order: Iterable[int], samples: Samples, window: int = 64) -> None:
        self.order, self.samples, self.window = order, samples, window

    def __iter__(self) -> Iterator[int]:
        order = list(self.order)
        self._prefetch(order[: self.window])
        for start in range(0, len(order), self.window):
            self._prefetch(order[start + self.window : start + 2 * self.window])
            yield from order[start : start + self.window]

    def _prefetch(self, indices: list[int]) -> None:
        self.samples.dyad.prefetch(self.samples.paths[index] for index in indices)
