"""The network and the data of the scripts in this folder, which are written as PaddlePaddle's users write theirs.

A row is a label, two numbers and three words. The first word decides the label, so every way of training learns it.
"""

import math
import os
import random

import numpy as np
import paddle
import paddle.fluid as fluid
from generator import SLOTS, TABLE_ROWS, features

BATCH = 50


def files():
    return [os.path.join("data", name) for name in sorted(os.listdir("data"))]


def rows(names):
    def reader():
        for name in names:
            with open(name) as file:
                yield from map(features, file)

    return reader


def inputs():
    dense = fluid.layers.data(name="dense_input", shape=[-1, 2], dtype="float32", append_batch_size=False)
    slots = [fluid.layers.data(name=f"C{i}", shape=[1], lod_level=1, dtype="int64") for i in range(SLOTS)]
    return [dense, *slots, fluid.layers.data(name="label", shape=[1], dtype="int64")]


def network(words, pool=False):
    """Returns the prediction, the loss, the running AUC and the batch's accuracy."""
    dense, *slots, label = words

    def embed(slot):
        table = fluid.ParamAttr(name="SparseFeatFactors", initializer=fluid.initializer.Uniform(-0.1, 0.1))
        vectors = fluid.layers.embedding(
            input=slot, size=[TABLE_ROWS, 4], is_sparse=True, is_distributed=False, param_attr=table, dtype="float32"
        )
        return fluid.layers.sequence_pool(input=vectors, pool_type="sum") if pool else vectors

    x = fluid.layers.concat(input=[embed(slot) for slot in slots] + [dense], axis=1)
    for size, act in ((16, "relu"), (2, "softmax")):
        weights = fluid.param_attr.ParamAttr(initializer=fluid.initializer.Normal(scale=1 / math.sqrt(x.shape[1])))
        x = fluid.layers.fc(input=x, size=size, act=act, param_attr=weights)
    loss = fluid.layers.reduce_sum(fluid.layers.cross_entropy(input=x, label=label))
    accuracy = fluid.layers.accuracy(input=x, label=label)
    auc = fluid.layers.auc(input=x, label=label, num_thresholds=2**12, slide_steps=20)[0]
    return x, loss, auc, accuracy


def seed():
    random.seed(1)
    fluid.default_startup_program().random_seed = fluid.default_main_program().random_seed = 1


def dataset(words, names, threads=1):
    made = fluid.DatasetFactory().create_dataset()
    made.set_use_var(words)
    made.set_pipe_command("python generator.py")
    made.set_batch_size(BATCH)
    made.set_thread(threads)
    made.set_filelist(names)
    return made


def reset_auc(scope, first=0):
    for number in range(first, first + 4):
        state = scope.var(f"_generated_var_{number}").get_tensor()
        state.set(np.zeros(state._get_dims()).astype("int64"), fluid.CPUPlace())


def test_accuracy(executor, program, words, accuracy):
    feeder = fluid.DataFeeder(feed_list=words, place=fluid.CPUPlace())
    batches = paddle.batch(rows(["test"]), batch_size=BATCH)
    return np.mean([executor.run(program, feed=feeder.feed(batch), fetch_list=[accuracy]) for batch in batches()])
