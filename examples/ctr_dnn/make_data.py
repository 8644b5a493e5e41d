"""Writes made-up rows in Criteo's format to FOLDER/train and FOLDER/test. Clicks depend on the features."""

import argparse
from pathlib import Path

import numpy as np
from criteo import CATEGORIES, INTEGERS

VALUES = 2000  # In each category column.
PARTS = {"train": 8, "test": 2}


def make_rows(random: np.random.Generator, count: int) -> list[str]:
    integers = random.lognormal(1.5, 1.2, (count, INTEGERS)).astype(int)
    categories = random.zipf(1.4, (count, CATEGORIES)) % VALUES
    effects = random.normal(0, 0.35, (CATEGORIES, VALUES))
    slopes = random.normal(0, 0.2, INTEGERS)
    score = effects[np.arange(CATEGORIES), categories].sum(axis=1) + np.log1p(integers) @ slopes
    clicks = random.random(count) < 1 / (1 + np.exp(score.mean() + 1.5 - score))
    cells = np.hstack([integers.astype(str), np.char.mod("%08x", categories)])
    cells[random.random(cells.shape) < 0.05] = ""
    return ["\t".join([str(int(click)), *row]) + "\n" for click, row in zip(clicks, cells.tolist())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=100_000, help="how many in all; a fifth go to test/")
    arguments = parser.parse_args()
    files = [arguments.folder / split / f"part-{part}.tsv" for split, parts in PARTS.items() for part in range(parts)]
    if arguments.rows < len(files):
        parser.error(f"--rows must be at least {len(files)}")
    rows = make_rows(np.random.default_rng(1), arguments.rows)
    for index, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(rows[index :: len(files)]))
    print(f"Wrote {len(rows):,} made-up rows to {arguments.folder}")


if __name__ == "__main__":
    main()
