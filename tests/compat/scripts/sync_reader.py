"""Sync training from a py_reader on CPU_NUM replicas. It saves after each epoch, in two ways, and trains on."""

import os
import shutil
import sys

import ctr
import numpy as np
import paddle
import paddle.fluid as fluid
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet

fluid.require_version("1.6.1")
ctr.seed()
words = ctr.inputs()
reader = fluid.layers.create_py_reader_by_data(capacity=8, feed_list=words, name="py_reader", use_double_buffer=False)
_, loss, auc, _ = ctr.network(fluid.layers.read_file(reader))
fleet.init(role_maker.PaddleCloudRoleMaker())
config = fluid.DistributeTranspilerConfig()
config.sync_mode = True
fleet.distributed_optimizer(fluid.optimizer.Adam(learning_rate=0.02), config).minimize(loss)

if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
    sys.exit()

executor = fluid.Executor(fluid.CPUPlace())
fleet.init_worker()
executor.run(fleet.startup_program)
shuffled = paddle.reader.shuffle(ctr.rows(fleet.split_files(ctr.files())), buf_size=100)
reader.decorate_paddle_reader(fluid.io.batch(shuffled, batch_size=ctr.BATCH))

replicas = int(os.environ["CPU_NUM"])
execution = fluid.ExecutionStrategy()
execution.num_threads = replicas
build = fluid.BuildStrategy()
build.async_mode = False
build.memory_optimize = False
build.reduce_strategy = fluid.BuildStrategy.ReduceStrategy.Reduce
compiled = fluid.compiler.CompiledProgram(fleet.main_program).with_data_parallel(
    loss_name=loss.name, build_strategy=build, exec_strategy=execution
)

for epoch in range(3):
    reader.start()
    steps = 0
    try:
        while True:
            losses, aucs = executor.run(program=compiled, fetch_list=[loss.name, auc])
            assert losses.shape == aucs.shape == (replicas,)
            steps += 1
    except fluid.core.EOFException:
        reader.reset()
    print("epoch", epoch, "had", steps, "steps")
    if fleet.is_first_worker():
        fleet.save_persistables(executor=executor, dirname="local")
        shutil.copytree("local", f"output/epoch_{epoch}")  # As an upload would.
        shutil.rmtree("local")

counted = [np.array(fluid.global_scope().var(f"_generated_var_{i}").get_tensor()) for i in range(4)]
assert all(state.dtype == np.int64 and state.any() for state in counted)
assert [state.size for state in counted] == [21 * 4097 + 1] * 2 + [4097] * 2
if fleet.is_first_worker():
    fluid.save(fleet.main_program, "pickled/checkpoint")
fleet.stop_worker()

if fleet.is_first_worker():
    program = fluid.Program()
    with fluid.scope_guard(fluid.Scope()), fluid.program_guard(program, fluid.Program()), fluid.unique_name.guard():
        words = ctr.inputs()
        accuracy = ctr.network(words)[3]
        fluid.load(program, "pickled/checkpoint", executor)
        print("accuracy", ctr.test_accuracy(executor, program, words, accuracy))
