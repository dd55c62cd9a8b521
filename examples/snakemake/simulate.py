"""Writes a random genome, and reads of two samples that each differ from it in three bases."""

import gzip
import random
import sys
from pathlib import Path

GENOME_LENGTH, READ_LENGTH, READS = 5000, 100, 1000


def reads_of(genome: str, rng: random.Random) -> str:
    bases = list(genome)
    for position in rng.sample(range(READ_LENGTH, GENOME_LENGTH - READ_LENGTH), 3):
        bases[position] = rng.choice([base for base in "ACGT" if base != bases[position]])
    sample = "".join(bases)
    starts = (rng.randrange(GENOME_LENGTH - READ_LENGTH) for _ in range(READS))
    return "".join(
        f"@read{number}\n{sample[start : start + READ_LENGTH]}\n+\n{'I' * READ_LENGTH}\n"
        for number, start in enumerate(starts)
    )


def main(directory: Path) -> None:
    rng = random.Random(1)
    genome = "".join(rng.choices("ACGT", k=GENOME_LENGTH))
    directory.mkdir()
    (directory / "genome.fa").write_text(f">chr1\n{genome}\n")
    for name in "ab":
        (directory / f"{name}.fastq.gz").write_bytes(gzip.compress(reads_of(genome, rng).encode(), mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
