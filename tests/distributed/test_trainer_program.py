"""`trainer --role=trainer`: whole jobs with no Python."""

import re
from pathlib import Path

import pytest

from oarlock import fluid

EXAMPLE = Path(__file__).parents[2] / "examples" / "no_python"
PROGRAMS = ["--main-program=main.pb", "--startup-program=startup.pb"]


@pytest.fixture
def prepared(processes, tmp_path):
    processes.run(["python", EXAMPLE / "prepare.py", tmp_path])
    return tmp_path


def losses(output):
    return [float(loss) for loss in re.findall(r"mean_0.tmp_0 (\S+)", output)]


def test_the_example_learns_and_its_save_loads(prepared, processes):
    output = processes.run([EXAMPLE / "run.sh", prepared, processes.port(), processes.port()]).output
    assert output.count("pass 3: 10000 samples") == 2
    assert losses(output)[-1] < 0.2

    program = fluid.Program.parse_from_string((prepared / "main.pb").read_bytes())
    fluid.io.load_persistables(fluid.Executor(), str(prepared / "model"), program)
    assert fluid.global_scope().find_var("fc_0.w_0_beta1_pow_acc_0").get_tensor()._get_float_element(0) < 1e-10

    flags = ["--slots=ids,label", "--batch-size=100", "--fetch=mean_0.tmp_0", "--print-period=1"]
    command = ["trainer", "--role=trainer", *PROGRAMS, *flags, "part-0"]
    assert losses(processes.run(command).output)[0] > 0.6
    assert losses(processes.run([*command, "--load=model", "--mode=async", "--threads=2"]).output)[0] < 0.2


def test_bad_flags_and_files_are_explained(prepared, processes):
    (prepared / "short").write_text("4 1 2 3 4 1 0\n4 1 2\n")
    cases = {
        "needs --main-program": ["part-0"],
        "there is no file absent": [*PROGRAMS, "--main-program=absent", "--slots=ids,label", "part-0"],
        "in part-1": [*PROGRAMS, "--main-program=part-1", "--slots=ids,label", "part-0"],
        "no optimizer ops": [*PROGRAMS, "--main-program=startup.pb", "--slots=learning_rate_0", "part-0"],
        "'clicks'": [*PROGRAMS, "--slots=ids,clicks", "part-0"],
        "there is no mode 'fast'": [*PROGRAMS, "--slots=ids,label", "--mode=fast", "part-0"],
        "several trainers need servers": [*PROGRAMS, "--slots=ids,label", "--trainers=2", "part-0"],
        "at least 1": [*PROGRAMS, "--slots=ids,label", "--batch-size=0", "part-0"],
        "short": [*PROGRAMS, "--slots=ids,label", "short"],
    }
    for message, flags in cases.items():
        process = processes.run(["trainer", "--role=trainer", *flags], check=False)
        assert (process.status, message in process.output) == (1, True), process.output


def test_it_does_not_train_alone_while_a_variable_names_servers(prepared, processes):
    command = ["trainer", "--role=trainer", *PROGRAMS, "--slots=ids,label", "--save=model", "part-0"]
    process = processes.run(command, check=False, env={"PADDLE_PSERVERS": "127.0.0.1"})
    assert process.status == 1 and "only scripts read PADDLE_PSERVERS" in process.output
    assert not (prepared / "model").exists()


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help_spells_flags_as_the_other_commands_do(processes, flag):
    assert re.search(r"^  --batch-size .* Default: 1000\.$", processes.run(["trainer", flag]).output, re.M)
