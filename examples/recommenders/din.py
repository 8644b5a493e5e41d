"""Deep Interest Network: a user's history is weighted by how much each item in it bears on the one that is offered."""

import numpy as np

import oarlock.fluid as fluid
from oarlock.fluid import layers

ITEMS, CATEGORIES, WIDTH, BATCH = 200, 10, 16, 128
random = np.random.default_rng(0)


def embed(ids):
    return layers.embedding(ids, [ITEMS, WIDTH], is_sparse=True, param_attr="items")


def network():
    history = embed(fluid.data("history", [-1, 1], "int64", lod_level=1))
    offer = embed(fluid.data("offer", [-1, 1], "int64"))
    click = fluid.data("click", [-1, 1], "int64")

    repeated = layers.sequence_expand_as(offer, history)
    compared = layers.concat([history, repeated, history - repeated, history * repeated], axis=1)
    weights = layers.sequence_softmax(layers.fc(layers.fc(compared, 32, act="relu"), 1, bias_attr=False))
    interest = layers.sequence_pool(layers.elementwise_mul(history, weights, axis=0), "sum")

    hidden = layers.fc(layers.concat([interest, offer, interest * offer], axis=1), 32, act="relu")
    chances = layers.fc(hidden, 2, act="softmax")
    return layers.mean(layers.cross_entropy(chances, click)), chances


def made_up_batch():
    """Users click on an item if they have seen one of its category."""
    histories = [random.integers(ITEMS, size=length) for length in random.integers(2, 9, BATCH)]
    offers = random.integers(ITEMS, size=(BATCH, 1))
    clicks = [[int(offer % CATEGORIES in seen % CATEGORIES)] for (offer,), seen in zip(offers, histories)]
    lengths = [[len(seen) for seen in histories]]
    history = fluid.create_lod_tensor(np.concatenate(histories)[:, None], lengths, fluid.CPUPlace())
    return {"history": history, "offer": offers, "click": np.array(clicks)}


fluid.default_startup_program().random_seed = 1
loss, chances = network()
test_program = fluid.default_main_program().clone(for_test=True)
fluid.optimizer.Adam(0.02).minimize(loss)
executor = fluid.Executor(fluid.CPUPlace())
executor.run(fluid.default_startup_program())

tests = [made_up_batch() for _ in range(10)]
for step in range(501):
    if step % 250 == 0:
        auc = fluid.metrics.Auc("auc")
        for feed in tests:
            auc.update(executor.run(test_program, feed, [chances])[0], feed["click"])
        print(f"step {step}: test AUC {auc.eval():.3f}")
    executor.run(feed=made_up_batch())
