import random
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TRAIN = ["oarlock", "run", ROOT / "examples/text_matching/train.py"]
MODELS = ["match_matrix", "attention"]
HEADER = "sentence_A\tsentence_B\trelatedness_score\n"


def shares_in_order(process):
    assert "no gradient" not in process.output
    before, *_, after = map(float, re.findall(r"in order .*: ([\d.]+)", process.output))
    return before, after


@pytest.mark.parametrize("model", MODELS)
def test_learns_made_up_pairs(processes, tmp_path, model):
    """A pair's score is the number of words that it shares."""
    draw, words, lines = random.Random(0), [f"w{i}" for i in range(60)], [HEADER]
    for _ in range(400):
        own = draw.sample(words, 14)
        for kept in (0, 2, 4, 6):
            lines.append(f"{' '.join(own[:7])}\t{' '.join(draw.sample(own[7 - kept :][:7], 7))}\t{kept}\n")
    (tmp_path / "pairs.tsv").write_text("".join(lines))
    before, after = shares_in_order(processes.run([*TRAIN, "pairs.tsv", f"--model={model}"]))
    assert after > max(before + 0.05, 0.85)


@pytest.mark.full
@pytest.mark.parametrize("model", MODELS)
def test_gains_on_sick(processes, shared, model):
    before, after = shares_in_order(processes.run([*TRAIN, shared / "data/text-pairs/SICK.txt.gz", f"--model={model}"]))
    assert after > max(before + 0.1, 0.75)


@pytest.mark.parametrize(
    ("text", "message"),
    [("a,b,score\n", "must name the tab-separated"), (HEADER + "a\tb\n", "line 2 must hold two"), (HEADER, "too few")],
)
def test_a_bad_file_is_named(processes, tmp_path, text, message):
    (tmp_path / "pairs.tsv").write_text(text)
    process = processes.run([*TRAIN, "pairs.tsv"], check=False)
    assert process.status == 1
    assert re.match(f"pairs.tsv: .*{message}", process.output)


def test_the_benchmark_runs(processes):
    output = processes.run(
        [sys.executable, ROOT / "benchmarks/text_matching.py", "--sizes=sentences", "--steps=1"]
    ).output
    assert len(re.findall(r"on sentences: Oarlock [\d.]+ ms", output)) == 2
