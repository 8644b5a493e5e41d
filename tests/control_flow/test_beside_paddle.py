"""Models with sub-blocks get the same names and values as on PaddlePaddle, and each side runs the other's exports."""

from pathlib import Path

import numpy as np


def test_models_agree_with_paddle(processes, paddle_python, tmp_path):
    script = Path(__file__).with_name("paddle_script.py")
    processes.run(["oarlock", "run", script, "ours"], cwd=tmp_path)
    processes.run([paddle_python, script, "theirs", "ours", "theirs"], cwd=tmp_path, aliases=False)
    processes.run(["oarlock", "run", script, "ours", "ours", "theirs"], cwd=tmp_path)
    ours, theirs = (dict(np.load(tmp_path / f"{side}.npz")) for side in ("ours", "theirs"))
    assert list(ours) == list(theirs)
    for key, value in theirs.items():
        if value.dtype.kind == "U":
            np.testing.assert_array_equal(ours[key], value, err_msg=key)
            continue
        expected = theirs[key.partition("|")[0] + "|built"]
        for actual in (ours[key], value):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True, err_msg=key)
