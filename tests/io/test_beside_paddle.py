"""Saves go both ways between Oarlock and PaddlePaddle 1.8.5."""

import numpy as np

SAMPLE_CASES = [
    "adam_files",
    "adam_combined",
    "adam_pickles",
    "fleet_adam",
    "lod_tensor",
    "selected_rows",
    "fleet_table",
]

# Saves in every way into the first folder. Then it loads each folder in every way, predicts, and trains on.
SCRIPT = """
import sys
import numpy as np
import paddle.fluid as fluid

word, target = fluid.data("word", [-1, 1], "int64", lod_level=1), fluid.data("target", [-1, 1])
pooled = fluid.layers.sequence_pool(fluid.layers.embedding(word, [20, 8]), "sum")
prediction = fluid.layers.fc(fluid.layers.fc(pooled, 4, act="tanh", name="fc_2"), 1, name="fc_10")
loss = fluid.layers.mean(fluid.layers.square_error_cost(prediction, target))
fluid.optimizer.Adam(0.05).minimize(loss)
io, main, exe = fluid.io, fluid.default_main_program(), fluid.Executor(fluid.CPUPlace())
feed = {
    "word": fluid.create_lod_tensor(np.array([[3], [7], [3], [19], [0]]), [[2, 3]], fluid.CPUPlace()),
    "target": np.float32([[1], [-1]]),
}

def predictions(steps):
    return np.array([exe.run(main, feed, [prediction])[0] for _ in range(steps)])

def save(folder):
    exe.run(fluid.default_startup_program())
    predictions(3)
    io.save_persistables(exe, folder + "/files")
    io.save_persistables(exe, folder + "/combined", filename="all")
    io.save_params(exe, folder + "/params")
    io.save_vars(exe, folder + "/vars", vars=main.global_block().all_parameters(), filename="some")
    fluid.save(main, folder + "/pickles/net")
    io.save_inference_model(folder + "/model", ["word"], [prediction], exe)
    io.save_inference_model(folder + "/combined_model", ["word"], [prediction], exe, params_filename="__params__")
    if "oarlock" in sys.modules:
        import oarlock, subprocess
        oarlock.CheckpointManager(folder + "/root").save(exe)
        subprocess.run(["oarlock", "checkpoint", "export", folder + "/root", folder + "/export"], check=True)
    else:
        for name in ("root/checkpoint-000001", "export"):
            io.save_persistables(exe, folder + "/" + name)
    np.save(folder + "/expected.npy", predictions(3))

def infer(folder, **names):
    program, (name,), targets = io.load_inference_model(folder, exe, **names)
    return np.array(exe.run(program, {name: feed["word"]}, targets))

def load(folder):
    parameters = main.global_block().all_parameters()
    ways = {
        "files": (3, lambda path: io.load_persistables(exe, path)),
        "combined": (3, lambda path: io.load_persistables(exe, path, filename="all")),
        "root/checkpoint-000001": (3, lambda path: io.load_persistables(exe, path)),
        "pickles/net": (3, lambda path: fluid.load(main, path, exe)),
        "export": (3, lambda path: fluid.set_program_state(main, fluid.load_program_state(path))),
        "params": (1, lambda path: io.load_params(exe, path)),
        "vars": (1, lambda path: io.load_vars(exe, path, vars=parameters, filename="some")),
    }
    found = {}
    for way, (steps, call) in ways.items():
        with fluid.scope_guard(fluid.Scope()):
            exe.run(fluid.default_startup_program())
            call(folder + "/" + way)
            found[way] = predictions(steps)
    for way, names in {"model": {}, "combined_model": {"params_filename": "__params__"}}.items():
        with fluid.scope_guard(fluid.Scope()):
            found[way] = infer(folder + "/" + way, **names)
    np.savez(folder + "/loaded.npz", **found)

for action, folder in zip(sys.argv[1::2], sys.argv[2::2]):
    {"save": save, "load": load}[action](folder)
"""


def test_each_loads_the_others_saves_and_predicts_and_trains_the_same(processes, paddle_python, tmp_path):
    script = processes.script(SCRIPT)
    processes.run(["oarlock", "run", script, "save", "ours"])
    processes.run([paddle_python, script, "load", "ours", "save", "theirs"], aliases=False)
    processes.run(["oarlock", "run", script, "load", "theirs"])
    for side in ("ours", "theirs"):
        expected, loaded = np.load(tmp_path / side / "expected.npy"), dict(np.load(tmp_path / side / "loaded.npz"))
        assert len(loaded) == 9
        for way, found in loaded.items():
            np.testing.assert_allclose(found, expected[: len(found)], atol=1e-5, err_msg=f"{side}: {way}")


def test_sample_saves_of_paddle_load(processes, shared):
    output = processes.run(["oarlock", "run", shared / "conformance/inference.py", *SAMPLE_CASES]).output
    assert f"{len(SAMPLE_CASES)} passed, 0 failed" in output
