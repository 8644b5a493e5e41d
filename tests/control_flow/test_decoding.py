"""Beam search and the other decoders, against searches written out in NumPy."""

import numpy as np
import pytest

from oarlock import fluid
from oarlock.errors import Error
from oarlock.fluid import layers as L

WORDS, END, BEAM, STEPS = 5, 1, 3, 6
STARTS = [0, 2, 3]


def chain(seed):
    """The log of each word's chance, given the word before."""
    logits = np.random.default_rng(seed).normal(0, 1.5, (WORDS, WORDS))
    return (logits - np.log(np.exp(logits).sum(1, keepdims=True))).astype("float32")


def search(scores, start):
    beam = [(0.0, [start])]
    for _ in range(STEPS):
        ended = [each for each in beam if each[1][-1] == END]
        running = [each for each in beam if each[1][-1] != END]
        longer = [(total + scores[words[-1], w], [*words, w]) for total, words in running for w in range(WORDS)]
        ranked = sorted(ended + longer, reverse=True)
        assert np.diff([total for total, _ in ranked[: BEAM + 1]]).max() < -1e-4, "rounding would decide a tie"
        beam = ranked[:BEAM]
    return beam


def sequences(rows):
    return fluid.create_lod_tensor(rows.reshape(-1, 1), [[1] * len(rows)] * 2, fluid.CPUPlace())


@pytest.mark.parametrize("seed", range(3))
def test_beam_search_on_sequences(seed):
    table = L.assign(chain(seed))
    ids, scores = fluid.data("ids", [None, 1], "int64", 2), fluid.data("scores", [None, 1], "float32", 2)
    i = L.zeros([1], "int64")
    all_ids, all_scores, running = L.array_write(ids, i), L.array_write(scores, i), i < STEPS
    with L.While(running).block():
        last = L.array_read(all_ids, i)
        chances = L.lod_reset(L.exp(L.gather(table, L.reshape(last, [-1]))), last)
        chosen = L.beam_search(last, L.array_read(all_scores, i), None, chances, BEAM, END, is_accumulated=False)
        L.increment(i)
        L.array_write(chosen[0], i, all_ids)
        L.array_write(chosen[1], i, all_scores)
        L.assign(i < STEPS, running)
    feed = {"ids": sequences(np.array(STARTS)), "scores": sequences(np.zeros(3, "float32"))}
    results = L.beam_search_decode(all_ids, all_scores, BEAM, END)
    words, totals = fluid.Executor().run(feed=feed, fetch_list=results, return_numpy=False)
    expected = [each for start in STARTS for each in search(chain(seed), start)]
    assert words.recursive_sequence_lengths() == [[BEAM] * 3, [len(each) for _, each in expected]]
    assert np.array(words).tolist() == [word for _, each in expected for word in each]
    np.testing.assert_allclose(np.array(totals)[np.array(words.lod()[1][1:]) - 1], [t for t, _ in expected], 1e-5)


class Chain(L.RNNCell):
    """Its state is the last word, so that a state that strays from its beam would show."""

    def __init__(self, seed):
        self.table = L.assign(chain(seed))

    def call(self, inputs, states):
        start, count = states
        last = L.cast(count == 0, "int64") * start + L.cast(count > 0, "int64") * inputs
        return L.gather(self.table, last), [start, count + 1]


@pytest.mark.parametrize("seed", range(3))
def test_beam_search_decoder(seed):
    start = fluid.data("start", [None], "int64")
    decoder = L.BeamSearchDecoder(Chain(seed), 0, END, BEAM)
    ids, states, lengths = L.dynamic_decode(decoder, [start, start * 0], STEPS - 1, return_length=True)
    ids, totals, lengths = fluid.Executor().run(feed={"start": STARTS}, fetch_list=[ids, states.log_probs, lengths])
    for row, first in enumerate(STARTS):
        for place, (total, words) in enumerate(search(chain(seed), first)):
            assert lengths[row, place] == len(words) - 1
            assert ids[row, :, place].tolist() == words[1:] + [END] * (ids.shape[1] + 1 - len(words))
            assert totals[row, place] == pytest.approx(total, 1e-5)


def test_greedy_and_sampled_decoding():
    start = fluid.data("start", [None], "int64")
    helpers = L.GreedyEmbeddingHelper(L.assign, start, END), L.SampleEmbeddingHelper(L.assign, start, END, 0.5, seed=3)
    decoders = [L.BasicDecoder(Chain(0), helper) for helper in helpers]
    ids = [L.dynamic_decode(each, [start, start * 0], 1)[0].sample_ids for each in decoders]
    greedy, sampled = fluid.Executor().run(feed={"start": [2] * 2000}, fetch_list=ids)
    best = chain(0).argmax(1)
    assert greedy[0].tolist() == [best[2], best[best[2]]][: greedy.shape[1]]
    chances = np.exp(chain(0)[2] / 0.5)
    np.testing.assert_allclose(np.bincount(sampled[:, 0], minlength=WORDS) / 2000, chances / chances.sum(), atol=0.05)


def test_teacher_forcing_has_the_values_and_gradients_of_rnn():
    x, n, cell = fluid.data("x", [None, 4, 3], "float32"), fluid.data("n", [None], "int64"), L.GRUCell(2)
    first = cell.get_initial_states(x)
    _, expected = L.rnn(cell, x, first, n)
    _, actual = L.dynamic_decode(L.BasicDecoder(cell, L.TrainingHelper(x, n)), first, impute_finished=True)
    weights = fluid.default_main_program().all_parameters()
    fetches = [[last, *fluid.gradients(last, weights)] for last in (expected, actual)]
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    feed = {"x": np.random.default_rng(0).random((3, 4, 3), "float32"), "n": [4, 0, 2]}
    for pair in zip(*(executor.run(feed=feed, fetch_list=each) for each in fetches)):
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6)


def test_beam_search_refuses_rows_without_sequences():
    ids, scores = fluid.data("ids", [None, 1], "int64"), fluid.data("scores", [None, 1], "float32")
    chosen, _ = L.beam_search(ids, scores, ids, scores, BEAM, END)
    with pytest.raises(Error, match="scores must hold sequences"):
        fluid.Executor().run(feed={"ids": [[0]], "scores": [[0]]}, fetch_list=[chosen])


def test_decoding_refuses_steps_that_do_not_follow_on():
    ids, i = fluid.data("ids", [None, 1], "int64", 2), L.zeros([1], "int64")
    later = fluid.data("later", [None, 1], "int64", 2)
    arrays = [L.array_write(L.cast(later, t), i + 1, L.array_write(L.cast(ids, t), i)) for t in ("int64", "float32")]
    words, _ = L.beam_search_decode(*arrays, BEAM, END)
    feed = {"ids": sequences(np.array([0])), "later": fluid.create_lod_tensor(np.array([[2]]), [[2], [0, 1]], None)}
    with pytest.raises(Error, match="step 1 has more prefixes"):
        fluid.Executor().run(feed=feed, fetch_list=[words], return_numpy=False)
