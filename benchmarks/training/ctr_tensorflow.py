"""The DNN workloads in TensorFlow at its best: batches ready in memory, one traced step, its fused update kernels."""

from typing import Any

import tensorflow as tf
from workloads import DENSE, SLOTS, auc, batches, from_command_line, report, time_passes

workload, folder = from_command_line()
model = workload.model
tf.config.threading.set_intra_op_parallelism_threads(workload.threads)
tf.config.threading.set_inter_op_parallelism_threads(workload.threads)
tf.random.set_seed(1)

table = tf.Variable(tf.random.uniform([model.rows, model.width], -0.01, 0.01))
sizes = (SLOTS * model.width + DENSE,) + model.hidden + (2,)
layers = [
    (tf.Variable(tf.random.uniform([m, n], -1, 1) * (6 / (m + n)) ** 0.5), tf.Variable(tf.zeros([n])))
    for m, n in zip(sizes, sizes[1:])
]
weights = [w for layer in layers for w in layer]
first, second = ({w.ref(): tf.Variable(tf.zeros_like(w)) for w in [table] + weights} for _ in range(2))
step = tf.Variable(0.0)


def logits(vectors: tf.Tensor, dense: tf.Tensor) -> tf.Tensor:
    x = tf.concat([tf.reshape(vectors, [workload.batch, -1]), dense], 1)
    for w, b in layers[:-1]:
        x = tf.nn.relu(tf.nn.bias_add(x @ w, b))
    return tf.nn.bias_add(x @ layers[-1][0], layers[-1][1])


def update(w: tf.Variable, gradient: tf.Tensor, t: tf.Tensor, rows: Any = None) -> Any:
    m, v = first[w.ref()], second[w.ref()]
    if model.optimizer == "adagrad":
        common = {"var": w.handle, "accum": v.handle, "lr": model.rate, "epsilon": 1e-6, "grad": gradient}
        if rows is None:
            return tf.raw_ops.ResourceApplyAdagradV2(**common)
        return tf.raw_ops.ResourceSparseApplyAdagradV2(indices=rows, **common)
    if rows is not None and model.optimizer == "lazy_adam":
        new_m, new_v = 0.9 * tf.gather(m, rows) + 0.1 * gradient, 0.999 * tf.gather(v, rows) + 0.001 * gradient**2
        m.scatter_update(tf.IndexedSlices(new_m, rows))
        v.scatter_update(tf.IndexedSlices(new_v, rows))
        rate = model.rate * tf.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        return w.scatter_sub(tf.IndexedSlices(rate * new_m / (tf.sqrt(new_v) + 1e-8), rows))
    if rows is not None:
        gradient = tf.scatter_nd(rows[:, None], gradient, w.shape)
    return tf.raw_ops.ResourceApplyAdam(
        var=w.handle,
        m=m.handle,
        v=v.handle,
        beta1_power=0.9**t,
        beta2_power=0.999**t,
        lr=model.rate,
        beta1=0.9,
        beta2=0.999,
        epsilon=1e-8,
        grad=gradient,
    )


@tf.function
def train_step(dense: tf.Tensor, ids: tf.Tensor, label: tf.Tensor) -> None:
    rows, position = tf.unique(tf.reshape(ids, [-1]))
    vectors = tf.gather(table, tf.reshape(ids, [-1]))
    with tf.GradientTape() as tape:
        tape.watch(vectors)
        loss = tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(label[:, 0], logits(vectors, dense)))
    of_vectors, *of_weights = tape.gradient(loss, [vectors] + weights)
    t = step.assign_add(1)
    update(table, tf.math.unsorted_segment_sum(of_vectors, position, tf.size(rows)), t, rows)
    for w, gradient in zip(weights, of_weights):
        update(w, gradient, t)


def one_pass() -> None:
    for batch in train:
        train_step(*batch)


train = [tuple(map(tf.constant, batch)) for batch in batches(folder, "train", workload.batch)]
test = batches(folder, "test", workload.batch)
one_pass()
scores = [tf.nn.softmax(logits(tf.gather(table, ids), dense))[:, 1].numpy() for dense, ids, _ in test]
report(time_passes(one_pass, len(train) * workload.batch), auc(scores, [batch[2] for batch in test]))
