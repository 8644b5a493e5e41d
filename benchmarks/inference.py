"""Times saved models through the predictor API on one core, beside PaddlePaddle's predictor in the same run.

Paddle runs with its default settings and with MKL-DNN, and the ratio is to the faster of the two. Each contender is a
process that runs this file, and they take turns, so that a busy moment hits all alike. Their outputs must agree.
"""

import argparse
import contextlib
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

WORKLOADS = ("ctr_dnn:1", "ctr_dnn:256", "criteo_dnn:1", "criteo_dnn:256", "ppocr_det:640x640", "faster_rcnn:128x160")
TURN_SECONDS = 0.3
SLOTS, IDS = 26, 100_000


def save_criteo_dnn(folder: Path) -> None:
    """The network of examples/ctr_dnn: 26 lookups in one table, 13 numbers, and three layers of 400."""
    import paddle.fluid as fluid

    inputs = [fluid.data(f"C{slot}", [None, 1], "int64") for slot in range(SLOTS)] + [fluid.data("dense", [None, 13])]
    rows = [fluid.layers.embedding(ids, [IDS, 10], param_attr="table") for ids in inputs[:-1]]
    hidden = fluid.layers.concat([*rows, inputs[-1]], axis=1)
    for _ in range(3):
        hidden = fluid.layers.fc(hidden, 400, act="relu")
    chances = fluid.layers.fc(hidden, 2, act="softmax")
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(str(folder), [each.name for each in inputs], [chances], executor)


def prepare(workload: str, shared: Path, folder: Path) -> None:
    """Leaves the model in `folder`, and its feeds in order in feeds.npz."""
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("conformance", shared / "conformance" / "inference.py")
    assert spec is not None and spec.loader is not None
    kit = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(kit)
    model, _, size = workload.partition(":")
    sizes = [int(side) for side in size.split("x")]
    if model in kit.WEIGHTLESS:
        kit.write_model(kit.WEIGHTLESS[model], folder)
    if model == "ctr_dnn":
        feeds = [kit.noise("x", *sizes, 4488)]
    elif model == "criteo_dnn":
        save_criteo_dnn(folder)
        feeds = [kit.ids(f"C{slot}", IDS, *sizes) for slot in range(SLOTS)] + [kit.noise("dense", *sizes, 13)]
    elif model == "ppocr_det":
        for name in ("model", "params"):
            (folder / name).symlink_to(kit.MODELS / "ppocr_det" / "inference" / name)
        lines = [(12, top, sizes[1] // 16) for top in range(14, sizes[0] - 20, 42)]
        feeds = [kit.batch(kit.page(*sizes, *lines))]
    else:
        feeds = [kit.batch(kit.patches("scene", *sizes)), *[np.array([[*sizes, 1]], "float32")] * 2]
    np.savez(folder / "feeds.npz", *feeds)


def contend(folder: Path, name: str) -> None:
    """Answers each line of the standard input with the processor's seconds for one prediction, copies included."""
    from paddle.fluid.core import AnalysisConfig, create_paddle_predictor

    files = [folder / "model", folder / "params"] if (folder / "params").exists() else [folder]
    config = AnalysisConfig(*map(str, files))
    config.disable_gpu()
    config.disable_glog_info()
    config.switch_use_feed_fetch_ops(False)
    config.set_cpu_math_library_num_threads(1)
    if name == "mkldnn":
        config.enable_mkldnn()
    predictor = create_paddle_predictor(config)
    feeds = list(np.load(folder / "feeds.npz").values())
    inputs = [predictor.get_input_tensor(each) for each in predictor.get_input_names()]
    output = predictor.get_output_tensor(predictor.get_output_names()[0])

    def predict() -> np.ndarray:
        for tensor, values in zip(inputs, feeds):
            tensor.copy_from_cpu(values)
        predictor.zero_copy_run()
        return output.copy_to_cpu()

    np.save(folder / f"{name}.npy", predict())
    print("seconds 0", flush=True)
    for _ in sys.stdin:
        start, runs = time.process_time(), 0
        while time.process_time() - start < TURN_SECONDS:
            predict()
            runs += 1
        print("seconds", (time.process_time() - start) / runs, flush=True)


def next_answer(process: "subprocess.Popen[str]") -> float:
    assert process.stdout is not None
    chatter = ""
    for line in process.stdout:
        if line.startswith("seconds "):
            return float(line.split()[1])
        chatter += line
    sys.exit(f"{chatter}this failed: {process.args}")


def take_turn(process: "subprocess.Popen[str]") -> float:
    print(file=process.stdin, flush=True)
    return next_answer(process)


def measure(workload: str, arguments: argparse.Namespace) -> str:
    from oarlock._compat.environment import script_environment

    plain = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "GLOG_minloglevel": "2"}
    plain["MKL_DEBUG_CPU_TYPE"] = "5"  # Paddle's MKL then uses AVX2 on AMD processors too.
    contenders = {"oarlock": (sys.executable, script_environment(plain))}
    if arguments.paddle:
        contenders.update(dict.fromkeys(("paddle", "mkldnn"), (str(arguments.paddle / "bin" / "python"), plain)))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        command = [sys.executable, __file__, workload, "--shared", str(arguments.shared), "--prepare", folder]
        subprocess.run(command, env=script_environment(plain), check=True)
        processes = []
        for name, (python, environment) in contenders.items():
            command = [python, __file__, "--contend", folder, name]
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            process = subprocess.Popen(command, env=environment, text=True, **streams)
            processes.append(stack.enter_context(process))
            next_answer(process)
        rounds = [[take_turn(process) for process in processes] for _ in range(arguments.rounds)]
        ours, *theirs = (np.load(Path(folder) / f"{name}.npy") for name in contenders)
    for other in theirs:
        np.testing.assert_allclose(ours, other, rtol=1e-2, atol=1e-2, err_msg=f"{workload}: the outputs differ")
    seconds = [statistics.median(each) for each in zip(*rounds)]
    cells = [f"{name} {each * 1000:.4g} ms" for name, each in zip(contenders, seconds)]
    if theirs:
        cells.append(f"{min(seconds[1:]) / seconds[0]:.2f} times as fast")
    return f"{workload}: {', '.join(cells)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=f"MODEL:SIZE; default: {' '.join(WORKLOADS)}")
    parser.add_argument("--paddle", type=Path, help="the folder of an environment with PaddlePaddle 1.8.5")
    parser.add_argument("--shared", type=Path, help="the folder that holds the models, in conformance/ and data/")
    parser.add_argument("--rounds", type=int, default=5, help="the median of this many turns is shown")
    parser.add_argument("--prepare", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--contend", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contend:
        contend(Path(arguments.contend[0]), arguments.contend[1])
        return
    if arguments.prepare:
        prepare(arguments.workloads[0], arguments.shared.resolve(), arguments.prepare)
        return
    models = {workload.partition(":")[0] for workload in WORKLOADS}
    if arguments.rounds < 1 or any(workload.partition(":")[0] not in models for workload in arguments.workloads):
        parser.error(f"--rounds must be at least 1, and the models are {', '.join(sorted(models))}")
    if not arguments.shared or not (arguments.shared / "data" / "fluid-models").is_dir():
        parser.error("give --shared, a folder that holds the models in data/fluid-models")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for workload in arguments.workloads:
        print(measure(workload, arguments), flush=True)


if __name__ == "__main__":
    main()
