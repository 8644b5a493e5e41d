"""`oarlock train`: its models, its report, resuming, clusters and refusals."""

import contextlib
import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios
from pathlib import Path

import numpy as np
import pytest

from click_logs import HEADER, QUICK, oarlock, predictions, rows, scores, text, write, write_csv
from oarlock import fluid, models
from oarlock._cli.train import MODELS
from oarlock._train import novelty, quality

PROGRESS = r"pass 1/1 100%  [\d,]+ samples/s  loss 0\.\d{4}  AUC 0\.\d{4}  00:00 left"


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("logs") / "train.csv", 4000)


@pytest.fixture(scope="module")
def test(train):
    return write_csv(train.parent / "test.csv", 1000, seed=1)


def auc_by_pairs(predicted, labels):
    wins = np.sign(predicted[labels == 1, None] - predicted[labels == 0])
    return (wins.mean() + 1) / 2


@pytest.mark.parametrize("name", MODELS)
def test_each_model_learns(train, test, name):
    auc, loss = scores(oarlock("train", train, "--test", test, "-o", "out", "--model", name, *QUICK).stdout)
    assert auc > 0.82 and loss < 0.52


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("column", ["site", "price", "tags"])
def test_each_model_learns_from_one_kind_of_column(train, name, column):
    ignored = ",".join(set(HEADER[1:]) - {column})
    flags = ["--model", name, "--ignore", ignored, "--batch-size", 64, *QUICK]
    assert scores(oarlock("train", train, "--test", train, "-o", "out", *flags).stdout)[0] > 0.58


@pytest.mark.parametrize("name", MODELS)
def test_all_but_logistic_regression_learn_a_pair(name):
    pairs = np.random.default_rng(0).integers(2, size=(3000, 2))
    write("pairs.csv", "click,a,b\n" + "".join(f"{a ^ b},a{a},b{b}\n" for a, b in pairs))
    output = oarlock("train", "pairs.csv", "--test", "pairs.csv", "-o", "out", "--model", name, "--passes", 2, *QUICK)
    assert (scores(output.stdout)[0] == 1) == (name != "lr")


@pytest.mark.parametrize("rate", [0.04, 3])
def test_novelty_falls_with_each_meeting_whatever_the_model_learns(rate):
    features, tally = novelty.add_novelty(models.Features(10, fluid.data("ids", [None, 2], "int64")), rate)
    fluid.optimizer.Adagrad(rate).minimize(fluid.layers.reduce_sum(models.lr(features)) + tally)
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    steps = [executor.run(feed={"ids": np.array([[0, new]])}, fetch_list=[features.numbers])[0][0] for new in (1, 2, 3)]
    assert np.array(steps) == pytest.approx(np.array([[1, 1], [1 / 2, 1], [1 / (2 + 0.5**0.5), 1]]), rel=1e-4)


def test_the_report_agrees_with_the_predictions(train, test):
    lines = oarlock("train", train, "--test", test, "-o", "out", "--group", "Site", *QUICK).stdout.splitlines()
    predicted = np.array(predictions("out", test))
    labels, sites = np.array([int(row[0]) for row in rows(1000, 1)]), np.array([row[1] for row in rows(1000, 1)])
    loss = -np.log(np.where(labels, predicted, 1 - predicted)).mean()
    assert scores(lines[-1]) == pytest.approx((auc_by_pairs(predicted, labels), loss), abs=1e-4)
    within = sum((here := sites == site).mean() * auc_by_pairs(predicted[here], labels[here]) for site in set(sites))
    assert float(re.match(r"AUC per site (\S+)", lines[-2])[1]) == pytest.approx(within, abs=1e-4)
    assert float(re.match(r"calibration (\S+)", lines[-3])[1]) == pytest.approx(sum(labels) / sum(predicted), abs=1e-4)
    assert re.fullmatch(PROGRESS, lines[-5])


@pytest.mark.parametrize("seed", range(5))
def test_auc_counts_ties_half_and_leaves_out_groups_of_one_outcome(seed):
    random = np.random.default_rng(seed)
    predicted, labels, groups = random.integers(5, size=200) / 5, random.integers(2, size=200), np.arange(200) % 4
    labels[groups == 3] = 0
    assert quality.auc(predicted, labels) == pytest.approx(auc_by_pairs(predicted, labels))
    each = [auc_by_pairs(predicted[groups == group], labels[groups == group]) for group in range(3)]
    assert quality.grouped_auc(predicted, labels, groups) == (pytest.approx(np.mean(each)), 3)


def test_predictions_are_corrected_for_sampled_negatives(train, test):
    output = oarlock("train", train, "--test", test, "-o", "out", "--negative-rate", 0.25, *QUICK).stdout
    assert float(re.search(r"calibration (\S+)", output)[1]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("spelling", [["--test", "a", "b"], ["--test=a", "b"], ["--test", "a", "--test", "b"]])
def test_all_files_after_the_test_flag_are_test_files(spelling):
    files = [write_csv(name, count) for name, count in [("train", 50), ("a", 20), ("b", 30)]]
    assert "in 50 rows" in oarlock("train", files[0], *spelling, "-o", "out", *QUICK).stdout


def test_another_run_adds_passes_and_refuses_other_settings(model):
    clicks = write_csv("clicks.csv", 300)
    oarlock("train", clicks, "-o", "unbroken", "--passes", 2, *QUICK)
    oarlock("train", clicks, "-o", "out", *QUICK)
    assert "passes already done: 1" in oarlock("train", clicks, "-o", "out", *QUICK).stdout
    assert predictions("out", clicks) == predictions(model, clicks)
    assert "resuming pass 2" in oarlock("train", clicks, "-o", "out", "--passes", 2, *QUICK).stdout
    oarlock("train", clicks, "-o", "out", "--model", "lr", *QUICK, fails=r"other settings \(model\)")
    oarlock("train", write_csv(clicks, 301), "-o", "out", *QUICK, fails=r"other settings \(files")
    assert predictions("out", clicks) == predictions("unbroken", clicks) != predictions(model, clicks)


def test_large_files_are_streamed_and_resume_after_a_bad_line_from_any_folder(monkeypatch, tmp_path, test):
    monkeypatch.setattr("oarlock._train.session._MEMORY_BYTES", 0)
    write("clicks.csv", text([HEADER, *rows(1000) * 60]) + "bad\n")
    flags = ["--model", "lr", "--checkpoint-steps", 50, *QUICK]
    assert "streamed" in oarlock("train", "clicks.csv", "-o", "out", *flags, fails="line 60002").stdout
    flags += ["--max-bad-lines", 1]
    oarlock("train", "clicks.csv", "-o", "unbroken", *flags)
    monkeypatch.chdir("out")
    assert "resuming pass 1" in oarlock("train", "../clicks.csv", "-o", ".", *flags).stdout
    assert predictions(".", test) == predictions(tmp_path / "unbroken", test)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_run_resumes_to_the_same_model(processes, train, test, number):
    flags = [train, "--model", "lr", "--checkpoint-steps", 100, *QUICK]
    running = processes.start(["oarlock", "train", *flags, "-o", "out", "--passes", 10**6])
    running.wait_for("pass 2/")
    oarlock("train", *flags, "-o", "out", fails="another `oarlock train` is using out")
    running.send_signal(number)
    assert running.wait() != 0 and "Traceback" not in running.output
    passes = 1 + max(map(int, re.findall(r"pass (\d+)/", running.output)))
    for output in ("out", "unbroken"):
        said = oarlock("train", *flags, "-o", output, "--passes", passes + 1).stdout
        assert ("resuming pass" in said) == (output == "out")
    assert predictions("out", test) == predictions("unbroken", test)


def test_a_cluster_trains_and_one_process_carries_on(processes, train, test):
    flags = [train, "--test", test, "-o", "out", "--batch-size", 32, *QUICK]
    output = processes.run(["oarlock", "train", *flags, "--servers", 2, "--trainers", 2]).output
    assert scores(output)[0] > 0.82 and re.search(PROGRESS, output)
    alone = oarlock("train", *flags).stdout
    assert "passes already done: 1" in alone and scores(alone) == scores(output)


def test_a_failure_on_a_cluster_is_named_and_fails_the_command(processes):
    write("clicks.csv", text([HEADER, *rows(50)]) + "bad\n")
    failed = processes.run(["oarlock", "train", "clicks.csv", "-o", "out", "--trainers", 2, *QUICK], check=False)
    assert failed.status == 1 and "clicks.csv, line 52" in failed.output and "Traceback" not in failed.output


def test_threads_learn(train, test):
    assert scores(oarlock("train", train, "--test", test, "-o", "out", "--threads", 3, *QUICK).stdout)[0] > 0.8


@pytest.mark.parametrize("size", [(24, 80), (0, 0)])
def test_a_terminal_gets_a_bar(size):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
    command = ["oarlock", "train", write_csv("clicks.csv", 50), "-o", "out", *map(str, QUICK)]
    shown = b""
    with subprocess.Popen(command, stdout=theirs, env={**os.environ, "PYTHONUTF8": "1"}) as child:
        os.close(theirs)
        with open(ours, "rb", 0) as terminal, contextlib.suppress(OSError):  # Linux ends a terminal with EIO.
            while piece := terminal.read(4096):
                shown += piece
    assert child.returncode == 0 and re.search("█ " + PROGRESS, shown.decode())


def test_tensorboard_logs():
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    output = oarlock("train", write_csv("clicks.csv", 300), "-o", "out", "--tensorboard", *QUICK).stdout
    (log,) = Path("out/tensorboard").iterdir()
    rest, logged = log.read_bytes(), {}
    while rest:  # Each record is a length, a checksum, the event and a checksum.
        end = 12 + int.from_bytes(rest[:8], "little")
        logged |= {value.tag: value.simple_value for value in events.Event.FromString(rest[12:end]).summary.value}
        rest = rest[end + 4 :]
    assert logged["train/loss"] == pytest.approx(float(re.findall(r"loss (\S+)", output)[-1]), abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--label", "sale"], "no such column. The columns are click, site"),
        (["--label", "click", "--ignore", "click"], "both --label and --ignore"),
        (["--group", "site"], "needs --test"),
        (["--test", "clicks.csv", "--group", "tags"], "one value of it"),
        (["--test", "unlabelled.csv"], "has no column click"),
        (["--test", "empty.csv"], "no rows in empty.csv"),
        (["--test", "absent.csv"], "absent.csv"),
        (["absent.csv"], "absent.csv"),
        (["/dev/null"], "not a regular file"),
        (["--negative-rate", 0], "not in the range"),
        (["--negative-rate", "nan"], "not a number"),
        (["--learning-rate", "nan"], "not a number"),
        (["--delimiter", "::"], "one character"),
        (["--encoding", "runes"], "runes"),
    ],
)
def test_mistakes_are_refused_before_training(flags, message):
    write("unlabelled.csv", text([row[1:] for row in [HEADER, *rows(5)]]))
    write("empty.csv", "")
    oarlock("train", write_csv("clicks.csv", 50), *flags, "-o", "out", fails=message)
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["settings.json", "model/weights"])
def test_files_of_others_in_the_output_folder_are_kept(name):
    Path(name).parent.mkdir(exist_ok=True)
    write(name, '{"theme": "dark"}')
    oarlock("train", write_csv("clicks.csv", 50), "-o", ".", *QUICK, fails="settings.json")
    assert Path(name).read_text() == '{"theme": "dark"}'


def test_predict_needs_a_finished_model():
    oarlock("predict", ".", write_csv("clicks.csv", 5), fails="not an output folder")
    oarlock("train", write("bad.csv", text([HEADER, *rows(50)]) + "bad\n"), "-o", "out", *QUICK, fails="line 52")
    oarlock("predict", "out", "clicks.csv", fails="holds no model yet")


def test_training_on_one_outcome_gets_a_warning():
    write("clicks.csv", text([HEADER, *(row for row in rows(100) if row[0] == "0")]))
    (warning,) = oarlock("train", "clicks.csv", "-o", "out", *QUICK).warnings
    assert "all have the label 0" in warning


def test_predict_ends_quietly_when_its_reader_does(processes, model):
    write("many.csv", text(rows(100) * 500))
    output = processes.run(["bash", "-c", 'oarlock predict "$0" many.csv | head -n 1', model]).output
    assert re.fullmatch(r"0\.\d+\n", output)
