"""Small saved models for the tests of the predictor and the server, with what the Executor makes of them."""

import contextlib

import numpy as np

from oarlock import fluid

layers = fluid.layers
VOCABULARY = 50


@contextlib.contextmanager
def fresh():
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        with fluid.scope_guard(fluid.Scope()):
            yield


def export(folder, build, **options):
    """Saves what `build` makes: it returns the inputs and the outputs."""
    with fresh():
        inputs, outputs = build()
        executor = fluid.Executor()
        executor.run(fluid.default_startup_program())
        fluid.io.save_inference_model(str(folder), [each.name for each in inputs], outputs, executor, **options)
    return folder


def executed(folder, feed):
    """The Executor's outputs."""
    with fresh():
        executor = fluid.Executor()
        program, _, targets = fluid.io.load_inference_model(str(folder), executor)
        return [np.array(each) for each in executor.run(program, feed, targets, return_numpy=False)]


def regression():
    x = layers.data("x", [4])
    return [x], [layers.fc(layers.fc(x, 16, act="relu"), 2)]


def clicks():
    """Takes a sequence of ids and some numbers for each sample. Gives a probability, and a row for each id."""
    ids, dense = fluid.data("ids", [None, 1], "int64", lod_level=1), fluid.data("dense", [None, 3])
    rows = layers.embedding(ids, [VOCABULARY, 4])
    joined = layers.concat([layers.sequence_pool(rows, "sum"), dense], axis=1)
    return [ids, dense], [layers.fc(joined, 1, act="sigmoid"), layers.tanh(rows)]


def picture():
    image = fluid.data("image", [None, 3, None, None])
    return [image], [layers.reduce_mean(image, dim=[2, 3])]


def click_batch(seed, samples=3):
    """The ids, their offsets, and the numbers."""
    random = np.random.default_rng(seed)
    offsets = np.cumsum([0, *random.integers(1, 5, samples)])
    return random.integers(VOCABULARY, size=(offsets[-1], 1)), offsets, random.normal(size=(samples, 3)).astype("f")


def executed_clicks(folder, ids, offsets, dense):
    sequences = fluid.create_lod_tensor(ids, [np.diff(offsets).tolist()], fluid.CPUPlace())
    return executed(folder, {"ids": sequences, "dense": dense})
