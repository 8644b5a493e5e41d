"""One of StrategyFactory's modes and one gradient clip, fed by a PyReader: `strategies.py MODE CLIP`."""

import sys

import ctr
import paddle
import paddle.fluid as fluid
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler.distributed_strategy import StrategyFactory

mode, clip = sys.argv[1:]
strategy = {
    "sync": StrategyFactory.create_sync_strategy,
    "half_async": StrategyFactory.create_half_async_strategy,
    "async": StrategyFactory.create_async_strategy,
    "geo": lambda: StrategyFactory.create_geo_strategy(5),
}[mode]()
strategy.set_debug_opt({"dump_param": [], "dump_fields": [], "dump_fields_path": ""})

fleet.init(role_maker.PaddleCloudRoleMaker())
ctr.seed()
words = ctr.inputs()
reader = fluid.io.PyReader(feed_list=words, capacity=8, iterable=False, use_double_buffer=False)
loss = ctr.network(words, pool=True)[1]
clips = {
    "value": fluid.clip.GradientClipByValue(5.0),
    "norm": fluid.clip.GradientClipByNorm(10.0),
    "global_norm": fluid.clip.GradientClipByGlobalNorm(20.0),
}
if clip in clips:
    fluid.clip.set_gradient_clip(clip=clips[clip])
fleet.distributed_optimizer(fluid.optimizer.SGD(learning_rate=0.01), strategy).minimize(loss)

if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
    sys.exit()

assert "lookup_table" in str(fleet.main_program)
assert "SparseFeatFactors" in fleet.main_program.to_string(True)
copy = fluid.Program.parse_from_string(fleet.main_program.desc.serialize_to_string())
assert copy.global_block().var("fc_0.w_0").shape == (14, 16)

executor = fluid.Executor(fluid.CPUPlace())
executor.run(fleet.startup_program)
fleet.init_worker()
compiled = fluid.compiler.CompiledProgram(fleet.main_program).with_data_parallel(
    loss_name=loss.name, build_strategy=strategy.get_build_strategy(), exec_strategy=strategy.get_execute_strategy()
)
reader.decorate_sample_list_generator(paddle.batch(ctr.rows(fleet.split_files(ctr.files())), batch_size=ctr.BATCH))
for _ in range(6):
    reader.start()
    try:
        while True:
            executor.run(program=compiled, fetch_list=[loss.name])
    except fluid.core.EOFException:
        reader.reset()
if fleet.is_first_worker():
    fleet.save_persistables(executor, "model")
fleet.stop_worker()
