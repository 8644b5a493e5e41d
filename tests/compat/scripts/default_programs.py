"""Builds its executor and dataset before fleet.init, runs the default programs, and never says that it is done."""

import ctr
import numpy as np
import paddle.fluid as fluid
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet


class Handler(fluid.executor.FetchHandler):
    def handler(self, fetch_target_vars):
        print("handled", fetch_target_vars[0])


ctr.seed()
words = ctr.inputs()
click, loss, auc, _ = ctr.network(words, pool=True)
executor = fluid.Executor(fluid.CPUPlace())
dataset = ctr.dataset(words, [])
dataset.set_hdfs_config("hdfs://unused", "user,password")

fleet.init(role_maker.PaddleCloudRoleMaker())
config = fluid.DistributeTranspilerConfig()
config.sync_mode = False
fleet.distributed_optimizer(fluid.optimizer.SGD(learning_rate=0.01), config).minimize(loss)

if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
else:
    fleet.init_worker()
    executor.run(fluid.default_startup_program())
    dataset.set_filelist(fleet.split_files(ctr.files()))
    for _ in range(3):
        handler = Handler([auc.name], 0, True)  # The signature of Fluid 1.6.1.
        executor.train_from_dataset(fluid.framework.default_main_program(), dataset, fetch_handler=handler)

    if fleet.is_first_worker():
        names = [word.name for word in words[:-1]]
        fleet.save_inference_model(executor, "exported", names, [click])
        with fluid.scope_guard(fluid.core.Scope()):
            program, feeds, targets = fluid.io.load_inference_model(dirname="exported", executor=executor)
            columns = dict(zip(names + ["label"], map(np.array, zip(*ctr.rows(["test"])()))))
            feed = {"dense_input": columns["dense_input"].astype("float32")}
            for name in names[1:]:
                feed[name] = fluid.LoDTensor()
                feed[name].set(columns[name], fluid.CPUPlace())
                feed[name].set_lod([list(range(len(columns[name]) + 1))])
            assert sorted(feeds) == sorted(feed)
            predicted = executor.run(program, feed=feed, fetch_list=targets)[0].argmax(axis=1)
        print("accuracy", np.mean(predicted == columns["label"][:, 0]))
