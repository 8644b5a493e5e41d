"""Prints a bias after one step in which each replica of trainer N has the gradient N + 1: `averaging.py MODE`."""

import os
import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler.distributed_strategy import StrategyFactory

fleet.init(role_maker.PaddleCloudRoleMaker())
x = fluid.layers.data(name="x", shape=[1], dtype="float32")
loss = fluid.layers.reduce_sum(fluid.layers.fc(x, 1))
strategy = getattr(StrategyFactory, f"create_{sys.argv[1]}_strategy")()
fleet.distributed_optimizer(fluid.optimizer.SGD(1.0), strategy).minimize(loss)
if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
    sys.exit()

executor = fluid.Executor(fluid.CPUPlace())
fleet.init_worker()
executor.run(fleet.startup_program)
replicas = int(os.environ["CPU_NUM"])
compiled = fluid.CompiledProgram(fleet.main_program).with_data_parallel(loss_name=loss.name)
executor.run(compiled, {"x": np.ones((replicas * (fleet.worker_index() + 1), 1), "float32")})
fleet.barrier_worker()
if fleet.is_first_worker():
    fleet.save_persistables(executor, "model")
    print("bias", np.fromfile("model/fc_0.b_0", "float32")[-1])
fleet.stop_worker()
