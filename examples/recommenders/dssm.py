"""Deep Structured Semantic Model: two towers put queries and documents into one space, where a search is a cosine."""

import numpy as np

import oarlock.fluid as fluid
from oarlock.fluid import layers

WORDS, WIDTH, BATCH, SHARPNESS = 300, 32, 64, 10.0
random = np.random.default_rng(0)
SYNONYMS = random.permutation(WORDS)


def tower(name):
    words = fluid.data(name, [-1, 1], "int64", lod_level=1)
    bag = layers.sequence_pool(layers.embedding(words, [WORDS, WIDTH], is_sparse=True), "sqrt")
    return layers.l2_normalize(layers.fc(layers.fc(bag, 64, act="tanh"), WIDTH), axis=1)


def network():
    """The other documents of the batch are each query's negative examples."""
    cosines = layers.matmul(tower("query"), tower("document"), transpose_y=True)
    own = fluid.data("own", [-1, 1], "int64")
    return layers.mean(layers.softmax_with_cross_entropy(cosines * SHARPNESS, own)), layers.accuracy(cosines, own)


def made_up_batch():
    """A query says in other words what the start of its document says."""
    documents = [random.integers(WORDS, size=length) for length in random.integers(4, 9, BATCH)]
    texts = {"document": documents, "query": [SYNONYMS[words[:4]] for words in documents]}
    feed = {"own": np.arange(BATCH)[:, None]}
    for name, bags in texts.items():
        feed[name] = fluid.create_lod_tensor(np.concatenate(bags)[:, None], [list(map(len, bags))], fluid.CPUPlace())
    return feed


fluid.default_startup_program().random_seed = 1
loss, found_first = network()
test_program = fluid.default_main_program().clone(for_test=True)
fluid.optimizer.Adam(0.01, lazy_mode=True).minimize(loss)
executor = fluid.Executor(fluid.CPUPlace())
executor.run(fluid.default_startup_program())

tests = [made_up_batch() for _ in range(10)]
for step in range(601):
    if step % 200 == 0:
        share = np.mean([executor.run(test_program, feed, [found_first]) for feed in tests])
        print(f"step {step}: queries that rank their document first among {BATCH}: {share:.3f}")
    executor.run(feed=made_up_batch())
