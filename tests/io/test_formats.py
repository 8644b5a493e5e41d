"""The formats of oarlock.data, against the rules as docs/data.md states them."""

import csv
import dataclasses
import io
import json
import math
import random
import re
import struct
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import xxhash

from dataset_helpers import make_dataset, samples_of, variable, write
from oarlock import data
from oarlock.data import Column
from oarlock.errors import Error

ROOT = Path(__file__).parents[2]


def hashed(column, value):
    number = xxhash.xxh3_64_intdigest(value, seed=xxhash.xxh3_64_intdigest(column.salt.encode()))
    return (column.offset + (number % column.size if column.size else number) + 2**63) % 2**64 - 2**63


def bucket(column, x):
    if x is None:
        return hashed(column, b"")
    if column.boundaries:
        key = sum(bound <= x for bound in column.boundaries)
    else:
        key = math.floor(x) if abs(x) <= 2 else int(math.copysign(2 + math.floor(math.log(abs(x)) ** 2), x))
    return hashed(column, struct.pack("<q", key))


CLICK, PRICE, COUNT, AGE, SITE, TAGS, WEIGHT, NOTE = COLUMNS = [
    Column("click", "label"),
    Column("price", "number", "dense", fill=-1),
    Column("count", "bucket", "ids", size=1000),
    Column("age", "bucket", "ids", size=50, offset=1000, boundaries=[0, 18, 65]),
    Column("site", "category", "ids", salt="pepper"),
    Column("tags", "list", size=97),
    Column("weight", "weight", "dense"),
    Column("note", "ignore"),
]
NAMES = [column.name for column in COLUMNS]


def read(file, format, **settings):
    variables = [
        variable("click", width=1),
        variable("dense", "float32", 2),
        variable("ids", width=3),
        variable("tags"),
    ]
    return samples_of(make_dataset(variables, [file], format=format, **settings))


def random_rows(seed, count=300):
    rng = random.Random(seed)

    def maybe(value):
        return value if rng.random() < 0.8 else None

    def word(letters='abcdefXYZ,;"\té漢 '):
        return "w" + "".join(rng.choices(rng.choice([letters, "0123456789abcdef"]), k=rng.randrange(12))) + "w"

    return [
        [
            rng.randrange(2),
            maybe(rng.randrange(-4000, 4000) / 8),
            maybe(rng.randrange(-3, 3) * rng.choice([1, 10, 12345])),
            maybe(rng.choice([-1, 0, 17.5, 18, 99])),
            maybe(rng.choice([word(), rng.randrange(10**12)])),
            [word() for _ in range(rng.randrange(4))],
            maybe(rng.randrange(9) / 4),
            word(),
        ]
        for _ in range(count)
    ]


def expected(rows):
    return [
        (
            [click],
            [-1 if price is None else price, 1 if weight is None else weight],
            [bucket(COUNT, count), bucket(AGE, age), hashed(SITE, b"" if site is None else str(site).encode())],
            [hashed(TAGS, tag.encode()) for tag in tags],
        )
        for click, price, count, age, site, tags, weight, _ in rows
    ]


def as_text(rows, spell=str, missing="", header=None, **dialect):
    def cell(value):
        if isinstance(value, list | str):
            return value if isinstance(value, str) else "|".join(value)
        return missing if value is None else spell(value)

    text = io.StringIO()
    csv.writer(text, **dialect).writerows(([header] if header else []) + [map(cell, row) for row in rows])
    return text.getvalue()


# How each way of saving changes the text, and what the format must be told.
FORMS = {
    "csv": (lambda rows: as_text(rows), {}),
    "tsv": (lambda rows: as_text(rows, delimiter="\t", lineterminator="\n"), {"delimiter": "\t"}),
    "quoted": (lambda rows: as_text(rows, quoting=csv.QUOTE_ALL), {}),
    "floats": (lambda rows: as_text(rows, lambda x: f"{x:.3f}"), {}),
    "padded": (lambda rows: as_text(rows, lambda x: f" {x} "), {}),
    "missing words": (lambda rows: as_text(rows, missing="NA"), {}),
    "old mac": (lambda rows: as_text(rows, lineterminator="\r"), {}),
    "empty rows": (lambda rows: as_text(rows, lineterminator=",\n\n,,,\n"), {}),
    "decimal commas": (
        lambda rows: as_text(rows, lambda x: f"{x:.3f}".replace(".", ","), delimiter=";"),
        {"delimiter": ";", "decimal": ","},
    ),
    "mark and header": (lambda rows: "\ufeff" + as_text(rows, header=[n.upper() for n in NAMES]), {"header": True}),
    "title": (lambda rows: 'My "data\n\n' + as_text(rows, header=NAMES), {"header": True, "skip_lines": 1}),
    "other order": (
        lambda rows: as_text([[7, *row[::-1]] for row in rows], header=["", *NAMES[::-1]]),
        {"header": True},
    ),
    "utf-16": (lambda rows: as_text(rows).encode("utf-16"), {}),
    "utf-16 big": (lambda rows: ("\ufeff" + as_text(rows)).encode("utf-16-be"), {}),
    "gb18030": (lambda rows: as_text(rows).encode("gb18030"), {"encoding": "GB18030"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_samples(tmp_path, form):
    rows = random_rows(form, 2000)
    save, options = FORMS[form]
    format = data.Delimited(COLUMNS, **{"delimiter": ",", **options})
    assert data.from_dict(json.loads(json.dumps(format.to_dict()))) == format
    assert read(write(tmp_path / "data", save(rows)), format, batch_size=500) == expected(rows)


def test_the_hash_never_changes(tmp_path):
    format = data.Delimited([Column("C1", "category", "ids"), Column("I1", "bucket", "ids", size=1000001)])
    dataset = make_dataset([variable("ids")], [write(tmp_path / "data", "68fd1e64\t1382")], format=format)
    assert samples_of(dataset) == [([-4937280788115045826, 748219],)]


def test_each_piece_of_a_large_file_follows_its_header(tmp_path):
    lines = "".join(f"{'x' * 1000},{number}\n" for number in range(9000))
    format = data.Delimited([Column("n", "id")], delimiter=",", header=True)
    dataset = make_dataset([variable("n")], [write(tmp_path / "data", "pad,n\n" + lines)], format=format, thread=3)
    assert sorted(samples_of(dataset)) == [([number],) for number in range(9000)]


def test_options_of_rules(tmp_path):
    columns = [Column("y", "label"), Column("x", "number", log=True), Column("c", "category", ignore_case=True)]
    variables = [variable("y", "float32", 1), variable("x", "float32", 1), variable("c")]
    file = write(tmp_path / "data", "TRUE\t-3\tAbC\n-1\t3\tabc\nno\n")
    log, abc = float(np.float32(math.log(4))), hashed(columns[2], b"abc")
    samples = samples_of(make_dataset(variables, [file], format=data.Delimited(columns, ragged=True)))
    assert samples == [([1], [-log], [abc]), ([0], [log], [abc]), ([0], [0], [hashed(columns[2], b"")])]


def test_one_cell_may_be_read_by_several_rules(tmp_path):
    columns = [Column("", "ignore"), Column("", "ignore"), Column("x", "id", "n"), Column("x", "label", "n")]
    format = data.Delimited([*columns, Column("y", "id", "n")])
    dataset = make_dataset([variable("n")], [write(tmp_path / "data", "a\tb\t-1\t7")], format=format)
    assert samples_of(dataset) == [([-1, 0, 7],)]
    pyarrow.parquet.write_table(pa.table({"y": [7], "x": [-1]}), tmp_path / "data")
    dataset.set_format(data.Parquet(format.columns))
    assert samples_of(dataset) == [([-1, 0, 7],)]


def test_a_column_that_is_not_fed_need_not_be_there(tmp_path):
    files = [write(tmp_path / "a.csv", "n,click\n1,junk\n"), write(tmp_path / "b.tsv", "x\tN\n0\t2\n")]

    def format(path):
        return data.Delimited([CLICK, Column("n", "id")], delimiter="," if path.endswith(".csv") else "\t", header=True)

    assert samples_of(make_dataset([variable("n")], files, format=format)) == [([1],), ([2],)]
    with pytest.raises(Error, match="no column fills the variable 'typo'"):
        samples_of(make_dataset([variable("typo")], files, format=format))
    with pytest.raises(Error, match="column 'n' gives int64 values, but the variable 'real' is float32"):
        wrong = data.Delimited([Column("n", "id", "real")])
        samples_of(make_dataset([variable("real", "float32")], files, format=wrong))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"2,1,1,1,s,t,1,n", "column 'click': found '2', expected a label"),
        (b",1,1,1,s,t,1,n", "column 'click': found nothing, expected a label"),
        (b'1,"1,5",1,1,s,t,1,n', "column 'price': found '1,5', expected a finite float32 number, with '.' as its"),
        (b"1,inf,1,1,s,t,1,n", "column 'price': found 'inf'"),
        (b"1,1,1,1,s,t,-1,n", "column 'weight': found '-1', expected a weight of 0 or more"),
        (b"1,1,1,1,s", "found 5 cells between ',', expected 8; the row is cut short"),
        (b"1,1,1,1,s,t,1,n,n", "found 9 cells between ',', expected 8"),
        (b'1,1,1,1,"s\n",t,1,n', "cell 5: found the end of the line, expected a closing quote"),
        (b'1,1,1,1,"s"s,t,1,n', "cell 5: found 's,t,1,n' after the closing quote"),
        (b"1,1,1,1,caf\xe9,t,1,n", "found 0xe9 at byte 12, expected UTF-8"),
        (b"1,1,1,1,a\0b,t,1,a note of some length", "found the control character 0x00 at byte 10"),
    ],
)
def test_a_bad_row_is_named(tmp_path, line, message):
    file = write(tmp_path / "data", ",".join(NAMES).encode() + b"\n" + line)
    with pytest.raises(Error, match=re.escape(f"{file}, line 2: {message}")):
        read(file, data.Delimited(COLUMNS, delimiter=",", header=True))


@pytest.mark.parametrize(
    ("header", "message"),
    [(";".join(NAMES), "found no column 'click' in the header"), (",".join([*NAMES, "Age"]), "column 'age' twice")],
)
def test_a_bad_header_cannot_be_skipped(tmp_path, header, message):
    with pytest.raises(Error, match=f"line 1: .*{message}"):
        read(write(tmp_path / "data", header), data.Delimited(COLUMNS, delimiter=",", header=True), max_bad_lines=9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Column("a", "numeric"), "none of number"),
        (lambda: Column("a", "number", size=5), "takes no size"),
        (lambda: Column("a", "category", size=-1), "must not be negative"),
        (lambda: Column("a", "bucket", boundaries=[2, 1]), "must ascend"),
        (lambda: data.Delimited([], delimiter="::"), "one ASCII character"),
        (lambda: data.from_dict({"kind": "delimited", "colour": 1}), "does not describe"),
    ],
)
def test_bad_rules_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("syntax", ["named", "libsvm", "libffm"])
def test_random_pairs_come_back_as_written(tmp_path, syntax):
    rng = random.Random(syntax)
    items = [
        [(rng.randrange(3), rng.getrandbits(40), rng.randrange(-99, 99) / 4) for _ in range(rng.randrange(5))]
        for _ in range(1000)
    ]
    kind, label, item = {
        "named": (data.NamedValues, "other:x label:{}", "value:{2} index:{1} {0}:{1}"),
        "libsvm": (data.Libsvm, "{:+} qid:3", "{1}:{2}"),
        "libffm": (data.Libffm, "{}", "{0}:{1}:{2}"),
    }[syntax]
    lines = [" ".join([label.format(len(row) % 2), *(item.format(*each) for each in row)]) for row in items]
    columns = [Column("label", "label"), Column("index", "id"), Column("value", "number"), Column("1", "id")]
    variables = [variable("label", width=1), variable("index"), variable("value", "float32"), variable("1")]
    count = 3 if syntax == "libsvm" else 4
    dataset = make_dataset(variables[:count], [write(tmp_path / "data", "\n".join(lines))], format=kind(columns))
    assert samples_of(dataset) == [
        ([len(row) % 2], [i for _, i, _ in row], [v for _, _, v in row], [i for f, i, _ in row if f == 1])[:count]
        for row in items
    ]


@pytest.mark.parametrize(
    ("kind", "line", "message"),
    [
        (data.NamedValues, "label:1 7", "item 2: found '7', expected name:value"),
        (data.NamedValues, "label:1 label:0", "slot 'label': found 2 values, expected 1"),
        (data.Libsvm, "1 1:2:3", "item 2: found '1:2:3', expected index:value"),
        (data.Libsvm, "1:2 # no label", "column 'label': found nothing"),
        (data.Libffm, "1 1:2", "item 2: found '1:2', expected field:index:value"),
    ],
)
def test_a_bad_pair_is_named(tmp_path, kind, line, message):
    format = kind([Column("label", "label")])
    with pytest.raises(Error, match=re.escape(f"line 1: {message}")):
        samples_of(make_dataset([variable("label", width=1)], [write(tmp_path / "data", line)], format=format))


def test_parquet_reads_like_csv(tmp_path):
    rows = random_rows(0, 9000)
    for row in rows:
        row[4] = None if row[4] is None else str(row[4])
    table = pa.table({name.title(): values for name, values in zip(NAMES, zip(*rows))})
    file = tmp_path / "data"
    pyarrow.parquet.write_table(table, file, row_group_size=1000)
    assert read(file, data.Parquet(COLUMNS), batch_size=1000) == expected(rows)
    assert next(csv.reader(data.head(file, 1))) == table.column_names

    write(file, file.read_bytes()[:-100])
    with pytest.raises(Error, match="data: .*not a parquet file"):
        read(file, data.Parquet(COLUMNS))


def test_parquet_keeps_empty_rows_and_whole_floats(tmp_path):
    column = Column("c", "category")
    pyarrow.parquet.write_table(pa.table({"c": [None, 1e15, math.nan, 0.5]}), tmp_path / "data")
    dataset = make_dataset([variable("c")], [tmp_path / "data"], format=data.Parquet([column]))
    assert samples_of(dataset) == [([hashed(column, text)],) for text in (b"", b"1" + b"0" * 15, b"", b"0.5")]
    dataset.set_format(data.Parquet([Column("d", "id", "c")]))
    with pytest.raises(Error, match="data: found 0 columns named 'd'"):
        samples_of(dataset)


@pytest.mark.parametrize(
    "reading",
    ["batches = iter(loader); next(batches)", "threading.Thread(target=list, args=[loader], daemon=True).start()"],
    ids=["abandoned", "daemon"],
)
def test_a_process_exits_0_while_a_reading_thread_is_inside_python(processes, reading):
    script = f"""
        import io, sys, threading, time
        import fsspec
        from oarlock import fluid

        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        class Endless(io.RawIOBase):
            def read(self, size, sleep=time.sleep):
                sleep(0.01)
                begun.set()
                return b"1 7\\n" * 1000

        class Store(fsspec.AbstractFileSystem):
            def info(self, path):
                return {{"name": path, "size": None, "type": "file"}}

            def open(self, path, mode):
                return Endless()

        sys.modules["slow"] = SlowToGo()  # So the thread meets the shutdown.
        begun = threading.Event()
        fsspec.register_implementation("endless", Store)
        dataset = fluid.DatasetFactory().create_dataset("QueueDataset")
        dataset.set_use_var([fluid.data("x", [None, 1], "int64")])
        dataset.set_filelist(["endless://rows"])
        dataset.set_batch_size(1000)
        loader = fluid.io.DataLoader.from_dataset(dataset, fluid.CPUPlace())
        {reading}
        begun.wait()
        """
    assert processes.run(["python", processes.script(script)]).output == ""


def test_head_decodes(tmp_path):
    file = write(tmp_path / "data", "é\r\nb\r\nc".encode("utf-16"))
    assert data.head(file, 2) == ["é", "b"]


def test_negatives_are_sampled_alike_in_each_pass(tmp_path):
    file = write(tmp_path / "data", "".join(f"1 {number} 1 {number % 2}\n" for number in range(8000)))
    dataset = make_dataset([variable("n"), variable("label", "float32", 1)], [file], batch_size=1000)
    dataset.set_negative_rate("label", 0.25)
    samples = samples_of(dataset)
    assert sum(label == [1] for _, label in samples) == 4000
    assert 900 < len(samples) - 4000 < 1100
    assert samples_of(dataset) == samples
    dataset.set_shuffle_seed(1)
    assert samples_of(dataset) != samples


def test_a_script_may_end_while_python_is_being_read_from(tmp_path, processes):
    pyarrow.parquet.write_table(pa.table({"n": np.arange(2_000_000)}), tmp_path / "data")
    script = processes.script(f"""
from oarlock import data, fluid
datasets = [fluid.QueueDataset(), fluid.InMemoryDataset()]
for dataset in datasets:
    dataset.set_use_var([fluid.data("n", [-1, 1], "int64")])
    dataset.set_format(data.Parquet([data.Column("n", "id")]))
    dataset.set_filelist([{str(tmp_path / "data")!r}])
batches = iter(fluid.io.DataLoader.from_dataset(datasets[0], fluid.CPUPlace()))
next(batches)
datasets[1].preload_into_memory()
""")
    assert processes.run([sys.executable, script]).output == ""


def test_the_benchmark_runs(processes):
    process = processes.run([sys.executable, ROOT / "benchmarks" / "parsing.py", "--rows=500", "--rounds=1"])
    assert "Oarlock / pyarrow" in process.output


def test_real_criteo_rows_read_alike_in_each_of_their_forms(shared):
    columns = [Column("label", "label")]
    columns += [Column(f"I{i}", "bucket", "ids") for i in range(1, 14)]
    columns += [Column(f"C{i}", "category", "ids") for i in range(1, 27)]
    spark = [
        dataclasses.replace(column, name=f"_{i}", salt=column.salt if i > 1 else None)
        for i, column in enumerate(columns, 1)
    ]
    variables = [variable("label", width=1), variable("ids", width=39)]

    def rows(files, format):
        samples = samples_of(make_dataset(variables, files, format=format, batch_size=1000))
        return {(*label, *ids) for label, ids in samples}

    everything = rows(sorted(shared.glob("data/criteo/*/*.gz")), data.Delimited(columns))
    assert len(everything) > 150_000
    for name, format in {
        "header-floats.csv": data.Delimited(columns, delimiter=",", header=True),
        "id-header-crlf.csv": data.Delimited(columns, delimiter=",", header=True),
        "spark-header.csv": data.Delimited(spark, delimiter=",", header=True),
        "ragged.tsv": data.Delimited(columns, ragged=True),
        "spark-strings.snappy.parquet": data.Parquet(columns),
    }.items():
        found = rows([shared / "data" / "as-found" / name], format)
        assert len(found) >= 200 and found <= everything, name
