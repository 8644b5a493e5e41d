"""The predictor's rewritten program gives what the Executor gives for the saved one."""

import contextlib

import numpy as np
import pytest

from oarlock import fluid
from oarlock.errors import Error
from oarlock.fluid import layers


def normalised(x, filters=8, size=3, act=None, **options):
    return layers.batch_norm(layers.conv2d(x, filters, size, padding=size // 2, **options), act=act)


def affine(x, act=None):
    return layers.affine_channel(x, *[layers.create_parameter([x.shape[1]], "float32") for _ in range(2)], act=act)


def residual(x):
    shortcut = affine(layers.conv2d(x, 16, 1, stride=2, bias_attr=False))
    return [layers.relu(shortcut + normalised(normalised(x, 24, 1, "relu6", stride=2), 16))]


def mobile(x):
    x = layers.hard_swish(normalised(x, 16, 5, groups=16, use_cudnn=False))
    return [x, layers.hard_swish(normalised(x), threshold=1.0), layers.relu6(normalised(x), threshold=0.5)]


def transposed(x):
    return [layers.batch_norm(layers.conv2d_transpose(x, 6, filter_size=3, stride=2, groups=2), act="relu")]


def shared_filter(x):
    plain = [layers.conv2d(each, 16, 3, padding=1, param_attr="filter") for each in (x, x * 2)]
    return [*plain, *[normalised(x, 16, param_attr="filter") for _ in range(2)]]


def shared_statistics(x):
    names = {"param_attr": "scale", "bias_attr": "shift", "moving_mean_name": "mean", "moving_variance_name": "spread"}
    return [layers.batch_norm(each, **names) for each in (layers.conv2d(x, 16, 1), x, layers.conv2d(x, 16, 3))]


def weight_with_another_reader(x):
    out = normalised(x, param_attr="filter")
    return [out, layers.scale(fluid.default_main_program().global_block().var("filter"), 2.0)]


def results_with_two_readers(x):
    sums = layers.conv2d(x, 8, 3, bias_attr=False)
    scaled = layers.batch_norm(layers.conv2d(x, 8, 3))
    return [layers.batch_norm(sums) + sums, scaled + scaled, layers.relu(scaled)]


def repeated_shortcuts(x):
    means = layers.pool2d(x, pool_type="avg", global_pooling=True)
    return [layers.relu(normalised(x, 16) + means), layers.relu(normalised(means, 16, 1) + x)]


def not_channels(x):
    row = layers.create_parameter([16], "float32")
    sums = [layers.conv2d(layers.resize_nearest(x, [16, 16]), 16, 1) for _ in range(2)]
    return [layers.elementwise_add(sums[0], row), layers.batch_norm(sums[1], data_layout="NHWC")]


def proposals(x, size=1):
    anchors = layers.anchor_generator(x, 40.0, 1.0, stride=[8.0, 8.0])
    about = layers.expand(layers.assign(np.array([[90, 99, 1]], "float32")), [2, 1])
    boxes, _ = layers.generate_proposals(x[:, :1], x[:, 1:5], about, *anchors)
    bins = layers.roi_align(x, boxes, 5, 6, spatial_scale=0.15)  # Some samples lie outside the map.
    return [normalised(bins, 8, 1, "relu", stride=[2, 3]), layers.conv2d(bins, 4, size, groups=2)]


def proposals_with_a_wide_filter(x):
    return proposals(x, size=3)


def computed_filter(x):
    helper = fluid.layer_helper.LayerHelper("custom")
    out = helper.create_variable_for_type_inference()
    weights = layers.tanh(layers.create_parameter([4, 16, 3, 3], "float32"))
    helper.append_op("conv2d", {"Input": x, "Filter": weights}, {"Output": out})
    return [layers.batch_norm(out)]


def save(network, folder):
    """Returns a function that runs the saved program with the Executor."""
    outputs = network(fluid.data("x", [None, 16, None, None]))
    executor, random = fluid.Executor(fluid.CPUPlace()), np.random.default_rng(0)
    executor.run(fluid.default_startup_program())
    for each in fluid.default_main_program().all_parameters():
        values = random.uniform(-1 if each.trainable else 0.2, 1, each.shape).astype("float32")
        fluid.global_scope().find_var(each.name).get_tensor().set(values, fluid.CPUPlace())
    fluid.io.save_inference_model(str(folder), ["x"], outputs, executor)
    program, _, targets = fluid.io.load_inference_model(str(folder), executor)
    return lambda x: [np.array(each) for each in executor.run(program, {"x": x}, targets, return_numpy=False)]


def load(folder, threads=1, optimize=True):
    config = fluid.core.AnalysisConfig(str(folder))
    config.set_cpu_math_library_num_threads(threads)
    config.switch_ir_optim(optimize)
    predictor = fluid.core.create_paddle_predictor(config)
    return lambda x: [each.as_ndarray() for each in predictor.run([fluid.core.PaddleTensor(x)])]


def images(count, height, width):
    return np.random.default_rng(1).uniform(-1, 1, (count, 16, height, width)).astype("float32")


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max(initial=0), strict=True)


@pytest.mark.parametrize(
    "network",
    [
        residual,
        mobile,
        transposed,
        shared_filter,
        shared_statistics,
        weight_with_another_reader,
        results_with_two_readers,
        repeated_shortcuts,
        not_channels,
        proposals,
        proposals_with_a_wide_filter,
        computed_filter,
    ],
)
def test_results_stay_the_same(network, tmp_path):
    execute = save(network, tmp_path)
    assert_same(load(tmp_path)(images(2, 9, 11)), execute(images(2, 9, 11)))


@pytest.mark.parametrize("padding", [0, 1, [3, 0, 9, 2]])
def test_3x3_filters_on_images_of_any_size(padding, tmp_path):
    execute = save(lambda x: [layers.conv2d(x, 24, 3, padding=padding, act="relu")], tmp_path)
    predict = load(tmp_path)
    for shape in [(1, 3, 3), (1, 5, 6), (23, 7, 7), (2, 8, 80), (1, 13, 175)]:
        assert_same(predict(images(*shape)), execute(images(*shape)))


def test_bits_depend_neither_on_threads_nor_on_the_rest_of_the_batch(tmp_path):
    save(lambda x: [*residual(x), *mobile(x), *transposed(x)], tmp_path)
    batch = images(5, 40, 52)
    for alone, together in zip(load(tmp_path)(batch[3:4]), load(tmp_path, threads=3)(batch), strict=True):
        np.testing.assert_array_equal(alone, together[3:4])


def test_a_chain_becomes_one_op_whose_errors_name_the_convolution(tmp_path):
    save(lambda x: [layers.batch_norm(layers.conv2d(x, 8, 5), act="relu")], tmp_path)
    pattern = r"(?s)5 rows does not fit.*convolution_layer, as part of conv2d.*Filter = batch_norm_0.tmp_3@Filter"
    with pytest.raises(Error, match=pattern):
        load(tmp_path)(images(1, 4, 9))


@pytest.mark.parametrize("stride", [9, pytest.param(1, marks=pytest.mark.full)])
def test_a_damaged_program_that_runs_without_the_passes_gives_the_same_with_them(tmp_path, stride):
    """A step of one in a byte rewires ops by their names, and changes attributes and declared shapes."""
    save(lambda x: [*residual(x), *transposed(x), *proposals(x)], tmp_path)
    (tmp_path / "oarlock-manifest.json").unlink()
    program = fluid.Program.parse_from_string((tmp_path / "__model__").read_bytes())
    for op in program.global_block().ops:
        op._set_attr("op_callstack", [""])
    whole, compared = program.desc.serialize_to_string(), 0
    for at in [at for at, byte in enumerate(whole) if byte < 4 or chr(byte).isdigit()][::stride]:
        (tmp_path / "__model__").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            expected = load(tmp_path, optimize=False)(images(2, 5, 6))
        except Error:
            with contextlib.suppress(Error):
                load(tmp_path)(images(2, 5, 6))
        else:
            assert_same(load(tmp_path)(images(2, 5, 6)), expected)
            compared += 1
    assert compared > 20


# Runs the conformance cases of the image models through the predictor, which gives only a model's outputs.
THROUGH_THE_PREDICTOR = """
import sys
import numpy as np
from paddle.fluid import core

sys.dont_write_bytecode = True
sys.path.insert(0, sys.argv[1])
import inference as kit

def infer(folder, feeds, inner=(), **files):
    paths = [str(folder / name) for name in files.values()] or [str(folder)]
    predictor = core.create_paddle_predictor(core.AnalysisConfig(*paths))
    values = {}
    for i, feed in enumerate(feeds):
        for j, output in enumerate(predictor.run([core.PaddleTensor(each) for each in feed])):
            values[f"run{i}/out{j}"] = output.as_ndarray()
            values.update({f"run{i}/out{j}.lod0": np.array(offsets, "int64") for offsets in output.lod})
    return values

kit.infer = infer
for name in ("mtcnn_rnet", "mtcnn_pnet_2x", "blazeface", "ppocr_det", "faster_rcnn"):
    recorded = np.load(kit.HERE / "inference" / "expected" / f"{name}.npz")
    expected = {key: value for key, value in recorded.items() if "/out" in key}
    print(name, kit.mismatch(expected, kit.evaluate(kit.CASES[name]), kit.LOOSER.get(name, kit.RTOL)) or "agrees")
"""


def test_real_models_give_paddles_results(processes, shared):
    output = processes.run(["oarlock", "run", processes.script(THROUGH_THE_PREDICTOR), shared / "conformance"]).output
    assert output.count(" agrees") == 5, output
