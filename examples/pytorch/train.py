"""One node's share of two shuffled epochs: train.py RANK NODES."""

import sys

import torch
from dataset import Prefetching, Samples
from torch.utils.data import DataLoader, DistributedSampler

from pydyad import Dyad


def main(rank: int, nodes: int) -> None:
    with Dyad() as dyad:
        if dyad.cons_path is None:
            sys.exit("train.py: start a service first: dyad start --origin DIR CACHE")
        samples = Samples(dyad, dyad.cons_path / "train")
        share = DistributedSampler(samples, num_replicas=nodes, rank=rank, shuffle=True)
        loader = DataLoader(
            samples,
            batch_size=16,
            sampler=Prefetching(share, samples),
            num_workers=2,
            multiprocessing_context="fork",
        )
        for epoch in range(2):
            share.set_epoch(epoch)
            seen = 0
            for batch, indices in loader:
                # In place of a model: demo.py made sample i count up from i.
                if not torch.equal(batch, indices[:, None] + torch.arange(batch.shape[1])):
                    sys.exit(f"train.py: wrong values among the samples {indices.tolist()}")
                seen += len(batch)
            print(f"node {rank}, epoch {epoch}: {seen} samples", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
