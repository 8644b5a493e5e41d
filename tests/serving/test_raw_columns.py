"""A model from `oarlock train` takes raw values, and answers as `oarlock predict` does on the same rows."""

import numpy as np
import pytest

from click_logs import HEADER, QUICK, oarlock, predictions, rows, text, write, write_csv
from oarlock.fluid.core import AnalysisConfig, PaddleTensor, create_paddle_predictor

ROWS = rows(20, seed=1)
COLUMNS = {name: np.array(cells) for name, *cells in list(zip(HEADER, *ROWS))[1:]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The output folder, and its predictions for ROWS."""
    folder = tmp_path_factory.mktemp("trained")
    oarlock("train", write_csv(folder / "clicks.csv", 300), "-o", folder / "out", *QUICK)
    return folder / "out", predictions(folder / "out", write(folder / "new.csv", text([HEADER, *ROWS])))


def check(values, expected):
    np.testing.assert_allclose(np.ravel(values), expected, 1e-5)


def test_the_server_takes_strings_and_numbers(serve, trained):
    folder, expected = trained
    server = serve(folder)
    assert "" in COLUMNS["visits"] and any("|" in cell for cell in COLUMNS["tags"])
    assert "not batched" not in server.process.output
    inputs = server.call("/v2/models/m").json["inputs"]
    assert inputs == [{"name": name, "datatype": "BYTES", "shape": [-1]} for name in COLUMNS]
    check(server.infer(COLUMNS).first, expected)
    check(server.infer({**COLUMNS, "price": COLUMNS["price"].astype("float64")}).first, expected)

    samples = [dict(zip(HEADER[1:], row[1:])) for row in ROWS]
    typed = [
        {**each, "price": float(each["price"]), "visits": int(each["visits"]) if each["visits"] else None}
        for each in samples
    ]
    for feed in samples, typed:
        answer = server.call("/m/prediction", {"feed": feed, "fetch": ["probability"]})
        check(answer.json["result"]["probability"], expected)
    refused = server.call("/m/prediction", {"feed": [samples[0], {**samples[1], "price": "cheap"}]})
    assert refused.status == 400 and all(word in refused.json["error"] for word in ("element 1", "price", "cheap"))
    doubled = {name: [cell, cell] for name, cell in samples[0].items()}
    assert "sample 0 has 2 rows" in server.call("/m/prediction", {"feed": [doubled, samples[1]]}).json["error"]
    assert "'site' has 20" in server.infer({**COLUMNS, "tags": COLUMNS["tags"][:3]}).json["error"]


def test_the_predictor_takes_them_too(trained):
    folder, expected = trained
    predictor = create_paddle_predictor(AnalysisConfig(folder / "model"))
    assert predictor.get_input_names() == list(COLUMNS)
    columns = {**COLUMNS, "visits": [int(cell) if cell else None for cell in COLUMNS["visits"]]}
    check(predictor.run([PaddleTensor(cells, name) for name, cells in columns.items()])[0].as_ndarray(), expected)


def test_a_model_of_libsvm_text_takes_its_lines(serve, tmp_path):
    lines = [f"{row[0]} {len(row[1])}:1 20:{row[3]}" for row in rows(300)]
    path = write(tmp_path / "clicks.svm", "\n".join(lines) + "\n")
    oarlock("train", path, "-o", tmp_path / "out", *QUICK)
    server, expected = serve(tmp_path / "out"), predictions(tmp_path / "out", path)
    check(server.infer({"line": np.array(lines)}).first, expected)
    check(server.infer({"line": np.array([line[2:] for line in lines])}).first, expected)
    assert server.infer({"line": np.array(["1 3:x"])}).status == 400
