"""Draws docs/benchmarks.svg from the first table of docs/benchmarks.md. It needs Matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).resolve().parent.parent / "docs" / "benchmarks.md"
COLOURS = ("#0b5cad", "#e69f00", "#8c8c8c", "#c8c8c8")


def first_table() -> list[list[str]]:
    lines = re.findall(r"(?:^\|.*\n)+", PAGE.read_text(), re.M)[0].splitlines()
    return [[cell.strip(" `") for cell in line.split("|")[1:-2]] for line in lines]


def main() -> None:
    (_, *contenders), _, *rows = first_table()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "oarlock", "font.size": 9})
    figure, panels = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    for axes, is_sparse in zip(panels, (False, True)):
        chosen = [row for row in rows if row[0].startswith("sparse") == is_sparse]
        for column, (contender, colour) in enumerate(zip(contenders, COLOURS)):
            cells = [(place, row[1 + column]) for place, row in enumerate(chosen) if row[1 + column]]
            rates = [int(cell.split(";")[0].replace(",", "")) / 1000 for _, cell in cells]
            bars = axes.barh([place + 0.21 * column for place, _ in cells], rates, 0.2, color=colour, label=contender)
            axes.bar_label(bars, fmt="%.0f", padding=2, fontsize=7)
        axes.set_yticks([place + 0.2 for place in range(len(chosen))], [row[0] for row in chosen])
        axes.set_xlabel("Thousands of samples a second")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
