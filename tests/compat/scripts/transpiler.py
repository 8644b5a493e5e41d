"""A factorization machine on the DistributeTranspiler that came before fleet."""

import os
import sys

import ctr
import paddle
import paddle.fluid as fluid

ctr.seed()
dense = fluid.data(name="dense", shape=[None, 2], dtype="float32")
slots = [fluid.data(name=f"C{i}", shape=[-1, 1], dtype="int64", lod_level=0) for i in range(ctr.SLOTS)]
label = fluid.data(name="label", shape=[None, 1], dtype="int64")
table = fluid.ParamAttr(name="factors", initializer=fluid.initializer.Normal(scale=0.1))
kept = [fluid.embedding(input=slot, size=[ctr.TABLE_ROWS, 4], is_sparse=True, param_attr=table) for slot in slots]
assert tuple(kept[0].shape) == (-1, 1, 4)
x = fluid.layers.concat([fluid.layers.squeeze(input=vectors, axes=[1]) for vectors in kept] + [dense], axis=1)
ones = fluid.ParamAttr(name="mix", initializer=fluid.initializer.Constant(value=0.1))
mix = fluid.layers.create_parameter(shape=[x.shape[1], 3], dtype="float32", attr=ones)
crossed = fluid.layers.square(fluid.layers.matmul(x, mix))
click = fluid.layers.fc(input=fluid.layers.concat([x, crossed], axis=1), size=2, act="softmax", name="out")
loss = fluid.layers.mean(x=fluid.layers.cross_entropy(input=click, label=label))
accuracy = fluid.layers.accuracy(input=click, label=label)
words = [dense, *slots, label]
executor = fluid.Executor(fluid.CPUPlace())

if sys.argv[1:] == ["infer"]:
    fluid.io.load_persistables(executor, "model", fluid.default_main_program())
    print("accuracy", ctr.test_accuracy(executor, fluid.default_main_program(), words, accuracy))
    sys.exit()

fluid.optimizer.Adam(learning_rate=0.02).minimize(loss)
rank, trainers = int(os.environ["PADDLE_TRAINER_ID"]), int(os.environ["PADDLE_TRAINERS_NUM"])
transpiler = fluid.DistributeTranspiler()
transpiler.transpile(rank, pservers=os.environ["PADDLE_PSERVERS_IP_PORT_LIST"], trainers=trainers)
if os.environ["TRAINING_ROLE"] == "PSERVER":
    endpoint = os.environ["POD_IP"] + ":" + os.environ["PADDLE_PORT"]
    program = transpiler.get_pserver_program(endpoint)
    executor.run(transpiler.get_startup_program(endpoint, pserver_program=program))
    executor.run(program)
else:
    program = transpiler.get_trainer_program()
    executor.run(fluid.default_startup_program())
    feeder = fluid.DataFeeder(words, fluid.CPUPlace())
    for _ in range(2):
        for batch in paddle.batch(ctr.rows(ctr.files()[rank::trainers]), batch_size=ctr.BATCH)():
            assert executor.run(program, feed=feeder.feed(batch), fetch_list=[loss])[0].shape == (1,)
    if rank == 0:
        fluid.io.save_persistables(executor=executor, dirname="model", main_program=fluid.default_main_program())
