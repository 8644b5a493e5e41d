"""Times the imports that scripts and their pipe commands start with, beside PaddlePaddle's in the same run."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from oarlock._compat.environment import script_environment

# Oarlock's own name for a module, and PaddlePaddle's.
MODULES = {
    "oarlock.fluid": "paddle.fluid",
    "oarlock.data_generator": "paddle.fluid.incubate.data_generator",
}


def seconds_to_import(python: str, module: str, environment: dict[str, str]) -> float:
    """From the start of the interpreter to its exit."""
    start = time.perf_counter()
    subprocess.run([python, "-c", f"import {module}"], env=environment, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paddle", type=Path, help="the folder of an environment with PaddlePaddle 1.8.5")
    parser.add_argument("--runs", type=int, default=10, help="the median of this many is shown")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    for module, paddle_module in MODULES.items():
        contenders = {
            "Oarlock": (sys.executable, module, dict(os.environ)),
            "under oarlock run": (sys.executable, paddle_module, script_environment(os.environ)),
        }
        if arguments.paddle:
            contenders["PaddlePaddle"] = (str(arguments.paddle / "bin" / "python"), paddle_module, dict(os.environ))
        # Contenders take turns, so that a busy moment hits all alike. The first round only warms the caches.
        rounds = [[seconds_to_import(*run) for run in contenders.values()] for _ in range(arguments.runs + 1)][1:]
        medians = dict(zip(contenders, map(statistics.median, zip(*rounds))))
        cells = [f"{name} {seconds * 1000:.0f} ms" for name, seconds in medians.items()]
        if arguments.paddle:
            cells.append(f"ratio {medians['Oarlock'] / medians['PaddlePaddle']:.3f}")
        print(f"{module}: {', '.join(cells)}")


if __name__ == "__main__":
    main()
