"""A job that cannot go on says why and ends; a stranger is turned away and changes nothing."""

import signal
import socket

import pytest

from distributed.small_job import alone, assert_same, batch, joined, source

ENDLESS = source("""
    executor = distribute(network()[1], mode=sys.argv[1])
    train(executor, range(2))
    print("training")
    while True:
        train(executor, range(100))
""")

PAUSED = source("""
    executor = distribute(network()[1])
    train(executor, range(2))
    print("paused")
    input()
    train(executor, range(2, 4))
    dump()
""")

# With the right token, so that the server reads them. Each gets a refusal for an answer.
MALFORMED = r"""
    import grpc, sys
    talk = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]).stream_stream("/oarlock.Server/Talk")
    messages = [b"", b"\xff" * 4, b"\x03\0\0\0\xff\xff\xff", bytes(4)]
    replies = list(talk(iter(messages), metadata=[("oarlock-token-bin", b"ours")], timeout=200))
    assert len(replies) == 4 and b"malformed" in replies[2] and b"does not know" in replies[3], replies
"""

# Heartbeats come every 0.4 s, and a process does not count the time for which it stood still itself.
QUICK = {"OARLOCK_PEER_TIMEOUT": 8}


def assert_all_fail(processes, message):
    for process in processes:
        assert process.wait() == 1, process.output
        assert message in process.output, process.output


@pytest.mark.parametrize(
    "modes", [("sync", "half_async"), pytest.param(("async", "geo"), marks=pytest.mark.full)], ids="-".join
)
def test_killed_and_frozen_peers_are_named_and_everybody_exits(cluster, modes):
    """The jobs run side by side, since all they do is wait."""
    cases = [
        (modes[0], "server", signal.SIGKILL),
        (modes[0], "trainer", signal.SIGSTOP),
        (modes[1], "server", signal.SIGSTOP),
        (modes[1], "trainer", signal.SIGKILL),
    ]
    endings = []
    for mode, role, fault in cases:
        job = cluster(ENDLESS, mode, native=True, env=QUICK)
        for trainer in job.trainers:
            trainer.wait_for("training")
        victim = (job.servers if role == "server" else job.trainers)[1]
        victim.send_signal(fault)
        name = f"server 1 ({job.endpoints[1]})" if role == "server" else "trainer 1"
        endings.append(([each for each in job.servers + job.trainers if each is not victim], name))
    for others, name in endings:
        assert_all_fail(others, f"{name} is dead or frozen")


@pytest.mark.full
def test_a_slow_trainer_is_not_taken_for_dead(cluster):
    script = source("""
        import time
        executor = distribute(network()[1])
        time.sleep(12 * fleet.worker_index())
        train(executor, range(2))
    """)
    cluster(script, native=True, env=QUICK).wait()


def test_waiting_for_a_living_trainer_has_a_deadline_too(cluster):
    script = source("""
        executor = distribute(network()[1])
        print("started")
        input()
        train(executor, range(1))
    """)
    job = cluster(script, native=True, start=False)
    for rank in range(2):
        job.start_server(rank)
    job.start_trainer(0).wait_for("started")
    job.start_trainer(1, env={"OARLOCK_WAIT_TIMEOUT": 4}).write_line()
    assert_all_fail([job.trainers[1], *job.servers], "waited 4 s (OARLOCK_WAIT_TIMEOUT) for")


def test_peers_that_never_come_are_named(cluster):
    lone_server = cluster(PAUSED, native=True, env={"OARLOCK_START_TIMEOUT": 0.5}, start=False).start_server(0)
    lone_trainer = cluster(PAUSED, servers=1, env={"OARLOCK_START_TIMEOUT": 0.5}, start=False).start_trainer(0)
    assert_all_fail([lone_server], "trainer 0 did not come within 0.5 s")
    assert_all_fail([lone_trainer], "could not be reached in 0.5 s")


def test_a_trainer_that_exits_with_an_error_fails_the_job_at_once(cluster):
    script = source("""
        executor = distribute(network()[1])
        train(executor, range(2))
        if fleet.worker_index() == 1:
            sys.exit(3)
        train(executor, range(2))
    """)
    job = cluster(script, native=True, env={"OARLOCK_PEER_TIMEOUT": 1000})
    assert job.trainers[1].wait() == 3
    assert_all_fail([job.trainers[0], *job.servers], "trainer 1 exited with status 3")


def test_a_server_that_restarts_empty_is_noticed(cluster):
    job = cluster(PAUSED, trainers=1, native=True, env={"OARLOCK_PEER_TIMEOUT": 1000})
    job.trainers[0].wait_for("paused")
    job.servers[1].kill()
    job.start_server(1).wait_for("listening")
    job.trainers[0].write_line()
    assert_all_fail([job.trainers[0], job.servers[0]], "the server has been restarted")


def test_strangers_are_refused_and_training_goes_on_unchanged(cluster, processes, tmp_path):
    job = cluster(PAUSED, native=True, env={"OARLOCK_JOB_TOKEN": "ours"})
    trainers = list(job.trainers)
    for trainer in trainers:
        trainer.wait_for("paused")
    strangers = {
        "the job token is wrong": {"OARLOCK_JOB_TOKEN": "theirs"},
        "it belongs to another job": {"OARLOCK_JOB_ID": "another"},
        "another process is trainer 1 already": {},
        "its job has 2 trainers": {"PADDLE_TRAINERS_NUM": 3},
        "the same list of servers": {"PADDLE_PSERVERS_IP_PORT_LIST": ",".join(reversed(job.endpoints))},
    }
    for message, env in strangers.items():
        assert_all_fail([job.start_trainer(1, env=env)], message)
    host, port = job.endpoints[0].split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n" + bytes(range(256)))
    processes.run(["python", processes.script(MALFORMED), job.endpoints[0]])
    second = processes.start(["trainer", "--role=pserver", f"--endpoint={job.endpoints[0]}", "--trainers=2"])
    assert_all_fail([second], f"cannot listen on {job.endpoints[0]}: the port is taken")

    job.trainers = trainers
    for trainer in trainers:
        trainer.write_line()
    job.wait()
    expected = alone([joined([batch(0, step), batch(1, step)]) for step in range(4)], scale=0.5)
    assert_same(tmp_path / "state.npz", expected, 1e-4)


def test_trainers_whose_programs_differ_are_told(cluster):
    script = source("""
        betas = [0.9, 0.8]
        executor = distribute(network()[1], fluid.optimizer.Adam(0.01, betas[int(os.environ["PADDLE_TRAINER_ID"])]))
        train(executor, range(1))
    """)
    job = cluster(script, native=True)
    assert_all_fail([job.trainers[1]], "trainer 1's variables, optimizer or mode differ")
    assert_all_fail([job.trainers[0], *job.servers], "trainer 1 exited with status 1")


def test_bad_batches_raise_before_they_reach_the_servers(cluster, tmp_path):
    script = source("""
        import pytest
        executor = distribute(network()[1])
        with pytest.raises(fluid.core.EnforceNotMet, match="the id 1000 is outside table, which has 1000 rows"):
            executor.run(fleet.main_program, {**batch(0, 0), "a": np.full((BATCH, 1), ROWS)})
        with pytest.raises(fluid.core.EnforceNotMet, match="NaN or infinity"):
            executor.run(fleet.main_program, {**batch(0, 0), "x": np.full((BATCH, 4), np.nan, "float32")})
        if os.fork() == 0:
            with pytest.raises(fluid.core.EnforceNotMet, match="forked"):
                fleet.barrier_worker()
            sys.exit(0)
        assert os.wait()[1] == 0
        train(executor, range(2))
        dump()
    """)
    cluster(script, trainers=1, native=True).wait()
    assert_same(tmp_path / "state.npz", alone([batch(0, 0), batch(0, 1)]), 1e-4)


def test_ctrl_c_ends_a_wait_for_other_trainers(cluster, processes):
    script = source("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        executor = distribute(network()[1])
        print("stepping")
        train(executor, range(1))
    """)
    job = cluster(script, native=True, start=False)
    for rank in range(2):
        job.start_server(rank)
    trainer = job.start_trainer(0)
    trainer.wait_for("stepping")
    # Once rows were pulled, the trainer is inside the step. Before, the signal might meet an import, which can lose it.
    status = ["oarlock", "status", "--prometheus", job.endpoints[0]]
    while "pulled_rows_total 0\n" in processes.run(status).output:
        assert trainer.status is None
    trainer.send_signal(signal.SIGINT)
    assert trainer.wait() != 0
    assert "KeyboardInterrupt" in trainer.output


def test_after_sigterm_a_server_serves_until_its_trainers_have_gone(cluster):
    job = cluster(PAUSED, servers=1, trainers=1, native=True)
    job.trainers[0].wait_for("paused")
    job.servers[0].send_signal(signal.SIGTERM)
    job.servers[0].wait_for("got SIGTERM")
    job.trainers[0].write_line()
    job.wait()

    idle = job.start_server(0)
    idle.wait_for("listening")
    idle.send_signal(signal.SIGTERM)
    assert_all_fail([idle], "stopped by SIGTERM")


def test_a_model_over_the_memory_limit_is_refused(cluster):
    script = source("""
        ids = fluid.data("ids", [-1, 1], "int64")
        distribute(fluid.layers.mean(fluid.layers.embedding(ids, [2**36, 16], is_sparse=True)))
    """)
    job = cluster(script, servers=1, trainers=1, native=True, env={"OARLOCK_SERVER_MEMORY_MB": 100})
    assert_all_fail(job.trainers + job.servers, "but its memory limit is 100 MiB")


def test_a_startup_program_over_the_memory_limit_is_refused(cluster):
    script = source("""
        loss = network()[1]
        with fluid.program_guard(fluid.default_startup_program()):
            total = fluid.layers.reduce_sum(fluid.layers.fill_constant([2**20, 2], "float32", 1), dim=0)
            fluid.layers.assign(total, fluid.default_main_program().global_block().var("fc_1.b_0"))
        distribute(loss)
    """)
    job = cluster(script, servers=1, trainers=1, native=True, env={"OARLOCK_SERVER_MEMORY_MB": 4})
    assert_all_fail(job.trainers + job.servers, "the startup program needs 8 MiB to make fc_1.b_0")


@pytest.mark.parametrize("shapes", [[[2**40]], [[2**19]] * 3], ids=["one", "together"])
def test_an_optimizer_whose_temporaries_pass_the_memory_limit_is_refused(cluster, shapes):
    script = source(f"""
        class Wasteful(fluid.regularizer.L2Decay):
            def __call__(self, parameter, *others):
                zeros = [fluid.layers.fill_constant(shape, "float32", 0) for shape in {shapes}]
                return super().__call__(parameter, *others) + fluid.layers.reduce_sum(fluid.layers.sums(zeros))

        loss = network()[1]
        fluid.default_main_program().global_block().var("fc_1.b_0").regularizer = Wasteful(0.1)
        train(distribute(loss), range(2))
    """)
    job = cluster(script, servers=1, trainers=1, native=True, env={"OARLOCK_SERVER_MEMORY_MB": 4})
    assert_all_fail(job.trainers + job.servers, "temporary results do not fit beside the model in server 0's memory")


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        ([], {}, "give --role=pserver"),
        (["--role=pserver", "--trainers=1"], {}, "give an address"),
        (["--role=pserver", "--endpoint=127.0.0.1:{port}"], {}, "give the number of trainers"),
        (["--role=pserver", "--endpoint=127.0.0.1:99999", "--trainers=1"], {}, "no port from 1 to 65535"),
        (["--role=pserver", "--endpoint=127.0.0.1:{port}", "--trainers=-1"], {}, "1 to 4096 trainers"),
        (["--role=pserver", "--endpoint=127.0.0.1:{port}", "--trainers=1", "--servers=two"], {}, "'two'"),
        (["--role=pserver", "--endpoint=127.0.0.1:{port}", "--trainers=1", "--load=absent"], {}, "absent"),
        (["--role=pserver", "--endpoint=0.0.0.0:{port}", "--trainers=1"], {}, "OARLOCK_ALLOW_INSECURE=1"),
        (["--role=pserver", "--endpoint=127.0.0.1:{port}", "--trainers=1"], {"OARLOCK_PEER_TIMEOUT": "1m"}, "'1m'"),
    ],
)
def test_the_server_program_explains_bad_settings(arguments, env, message, processes):
    port = processes.port()
    unset = {"OARLOCK_JOB_TOKEN": None, "OARLOCK_ALLOW_INSECURE": None}
    command = ["trainer", *(each.format(port=port) for each in arguments)]
    assert_all_fail([processes.start(command, env={**unset, **env})], message)
