"""Layers as scripts use them: generated names, operators on variables, LoD, and what is refused."""

import numpy as np
import pytest

from oarlock import fluid
from oarlock.errors import Error
from oarlock.fluid import layers


def run(fetches, **feed):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor.run(feed=feed, fetch_list=fetches, return_numpy=False)


def parameters():
    return {each.name: each.shape for each in fluid.default_main_program().all_parameters()}


X = np.arange(1, 13, dtype="float32").reshape(3, 4) / 4


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 2 + x - 0.5,
        lambda x: 3 - x * 2,
        lambda x: np.float32(2) * -x,
        lambda x: x / 4 + 2 / x,
        lambda x: x**2 + 2**x,
        lambda x: x * x / (x + x) - x,
        lambda x: x > 1,
        lambda x: 1 >= x,  # noqa: SIM300
        lambda x: x == x * x,
        lambda x: x != 1,
        lambda x: (x * 4).astype("int64") % 5 * 2**40 + 1,
        lambda x: x[:, 1],
        lambda x: x[-1],
        lambda x: x[::2, ::-1],
        lambda x: x[..., 3:0:-2],
        lambda x: x[:, 2:-1:-1],
        lambda x: (x * 4 - 6).astype("int64") // 4,
        lambda x: x[1:, -3:-1],
    ],
)
def test_operators_mean_what_they_do_in_numpy(formula):
    (actual,) = run([formula(fluid.data("x", [None, 4]))], x=X)
    expected = formula(X)
    assert (np.array(actual).shape, np.array(actual).dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(np.array(actual), expected, rtol=1e-6 if expected.dtype.kind == "f" else 0)


def test_batches_align_at_their_first_axis():
    cube = np.ones((3, 4, 4), "float32")
    (product,) = run([fluid.data("cube", [None, 4, 4]) * fluid.data("x", [None, 4])], cube=cube, x=X)
    np.testing.assert_array_equal(np.array(product), cube * X[:, :, None])


def test_generated_names():
    x = layers.data("x", [4])
    hidden = layers.fc([x, x * 2], 3, act="relu")
    named = layers.fc(hidden, 2, name="top", param_attr="shared", bias_attr=False, act="softmax")
    layers.fc(hidden, 2, param_attr=fluid.ParamAttr("shared"))
    _, _, state = layers.auc(named, layers.data("label", [1], dtype="int64"))
    assert parameters() == {
        "fc_0.w_0": (4, 3),
        "fc_0.w_1": (4, 3),
        "fc_0.b_0": (3,),
        "shared": (3, 2),
        "fc_1.b_0": (2,),
    }
    assert (hidden.name, named.name) == ("fc_0.tmp_4", "top.tmp_1")
    assert [each.name for each in state] == [f"_generated_var_{i}" for i in range(4)]
    assert layers.nn.fc is layers.fc


def test_sequences_keep_their_lengths():
    ids = fluid.data("ids", [None, 1], "int64", lod_level=2)
    rows = layers.fc(layers.embedding(ids, [5, 2]), 3, act="tanh")
    fetches = [rows, layers.sequence_last_step(rows), layers.concat([rows, rows]), layers.reduce_sum(rows, 0)]
    lengths = [[1, 2], [2, 1, 1]]
    results = run(fetches, ids=fluid.create_lod_tensor(np.zeros((4, 1), "int64"), lengths, fluid.CPUPlace()))
    assert [each.recursive_sequence_lengths() for each in results] == [
        lengths,
        lengths[:1],
        [level * 2 for level in lengths],
        [],
    ]


def test_a_sure_and_wrong_softmax_still_has_a_gradient():
    logits = layers.data("logits", [2], stop_gradient=False)
    loss = layers.cross_entropy(layers.softmax(logits), layers.data("label", [1], dtype="int64"))
    (gradient,) = run(fluid.gradients(loss, logits), logits=np.array([[500, 0]], "float32"), label=np.array([[1]]))
    np.testing.assert_allclose(np.array(gradient), [[1, -1]], rtol=1e-6)


def test_step_counter_starts_at_begin():
    counter = layers.autoincreased_step_counter(begin=5, step=3)
    assert np.array(run([counter])[0]) == [5]
    assert fluid.Executor(fluid.CPUPlace()).run(fetch_list=[counter])[0] == [8]


@pytest.mark.parametrize("at", [1, -1])
def test_variables_as_indices_and_sizes(at):
    x, place = fluid.data("x", [None, 4]), fluid.data("place", [1], "int32")
    rows = layers.shape(x)[0]
    pairs = [
        (x[place], X[at]),
        (x[:place, 1:3], X[:at, 1:3]),
        (layers.reshape(x, [2, rows, -1]), X.reshape(2, 3, 2)),
        (layers.reshape(x, [-1, 4], actual_shape=layers.shape(x)), X),
        (layers.topk(x, rows)[0], X[:, :0:-1]),
        (layers.fill_constant([rows, 2], "float32", x[0, 0]), np.full((3, 2), X[0, 0])),
        (layers.uniform_random(layers.shape(x), min=2, max=2), np.full((3, 4), 2)),
        (layers.scale(x, x[0, 1], 1.0), X * X[0, 1] + 1),
        (layers.pow(x, rows), X**3),
        (layers.arange(0, rows), [0, 1, 2]),
    ]
    assert pairs[1][0].shape == (-1, 2)
    for actual, (_, expected) in zip(run([each for each, _ in pairs], x=X, place=np.array([at], "int32")), pairs):
        assert np.array(actual).shape == np.shape(expected)
        np.testing.assert_allclose(np.array(actual), expected, rtol=1e-6)


def test_layers_that_are_made_of_other_ops():
    x = fluid.data("x", [None, 4])
    labels = np.array([0, 1, 0], "float32")
    same = (labels[:, None] == labels) / (labels[:, None] == labels).sum(1, keepdims=True)
    choices = X @ X.T - np.log(np.exp(X @ X.T).sum(1, keepdims=True))
    pairs = [
        (layers.logsumexp(x * 100, 1), np.logaddexp.reduce(X * 100, 1)),
        (layers.dot(x, x), (X * X).sum(1, keepdims=True)),
        (layers.bmm(layers.unsqueeze(x, 1), layers.unsqueeze(x, 2)), (X * X).sum(1).reshape(3, 1, 1)),
        (layers.clamp(x, max=1.0), np.minimum(X, 1)),
        (layers.eye(2, 3, [4]), np.tile(np.eye(2, 3), (4, 1, 1))),
        (layers.rank(x), [2]),
        (layers.crop(x, x[1:, 2:], [0, 1]), X[:2, 1:3]),
        (layers.scatter_nd(layers.assign(np.array([[1], [1], [0]])), x, [2, 4]), [X[2], X[0] + X[1]]),
        (layers.npair_loss(x, x, layers.assign(labels), 0.5), [(X * X).sum() / 12 - (same * choices).sum() / 3]),
        (fluid.contrib.layers.partial_concat([x, -x], -3, 2), np.hstack([X[:, 1:3], -X[:, 1:3]])),
        (fluid.contrib.layers.partial_sum([x, x], 1), 2 * X[:, 1:]),
    ]
    for actual, (_, expected) in zip(run([each for each, _ in pairs], x=X), pairs):
        assert np.array(actual).shape == np.shape(expected)
        np.testing.assert_allclose(np.array(actual), expected, rtol=1e-5)


def test_ctr_metric_bundle_adds_up_over_runs():
    x = fluid.data("x", [None, 4])
    totals = fluid.contrib.layers.ctr_metric_bundle(x[:, :1], x[:, 2:3])
    assert [total.name for total in totals] == [f"_generated_var_{number}" for number in (1, 0, 2, 3, 4, 5)]
    run(totals, x=X)
    twice = np.concatenate(fluid.Executor(fluid.CPUPlace()).run(feed={"x": X}, fetch_list=totals))
    once = [0.75, 1.5, X[:, 0].sum(), (1 / (1 + np.exp(-X[:, 0]))).sum(), X[:, 2].sum(), 3]
    np.testing.assert_allclose(twice, 2 * np.array(once), rtol=1e-6)


def test_a_tree_gives_children_and_samples_by_layer():
    def given(rows):
        return fluid.initializer.NumpyArrayInitializer(np.array(rows, "int32"))

    item = fluid.data("item", [None, 1], "int32")
    tree = given([[0, 0, 0, 0, 0], [0, 0, 0, 2, 0], [7, 1, 1, 0, 0]])
    children, is_leaf = fluid.contrib.layers.tdm_child(item, 3, 2, tree)
    paths, nodes = given([[1, 3], [2, 6]]), given(np.arange(1, 7)[:, None])
    (first, second), (_, labels), _ = fluid.contrib.layers.tdm_sampler(item, [1, 3], [2, 4], 2, paths, nodes)
    results = map(np.array, run([children, is_leaf, first, second, labels], item=np.array([[1]], "int32")))
    children, is_leaf, first, second, labels = (each.ravel().tolist() for each in results)
    assert (children, is_leaf, first, labels) == ([2, 0], [1, 0], [2, 1], [1, 0, 0, 0])
    assert (second[0], sorted(second[1:])) == (6, [3, 4, 5])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: layers.fc(X, 2), TypeError, "needs a Variable"),
        (lambda x: layers.relu(X), TypeError, "needs a Variable as its X"),
        (lambda x: layers.fc(x, 2, act="no_such"), Error, "no_such"),
        (lambda x: layers.fc(fluid.data("y", [None, None]), 2), ValueError, "must know the sizes of 'y'"),
        (lambda x: [layers.fc(x, size, param_attr="w") for size in (2, 3)], ValueError, "cannot share its name"),
        (lambda x: layers.fc(x, 2, param_attr=3), TypeError, "expected a ParamAttr"),
        (lambda x: layers.fc(x, 2, param_attr=fluid.initializer.NumpyArrayInitializer(X)), ValueError, "its values"),
        (lambda x: layers.transpose(x, [x, 0]), TypeError, "plain numbers"),
        (lambda x: layers.embedding(x.astype("int64"), [5, 2], padding_idx=5), ValueError, "padding_idx"),
        (lambda x: layers.elementwise_add(x, x[:, :1], axis=1), ValueError, "ranks are equal"),
        (lambda x: x.astype("int64") * 0.5, TypeError, "holds integers"),
        (lambda x: layers.huber_loss(x, x), TypeError, r"huber_loss\(input, label, delta\): missing"),
        (lambda x: x[:, 4], IndexError, "no index 4"),
        (lambda x: x[0.5], TypeError, "indexed by integers"),
        (lambda x: list(x), TypeError, "cannot be iterated"),
    ],
)
def test_refusals(build, error, message):
    with pytest.raises(error, match=message):
        build(fluid.data("x", [None, 4]))


def test_tanh_is_exact_at_its_ends_and_keeps_a_nan():
    x = np.concatenate([np.geomspace(1e-30, 30, 500), -np.geomspace(1e-6, 9, 500), [0, np.inf, -np.inf, np.nan]])
    out = layers.tanh(fluid.data("x", [None], "float32"))
    (found,) = fluid.Executor(fluid.CPUPlace()).run(feed={"x": x.astype("float32")}, fetch_list=[out])
    np.testing.assert_allclose(found, np.tanh(x), rtol=6e-7)
    assert found[-4:-1].tolist() == [0, 1, -1]
    assert np.abs(found[:-1]).max() == 1


@pytest.mark.parametrize("axis", [None, 0])
def test_log_softmax_is_exact_where_the_softmax_underflows(axis):
    x = fluid.data("x", [None, 2])
    x.stop_gradient = False
    out = layers.log_softmax(x, axis)
    found, gradient = run([out, *fluid.gradients(out, x)], x=np.float32([[0, 200], [200, 0]]))
    assert out.name == "log_softmax_0.tmp_1"
    assert np.array(found).tolist() == [[-200, 0], [0, -200]]
    assert np.array(gradient).tolist() == [[1, -1], [-1, 1]]


def test_a_group_of_layers_names_its_convolution_as_fluid_does():
    fluid.nets.simple_img_conv_pool(fluid.data("x", [None, 1, 8, 8]), 4, 3, 2, 2, use_cudnn=False)
    assert list(parameters()) == ["depthwise_conv2d_0.w_0", "depthwise_conv2d_0.b_0"]


def test_a_script_finds_the_updates_by_their_role():
    maker = fluid.core.op_proto_and_checker_maker
    fluid.optimizer.SGD(1.0).minimize(layers.mean(layers.fc(fluid.data("x", [None, 4]), 1, bias_attr=False)))
    ops = fluid.default_main_program().global_block().ops
    (update,) = (op for op in ops if op.attr(maker.kOpRoleAttrName()) == int(maker.OpRole.Optimize))
    assert update.attr(maker.kOpRoleVarAttrName()) == ["fc_0.w_0", "fc_0.w_0@GRAD"]
