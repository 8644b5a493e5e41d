"""Runs the training workloads on each contender in turn, and prints samples/s, test AUC, memory and Oarlock's ratio."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from workloads import WORKLOADS, Workload, prepare

HERE = Path(__file__).resolve().parent
PEERS = ("paddle", "torch", "tensorflow")
LONGEST_RUN = 900


class Result(NamedTuple):
    rate: float
    auc: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.rate:,.0f}/s {f'AUC {self.auc:.4f} ' if self.auc else ''}{self.megabytes:,.0f} MB"


def takes_part(contender: str, workload: Workload) -> bool:
    if contender == "oarlock" or workload.baseline:
        return contender == "oarlock"
    local = (workload.mode, workload.reader) == ("local", "memory")
    return {"paddle": True, "torch": local, "tensorflow": local and workload.model.kind == "dnn"}[contender]


def cluster_roles() -> list[dict[str, str]]:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        ports = [str(probe.getsockname()[1]) for probe in (one, two)]
    job = {"PADDLE_PSERVERS_IP_PORT_LIST": ",".join(f"127.0.0.1:{port}" for port in ports), "PADDLE_TRAINERS_NUM": "2"}
    servers = [{**job, "TRAINING_ROLE": "PSERVER", "POD_IP": "127.0.0.1", "PADDLE_PORT": port} for port in ports]
    return servers + [{**job, "TRAINING_ROLE": "TRAINER", "PADDLE_TRAINER_ID": str(rank)} for rank in range(2)]


def peak_megabytes(pid: int) -> float:
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def watch(processes: list[subprocess.Popen[bytes]]) -> float:
    """Waits for the trainers, since Paddle's servers never exit. Returns the sum of the processes' peak memory."""
    deadline, peaks = time.monotonic() + LONGEST_RUN, dict.fromkeys(processes, 0.0)
    try:
        while time.monotonic() < deadline and any(trainer.poll() is None for trainer in processes[-2:]):
            if any(process.poll() for process in processes):
                break
            peaks = {process: max(peak, peak_megabytes(process.pid)) for process, peak in peaks.items()}
            time.sleep(0.2)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return sum(peaks.values())


def measure(contender: str, prefix: Path, name: str, folder: Path) -> Result:
    workload = WORKLOADS[name]
    runner = [prefix / "bin/oarlock", "run"] if contender == "oarlock" else [prefix / "bin/python"]
    script = "ctr_fluid.py" if contender in ("oarlock", "paddle") else f"ctr_{contender}.py"
    environment = {
        **os.environ,
        "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
        "CPU_NUM": str(workload.threads),
        "OMP_NUM_THREADS": str(workload.threads if contender == "torch" else 1),
        **({"MKL_DEBUG_CPU_TYPE": "5"} if contender == "paddle" else {}),  # Its MKL then uses AVX2 on AMD too.
    }
    roles = [{}] if workload.mode == "local" else cluster_roles()
    cores = sorted(os.sched_getaffinity(0))[: workload.threads if workload.mode == "local" else 2]
    with tempfile.TemporaryDirectory() as scratch:
        logs, processes = [Path(scratch, f"log-{i}") for i in range(len(roles))], []
        for role, log in zip(roles, logs):
            with log.open("w") as output:
                command = ["taskset", "-c", ",".join(map(str, cores)), *runner, HERE / script, name, folder]
                processes.append(
                    subprocess.Popen(command, env=environment | role, stdout=output, stderr=output, cwd=scratch)
                )
        megabytes = watch(processes)
        outputs = [log.read_text(errors="replace").splitlines() for log in logs]
    results = [json.loads(line[7:]) for lines in outputs for line in lines if line.startswith("RESULT ")]
    if len(results) < len(processes[-2:]):
        sys.exit(
            "\n  ".join([f"{name} on {contender} gave no result:", *(x for lines in outputs for x in lines[-12:])])
        )
    seconds = max(each["end"] for each in results) - min(each["start"] for each in results)
    return Result(sum(each["samples"] for each in results) / seconds, max(each["auc"] for each in results), megabytes)


def compare(name: str, contenders: dict[str, Path], data: Path, work: Path, repeat: int) -> str:
    workload = WORKLOADS[name]
    entries = {each: (each, name) for each in contenders if takes_part(each, workload)}
    if workload.baseline:
        entries[f"oarlock on {workload.baseline}"] = ("oarlock", workload.baseline)
    results: dict[str, list[Result]] = {label: [] for label in entries}
    for _ in range(repeat):
        for label, (contender, task) in entries.items():
            rows = WORKLOADS[task].model.rows
            if not (work / str(rows)).exists():
                prepare(data, work / str(rows), rows)
            results[label].append(measure(contender, contenders[contender], task, work / str(rows)))
    best = {label: max(rounds) for label, rounds in results.items()}
    cells = [f"{label} {result}" for label, result in best.items()]
    ours = best.pop("oarlock")
    return " | ".join(cells + ([f"ratio {ours.rate / max(best.values()).rate:.2f}"] if best else []))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with Criteo rows in train/ and test/")
    for peer in PEERS:
        parser.add_argument(f"--{peer}", type=Path, metavar="ENV", help="the folder of the environment that holds it")
    parser.add_argument("--gpu", action="store_true", help="train on GPU 0; not with TensorFlow")
    parser.add_argument("--repeat", type=int, default=1, help="rounds; the best of each contender counts")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}; there are {', '.join(WORKLOADS)}")
    if arguments.repeat < 1 or not all(any(arguments.data.glob(f"{split}/*")) for split in ("train", "test")):
        parser.error("--repeat must be at least 1, and --data must hold files in train/ and test/")
    if arguments.gpu and arguments.tensorflow:
        parser.error("--gpu does not go with --tensorflow")
    if arguments.gpu:
        os.environ["BENCHMARK_ON_GPU"] = "1"
    peers = {peer: getattr(arguments, peer).absolute() for peer in PEERS if getattr(arguments, peer)}
    contenders = {"oarlock": Path(sys.prefix), **peers}
    with tempfile.TemporaryDirectory() as work:
        for name in arguments.workloads or WORKLOADS:
            print(f"{name:<17}{compare(name, contenders, arguments.data, Path(work), arguments.repeat)}", flush=True)


if __name__ == "__main__":
    main()
