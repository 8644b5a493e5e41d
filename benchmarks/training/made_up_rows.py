"""Writes rows in Criteo's layout into FOLDER/train and FOLDER/test, for a machine that lacks the real ones."""

import argparse
from pathlib import Path

import numpy as np
from workloads import DENSE, SLOTS


def rows(count: int, seed: int) -> str:
    """As in Criteo, columns have from a few values to millions, and a few values are most of each column."""
    random = np.random.default_rng(seed)
    numbers = random.geometric(0.05, (count, DENSE))
    values = random.zipf(1.2, (count, SLOTS)) % np.geomspace(3, 1e7, SLOTS).astype(int)
    logits = (values[:, :8] % 2).sum(1) - 5.5
    clicks = random.random(count) < 1 / (1 + np.exp(-logits))
    return "".join("\t".join(map(str, row)) + "\n" for row in np.column_stack([clicks, numbers, values]).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for seed, (split, count) in enumerate({"train": 100_000, "test": 10_000}.items()):
        (folder / split).mkdir(parents=True)
        (folder / split / "rows.tsv").write_text(rows(count, seed))


if __name__ == "__main__":
    main()
