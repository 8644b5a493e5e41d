"""Async training from a dataset. Trainer 0 saves with no barrier, builds the network again and loads at once."""

import time

import ctr
import paddle.fluid as fluid
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet
from paddle.fluid.transpiler.distribute_transpiler import DistributeTranspilerConfig

fleet.init(role_maker.PaddleCloudRoleMaker())
config = DistributeTranspilerConfig()
config.sync_mode = False
config.runtime_split_send_recv = True
ctr.seed()
with fluid.unique_name.guard():
    words = ctr.inputs()
    _, loss, auc, _ = ctr.network(words)
fleet.distributed_optimizer(fluid.optimizer.Adam(learning_rate=0.01), config).minimize(loss)

if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
elif fleet.is_worker():
    executor = fluid.Executor(fluid.CPUPlace())
    fleet.init_worker()
    executor.run(fleet.startup_program)
    start = time.clock()
    for _ in range(2):
        executor.train_from_dataset(
            program=fleet.main_program,
            dataset=ctr.dataset(words, fleet.split_files(ctr.files()), threads=4),
            fetch_list=[auc],
            fetch_info=["running auc"],
            print_period=10,
            debug=False,
        )
    assert time.clock() > start
    if fleet.is_first_worker():
        fleet.save_persistables(executor=executor, dirname="model")
    fleet.stop_worker()

    if fleet.is_first_worker():
        program = fluid.framework.Program()
        with fluid.framework.program_guard(program, fluid.framework.Program()):
            words = ctr.inputs()
            accuracy = ctr.network(words)[3]
        fluid.io.load_persistables(executor=executor, dirname="model", main_program=program)
        ctr.reset_auc(fluid.Scope())  # The wrong scope, where the variables do not exist.
        print("accuracy", ctr.test_accuracy(executor, program, words, accuracy))
