"""Roles made by hand, a ParallelExecutor, writes and reads of the scope, and a save that names no program."""

import os

import ctr
import numpy as np
import paddle
import paddle.fluid as fluid
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet

endpoints = os.environ["PADDLE_PSERVERS_IP_PORT_LIST"].split(",")
if os.environ["TRAINING_ROLE"] == "PSERVER":
    role, index = role_maker.Role.SERVER, endpoints.index(os.environ["POD_IP"] + ":" + os.environ["PADDLE_PORT"])
else:
    role, index = role_maker.Role.WORKER, int(os.environ["PADDLE_TRAINER_ID"])
trainers = int(os.environ["PADDLE_TRAINERS_NUM"])
fleet.init(
    role_maker.UserDefinedRoleMaker(current_id=index, role=role, worker_num=trainers, server_endpoints=endpoints)
)

ctr.seed()
words = ctr.inputs()
loss = ctr.network(words, pool=True)[1]
fleet.distributed_optimizer(fluid.optimizer.SGD(learning_rate=0.02), fluid.DistributeTranspilerConfig()).minimize(loss)

if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
else:
    executor = fluid.Executor(fluid.CPUPlace())
    fleet.init_worker()
    executor.run(fleet.startup_program)
    table = fluid.global_scope().find_var("SparseFeatFactors").get_tensor()
    pretrained = np.random.RandomState(0).uniform(-0.1, 0.1, (ctr.TABLE_ROWS, 4)).astype("float32")
    table.set(pretrained, fluid.CPUPlace())

    build = fluid.BuildStrategy()
    build.reduce_strategy = fluid.BuildStrategy.ReduceStrategy.AllReduce
    parallel = fluid.ParallelExecutor(
        use_cuda=False,
        loss_name=loss.name,
        main_program=fleet.main_program,
        build_strategy=build,
        exec_strategy=fluid.ExecutionStrategy(),
        scope=fluid.global_scope(),
    )
    feeder = fluid.DataFeeder(feed_list=words, place=fluid.CPUPlace())
    mine = ctr.files()[fleet.worker_index() :: fleet.worker_num()]
    for _ in range(3):
        for batch in paddle.batch(ctr.rows(mine), batch_size=ctr.BATCH)():
            parallel.run(fetch_list=[loss.name], feed=feeder.feed(batch))

    # The rows that the data names were trained; the others are still what the script wrote.
    used = {slot[0] for row in ctr.rows(ctr.files())() for slot in row[1:-1]}
    trained = np.array(fluid.global_scope().find_var("SparseFeatFactors").get_tensor())
    print("table is", "right" if set(np.flatnonzero((trained != pretrained).any(axis=1))) == used else "wrong")
    if fleet.is_first_worker():
        fluid.io.save_persistables(executor, "model")
    fleet.stop_worker()
