"""For the tests of `oarlock train`: made-up click logs with something to learn, and a quick way to run commands."""

import re
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from click.testing import CliRunner

from oarlock._cli import main

HEADER = ["click", "site", "device", "price", "visits", "tags"]
QUICK = ["--table-rows", 4096]


def rows(count, seed=0):
    """Clicks follow the site, the price and one tag. The true probabilities have an AUC of about 0.85."""
    random = np.random.default_rng(seed)
    result = []
    for _ in range(count):
        site, price = random.integers(4), round(random.lognormal(2, 1), 2)
        tags = random.choice(["red", "green", "blue", "sale"], random.integers(4), replace=False)
        logit = site - 2.5 + 1.2 * (2 - np.log(price)) + 1.5 * ("sale" in tags)
        click = int(random.random() < 1 / (1 + np.exp(-logit)))
        names = ["news daily", "café", "video", "shop"][site], random.choice(["phone", "tablet"])
        result.append(list(map(str, [click, *names, price, random.choice(["", *"01279"]), "|".join(tags)])))
    return result


def text(table, delimiter=","):
    return "".join(delimiter.join(row) + "\n" for row in table)


def write(path, content):
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_csv(path, count, seed=0):
    return write(path, text([HEADER, *rows(count, seed)]))


def oarlock(*arguments, fails=None):
    """Runs a command in this process. Gives click's result, with `warnings`. With `fails=PATTERN` it must fail so."""
    with warnings.catch_warnings(record=True) as caught, mock.patch("warnings.formatwarning"):
        warnings.simplefilter("always")
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    result.warnings = [str(each.message) for each in caught if each.category is not ResourceWarning]
    assert (result.exit_code != 0) == (fails is not None), result.output
    assert fails is None or re.search(fails, result.stderr), result.stderr
    return result


def predictions(folder, *arguments):
    return [float(line) for line in oarlock("predict", folder, *arguments).stdout.splitlines()]


def scores(output):
    """The AUC and the log loss on the last line."""
    found = re.fullmatch(r"test AUC (\d\.\d{4}) logloss (\d\.\d{4})", output.splitlines()[-1])
    assert found, output
    return float(found[1]), float(found[2])
