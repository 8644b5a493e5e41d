"""word2vec's skip-gram: a word's vector learns to tell its neighbours from words that are drawn at random."""

import numpy as np

import oarlock.fluid as fluid
from oarlock.fluid import layers

WORDS, TOPICS, WIDTH, WINDOW = 500, 20, 16, 2
random = np.random.default_rng(0)


def network():
    word, neighbour = (fluid.data(name, [-1, 1], "int64") for name in ("word", "neighbour"))
    vector = layers.embedding(word, [WORDS, WIDTH], is_sparse=True, param_attr="vectors")
    return layers.mean(layers.nce(vector, neighbour, WORDS, num_neg_samples=5, is_sparse=True))


def made_up_batch():
    """Each sentence keeps to the words of one topic. A word's topic is its id modulo the number of topics."""
    sentences = random.integers(WORDS // TOPICS, size=(16, 8)) * TOPICS + random.integers(TOPICS, size=(16, 1))
    earlier = np.concatenate([sentences[:, :-gap].ravel() for gap in range(1, WINDOW + 1)])
    later = np.concatenate([sentences[:, gap:].ravel() for gap in range(1, WINDOW + 1)])
    return {"word": np.append(earlier, later)[:, None], "neighbour": np.append(later, earlier)[:, None]}


def nearest_words():
    vectors = np.array(fluid.global_scope().find_var("vectors").get_tensor())
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors @ vectors.T - 2 * np.eye(WORDS)).argmax(axis=1)


fluid.default_startup_program().random_seed = fluid.default_main_program().random_seed = 1
fluid.optimizer.Adam(0.02, lazy_mode=True).minimize(network())
executor = fluid.Executor(fluid.CPUPlace())
executor.run(fluid.default_startup_program())

for step in range(401):
    if step % 100 == 0:
        share = np.mean(nearest_words() % TOPICS == np.arange(WORDS) % TOPICS)
        print(f"step {step}: words whose nearest word has their topic: {share:.3f}")
    executor.run(feed=made_up_batch())
