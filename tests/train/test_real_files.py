"""`oarlock train` on real click logs, in the forms in which they were found."""

import csv
import gzip

import pyarrow.parquet as pq
import pytest

from click_logs import QUICK, oarlock, predictions, scores, text, write

LABELLED = {
    "avazu.csv": 100,
    "header-floats.csv": 200,
    "id-header-crlf.csv": 300,
    "libffm.txt": 200,
    "paddle-feat-idx.txt": 100,
    "paddle-slots.txt": 80,
    "ragged.tsv": 300,
    "spark-header.csv": 300,
    "spark-strings.snappy.parquet": 300,
    "terabyte-day0.tsv": 300,
}
CRITEO = [
    "header-floats.csv",
    "id-header-crlf.csv",
    "id-no-label.csv",
    "no-label.tsv",
    "ragged.tsv",
    "spark-header.csv",
    "spark-strings.snappy.parquet",
]


def plain_rows(path):
    """The 39 features of each row, as in Criteo's own files."""
    if path.suffix == ".parquet":
        table = [[cell or "" for cell in row.values()] for row in pq.read_table(path).to_pylist()]
    elif path.suffix == ".csv":
        table = list(csv.reader(path.read_text().splitlines()))[1:]
    else:
        table = [line.split("\t") for line in path.read_text().splitlines()]
    width = max(map(len, table))
    return [[cell.removesuffix(".0") for cell in [*row, *[""] * (width - len(row))][-39:]] for row in table]


@pytest.mark.parametrize("name", LABELLED)
def test_each_labelled_file_trains_with_no_flags(shared, name):
    path = shared / "data" / "as-found" / name
    oarlock("train", path, "-o", "out")
    assert len(predictions("out", path)) == LABELLED[name]
    # One pass over so few rows is too few steps to show learning.
    assert scores(oarlock("train", path, "--test", path, "-o", "out", "--passes", 4).stdout)[0] > 0.8


@pytest.mark.parametrize("trained_on", [name for name in CRITEO if name in LABELLED])
def test_a_criteo_row_gets_the_same_prediction_in_each_form(shared, trained_on):
    folder = shared / "data" / "as-found"
    oarlock("train", folder / trained_on, "-o", "out", *QUICK)
    for name in CRITEO:
        plain = write("plain.tsv", text([["0", *row] for row in plain_rows(folder / name)], "\t"))
        expected = predictions("out", plain)
        assert predictions("out", folder / name) == expected and len(set(expected)) >= 190, name


def test_avazu(shared):
    header, *lines = gzip.decompress((shared / "data" / "avazu" / "train-10k.csv.gz").read_bytes()).splitlines(True)
    write("train.csv", b"".join([header, *lines[:8000]]))
    write("test.csv", b"".join([header, *lines[8000:]]))
    output = oarlock("train", "train.csv", "--test", "test.csv", "-o", "out", "--table-rows", 65536).stdout
    assert "row number (not used): id\nlabel: click\n" in output and scores(output)[0] > 0.7


@pytest.mark.full
def test_criteo_with_default_settings(shared):
    folder = shared / "data" / "criteo"
    assert scores(oarlock("train", folder / "train", "--test", folder / "test", "-o", "out").stdout)[0] >= 0.767
