"""Builds models with sub-blocks. It exports each into the first folder, and runs the exports of every folder named."""

import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers as L

PLACE = fluid.CPUPlace()
random = np.random.RandomState(0)


def floats(*shape):
    return random.uniform(-1, 1, shape).astype("float32")


def integer(value):
    return L.fill_constant([1], "int64", value)


def loops_and_branches():
    x, n = fluid.data("x", [None, 3]), fluid.data("n", [1], "int64")
    items = L.array_write(x, integer(0))

    def body(i, h):
        h = L.cond(i < 1, lambda: L.fc(h, 3, act="tanh"), lambda: h * x)
        L.array_write(h, i + 1, items)
        return [i + 1, h]

    _, h = L.while_loop(lambda i, _: i < n, body, [integer(0), L.assign(x)])
    index = L.cast(n, "int32")
    chosen = L.switch_case(index, {1: lambda: L.fc(h, 2), 3: lambda: L.fc(x, 2), 7: lambda: L.fc(h + x, 2)})
    parts = L.IfElse(x[:, :1] > 0)
    with parts.true_block():
        parts.output(L.fc(parts.input(h), 3))
    with parts.false_block():
        parts.output(parts.input(x) * 2)
    results = [h, chosen, parts()[0], L.array_length(items), *L.tensor_array_to_tensor(items)]
    return results, {"x": floats(4, 3), "n": np.array([3])}


def recurrences():
    x, n = fluid.data("x", [None, None, 3]), fluid.data("n", [None], "int64")
    outputs, (h, c) = L.rnn(L.LSTMCell(2, forget_bias=0.5), x, sequence_length=n, is_reverse=True)
    cell = L.GRUCell(2, fluid.ParamAttr(name="w"), fluid.ParamAttr(name="b"), activation=L.relu)
    again, last = L.rnn(cell, L.transpose(outputs, [1, 0, 2]), c, time_major=True)
    return [outputs, h, c, again, last], {"x": floats(3, 4, 3), "n": np.array([2, 4, 0])}


def sequences():
    x, first = fluid.data("x", [None, 3], lod_level=2), fluid.data("first", [None, 3])
    outer = L.DynamicRNN()
    with outer.block():
        sentence, whole = outer.step_input(x), outer.static_input(first)
        h = outer.memory(first, need_reorder=True)
        following = L.fc([L.sequence_pool(sentence, "max"), h, whole], 3, act="tanh")
        outer.update_memory(h, following)
        outer.output(following, sentence * 2)
    rows = fluid.create_lod_tensor(floats(9, 3), [[1, 3, 2], [2, 1, 1, 2, 1, 2]], PLACE)
    return outer(), {"x": rows, "first": floats(3, 3)}


def beam_search_on_sequences():
    ids, scores = fluid.data("ids", [None, 1], "int64", 2), fluid.data("scores", [None, 1], "float32", 2)
    i = integer(0)
    all_ids, all_scores = L.array_write(ids, i), L.array_write(scores, i)
    running = L.less_than(i, integer(6))
    with L.While(running).block():
        last_ids, last_scores = L.array_read(all_ids, i), L.array_read(all_scores, i)
        chances = L.lod_reset(L.softmax(L.embedding(last_ids, [5, 5]) * 2), last_ids)
        best, words = L.topk(chances, 3)
        chosen = L.beam_search(last_ids, last_scores, words, best, 3, end_id=1, is_accumulated=False)
        L.increment(i)
        L.array_write(chosen[0], i, all_ids)
        L.array_write(chosen[1], i, all_scores)
        L.logical_and(L.less_than(i, integer(6)), L.logical_not(L.is_empty(chosen[0])), out=running)
    lengths = [[1] * 4] * 2
    feed = {
        "ids": fluid.create_lod_tensor(np.array([[0], [2], [3], [4]]), lengths, PLACE),
        "scores": fluid.create_lod_tensor(np.zeros((4, 1), "float32"), lengths, PLACE),
    }
    return L.beam_search_decode(all_ids, all_scores, 3, 1), feed


def embed(ids):
    return fluid.embedding(ids, [9, 4], param_attr="table") * 3


def score(h):
    return L.fc(h, 9, num_flatten_dims=len(h.shape) - 1, param_attr="score", bias_attr=False) * 3


def beam_search_decoder():
    h = fluid.data("h", [None, 4])
    decoder = L.BeamSearchDecoder(L.LSTMCell(4), 0, 1, 3, embed, score)
    ids, states = L.dynamic_decode(decoder, [h, h * 2], max_step_num=4)
    return [ids, states.log_probs, states.lengths, states.cell_states[1]], {"h": floats(3, 4)}


def basic_decoders():
    h, words, n = fluid.data("h", [None, 4]), fluid.data("words", [None, 3], "int64"), fluid.data("n", [None], "int64")
    cell, results = L.GRUCell(4), []
    for helper in (L.TrainingHelper(embed(words), n), L.GreedyEmbeddingHelper(embed, n, 1)):
        decoder = L.BasicDecoder(cell, helper, score)
        outputs, last, lengths = L.dynamic_decode(decoder, h, 4, impute_finished=True, return_length=True)
        results += [*outputs, last, lengths]
    return results, {"h": floats(3, 4), "words": random.randint(0, 9, (3, 3)), "n": np.array([3, 1, 2])}


own, *others = sys.argv[1:]
executor, recorded = fluid.Executor(PLACE), {}
for build in (
    loops_and_branches,
    recurrences,
    sequences,
    beam_search_on_sequences,
    beam_search_decoder,
    basic_decoders,
):
    main, startup, model = fluid.Program(), fluid.Program(), build.__name__
    with fluid.program_guard(main, startup), fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        results, feed = build()
        recorded[model + " next name"] = np.array(fluid.unique_name.generate("_generated_var"))
        executor.run(startup)
        parameters = sorted(main.all_parameters(), key=lambda each: each.name)
        recorded[model + " parameters"] = np.array([f"{each.name} {each.shape}" for each in parameters])
        for each in parameters:
            fluid.global_scope().find_var(each.name).get_tensor().set(floats(*each.shape), PLACE)
        runs = {"built": executor.run(main, feed, list(results), return_numpy=False)}
        fluid.io.save_inference_model(f"{own}/{model}", list(feed), list(results), executor, main, params_filename="p")
    for folder in others:
        with fluid.scope_guard(fluid.Scope()):
            program, _, targets = fluid.io.load_inference_model(f"{folder}/{model}", executor, params_filename="p")
            runs[folder] = executor.run(program, feed, targets, return_numpy=False)
    for run, values in runs.items():
        for index, value in enumerate(values):
            recorded[f"{model} {index} {value.lod()} /{run}"] = np.array(value)
np.savez(own, **{key.replace("/", "|"): value for key, value in recorded.items()})
