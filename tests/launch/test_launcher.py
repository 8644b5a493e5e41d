"""The launcher's policy, on scripts that do just what each test needs."""

import json
import os
import re
import signal
import textwrap
import time

import pytest

from cluster import DEADLINE, is_alive

PRELUDE = """
import json, os, signal, subprocess, sys, time
from pathlib import Path
is_server = os.environ["TRAINING_ROLE"] == "PSERVER"
rank = int(os.environ["PADDLE_TRAINER_ID"])
attempt = int(os.environ["OARLOCK_ATTEMPT"])

def await_files(pattern, count=1):
    while len(list(Path().glob(pattern))) < count:
        time.sleep(0.01)

def hang():
    while True:
        time.sleep(0.05)
"""


@pytest.fixture
def launch(processes):
    def start(source, *options, arguments=(), env=None):
        script = processes.script(PRELUDE + textwrap.dedent(source))
        return processes.start(["oarlock", "launch", *options, script, *arguments], aliases=False, env=env)

    return start


def await_ends(pids):
    deadline = time.monotonic() + DEADLINE
    while alive := [pid for pid in pids if is_alive(pid)]:
        assert time.monotonic() < deadline, f"{alive} still run"
        time.sleep(0.02)


SHOW_ENVIRONMENT = 'print("ENV", json.dumps({**os.environ, "argv": sys.argv[1:]}))'


def environments(output):
    return {name: json.loads(text) for name, text in re.findall(r"^\[(\w+ \d+)\] ENV (.*)", output, re.M)}


def test_every_process_learns_its_place(launch):
    launcher = launch(SHOW_ENVIRONMENT, "--servers", 2, "--trainers", 3, arguments=["--servers", "a b", "--help"])
    assert launcher.wait() == 0
    seen = environments(launcher.output)
    assert sorted(seen) == ["server 0", "server 1", "trainer 0", "trainer 1", "trainer 2"]
    endpoints = [f"{seen[name]['POD_IP']}:{seen[name]['PADDLE_PORT']}" for name in ("server 0", "server 1")]
    assert len(set(endpoints)) == 2
    for name, environment in seen.items():
        assert environment["TRAINING_ROLE"] == ("PSERVER" if "server" in name else "TRAINER")
        assert environment["PADDLE_PSERVERS_IP_PORT_LIST"] == ",".join(endpoints)
        assert environment["PADDLE_TRAINERS_NUM"] == "3"
        assert environment["argv"] == ["--servers", "a b", "--help"]
        assert "server" in name or name == f"trainer {environment['PADDLE_TRAINER_ID']}"
    [token] = {environment["OARLOCK_JOB_TOKEN"] for environment in seen.values()}
    assert len(token) == 32


def test_a_given_token_is_kept(launch):
    launcher = launch(SHOW_ENVIRONMENT, env={"OARLOCK_JOB_TOKEN": "mine"})
    assert launcher.wait() == 0
    assert [seen["OARLOCK_JOB_TOKEN"] for seen in environments(launcher.output).values()] == ["mine", "mine"]


def test_logs_keep_every_byte(launch, tmp_path):
    source = r'os.write(1, os.environ["TRAINING_ROLE"].encode() + b"\r\n\xff" + b"x" * 200_000 + b" no newline")'
    launcher = launch(source, "--log-dir", "deep/logs")
    assert launcher.wait() == 0
    rest = b"\r\n\xff" + b"x" * 200_000 + b" no newline"
    assert (tmp_path / "deep/logs/serverlog.0").read_bytes() == b"PSERVER" + rest
    assert (tmp_path / "deep/logs/workerlog.0").read_bytes() == b"TRAINER" + rest
    assert all(line.startswith(("[server 0] ", "[trainer 0] ")) for line in launcher.output.splitlines())


def test_stdout_is_the_trainers_stdout(processes, tmp_path):
    script = processes.script("import sys; print('out'); print('err', file=sys.stderr)")
    processes.run(["sh", "-c", 'oarlock launch "$0" >stdout', script])
    assert (tmp_path / "stdout").read_text() == "[trainer 0] out\n"


@pytest.mark.parametrize(
    ("culprit", "ending", "message"),
    [
        ("not is_server and rank == 1", "sys.exit(3)", r"trainer 1 \(pid \d+\) exited with status 3"),
        ("is_server", "os.kill(os.getpid(), 9)", r"server 0 \(pid \d+\) was killed by signal 9"),
    ],
)
def test_a_failure_is_named_and_ends_the_rest(launch, culprit, ending, message):
    launcher = launch(
        f"""
        print("pids", os.getpid(), subprocess.Popen(["sleep", "1000"]).pid)
        Path(f"up-{{os.getpid()}}").touch()
        await_files("up-*", 3)
        {ending} if {culprit} else hang()
        """,
        "--trainers=2",
    )
    assert launcher.wait() == 1
    assert re.search("the job failed: " + message, launcher.output.splitlines()[-1])
    pids = [pid for pair in re.findall(r"pids (\d+) (\d+)", launcher.output) for pid in pair]
    assert len(pids) == 6
    await_ends(pids)


def test_blame_passes_from_a_process_that_only_lost_its_peer(launch):
    launcher = launch("""
        from oarlock.errors import PeerError
        if is_server:
            await_files("trainer-is-up")
            Path(f"server-{os.getpid()}").touch()
            raise PeerError("trainer 0 failed")
        Path("trainer-is-up").touch()
        await_files("server-*")
        while Path("/proc", next(Path().glob("server-*")).name[7:]).exists():
            time.sleep(0.01)
        os._exit(7)
        """)
    assert launcher.wait() == 1
    assert re.search(r"the job failed: trainer 0 .* status 7", launcher.output)


def test_a_process_that_never_exits_is_named_by_those_that_lost_it(launch):
    launcher = launch("""
        from oarlock.errors import PeerError
        if is_server:
            hang()
        raise PeerError("server 0 is dead or frozen")
        """)
    assert launcher.wait() == 1
    assert launcher.output.endswith("gave up: server 0 is dead or frozen\n")


def test_a_server_that_outlives_the_trainers_is_ended(launch):
    launcher = launch("is_server and hang()", "--grace=0.1")
    assert launcher.wait() == 1
    assert "server 0 did not end within 0.1 s of the last trainer" in launcher.output


def test_children_end_with_a_killed_launcher(launch):
    launcher = launch('print("pids", os.getpid(), subprocess.Popen(["sleep", "1000"]).pid); hang()')
    pids = [pid for _ in range(2) for pid in launcher.wait_for(r"pids (\d+) (\d+)").groups()]
    assert all(map(is_alive, pids))
    os.kill(launcher.pid, signal.SIGKILL)
    await_ends(pids)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_trainers_before_the_servers(launch, number):
    launcher = launch(
        """
        def leave(number, frame):
            print("got", number, "saved" if Path("saved").exists() else "unsaved")
            Path("saved").touch()
            sys.exit(128 + number)
        signal.signal(signal.SIGTERM, leave)
        signal.signal(signal.SIGINT, leave)
        os.write(1, b"ready\\n")
        hang()
        """,
        "--max-restarts=3",
    )
    launcher.wait_for("ready")
    launcher.wait_for("ready")
    launcher.send_signal(number)
    assert launcher.wait() == 128 + number
    assert f"[trainer 0] got {int(number)} unsaved" in launcher.output
    assert "[server 0] got 15 unsaved" not in launcher.output
    assert "restart" not in launcher.output


def test_a_second_signal_does_not_wait(launch):
    source = 'signal.signal(signal.SIGTERM, signal.SIG_IGN); is_server or print("pid", os.getpid()); hang()'
    launcher = launch(source, "--grace=3600")
    pid = launcher.wait_for(r"pid (\d+)")[1]
    launcher.send_signal(signal.SIGTERM)
    launcher.wait_for("got SIGTERM")
    launcher.send_signal(signal.SIGTERM)
    assert launcher.wait() == 143
    assert not is_alive(pid)


@pytest.mark.parametrize(("allowed", "status"), [(2, 0), (1, 1)])
def test_the_whole_job_restarts_with_a_new_token(launch, allowed, status):
    launcher = launch(
        """
        print("attempt", attempt, os.environ["OARLOCK_JOB_TOKEN"])
        Path(f"up-{attempt}-{is_server}").touch()
        await_files(f"up-{attempt}-*", 2)
        if attempt < 2:
            hang() if is_server else sys.exit(5)
        """,
        f"--max-restarts={allowed}",
    )
    assert launcher.wait() == status
    starts = re.findall(r"attempt (\d) (\w+)", launcher.output)
    assert sorted(int(attempt) for attempt, _ in starts) == sorted([*range(allowed + 1)] * 2)
    assert len({token for _, token in starts}) == allowed + 1
    assert ("the job failed after 1 of 1 restarts: trainer 0" in launcher.output) == bool(status)


def test_a_replaceable_trainer_restarts_alone(launch):
    launcher = launch(
        """
        from oarlock._notices import announce_replaceable
        print("attempt", attempt, os.environ["OARLOCK_JOB_TOKEN"])
        if is_server or rank == 0:
            await_files("replaced")
        elif attempt == 0:
            announce_replaceable()
            os.kill(os.getpid(), 9)
        else:
            Path("replaced").touch()
        """,
        "--trainers=2",
        "--max-restarts=1",
    )
    assert launcher.wait() == 0
    starts = sorted(re.findall(r"\[(.*)\] attempt (\d) (\w+)", launcher.output))
    assert [start[:2] for start in starts] == [
        ("server 0", "0"),
        ("trainer 0", "0"),
        ("trainer 1", "0"),
        ("trainer 1", "1"),
    ]
    assert len({token for *_, token in starts}) == 1


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["launch", "missing.py"], 2, "there is no file 'missing.py'"),
        (["launch", "--servers=0", "script_0.py"], 2, "--servers"),
        (["launch", "--ray-cpus=2", "script_0.py"], 2, "--ray-cpus needs --ray"),
        (["launch", "--log-dir=script_0.py/logs", "script_0.py"], 1, "Not a directory"),
        (["lunch"], 2, "No such command"),
        (["run", "-m", "paddle.distributed.launch_ps", "--node_ip=10.0.0.1", "script_0.py"], 2, "this machine alone"),
        (["--version"], 0, "oarlock 0."),
    ],
)
def test_the_command_answers_plainly(processes, words, status, message):
    processes.script("")
    process = processes.run(["oarlock", *words], check=False, aliases=False)
    assert process.status == status
    assert message in process.output
    assert "Traceback" not in process.output


@pytest.mark.parametrize(
    ("options", "endpoints"),
    [
        (["--server_num", "2", "--start_port", "7001"], "127.0.0.1:7001,127.0.0.1:7002"),
        (["--endpoints", "localhost:7005"], "localhost:7005"),
    ],
)
def test_launch_ps_takes_paddles_options(processes, tmp_path, options, endpoints):
    script = processes.script(PRELUDE + SHOW_ENVIRONMENT)
    process = processes.run(["python", "-m", "paddle.distributed.launch_ps", "--worker_num=1", *options, script, "-x"])
    trainer = environments(process.output)["trainer 0"]
    assert (trainer["PADDLE_PSERVERS_IP_PORT_LIST"], trainer["PADDLE_TRAINERS_NUM"]) == (endpoints, "1")
    assert trainer["argv"] == ["-x"]
    assert (tmp_path / "logs/workerlog.0").read_text().startswith("ENV")
