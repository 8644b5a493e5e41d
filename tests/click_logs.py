"""Made-up click logs with something to learn, for the tests of `oarlock train`."""

import re

import numpy as np

HEADER = ["click", "site", "device", "price", "visits", "tags"]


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


def write_csv(path, count, seed=0):
    path.write_text(text([HEADER, *rows(count, seed)]), encoding="utf-8")
    return path


def scores(output):
    """The AUC and the log loss on the last line."""
    found = re.fullmatch(r"test AUC (\d\.\d{4}) logloss (\d\.\d{4})", output.splitlines()[-1])
    assert found, output
    return float(found[1]), float(found[2])
