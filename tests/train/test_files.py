"""What `oarlock train` and `oarlock predict` make of files as people save them."""

import bz2
import csv
import gzip
import io
import lzma
import tarfile
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from click_logs import HEADER, QUICK, oarlock, predictions, rows, scores, text, write, write_csv

ROWS = rows(300)
TABLE = [HEADER, *ROWS]


def edited(table, column, change):
    return [[change(cell) if at == column else cell for at, cell in enumerate(row)] for row in table]


def quoted():
    csv.writer(file := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(TABLE)
    return file.getvalue()


def parquet(**more):
    types = [int, str, str, float, float, lambda cell: cell.split("|")]
    columns = [[kind(cell) if cell else None for cell in column] for kind, column in zip(types, zip(*ROWS))]
    pq.write_table(pa.table(dict(zip(HEADER, columns)) | more), file := io.BytesIO())
    return file.getvalue()


def tar():
    member = tarfile.TarInfo("clicks.csv")
    member.size = len(content := text(TABLE).encode())
    return gzip.compress(member.tobuf() + content)


FORMS = {
    "byte-order mark": lambda: text(TABLE).encode("utf-8-sig"),
    "UTF-16 and tabs": lambda: text(TABLE, "\t").encode("utf-16"),
    "CRLF": lambda: text(TABLE).replace("\n", "\r\n"),
    "CR": lambda: text(TABLE).replace("\n", "\r"),
    "no last line end": lambda: text(TABLE)[:-1],
    "semicolons and decimal commas": lambda: text(TABLE, ";").replace(".", ","),
    "quoted": quoted,
    "capitals": lambda: text(TABLE).encode().upper(),
    "blanks": lambda: text(TABLE, " , "),
    "blank lines": lambda: "\n" + text(TABLE).replace("\n", "\n\n") + ",,,,,\n",
    "title": lambda: "Clicks in May\n\n" + text(TABLE),
    "padded title": lambda: "Clicks in May,,,,,\n,,,,,\n" + text(TABLE),
    "padded title and no header": lambda: "Clicks in May,,,,,\n" + text(ROWS),
    "comment": lambda: "# exported on Monday, by hand\n" + text(TABLE),
    "Excel's line for the delimiter": lambda: "sep=;\n" + text(TABLE, ";"),
    "no header": lambda: text(ROWS),
    "a delimiter after each row": lambda: text(TABLE).replace("\n", ",\n"),
    "stripped tabs": lambda: "".join(line.rstrip() + "\n" for line in text(ROWS, "\t").splitlines()),
    "row numbers": lambda: text([["Id", *HEADER], *([str(7 + 2 * at), *row] for at, row in enumerate(ROWS))]),
    "an index from pandas": lambda: text([["", *HEADER], *([str(at), *row] for at, row in enumerate(ROWS))]),
    "row numbers and no header": lambda: text([[str(at), *row] for at, row in enumerate(ROWS)]),
    "whole numbers with a fraction": lambda: text([HEADER, *edited(ROWS, 4, lambda cell: cell and f"{cell}.0")]),
    "a word for no value": lambda: text([HEADER, *edited(ROWS, 4, lambda cell: cell or "NULL")]),
    "labels in words": lambda: text([HEADER, *edited(ROWS, 0, {"0": "False", "1": "TRUE"}.get)]),
    "Hive's delimiter": lambda: text(ROWS, "\x01"),
    "gzip": lambda: gzip.compress(text(TABLE).encode()),
    "zstd": lambda: pa.compress(text(TABLE).encode(), "zstd", asbytes=True),
    "Parquet": parquet,
    "Parquet with a shuffled index from pandas": lambda: parquet(__index_level_0__=[at * 7 % 300 for at in range(300)]),
    "bars and blanks": lambda: text([HEADER, *edited(ROWS, 5, '"{}"'.format)], " | "),
}


@pytest.fixture(scope="module")
def expected(model):
    values = predictions(model, model.parent / "clicks.csv")
    assert len(values) == len(ROWS) and len(set(values)) > 290
    return values


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_saving_gives_the_same_model_and_predictions(model, expected, form):
    write("saved", FORMS[form]())
    assert predictions(model, "saved") == expected
    assert oarlock("train", "saved", "-o", "out", *QUICK).warnings == []
    assert predictions("out", model.parent / "clicks.csv") == expected


@pytest.mark.parametrize(
    "table",
    [
        [row[1:] for row in TABLE],
        [row[1:] for row in ROWS],
        [[str(at), *row[1:]] for at, row in enumerate(ROWS)],
        [["", *row[1:]] for row in ROWS],
        [[*row[::-1], "note"] for row in TABLE],
    ],
    ids=["no label", "nor header", "row numbers in its place", "blank labels", "another order and one more column"],
)
def test_columns_are_found_by_name_or_by_position(model, expected, table):
    assert predictions(model, write("new.csv", text(table))) == expected


def test_files_of_several_forms_are_predicted_in_order(model, expected):
    files = [write("a", text(ROWS[:1])), write("empty", ""), write("b", text([HEADER, *ROWS[1:]], "\t"))]
    assert predictions(model, *files, write("only a header", text([HEADER])), files[0]) == [*expected, expected[0]]


@pytest.mark.parametrize(
    ("content", "message", "flags"),
    [
        (text(TABLE).encode("cp1252"), r"line \d+: .*expected UTF-8.*encoding", ["--encoding", "cp1252"]),
        (text(TABLE).encode("utf-16-le"), "UTF-16 without a byte-order mark", ["--encoding", "utf-16le"]),
        (
            text([HEADER, *edited(ROWS[:60], 4, lambda cell: cell or "?"), *ROWS[60:]]),
            r"line \d+: column '?visits.*'\?'",
            ["--missing", "?"],
        ),
        (text(TABLE).replace(",\n", "\n"), r"line \d+: found 5 cells .* expected 6", ["--ragged"]),
        (text(TABLE, "~"), "label|no column", ["--delimiter", "~"]),
    ],
    ids=["Windows-1252", "UTF-16", "question marks", "short rows", "tildes"],
)
def test_what_cannot_be_worked_out_is_refused_until_a_flag_says_it(model, expected, content, message, flags):
    write("saved", content)
    oarlock("train", "saved", "-o", "out", *QUICK, fails=message)
    oarlock("predict", model, "saved", fails=message)
    oarlock("train", "saved", "-o", "out", *QUICK, *flags)
    assert predictions("out", "saved", *flags) == expected


def test_rows_that_are_mostly_short_name_the_flag(model):
    table = [row if at % 4 == 3 else [*row[:-1], ""] for at, row in enumerate(ROWS)]
    write("saved", text(table).replace(",\n", "\n"))
    oarlock("predict", model, "saved", fails="from 5 to 6 cells. Give --ragged")
    assert predictions(model, "saved", "--ragged") == predictions(model, write("whole", text(table)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows in saved"),
        (text([HEADER]), "no rows in saved"),
        (text([row[1:] for row in TABLE]), "seems to have no label"),
        (text([row[:1] for row in TABLE]), "no column to learn from"),
        ("sold,seen,price\n" + "0,1,3\n1,1,4\n" * 5, "may be column sold or seen. Say which it is with --label"),
        ("click;price\n0;1,250\n1;2,500\n", "line 2: '1,250' may be a fraction or thousands"),
        ("click\tprice\n0\t950\n1\t2.500\n", "line 3: '2.500' may be a fraction or thousands"),
        (text([HEADER, *edited(ROWS, 3, "${}".format)]), "line 2: column price seems to hold numbers"),
        (text(TABLE) + '1,"news\ndaily",phone,1,1,\n', "line 302: .*cannot hold a line break"),
        (text(TABLE) + "2,shop,phone,1,1,\n", "line 302: column 'click': found '2', expected a label"),
        (text(TABLE) + text(TABLE), "line 302: "),
        (text(TABLE) + "1,sh", "line 302: found 2 cells"),
        (gzip.compress(text(TABLE).encode())[:-20], "saved.*(cut short|ends)"),
        (bz2.compress(text(TABLE).encode()), "compressed with bzip2"),
        (lzma.compress(text(TABLE).encode()), "compressed with xz"),
        (b"PK\x03\x04" + bytes(30), "a zip archive or a workbook"),
        (tar(), "a tar archive"),
        ('{"click": 1, "site": "shop"}\n' * 9, "seems to be JSON"),
        ("1 |user age:3 |ad shop\n-1 2 'tag|user age:4\n", "seems to be Vowpal Wabbit's"),
        ("1 | age:3 shop\n-1 | age:4\n", "seems to be Vowpal Wabbit's"),
        ("1 0 2 17 4\n1 1 2 99 5\n" * 5, "seems to be MultiSlot text"),
        (text([[*row, row[1]] for row in TABLE]), "names column 'site' twice"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_trained_on_gets_the_cause(content, message):
    oarlock("train", write("saved", content), "-o", "out", *QUICK, fails=message)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[row[0], *row[2:]] for row in TABLE], "has no column site"),
        ([row[:3] for row in ROWS], "has 3 columns .* the model has 5"),
        ([row[::-1] for row in ROWS], "cannot tell which columns"),
    ],
)
def test_a_file_that_does_not_fit_the_model_gives_no_predictions(model, table, message):
    assert oarlock("predict", model, write("new.csv", text(table)), fails=message).stdout == ""


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (unicodedata.normalize("NFD", text(TABLE)), r"in column site, 'cafe\u0301' is another category"),
        (text(TABLE).upper(), r"in column site, 'CAF\xc9' is another category"),
        (text([HEADER, *edited(ROWS, 2, lambda cell: cell[0])]), "column device starts with none of the values"),
        (text(TABLE).replace("shop", "shop.", 1), "in column site, 'shop.' is another category than 'shop'"),
    ],
    ids=["decomposed", "capitals", "shortened", "full stop"],
)
def test_categories_that_are_spelled_in_another_way_get_a_warning(model, content, message):
    (warning,) = oarlock("predict", model, write("new.csv", content)).warnings
    assert message in warning


@pytest.mark.parametrize("spelling", ["\u22121", "(1)", "1-"])
def test_a_negative_code_as_spreadsheets_show_it_gets_a_warning(spelling):
    lines = "click,zip\n" + "1,-1\n0,10115\n" * 10
    oarlock("train", write("codes.csv", lines), "-o", "out", *QUICK)
    (warning,) = oarlock("predict", "out", write("new.csv", lines.replace("-1", spelling))).warnings
    assert "is another category than '-1'" in warning


@pytest.mark.parametrize("value", [{"x": 1}, b"\xff", "two\nlines", ["a|b"]], ids=["struct", "bytes", "lines", "list"])
def test_a_parquet_column_that_cannot_be_read_is_in_the_way_only_if_it_is_wanted(model, expected, value):
    write("saved", parquet(odd=[value] * len(ROWS)))
    assert predictions(model, "saved") == expected
    oarlock("train", "saved", "-o", "out", *QUICK, fails="column 'odd', of type .* convert or ignore it")
    oarlock("train", "saved", "-o", "out", *QUICK, "--ignore", "odd")
    assert predictions("out", "saved") == expected


def test_it_prints_what_it_decided_and_flags_overrule_that():
    table = [["Id", *HEADER, "zip"], *([str(at), *row, str(at % 7)] for at, row in enumerate(ROWS))]
    write("clicks.csv", text(table))
    assert oarlock("train", "clicks.csv", "-o", "found", *QUICK).stdout.splitlines()[:6] == [
        "clicks.csv: 8 columns between commas, a header",
        "row number (not used): Id",
        "label: click",
        "category: site, device, zip",
        "number: price, visits",
        "list: tags",
    ]
    flags = ["--ignore", "SITE,4", "--category", "visits", "--number", "zip", "--label", "click"]
    told = oarlock("train", "clicks.csv", "-o", "told", *QUICK, *flags).stdout.splitlines()
    assert {"ignored: site, device", "number: price, zip", "category: visits"} <= set(told)
    other = [table[0], *edited(edited(table[1:], 0, lambda cell: cell + "0"), 2, lambda _: "shop")]
    assert predictions("told", write("other.csv", text(other))) == predictions("told", "clicks.csv")


def test_bad_lines_are_skipped_only_up_to_the_cap(model, expected):
    write("saved", text(TABLE[:100]) + "1,shop\n" + text(TABLE[100:]) + "maybe,shop,phone,1,1,\n")
    oarlock("train", "saved", "-o", "out", *QUICK, "--max-bad-lines", 1, fails="line 303")
    (warning,) = oarlock("train", "saved", "-o", "out", *QUICK, "--max-bad-lines", 2).warnings
    assert "bad lines skipped: 2" in warning and "line 101" in warning
    assert len(predictions("out", model.parent / "clicks.csv")) == len(expected)


SITES = ["news daily", "café", "video", "shop"]
PAIRS = {
    "libsvm text": lambda click, site, price: (click, f"{site + 1}:1 9:{price}"),
    "libffm text": lambda click, site, price: (click, f"0:{site}:1 1:9:{price}"),
    "name:value lines": lambda click, site, price: (f"click:{click}", f"site:{site} price:{price}"),
}


@pytest.mark.parametrize("kind", PAIRS)
def test_lines_of_pairs_train_and_predict_with_or_without_the_label(model, kind):
    lines = [PAIRS[kind](row[0], SITES.index(row[1]), row[3]) for row in rows(2000)]
    write("labelled", text(lines, " "))
    output = oarlock("train", "labelled", "--test", "labelled", "-o", "out", *QUICK).stdout
    assert output.startswith(f"labelled: {kind}\n") and scores(output)[0] > 0.78
    assert predictions("out", write("bare", text([line[1:] for line in lines]))) == predictions("out", "labelled")
    oarlock("predict", "out", write_csv("table.csv", 5), fails="without the features of the model's")
    oarlock("predict", model, "labelled", fails="without the features of the model's")


def test_names_of_pairs_match_in_any_letter_case_and_others_get_a_warning():
    lines = text([PAIRS["name:value lines"](row[0], SITES.index(row[1]), row[3]) for row in ROWS], " ")
    rare = lines.replace("\n", " coupon:1\n", 1)
    assert oarlock("train", write("labelled", rare), "-o", "out", *QUICK).warnings == []
    assert oarlock("predict", "out", write("plain", lines)).warnings == []
    assert predictions("out", write("capitals", lines.replace("site", "Site"))) == predictions("out", "plain")
    lacked, unknown = oarlock("predict", "out", write("renamed", lines.replace("site", "page"))).warnings
    assert "lack the name 'site'" in lacked and "'page' is not read" in unknown


def test_a_folder_stands_for_its_files_and_a_url_is_read(tmp_path, model, expected):
    (tmp_path / "parts").mkdir()
    for name, table in {"part-1": ROWS[100:], "part-0": ROWS[:100], "_SUCCESS": [["x"]], ".crc": [["x"]]}.items():
        write(tmp_path / "parts" / name, text(table))
    (tmp_path / "parts" / "subfolder").mkdir()
    assert predictions(model, "parts") == predictions(model, f"file://{tmp_path}/parts") == expected
    oarlock("train", f"file://{model.parent}/clicks.csv", "-o", "out", *QUICK)
    assert predictions("out", "parts") == expected
