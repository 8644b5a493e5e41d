"""Times a training step of the text-matching example on one core, beside PaddlePaddle's in the same run."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "text_matching"
MODELS = ("match_matrix", "attention")
# Words, and the length of a text, the embedding and the hidden layers. The first are the example's on the SICK corpus.
SIZES = {"sentences": (2400, 24, 64, 32), "passages": (20000, 128, 256, 64)}
BATCH = 32
LONGEST_RUN = 900


def step_seconds(model, size, steps, compiled):
    """The median CPU time of a step. This runs on either framework, so also on PaddlePaddle's Python 3.7."""
    sys.path.insert(0, str(EXAMPLE))
    import models
    import numpy as np
    import paddle.fluid as fluid

    sizes, random = models.Sizes(*SIZES[size]), np.random.RandomState(0)
    loss, _ = models.ranker(model, sizes)
    fluid.optimizer.Adam(0.002).minimize(loss)
    executor, program = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
    executor.run(fluid.default_startup_program())
    if compiled:
        program = fluid.CompiledProgram(program).with_data_parallel(loss.name)

    def texts():
        real = np.arange(sizes.length) < random.randint(sizes.length // 4, sizes.length + 1, (BATCH, 1))
        return (random.randint(1, sizes.words, real.shape) * real)[:, :, None]

    times = []
    for _ in range(2 + steps):
        feed = {name: texts() for name in models.FEEDS}
        start = time.process_time()
        (value,) = executor.run(program, feed, [loss], use_program_cache=True)
        times.append(time.process_time() - start)
        if not np.isfinite(value).all():
            sys.exit(f"the loss is {value}")
    return statistics.median(times[2:])


def measure(runner, *arguments):
    # With MKL_DEBUG_CPU_TYPE, Paddle's MKL uses AVX2 on AMD's processors too.
    environment = {**os.environ, "CPU_NUM": "1", "OMP_NUM_THREADS": "1", "MKL_DEBUG_CPU_TYPE": "5"}
    command = ["taskset", "-c", str(max(os.sched_getaffinity(0))), *runner, __file__, "--measure", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=LONGEST_RUN)
    if done.returncode != 0:
        sys.exit(f"{runner[0]} failed on {' '.join(arguments)}:\n{done.stderr[-2000:]}")
    return float(done.stdout.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paddle", type=Path, help="the folder of an environment with PaddlePaddle 1.8.5")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--repeat", type=int, default=1, help="rounds; the best of each contender counts")
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        model, size, steps, way = arguments.measure
        print(step_seconds(model, size, int(steps), way == "compiled"))
        return
    if min(arguments.steps, arguments.repeat) < 1:
        parser.error("--steps and --repeat must be at least 1")

    contenders = {"Oarlock": ([sys.executable, "-m", "oarlock", "run"], "plain")}
    if arguments.paddle:
        python = [str(arguments.paddle / "bin" / "python")]
        contenders.update({"PaddlePaddle": (python, "plain"), "with CompiledProgram": (python, "compiled")})
    for size in arguments.sizes:
        for model in MODELS:
            rounds = [
                [measure(runner, model, size, str(arguments.steps), way) for runner, way in contenders.values()]
                for _ in range(arguments.repeat)
            ]
            ours, *theirs = best = [min(each) for each in zip(*rounds)]
            cells = [f"{name} {seconds * 1000:.1f} ms" for name, seconds in zip(contenders, best)]
            ratio = [f"ratio {min(theirs) / ours:.2f}"] if theirs else []
            print(f"{model} on {size}: {', '.join(cells + ratio)}", flush=True)


if __name__ == "__main__":
    main()
