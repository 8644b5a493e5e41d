"""One script builds many layers on both sides. Names, shapes and values agree, and each runs the other's program."""

import numpy as np

SCRIPT = """
import pathlib, sys
import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers as L

x = fluid.data("x", [None, 4], "float32")
ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
label = fluid.data("label", [None, 1], "int64")
random = np.random.RandomState(0)
def weights(*shape):
    return fluid.initializer.NumpyArrayInitializer(random.uniform(-1, 1, shape).astype("float32"))
rows = L.embedding(ids, [5, 4], padding_idx=-1, param_attr=weights(5, 4))
p = L.fc(x, 3, act="softmax", param_attr=weights(4, 3))
cube = L.reshape(x, [0, 2, 2])
results = [
    rows, p, cube, fluid.embedding(label, [5, 2], param_attr=weights(5, 2)),
    *[L.sequence_pool(rows, kind) for kind in ("sum", "average", "sqrt", "max", "first", "last")],
    *[getattr(L, name)(x) for name in "relu relu6 leaky_relu sigmoid tanh softsign exp square abs sign".split()],
    *[getattr(L, name)(x * 3) for name in "floor ceil sin cos softmax mean zeros_like ones_like".split()],
    L.log(p), L.sqrt(p), L.pow(p, 1.5), 1 - p, p / 3, p ** 2, -p, x[:, 1], x[:, 1:3], L.cast(x > 0, "float32"),
    *[getattr(L, "elementwise_" + name)(p, p[:, :1], act="tanh") for name in "add sub mul div max min pow".split()],
    *[getattr(L, "reduce_" + name)(cube, 1, keep_dim=True) for name in "sum mean max min".split()],
    L.reduce_sum(x), L.sums([x, x]), L.scale(x, 2.0, 1.0, False), L.clip(x, -0.5, 0.5), L.clip_by_norm(x, 1.0),
    L.matmul(cube, cube, True, False, 0.5), L.concat([x, p], 1), *L.split(x, [1, 3]), L.stack([x, x], 1),
    L.squeeze(L.unsqueeze(x, [1]), [1]), L.flatten(cube), L.transpose(cube, [0, 2, 1]), L.slice(x, [1], [1], [9]),
    L.dropout(x, 0.25, is_test=True), L.topk(x, 2)[0], L.accuracy(p, label), L.assign(x),
    L.fill_constant([2], "float32", 1.5), L.fill_constant_batch_size_like(x, [-1, 2], "float32", 2.0),
    L.cross_entropy(p, label), L.cross_entropy(p, p, soft_label=True), L.softmax_with_cross_entropy(x, label),
    L.log_loss(p[:, :1], p[:, 1:2]), L.sigmoid_cross_entropy_with_logits(p, p), L.square_error_cost(p, -p),
    *[getattr(L, name)(x * 3) for name in '''elu selu gelu erf mish swish stanh brelu soft_relu softplus logsigmoid
      hard_sigmoid hard_swish hard_shrink softshrink thresholded_relu tanh_shrink atan cumsum argmax argmin shape size
      isfinite is_empty reduce_prod log_softmax round tril triu label_smooth'''.split()],
    L.acos(p), L.asin(p), L.rsqrt(p), L.reciprocal(p), L.log1p(p), *L.argsort(x, descending=True),
    L.cos_sim(x, x * x), L.l2_normalize(x, 1), L.layer_norm(cube, act="tanh"), L.data_norm(x), L.prelu(cube, "element"),
    L.bilinear_tensor_product(x, p, 2, param_attr=weights(2, 4, 3)), L.continuous_value_model(p, p[:, :2], False),
    L.gather(x, label), L.gather_nd(x, label), L.scatter_nd_add(x, label, x), L.scatter(x, label[:, 0], -x),
    L.index_sample(x, label), L.index_select(x, label[:, 0], 1), L.multiplex([x, -x, x * x], L.cast(label, "int32")),
    L.one_hot(label, 3), fluid.one_hot(label, 3), L.shard_index(label, 3, 2, 1), L.where(x > 0), *L.unique(label[:, 0]),
    L.expand(x, [2, 1]), L.pad(x, [0, 0, 1, 2], 0.5), L.reverse(x, 1), L.flip(x, [1]), *L.unstack(cube, 1),
    L.strided_slice(x, [1], [3], [0], [-2]), L.crop_tensor(x, [2, 2], [1, 1]), L.add_position_encoding(cube, 0.5, 2.0),
    L.range(1, 8, 3, "int64"), L.linspace(0, 1, 5, "float32"), L.eye(2, 3), L.diag(x[0]),
    L.reshape(x, [2, L.shape(x)[0], -1]), L.fill_constant([L.shape(x)[0], 2], "float32", 1.5),
    L.expand(x, [1, L.shape(x)[0]]), L.slice(x, [0, 1], [0, L.shape(x)[0]], [2, 4]),
    L.bpr_loss(x, label), L.huber_loss(x, x * x, 0.5), L.smooth_l1(x, x * x, sigma=2.0), L.kldiv_loss(p, p),
    L.rank_loss(p[:, :1], x[:, :1], x[:, 1:2]), L.margin_rank_loss(p[:, :1], x[:, :1], x[:, 1:2]),
    L.dice_loss(p, label), L.reduce_any(x > 0, 1),
    L.teacher_student_sigmoid_loss(x[:, :1], p[:, :1]), L.center_loss(x, label, 3, 0.5, weights(3, 4), False),
]
feed = {
    "x": random.uniform(-1, 1, (3, 4)).astype("float32"),
    "ids": fluid.create_lod_tensor(np.array([[1], [4], [0], [2]]), [[1, 3]], fluid.CPUPlace()),
    "label": np.array([[2], [0], [1]]),
}
executor, program = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
executor.run(fluid.default_startup_program())
own, *others = sys.argv[1:]
pathlib.Path(own).write_bytes(program.desc.serialize_to_string())
for path in [own, *others]:
    loaded = fluid.Program.parse_from_string(pathlib.Path(path).read_bytes())
    values = executor.run(loaded, feed, [result.name for result in results], return_numpy=False)
    np.savez(own + "-runs-" + path, **{f"{r.name} {r.shape}": np.array(v) for r, v in zip(results, values)})
"""


def test_layers_agree_with_paddle(processes, paddle_python, tmp_path):
    script = processes.script(SCRIPT)
    processes.run(["oarlock", "run", script, "ours"], cwd=tmp_path)
    processes.run([paddle_python, script, "theirs", "ours"], cwd=tmp_path, aliases=False)
    processes.run(["oarlock", "run", script, "ours", "theirs"], cwd=tmp_path)
    expected = dict(np.load(tmp_path / "theirs-runs-theirs.npz"))
    for name in ("ours-runs-ours", "ours-runs-theirs", "theirs-runs-ours"):
        actual = dict(np.load(tmp_path / f"{name}.npz"))
        assert list(actual) == list(expected)
        for key, value in expected.items():
            np.testing.assert_allclose(actual[key], value, rtol=1e-5, atol=1e-6, strict=True, err_msg=f"{name}: {key}")
