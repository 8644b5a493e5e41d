"""Gradients through loops, branches, arrays and recurrences, against float64 finite differences."""

import numpy as np
import pytest

from oarlock import fluid
from oarlock.fluid import layers as L

ROWS, WIDTH = 6, 3
LENGTHS = [[1, 0, 3, 2]]
MODELS = []


def model(function):
    MODELS.append(function)
    return function


def integer(value):
    return L.fill_constant([1], "int64", value)


def layer(x, name="w"):
    return L.fc(x, WIDTH, act="tanh", param_attr=name, bias_attr=name + ".b")


def counted(n, step):
    """Runs step(i) in a While."""
    i = integer(0)
    running = i < n
    with L.While(running).block():
        step(i)
        L.increment(i)
        L.less_than(i, n, cond=running)


@model
def overwritten_value(x, n):
    h = layer(x)
    product = h * h
    L.assign(L.sin(h) * product, h)
    L.scale(h, 3.0)
    result = h * product
    L.assign(x, product)  # After the last use.
    return result


@model
def carried_by_assign(x, n):
    h, earlier = layer(x, "first"), L.assign(x)

    def step(i):
        following = layer(h) * earlier + L.cast(i, "float64")
        L.assign(h, earlier)
        L.assign(following, h)

    counted(n, step)
    return h * earlier


@model
def reset_in_each_round(x, n):
    h = L.assign(x)
    counted(n, lambda i: L.assign(layer(x) * L.cast(i + 1, "float64"), h))
    return h


@model
def loop_variables_that_swap_and_grow(x, n):
    _, a, b, total = L.while_loop(
        lambda i, *_: i < n,
        lambda i, a, b, total: [i + 1, L.concat([b, layer(b)]), a, total + L.reduce_sum(a * a)],
        [integer(0), L.reshape(x, [-1, WIDTH]), layer(x, "first"), L.zeros([1], "float64")],
    )
    return L.reduce_mean(L.sin(a)) + L.reduce_mean(b) + total


@model
def arrays(x, n):
    items = L.array_write(layer(x, "first"), integer(0))

    def step(i):
        both = L.array_read(items, i) * L.array_read(items, integer(0))
        L.array_write(layer(both), i + 1, items)
        L.array_write(L.sin(both), i, items)  # Replaces what was just read.

    counted(n, step)
    stacked, _ = L.tensor_array_to_tensor(items, 1, use_stack=True)
    joined, _ = L.tensor_array_to_tensor(items, -1)
    L.array_write(x, integer(0), items)
    return L.reduce_sum(L.sin(stacked), 1) + L.reduce_mean(joined * joined) + L.array_read(items, n)


@model
def branches(x, n):
    shared = layer(x, "first")
    a, b = L.cond(n > 1, lambda: (layer(shared) * shared, x), lambda: (shared, layer(x, "other")))
    return a * b + shared


@model
def many_cases(x, n):
    return L.switch_case(n, {0: lambda: layer(x), 3: lambda: x * x}, lambda: layer(layer(x), "other"))


@model
def switch_that_may_assign(x, n):
    h = layer(x, "first")
    with L.Switch() as switch, switch.case(n > 1):
        L.assign(layer(h) * h, h)
    return h * x


@model
def array_from_a_branch(x, n):
    items = L.cond(n > 1, lambda: L.array_write(layer(x), integer(0)), lambda: L.array_write(x * x, integer(0)))
    return L.array_read(items, integer(0))


@model
def nested_loops_with_a_branch(x, n):
    h = L.assign(x)

    def outer(i):
        scale = layer(h, "outer")
        inner = lambda j: L.assign(L.cond(j < 1, lambda: layer(h) * scale, lambda: L.sin(h + scale)), h)  # noqa: E731
        counted(i + 1, inner)

    counted(n, outer)
    return h


@model
def loop_in_a_branch(x, n):
    def power():
        return L.while_loop(lambda i, _: i < n, lambda i, h: [i + 1, layer(h) * x], [integer(0), L.ones_like(x)])[1]

    return L.cond(n > 1, power, lambda: x)


@model
def tables_in_a_loop(x, n):
    h = L.assign(x)

    def step(i):
        sparse, mixed = (
            fluid.embedding(i, [5, WIDTH], is_sparse=True, param_attr=name, dtype="float64") for name in ("s", "m")
        )
        dense = L.cond(i > 0, lambda: fluid.embedding(i, [5, WIDTH], param_attr="m", dtype="float64"), lambda: sparse)
        L.assign(L.sin(h * sparse + mixed * dense), h)

    counted(n, step)
    return h


@model
def static_rnn(x, n):
    steps = L.reshape(x, [3, 2, WIDTH])
    loop, scales, first, second = L.StaticRNN(), L.reduce_sum(steps, [1, 2]), steps[0], steps[1]
    with loop.step():
        word, scale = loop.step_input(steps), loop.step_input(scales)
        h, unused = loop.memory(shape=[-1, WIDTH], batch_ref=word), loop.memory(first)
        lagging = loop.memory(second)
        following = L.cond(n > 1, lambda: layer(h + word) * scale, lambda: h * lagging + L.reduce_mean(steps, 0))
        loop.update_memory(h, following)
        loop.update_memory(unused, word)
        loop.update_memory(lagging, h)
        loop.output(following, word)
    return loop()[0] * loop()[1]


@model
def cells(x, n):
    steps, lengths = L.reshape(x, [2, 3, WIDTH]), L.concat([n, integer(2)])
    outputs, (h, c) = L.rnn(L.LSTMCell(2, dtype="float64"), steps, sequence_length=lengths, is_reverse=True)
    outputs, last = L.rnn(L.GRUCell(2, dtype="float64"), outputs, h * c, lengths)
    return L.reduce_sum(outputs, 1) * last


@model
def recurrence_in_a_loop(x, n):
    cell, steps = L.GRUCell(WIDTH, dtype="float64"), L.reshape(x, [2, 3, WIDTH])
    counted(n, lambda _: L.assign(L.rnn(cell, steps, time_major=True)[0], steps))
    return steps


@model
def dynamic_rnn(x, n):
    words = L.lod_reset(x, target_lod=np.cumsum([0, *LENGTHS[0]]).tolist())
    loop, first = L.DynamicRNN(), layer(L.sequence_pool(words, "sum"), "first")
    with loop.block():
        word, whole = loop.step_input(words), loop.static_input(words)
        h = loop.memory(first, need_reorder=True)
        count = loop.memory(shape=[WIDTH], value=0.5, dtype="float64")
        following = layer(h * word + count) + L.sequence_pool(whole, "average")
        loop.update_memory(h, following)
        loop.update_memory(count, count + word)
        loop.output(following)
    return L.sequence_last_step(loop())


@model
def if_else(x, n):
    parts = L.IfElse(L.assign(np.array([[2], [0], [4], [1], [0], [2]])) < n)
    with parts.true_block():
        parts.output(layer(parts.input(x)))
    with parts.false_block():
        parts.output(L.sin(parts.input(x)))
    return parts()[0]


@model
def python_function(x, n):
    def square(h):
        out = fluid.default_main_program().current_block().create_var(shape=h.shape, dtype=h.dtype)
        backward = lambda h, _, grad: (2 * np.array(h) * np.array(grad), None)  # noqa: E731
        return L.py_func(lambda h, _: np.array(h) ** 2, [h, n], out, backward, skip_vars_in_backward_input=out)

    return L.while_loop(lambda i, _: i < n, lambda i, h: [i + 1, square(layer(h))], [integer(0), L.assign(x)])[1]


@pytest.mark.parametrize("build", MODELS, ids=lambda build: build.__name__)
def test_gradients_match_finite_differences(build):
    x, n = fluid.data("x", [ROWS, WIDTH], "float64"), fluid.data("n", [1], "int64")
    x.stop_gradient = False
    loss = L.reduce_sum(L.sin(build(x, n) + 0.3))
    forward = fluid.default_main_program().clone()
    sources = [x, *forward.all_parameters()]
    gradients = [L.sums([L.zeros_like(each), each]) for each in fluid.gradients(loss, sources)]
    reloaded = fluid.Program.parse_from_string(fluid.default_main_program().desc.serialize_to_string())
    for_test = fluid.default_main_program().clone(for_test=True)

    random, executor = np.random.default_rng(0), fluid.Executor()
    values = {each.name: random.uniform(-1, 1, each.shape) for each in sources}
    # Rounds rise and fall, so that nothing may be left over from an earlier step.
    for rounds in (3, 0, 1, 2):
        feed = {**values, "n": np.array([rounds])}
        value, *actual = executor.run(feed=feed, fetch_list=[loss, *gradients])
        assert executor.run(for_test, feed, [loss]) == executor.run(forward, feed, [loss]) == [value]
        np.testing.assert_equal(executor.run(reloaded, feed, gradients), actual)
        for source, gradient in zip(sources, actual, strict=True):
            step = random.normal(0, 1e-6, source.shape)
            above, below = (
                executor.run(forward, {**feed, source.name: feed[source.name] + sign * step}, [loss])[0][0]
                for sign in (1, -1)
            )
            expected = pytest.approx((above - below) / 2, rel=1e-5, abs=1e-13)
            assert (gradient * step).sum() == expected, (source.name, rounds)


def test_two_passes_through_one_loop_keep_their_own_gradients():
    x = fluid.data("x", [1], "float64")
    x.stop_gradient = False
    _, cube = L.while_loop(lambda i, _: i < 3, lambda i, y: [i + 1, y * x], [integer(0), L.ones_like(x)])
    first, second = fluid.gradients(cube, x)[0], fluid.gradients(cube * cube, x)[0]
    assert fluid.Executor().run(feed={"x": np.array([2.0])}, fetch_list=[first, second]) == [3 * 2**2, 6 * 2**5]


def test_gradients_of_inner_values_with_weights():
    x = fluid.data("x", [2], "float32")
    x.stop_gradient = False
    hidden, unused = x * 3, x + 1
    weights = L.assign(np.array([1, 10], "float32"))
    of_hidden, of_x, of_unused = fluid.gradients([hidden * hidden, x], [hidden, x, unused], [weights, None])
    assert of_unused is None
    actual = fluid.Executor().run(feed={"x": np.array([1, 2], "float32")}, fetch_list=[of_hidden, of_x])
    np.testing.assert_array_equal(actual, [[6, 120], [19, 361]])


def test_dropout_differs_between_rounds_and_its_gradient_follows():
    x = fluid.data("x", [1, 400], "float32")
    x.stop_gradient = False
    _, kept = L.while_loop(lambda i, _: i < 3, lambda i, y: [i + 1, L.dropout(y, 0.5)], [integer(0), L.assign(x)])
    value, gradient = fluid.Executor().run(
        feed={"x": np.ones((1, 400), "float32")}, fetch_list=[kept, *fluid.gradients(kept, x)]
    )
    assert 20 < value.sum() < 90  # An eighth, where one mask for all rounds would keep half.
    np.testing.assert_array_equal(gradient, value)
