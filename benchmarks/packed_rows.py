"""What float16 and int8 rows cost in AUC and save in bytes, for `oarlock train` on DATA/train and DATA/test."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from oarlock import data, fluid
from oarlock._train import quality


def oarlock(*arguments: object) -> str:
    command = [sys.executable, "-m", "oarlock", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def export_again(trained: Path, output: Path, row_dtype: str) -> None:
    output.mkdir()
    shutil.copy(trained / "settings.json", output)
    executor = fluid.Executor()
    with fluid.scope_guard(fluid.Scope()):
        program, feeds, targets = fluid.io.load_inference_model(trained / "model", executor)
        fluid.io.save_inference_model(output / "model", feeds, targets, executor, program, row_dtype=row_dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="rows in Criteo's form")
    folder = parser.parse_args().data
    tests = sorted((folder / "test").iterdir())
    labels = np.array([line[0] == "1" for file in tests for line in data.head(file, 10**7)], "float32")
    with tempfile.TemporaryDirectory() as work:
        trained = Path(work, "trained")
        oarlock("train", folder / "train", "--output", trained)
        exact = None
        for row_dtype in ("float32", "float16", "int8"):
            output = Path(work, row_dtype)
            export_again(trained, output, row_dtype)
            predictions = np.array(oarlock("predict", output, *tests).split(), "float64")
            exact = predictions if exact is None else exact
            size = sum(file.stat().st_size for file in (output / "model").iterdir())
            print(
                f"{row_dtype}: {size / 2**20:.1f} MiB, AUC {quality.auc(predictions, labels):.6f}, "
                f"largest change of a probability {np.abs(predictions - exact).max():.5f}"
            )


if __name__ == "__main__":
    main()
