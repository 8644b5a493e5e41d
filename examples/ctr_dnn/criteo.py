"""Turns Criteo's rows into features. As a program, it is the pipe command that feeds the dataset.

A row is tab-separated: the label, 13 integers and 26 categories. An empty cell is a missing value.
"""

import math
import sys
import zlib

from oarlock.data_generator import MultiSlotDataGenerator

INTEGERS, CATEGORIES = 13, 26
SLOTS = INTEGERS + CATEGORIES
TABLE_ROWS = 1_000_001


def features(line: str) -> tuple[list[float], list[int], int]:
    """A row's scaled integers, one table id for each column, and its label."""
    label, *cells = line.rstrip("\r\n").split("\t")
    if label not in ("0", "1") or len(cells) != SLOTS:
        raise ValueError(f"expected a label (0 or 1) and {SLOTS} more tab-separated cells, but got {line[:80]!r}")
    logs = [math.log1p(max(int(cell), 0)) if cell else None for cell in cells[:INTEGERS]]
    # The integers are also put into buckets, which the model treats as categories.
    buckets = ["" if log is None else int(2 * log) for log in logs]
    values = enumerate([*buckets, *cells[INTEGERS:]])
    ids = [zlib.crc32(f"{column}:{value}".encode()) % TABLE_ROWS for column, value in values]
    return [round((log or 0.0) / 4, 4) for log in logs], ids, int(label)


class Criteo(MultiSlotDataGenerator):
    def generate_sample(self, line):
        def samples():
            if line.strip():
                dense, ids, label = features(line)
                yield [("dense", dense), ("ids", ids), ("label", [label])]

        return samples


if __name__ == "__main__":
    sys.stdin.reconfigure(encoding="utf-8-sig")
    try:
        Criteo().run_from_stdin()
    except ValueError as error:
        sys.exit(str(error))
