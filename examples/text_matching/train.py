"""Trains a network to rank sentences by how related they are to another.

    oarlock run train.py PAIRS.tsv [--model attention]

PAIRS.tsv, which may be gzipped, has a header, and on each line two sentences and a score of their relatedness. The
default column names are those of the SICK corpus. A third of the pairs is kept for the test.
"""

import argparse
import collections
import gzip
import itertools
import re
import sys
import unicodedata
import zlib

import models
import numpy as np
import paddle.fluid as fluid

BATCH = 32


def read_pairs(path, columns):
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
        # A quote in a sentence is only punctuation.
        rows = [
            [cell.strip(' "\n') for cell in unicodedata.normalize("NFKC", line).lower().split("\t")] for line in file
        ]
    if not rows or not all(column.lower() in rows[0] for column in columns):
        raise ValueError(f"the first line must name the tab-separated columns {', '.join(columns)}")
    places = [rows[0].index(column.lower()) for column in columns]
    for number, row in enumerate(rows[1:], 2):
        if not any(row):
            continue
        *sentences, score = (row[place] if place < len(row) else "" for place in places)
        words = sorted(tuple(re.findall(r"\w+", each)) for each in sentences)
        if not all(words) or not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?", score):
            raise ValueError(f"line {number} must hold two sentences and a number, not {(*sentences, score)}")
        yield *words, float(score)


def triples(pairs, margin):
    """A sentence and two of its partners, of which the first has the clearly higher score."""
    partners = collections.defaultdict(list)
    for a, b, score in pairs:
        partners[a].append((b, score))
        partners[b].append((a, score))
    return [
        (query, better, worse)
        for query, scored in partners.items()
        for (better, high), (worse, low) in itertools.permutations(scored, 2)
        if high - low >= margin
    ]


def encode(rows, vocabulary, length):
    """[rows, 3, length, 1] ids."""
    ids = np.zeros((len(rows), 3, length, 1), "int64")
    for line, words in zip(ids.reshape(-1, length), itertools.chain.from_iterable(rows)):
        line[: len(words)] = [vocabulary[word] for word in words[:length]]
    return ids


def batches(ids):
    for start in range(0, len(ids), BATCH):
        yield {name: ids[start : start + BATCH, i] for i, name in enumerate(models.FEEDS)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs")
    parser.add_argument("--model", choices=models.MODELS, default="match_matrix")
    parser.add_argument("--columns", nargs=3, default=["sentence_A", "sentence_B", "relatedness_score"], metavar="NAME")
    parser.add_argument("--margin", type=float, default=1.0, help="scores that differ by less are not ranked")
    parser.add_argument("--passes", type=int, default=2)
    arguments = parser.parse_args()
    if not arguments.margin > 0:
        parser.error("--margin must be positive")

    try:
        pairs = list(read_pairs(arguments.pairs, arguments.columns))
    except (OSError, EOFError, ValueError, zlib.error) as error:
        sys.exit(f"{arguments.pairs}: {error}")
    # A word that only the test has keeps its first vector, but still matches itself.
    vocabulary = {word: i for i, word in enumerate(sorted({word for a, b, _ in pairs for word in a + b}), 1)}
    sizes = models.Sizes(words=len(vocabulary) + 1)
    parts = [], []
    for a, b, score in pairs:
        parts[zlib.crc32(" ".join(a + b).encode()) % 3 == 0].append((a, b, score))
    train, test = (encode(triples(part, arguments.margin), vocabulary, sizes.length) for part in parts)
    if not len(train) or not len(test):
        sys.exit(f"{arguments.pairs}: too few sentences have partners whose scores differ by {arguments.margin}")
    print(f"{len(train)} triples to train on, and {len(test)} to test")

    fluid.default_startup_program().random_seed = fluid.default_main_program().random_seed = 1
    loss, lead = models.ranker(arguments.model, sizes)
    test_program = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.Adam(0.002).minimize(loss)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())

    def report(when):
        leads = np.concatenate([executor.run(test_program, feed, [lead])[0] for feed in batches(test)])
        print(f"test triples in order {when}: {(np.sign(leads).mean() + 1) / 2:.3f}", flush=True)

    report("before training")
    random = np.random.RandomState(0)
    for number in range(1, arguments.passes + 1):
        for feed in batches(random.permutation(train)):
            executor.run(feed=feed)
        report(f"after pass {number}")


if __name__ == "__main__":
    main()
