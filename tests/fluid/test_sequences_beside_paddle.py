"""Sequence layers on both sides: names, values, LoD and gradients agree, and each side runs the other's programs."""

import json

import numpy as np

SCRIPT = """
import json, pathlib, sys, zlib
import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers as L, nets
from paddle.fluid.contrib import layers as C

LENGTHS = [3, 1, 4]

def given(values, *lengths):
    values = values.astype("float32") if values.dtype.kind == "f" else values
    name = "in%d" % len(feed)
    feed[name] = fluid.create_lod_tensor(values, list(lengths), fluid.CPUPlace()) if lengths else values
    variable = fluid.data(name, [-1, *values.shape[1:]], values.dtype, len(lengths))
    variable.stop_gradient = values.dtype.kind != "f"
    return variable

def dense(*shape): return given(random.uniform(-1, 1, shape))
def rows(width, lengths=LENGTHS): return given(random.uniform(-1, 1, (sum(lengths), width)), lengths)
def ids(high, lengths=LENGTHS, low=0, dtype="int64"):
    return given(random.randint(low, high, (sum(lengths), 1)).astype(dtype), lengths)
def ints(*values, dtype="int64"): return given(np.array(values, dtype))
def maps(): return rows(1, [12, 4, 24]), constant(rows(1)), constant(rows(1, [2, 2, 3]))
def nested(): return given(np.zeros((8, 1), "int64"), [2, 1], LENGTHS)

def crf(emission, tags, length=None):
    attr = fluid.ParamAttr(name="crfw")
    loss = L.linear_chain_crf(emission, tags, attr, length)
    return [loss, L.crf_decoding(emission, attr, None, length), L.crf_decoding(emission, attr, tags, length)]

def with_classes(cost):
    [op for op in cost.block.ops if op.type == "nce"][0]._set_attr("custom_neg_classes", [0, 3])
    return cost

def constant(variable):
    variable.stop_gradient = True
    return variable

# The first result of each case is differentiated.
CASES = [
    lambda: L.sequence_concat([rows(2), rows(2, [1, 2, 2])]),
    lambda: L.sequence_conv(rows(2), 3, 4, act="tanh"),
    lambda: L.sequence_conv(rows(2), 3, 2, padding_start=0, bias_attr=False),
    lambda: L.sequence_enumerate(ids(9), 3, 7),
    lambda: L.sequence_expand(dense(3, 2), ids(2)),
    lambda: L.sequence_expand(rows(2, [1, 3]), nested(), ref_level=0),
    lambda: L.sequence_expand_as(dense(3, 2), ids(2)),
    lambda: L.sequence_mask(ints(2, 0, 3), dtype="float32"),
    lambda: L.sequence_mask(ints([2], [5]), ints(4, dtype="int32")),
    lambda: L.sequence_pad(rows(2), L.assign(np.array([7, 8], "float32")), 5),
    lambda: L.sequence_unpad(dense(2, 3, 2), ints(3, 1)),
    lambda: L.sequence_unpad(dense(2, 3), ints(1, 2)),
    lambda: L.sequence_reshape(rows(4), 2),
    lambda: L.sequence_reverse(rows(2)),
    lambda: L.sequence_scatter(dense(3, 4), ids(4), rows(1)),
    lambda: L.sequence_slice(rows(2), ints([1], [0], [2]), ints([2], [1], [1])),
    lambda: L.sequence_softmax(rows(1)),
    lambda: L.lod_reset(dense(8, 2), nested()),
    lambda: L.lod_reset(rows(2), ints(0, 2, 8, dtype="int32")),
    lambda: L.lod_append(rows(2), list(range(9))),
    lambda: L.row_conv(rows(2), 2, act="relu"),
    lambda: L.row_conv(dense(2, 4, 3), 1),
    lambda: L.im2sequence(dense(2, 2, 4, 5), [2, 3], [2, 1], [1, 0, 0, 2]),
    lambda: L.dynamic_lstm(rows(12), 12),
    lambda: L.dynamic_lstm(rows(8), 8, dense(3, 2), dense(3, 2), None, None, False, True, "tanh", "sigmoid", "relu"),
    lambda: L.dynamic_lstmp(rows(12), 12, 2, is_reverse=True, h_0=dense(3, 2), c_0=dense(3, 3)),
    lambda: L.dynamic_lstmp(rows(12), 12, 2, cell_clip=0.2, proj_clip=0.05),
    lambda: L.dynamic_gru(rows(9), 3),
    lambda: L.dynamic_gru(rows(6), 2, None, None, True, "sigmoid", "relu", dense(3, 2), True),
    lambda: L.gru_unit(dense(4, 9), dense(4, 3), 9),
    lambda: L.gru_unit(dense(4, 6), dense(4, 2), 6, bias_attr=False, origin_mode=True),
    lambda: L.lstm_unit(dense(4, 3), dense(4, 2), dense(4, 2), 0.5),
    lambda: crf(rows(3), ids(3)),
    lambda: crf(dense(2, 3, 4), ints([1, 3, 0], [2, 2, 0]), ints([3], [2])),
    *[
        lambda s=s, n=n: L.chunk_eval(ids(n, [150, 250]), ids(n, [150, 250]), s, 3, [1])
        for s, n in [("IOB", 7), ("IOE", 7), ("IOBES", 13), ("plain", 4)]
    ],
    lambda: L.edit_distance(ids(4), ids(4, [5, 4, 6]), ignored_tokens=[1]),
    lambda: L.edit_distance(ints([1, 2], [3, 0]), ints([2], [3]), False, None, ints(2, 1), ints(1, 1)),
    lambda: L.ctc_greedy_decoder(rows(3), 0),
    lambda: L.ctc_greedy_decoder(dense(2, 5, 3), 1, ints([5], [3]), 9),
    lambda: L.warpctc(rows(4), ids(4, [1, 1, 2], 1, "int32"), norm_by_times=True),
    lambda: L.warpctc(dense(4, 2, 3), ints([0, 0], [1, 0], dtype="int32"), 2, False, ints(4, 3), ints(2, 1)),
    *[
        lambda s=s, d=d: with_classes(
            L.nce(dense(2, 3), ints([1], [2]), 4, constant(dense(2, 1)), num_neg_samples=2, sampler=s, custom_dist=d)
        )
        for s, d in [("uniform", None), ("log_uniform", None), ("custom_dist", np.array([0.1, 0.2, 0.3, 0.4]))]
    ],
    lambda: L.hsigmoid(dense(3, 2), ints([7], [0], [4]), 8),
    lambda: L.hsigmoid(dense(1, 3), ints([0]), 4, None, None, None, ints([2, 0, 3]), ints([1, 0, 1]), True),
    lambda: L.sampled_softmax_with_cross_entropy(
        dense(2, 5), ints([1], [4]), 2, 1, True, True, ints([1, 0, 1], [4, 2, 3]), given(np.full((2, 3), 0.3))
    ),
    lambda: C.match_matrix_tensor(rows(2), rows(2, [2, 2, 3]), 3, "tanh"),
    lambda: C.var_conv_2d(*maps(), 2, 3, [3, 2], [2, 1]),
    lambda: C.sequence_topk_avg_pooling(*maps(), [1, 3], 2),
    lambda: L.scale(nets.scaled_dot_product_attention(dense(2, 3, 4), dense(2, 5, 4), dense(2, 5, 6), 2)),
    lambda: nets.img_conv_group(dense(2, 2, 4, 4), [3, 2], 2, conv_act="tanh", pool_stride=2),
    lambda: nets.glu(dense(2, 6)),
    lambda: nets.sequence_conv_pool(rows(2), 3, 2),
]

def describe(value):
    return np.array(value).tolist(), value.recursive_sequence_lengths()

own, *others = sys.argv[1:]
executor, found = fluid.Executor(fluid.CPUPlace()), {side: {} for side in sys.argv[1:]}
for number, case in enumerate(CASES):
    main, feed, random = fluid.Program(), {}, np.random.RandomState(number)
    with fluid.program_guard(main, fluid.Program()), fluid.unique_name.guard():
        results = case()
        results = list(results) if isinstance(results, (list, tuple)) else [results]
        names = [each.name for each in results]
        pathlib.Path("%s_forward-%d" % (own, number)).write_bytes(main.desc.serialize_to_string())
        sources = [v for v in main.list_vars() if (v.persistable or v.name in feed) and not v.stop_gradient]
        if sources and results[0].dtype == sources[0].dtype:
            fluid.backward.append_backward(L.reduce_sum(L.sin(L.scale(results[0], 2.0))), [v.name for v in sources])
            names += sorted(v.name + "@GRAD" for v in sources if main.global_block().has_var(v.name + "@GRAD"))
    pathlib.Path("%s-%d" % (own, number)).write_bytes(main.desc.serialize_to_string())
    for side in found:
        scope = fluid.Scope()
        for each in main.all_parameters():
            low = 0.1 if each.name.startswith("nce") else -1  # Some of its parameters are chances.
            values = np.random.RandomState(zlib.crc32(each.name.encode())).uniform(low, 1, each.shape)
            dtype = "int32" if each.dtype == fluid.core.VarDesc.VarType.INT32 else "float32"
            scope.var(each.name).get_tensor().set(values.astype(dtype), fluid.CPUPlace())
        program = fluid.Program.parse_from_string(pathlib.Path("%s-%d" % (side, number)).read_bytes())
        if "forward" in side and any(op.type == "sample_logits" for op in main.global_block().ops):
            program = main  # Paddle wants customized samples to be the op's output too.
        names = [name for name in names if "@GRAD" not in name or "forward" not in side]
        for name, value in zip(names, executor.run(program, feed, names, scope=scope, return_numpy=False)):
            found[side]["case %d: %s" % (number, name)] = describe(value)
for side in found:
    pathlib.Path("%s-runs-%s" % (own, side)).write_text(json.dumps(found[side]))
"""


def test_sequence_layers_agree_with_paddle(processes, paddle_python, tmp_path):
    script = processes.script(SCRIPT)
    processes.run(["oarlock", "run", script, "ours"], cwd=tmp_path)
    processes.run([paddle_python, script, "theirs", "ours_forward"], cwd=tmp_path, aliases=False)
    processes.run(["oarlock", "run", script, "ours", "theirs"], cwd=tmp_path)
    expected = json.loads((tmp_path / "theirs-runs-theirs").read_text())
    assert sum("@GRAD" in key for key in expected) > 60
    for run in ("ours-runs-ours", "ours-runs-theirs", "theirs-runs-ours_forward"):
        actual = json.loads((tmp_path / run).read_text())
        assert list(actual) == [key for key in expected if "@GRAD" not in key or "forward" not in run]
        for key in actual:
            values, lengths = expected[key]
            np.testing.assert_allclose(
                actual[key][0], values, rtol=1e-4, atol=1e-5, strict=True, err_msg=f"{run}, {key}"
            )
            assert "@GRAD" in key or actual[key][1] == lengths, f"{run}, {key}"
