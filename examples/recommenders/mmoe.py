"""Multi-gate Mixture of Experts: several tasks share some small networks, and each learns its own mix of them."""

import numpy as np

import oarlock.fluid as fluid
from oarlock.fluid import layers

TASKS = ("click", "purchase")
FEATURES, EXPERTS, WIDTH = 12, 4, 16
random = np.random.default_rng(0)


def network():
    features = fluid.data("features", [-1, FEATURES], "float32")
    experts = layers.stack([layers.fc(features, WIDTH, act="relu") for _ in range(EXPERTS)], axis=1)
    losses, predictions = [], []
    for task in TASKS:
        gate = layers.fc(features, EXPERTS, act="softmax")
        mix = layers.reduce_sum(layers.elementwise_mul(experts, gate, axis=0), dim=1)
        chances = layers.fc(layers.fc(mix, 8, act="relu"), 2, act="softmax")
        losses.append(layers.mean(layers.cross_entropy(chances, fluid.data(task, [-1, 1], "int64"))))
        predictions.append(chances)
    return layers.sums(losses), predictions


def made_up_batch(rows):
    """The two tasks have one cause in common, and one each of their own."""
    x = random.normal(size=(rows, FEATURES)).astype("float32")
    common = x[:, :1] * x[:, 1:2]
    causes = common + np.abs(x[:, 2:3]) - 0.8, common - x[:, 3:4] * x[:, 4:5]
    return {"features": x, **{task: (cause > 0).astype("int64") for task, cause in zip(TASKS, causes)}}


fluid.default_startup_program().random_seed = 1
loss, predictions = network()
test_program = fluid.default_main_program().clone(for_test=True)
fluid.optimizer.Adam(0.01).minimize(loss)
executor = fluid.Executor(fluid.CPUPlace())
executor.run(fluid.default_startup_program())

test = made_up_batch(2000)
for step in range(601):
    if step % 200 == 0:
        aucs = {task: fluid.metrics.Auc(task) for task in TASKS}
        for task, chances in zip(TASKS, executor.run(test_program, test, predictions)):
            aucs[task].update(chances, test[task])
        print(f"step {step}: test AUC", *(f"{task} {auc.eval():.3f}" for task, auc in aucs.items()))
    executor.run(feed=made_up_batch(128))
