"""Writes made-up click logs, clicks.csv and held_out.csv, into the current folder."""

import csv
import math
import random

SITES = {"news": -0.5, "video": 0.2, "shop": 1.0, "mail": -1.5}


def row(chance: random.Random) -> list[object]:
    site, device = chance.choice(list(SITES)), chance.choice(["phone", "tablet", "desktop"])
    price = round(chance.lognormvariate(2, 1), 2)
    tags = chance.sample(["red", "green", "blue", "sale"], chance.randrange(4))
    odds = math.exp(SITES[site] + ("sale" in tags) + 0.5 * (device == "phone")) / price
    return [int(chance.random() < odds / (1 + odds)), site, device, price, "|".join(tags)]


def main() -> None:
    chance = random.Random(1)
    for name, count in ("clicks.csv", 20_000), ("held_out.csv", 5_000):
        with open(name, "w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["click", "site", "device", "price", "tags"])
            writer.writerows(row(chance) for _ in range(count))


if __name__ == "__main__":
    main()
