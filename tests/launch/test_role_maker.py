import pytest

from oarlock.errors import Error
from oarlock.fleet.role_maker import PaddleCloudRoleMaker, Role, UserDefinedRoleMaker

LIST = "PADDLE_PSERVERS_IP_PORT_LIST=a:1,b:2 PADDLE_TRAINERS_NUM=3"
SLURM = (
    "SLURM_STEP_NUM_TASKS=7 SLURM_STEP_NODELIST=n[09-10],r[1]x[2,4] SLURM_STEP_TASKS_PER_NODE=2(x3),1 "
    "OARLOCK_SERVER_COUNT=3"
)
MPI = "OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK"


@pytest.fixture
def role_in(monkeypatch):
    def read(variables):
        maker = PaddleCloudRoleMaker()  # Scripts set variables after this line, too.
        for variable in variables.split():
            monkeypatch.setenv(*variable.split("="))
        maker.generate_role()
        return maker

    return read


def summary(maker):
    assert maker.is_server() != maker.is_worker()
    assert maker.is_first_worker() == (maker.is_worker() and maker.worker_index() == 0)
    name = f"server {maker.server_index()}" if maker.is_server() else f"trainer {maker.worker_index()}"
    return name, maker.worker_num(), ",".join(maker.get_pserver_endpoints())


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", ("trainer 0", 1, "")),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 TRAINING_ROLE=", ("trainer 0", 1, "")),  # An sbatch script, outside srun.
        (f"{LIST} TRAINING_ROLE=TRAINER PADDLE_TRAINER_ID=2", ("trainer 2", 3, "a:1,b:2")),
        (f"{LIST} TRAINING_ROLE=PSERVER POD_IP=b PADDLE_PORT=2", ("server 1", 3, "a:1,b:2")),
        (f"{LIST} TRAINING_ROLE=PSERVER PADDLE_PSERVER_ID=1", ("server 1", 3, "a:1,b:2")),
        (
            "PADDLE_PSERVERS_IP_PORT_LIST=a:1,localhost:2 PADDLE_TRAINERS_NUM=1 TRAINING_ROLE=PSERVER "
            "POD_IP=127.0.0.1 PADDLE_PORT=2",
            ("server 1", 1, "a:1,localhost:2"),
        ),
        # Fluid 1.5, then 1.6.0.
        ("PADDLE_PSERVERS=a,b", ("trainer 0", 1, "a:6174,b:6174")),
        ("PADDLE_PSERVERS=a,localhost TRAINING_ROLE=pserver", ("server 1", 1, "a:6174,localhost:6174")),
        ("PADDLE_PSERVERS=a,b PADDLE_PORT=1,2 TRAINING_ROLE=PSERVER POD_IP=b", ("server 1", 1, "a:1,b:2")),
        # Kubernetes.
        (f"{LIST} TRAINING_ROLE=TRAINER JOB_COMPLETION_INDEX=1", ("trainer 1", 3, "a:1,b:2")),
        (f"{LIST} TRAINING_ROLE=PSERVER JOB_COMPLETION_INDEX=1", ("server 1", 3, "a:1,b:2")),
        (f"{SLURM} SLURM_PROCID=2 SLURMD_NODENAME=n10", ("server 2", 4, "n09:6174,n09:6175,n10:6176")),
        (f"{SLURM} SLURM_PROCID=6 SLURMD_NODENAME=r1x4 PADDLE_PORT=70", ("trainer 3", 4, "n09:70,n09:71,n10:72")),
        (f"{MPI}=2 PADDLE_PSERVERS_IP_PORT_LIST=a:1", ("trainer 1", 2, "a:1")),
        (f"{MPI}=0 OMPI_COMM_WORLD_LOCAL_SIZE=3 OARLOCK_SERVER_COUNT=1", ("server 0", 2, "127.0.0.1:6174")),
        ("PMI_RANK=1 PMI_SIZE=2 PADDLE_PSERVERS_IP_PORT_LIST=a:1", ("trainer 0", 1, "a:1")),
        # `oarlock launch` inside a scheduler's task.
        (f"{SLURM} SLURM_PROCID=0 {LIST} TRAINING_ROLE=TRAINER PADDLE_TRAINER_ID=0", ("trainer 0", 3, "a:1,b:2")),
    ],
)
def test_reads_the_environment(role_in, variables, expected):
    assert summary(role_in(variables)) == expected


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ("TRAINING_ROLE=TRAINER", "PADDLE_PSERVERS_IP_PORT_LIST is not set"),
        ("PADDLE_TRAINERS_NUM=2", "PADDLE_PSERVERS_IP_PORT_LIST is not set"),
        (LIST, "TRAINING_ROLE must be TRAINER or PSERVER"),
        (f"{LIST} TRAINING_ROLE=TRAINER", "PADDLE_TRAINER_ID is not set"),
        (f"{LIST} TRAINING_ROLE=TRAINER PADDLE_TRAINER_ID=x", "PADDLE_TRAINER_ID must be a whole number, not 'x'"),
        (f"{LIST} TRAINING_ROLE=TRAINER PADDLE_TRAINER_ID=3", "no trainer 3: the job has 3"),
        (f"{LIST} TRAINING_ROLE=PSERVER POD_IP=a PADDLE_PORT=9", "a:9, which matches 0 of the job's servers"),
        ("PADDLE_PSERVERS=a,a", "same endpoint"),
        ("PADDLE_PSERVERS=a PADDLE_PORT=99999", "'a:99999' is not host:port"),
        ("PADDLE_PSERVERS=a,b,c PADDLE_PORT=1,2", "2 ports for the 3 hosts"),
        (f"{MPI}=1", "no rank is a server"),
        (f"{MPI}=1 OARLOCK_SERVER_COUNT=3", "3 ranks cannot hold 3 servers"),
        (f"{MPI}=1 OARLOCK_SERVER_COUNT=1", "MPI does not say on which hosts"),
        (f"{SLURM} SLURM_PROCID=1 SLURMD_NODENAME=n10", "--distribution=block"),
        (f"{SLURM} SLURM_PROCID=1 SLURM_STEP_NODELIST=n1", "do not describe"),
        (f"{SLURM} SLURM_PROCID=1 SLURM_STEP_NODELIST=n[1-99999999999999999999]", "more than 100000 hosts"),
    ],
)
def test_a_broken_environment_is_explained(role_in, variables, message):
    with pytest.raises(Error, match=message):
        role_in(variables)


def test_user_defined_roles():
    assert summary(UserDefinedRoleMaker(1, Role.SERVER, 3, ["a:1", "b:2"])) == ("server 1", 3, "a:1,b:2")
    assert summary(UserDefinedRoleMaker(2, 1, 3, ["a:1"])) == ("trainer 2", 3, "a:1")
    with pytest.raises(Error, match="no server 1"):
        UserDefinedRoleMaker(1, Role.SERVER, 3, ["a:1"])
    with pytest.raises(TypeError, match="list of"):
        UserDefinedRoleMaker(0, Role.WORKER, 1, "a:1,b:2")
    with pytest.raises(TypeError, match="current_id must be an int"):
        UserDefinedRoleMaker("0", Role.WORKER, 1, ["a:1"])
    with pytest.raises(Error, match="only after fleet.init"):
        UserDefinedRoleMaker(0, Role.WORKER, 1, ["a:1"]).barrier_worker()


def test_collective_mode_is_refused():
    with pytest.raises(Error, match="no collective mode"):
        PaddleCloudRoleMaker(is_collective=True)
