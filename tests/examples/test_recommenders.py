import re
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples/recommenders"


@pytest.mark.parametrize(("name", "by_chance"), [("din", 0.5), ("mmoe", 0.5), ("dssm", 1 / 64), ("word2vec", 1 / 20)])
def test_learns_its_made_up_data(processes, name, by_chance):
    first, *_, last = processes.run([sys.executable, EXAMPLES / f"{name}.py"]).output.splitlines()
    before, after = ([float(each) for each in re.findall(r"\d\.\d+", line)] for line in (first, last))
    assert max(before) < by_chance + 0.1
    assert min(after) > 0.85
