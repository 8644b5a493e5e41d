"""Image and detection layers with random shapes and options, on both sides: names, shapes, values and gradients."""

import numpy as np
import pytest

SCRIPT = """
import pathlib, sys, zlib
import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers as L

random, feed, sources, results, losses = np.random.RandomState(0), {}, [], [], []
def pick(*choices):
    return choices[random.randint(len(choices))]
def pair(low, high):
    return random.randint(low, high + 1, 2).tolist()
def given(values, lengths=None, learns=False):
    x = fluid.data("x%d" % len(feed), values.shape, "float32", lod_level=int(bool(lengths)))
    values = values.astype("float32")
    feed[x.name] = fluid.create_lod_tensor(values, [lengths], fluid.CPUPlace()) if lengths else values
    if learns:
        x.stop_gradient = False
        sources.append(x)
    return x
def images(channels=4, layout="NCHW"):
    sizes = dict(zip("NCHW", [2, channels, *pair(7, 11)]))
    return given(random.uniform(-1, 1, [sizes[axis] for axis in layout]), learns=True)
def boxes(size, *shape):
    corners = random.uniform(0, 0.5 * size, (*shape, 2))
    return np.concatenate([corners, corners + random.uniform(0.1 * size, 0.5 * size, (*shape, 2))], -1)
def learned(y):
    results.append(y)
    losses.append(L.reduce_sum(L.sin(y)))
def padding():
    return pick(0, 1, pair(0, 1), pair(0, 1) + pair(0, 1), "SAME", "VALID")

for _ in range(int(sys.argv[1])):
    sliding = lambda: dict(stride=pair(1, 3), padding=padding(), dilation=pair(1, 2), groups=pick(1, 2, 4))
    learned(L.conv2d(images(), pick(4, 8), pair(1, 3), use_cudnn=pick(True, False), **sliding()))
    learned(L.conv2d_transpose(images(), 4, filter_size=pair(2, 3), **sliding()))
    learned(L.pool2d(images(), pair(2, 3), pick("max", "avg"), pair(1, 2), padding(), exclusive=pick(True, False)))
    learned(L.pool2d(images(), 3, pick("max", "avg"), pair(1, 3), ceil_mode=True, exclusive=pick(True, False)))
    learned(L.adaptive_pool2d(images(), pair(1, 7), pick("max", "avg")))
    layout = pick("NCHW", "NHWC")
    learned(L.batch_norm(images(3, layout), data_layout=layout, use_global_stats=pick(True, False)))
    learned(L.affine_channel(images(), *[given(random.rand(4), learns=True) for _ in range(2)]))
    size = pick(dict(out_shape=pair(1, 23)), dict(scale=pick(0.5, 1.3, 2.0, 3.0)))
    learned(L.resize_nearest(images(), align_corners=pick(True, False), **size))
    learned(L.resize_bilinear(images(), align_corners=pick(True, False), align_mode=pick(0, 1), **size))
    learned(L.pad2d(images(), pair(0, 3) + pair(0, 3), pick("constant", "reflect", "edge"), 0.5))
    learned(L.maxout(images(), pick(2, 4)))
    learned(L.lrn(images(), pick(3, 5), alpha=0.5))
    regions = given(boxes(30, 5) - 3, [2, 3])
    learned(L.roi_align(images(), regions, *pair(1, 4), spatial_scale=pick(0.25, 0.5), sampling_ratio=pick(-1, 2)))

    cells = given(random.rand(2, 6, 4, 5))
    options = dict(flip=pick(True, False), clip=pick(True, False), min_max_aspect_ratios_order=pick(True, False))
    results += L.prior_box(cells, given(random.rand(1, 1, 40, 60)), [8.0, 9.0], [12.0, 30.0], [2.0, 0.5], **options)
    anchors = L.anchor_generator(cells, [16.0, 40.0], [0.5, 1.0, 2.0], stride=pick([16.0, 16.0], [8.0, 12.0]))
    about = given(np.array([[50, 70, 1], [40, 50, 1.5]]))
    limits = pick(30, 500), pick(5, 500), pick(0.4, 0.7), pick(0.1, 12.0), pick(1.0, 0.9)
    proposals = L.generate_proposals(cells, given(random.randn(2, 24, 4, 5)), about, *anchors, *limits)
    results += [*anchors, *proposals, L.box_clip(given(boxes(90, 5) - 9, [2, 3]), about)]
    priors, units = given(boxes(1, 20)), given(random.uniform(0.1, 0.2, (20, 4)))
    targets = given(boxes(1, 3))
    results.append(L.box_coder(priors, pick(units, [0.1, 0.1, 0.2, 0.2]), targets, box_normalized=pick(True, False)))
    limits = dict(nms_top_k=pick(-1, 8), keep_top_k=pick(-1, 7), nms_threshold=pick(0.2, 0.7))
    offsets, logits = given(random.randn(2, 20, 4)), given(random.randn(2, 20, 3))
    results.append(L.detection_output(offsets, logits, priors, units, **limits))
    own_boxes, scores = given(boxes(30, 12, 3), [7, 5]), given(random.rand(12, 3), [7, 5])
    limits.update(normalized=False, nms_eta=pick(1.0, 0.8))
    results.append(L.multiclass_nms(own_boxes, scores, pick(0.3, 0.3, 2.0), **limits))

executor, program = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
trained = [each for each in program.all_parameters() if each.trainable]
fluid.backward.append_backward(L.sums(losses), [each.name for each in trained + sources])
executor.run(fluid.default_startup_program())
for each in trained:
    values = np.random.RandomState(zlib.crc32(each.name.encode())).uniform(-1, 1, each.shape)
    fluid.global_scope().find_var(each.name).get_tensor().set(values.astype("float32"), fluid.CPUPlace())
names = [each.name for each in results + program.all_parameters()] + [each.name + "@GRAD" for each in trained + sources]
seen = {}
for name, tensor in zip(names, executor.run(program, feed, names, return_numpy=False)):
    seen[name], seen[name + " offsets"] = np.array(tensor), np.array(tensor.lod(), "float32")
np.savez(sys.argv[2], **seen)
"""


@pytest.mark.parametrize("rounds", ["6", pytest.param("40", marks=pytest.mark.full)])
def test_image_layers_agree_with_paddle(processes, paddle_python, tmp_path, rounds):
    script = processes.script(SCRIPT)
    processes.run(["oarlock", "run", script, rounds, "ours"], cwd=tmp_path)
    processes.run([paddle_python, script, rounds, "theirs"], cwd=tmp_path, aliases=False)
    actual, expected = (dict(np.load(tmp_path / f"{name}.npz")) for name in ("ours", "theirs"))
    assert sorted(actual) == sorted(expected)

    def agrees(ours, theirs):
        return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-4, 1e-4 * np.abs(theirs).max(initial=1))

    assert [name for name, value in expected.items() if not agrees(actual[name], value)] == []
