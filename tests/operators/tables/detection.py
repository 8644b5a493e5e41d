import itertools

import numpy as np

from operators.rows import Floats, Op, Sequences, case, positive

VARIANCES = [0.125, 0.125, 0.25, 0.25]
RANDOM = np.random.default_rng(3)


def boxes(*shape, size=1.0):
    """Overlapping boxes inside a square."""
    corners = RANDOM.uniform(0, 0.5 * size, (*shape, 2))
    return np.concatenate([corners, corners + RANDOM.uniform(0.2 * size, 0.5 * size, (*shape, 2))], -1)


def grid(Input, first, steps, sides, variances):
    rows, columns = np.mgrid[: Input.shape[2], : Input.shape[3]]
    centres = (np.stack([columns, rows], -1) * steps + first)[:, :, None]
    out = np.concatenate([centres - np.array(sides) / 2, centres + np.array(sides) / 2], -1)
    return out, np.broadcast_to(variances, out.shape)


def prior_box(Input, Image, min_sizes, variances, max_sizes=(), aspect_ratios=(), flip=True, clip=True, **options):
    ratios = [ratio**sign for ratio in aspect_ratios if ratio != 1 for sign in (1, -1)[: 1 + flip]]
    sides = []
    for i, size in enumerate(min_sizes):
        large = [[np.sqrt(size * other)] * 2 for other in max_sizes[i : i + 1]]
        oblong = [[size * ratio**0.5, size / ratio**0.5] for ratio in ratios]
        sides += [[size, size], *(large + oblong if options.get("min_max_aspect_ratios_order") else oblong + large)]
    whole = np.array(Image.shape[:1:-1])
    steps = np.array([options["step_w"], options["step_h"]]) if "step_w" in options else whole / Input.shape[:1:-1]
    out, variances = grid(Input, options.get("offset", 0.5) * steps, steps, sides, variances)
    out /= np.tile(whole, 2)
    return np.clip(out, 0, 1) if clip else out, variances


def anchor_generator(Input, anchor_sizes, aspect_ratios, variances, stride):
    widths = {ratio: np.floor(np.sqrt(np.prod(stride) / ratio) + 0.5) for ratio in aspect_ratios}
    bases = [np.array([width, np.floor(width * ratio + 0.5)]) for ratio, width in widths.items()]
    sides = [base * size / stride - 1 for base in bases for size in anchor_sizes]
    return grid(Input, (np.array(stride) - 1) / 2, stride, sides, variances)


def decoded(priors, offsets, edge):
    sides = priors[..., 2:] - priors[..., :2] + edge
    centres, halves = priors[..., :2] + sides * (0.5 + offsets[..., :2]), sides * np.exp(offsets[..., 2:]) / 2
    return np.concatenate([centres - halves, centres + halves - edge], -1)


def box_coder(PriorBox, TargetBox, PriorBoxVar=None, code_type="", axis=0, variance=(1, 1, 1, 1), box_normalized=True):
    edge = 1 - box_normalized
    units = np.broadcast_to(variance if PriorBoxVar is None else PriorBoxVar, PriorBox.shape)
    if code_type == "decode_center_size":
        return decoded(np.expand_dims(PriorBox, axis), np.expand_dims(units, axis) * TargetBox, edge)
    sides, targets = PriorBox[:, 2:] - PriorBox[:, :2] + edge, TargetBox[:, None]
    shifts = ((targets[..., :2] + targets[..., 2:]) / 2 - PriorBox[:, :2]) / sides - 0.5
    return np.concatenate([shifts, np.log((targets[..., 2:] - targets[..., :2] + edge) / sides)], -1) / units


def box_clip(Input, ImInfo, lengths):
    limits = np.repeat(np.round(ImInfo[:, [1, 0, 1, 0]] / ImInfo[:, 2:]) - 1, lengths, 0)
    return np.clip(Input, 0, limits.reshape(len(Input), *[1] * (Input.ndim - 2), 4))


def survivors(candidates, order, threshold, eta, edge):
    def area(low, high):
        return np.prod(high - low + edge) if (high >= low).all() else 0

    def overlap(a, b):
        shared = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
        return shared / (area(a[:2], a[2:]) + area(b[:2], b[2:]) - shared)

    kept = []
    for i in order:
        if all(overlap(candidates[i], candidates[other]) <= threshold for other in kept):
            kept.append(i)
            threshold *= eta if threshold > 0.5 else 1
    return kept


def best(scores, most):
    return np.argsort(-np.asarray(scores), kind="stable")[: None if most < 0 else most]


def multiclass_nms(BBoxes, Scores, score_threshold, nms_top_k, keep_top_k, lengths=None, **options):
    if lengths is None:
        images = [(np.broadcast_to(each, (len(scores), *each.shape)), scores) for each, scores in zip(BBoxes, Scores)]
    else:
        ends = np.cumsum(lengths)[:-1]
        images = [
            (each.swapaxes(0, 1), scores.T) for each, scores in zip(np.split(BBoxes, ends), np.split(Scores, ends))
        ]
    limits = options.get("nms_threshold", 0.3), options.get("nms_eta", 1), 1 - options.get("normalized", True)
    rows = []
    for candidates, scores in images:
        found = []
        for label in sorted(set(range(len(scores))) - {options.get("background_label", 0)}):
            order = [i for i in best(scores[label], nms_top_k) if scores[label, i] > score_threshold]
            found += [(label, i) for i in survivors(candidates[label], order, *limits)]
        found = [found[i] for i in sorted(best([scores[each] for each in found], keep_top_k))]
        rows += [[each[0], scores[each], *candidates[each]] for each in (found if lengths is None else sorted(found))]
    return np.array(rows or [[-1.0]])


def generate_proposals(Scores, BboxDeltas, ImInfo, Anchors, Variances, pre_nms_topN, post_nms_topN, **options):
    rois, chances = [], []
    for scores, offsets, (height, width, scale) in zip(Scores, BboxDeltas, ImInfo):
        scores = scores.transpose(1, 2, 0).ravel()
        offsets = offsets.transpose(1, 2, 0).reshape(-1, 4) * Variances.reshape(-1, 4)
        offsets[:, 2:] = np.minimum(offsets[:, 2:], np.log(1000 / 16))
        found = np.clip(decoded(Anchors.reshape(-1, 4), offsets, 1), 0, [width - 1, height - 1] * 2)
        large = ((found[:, 2:] - found[:, :2]) / scale + 1 >= max(1, options["min_size"])).all(1)
        order = [i for i in best(scores, pre_nms_topN) if large[i]]
        kept = survivors(found, order, options["nms_thresh"], options["eta"], 1)[:post_nms_topN]
        rois.append(found[kept])
        chances.append(scores[kept, None])
    return np.concatenate(rois), np.concatenate(chances), np.cumsum([len(each) for each in rois])


def roi_align(X, ROIs, lengths, pooled_height, pooled_width, spatial_scale=1.0, sampling_ratio=-1):
    def averaging(start, end, bins, size):
        side = max(end - start, 1) / bins
        samples = sampling_ratio if sampling_ratio > 0 else int(np.ceil(side))
        at = start + (np.arange(bins * samples) + 0.5) * side / samples
        weights = np.maximum(0, 1 - np.abs(np.clip(at, 0, size - 1)[:, None] - np.arange(size)))
        return (weights * ((at >= -1) & (at <= size))[:, None]).reshape(bins, samples, size).mean(1)

    out = np.zeros((len(ROIs), X.shape[1], pooled_height, pooled_width))
    for i, image, (left, top, right, bottom) in zip(itertools.count(), np.repeat(X, lengths, 0), ROIs * spatial_scale):
        down = averaging(top, bottom, pooled_height, X.shape[2])
        out[i] = down @ image @ averaging(left, right, pooled_width, X.shape[3]).T
    return out


MAPS = {"Input": (1, 1, 3, 4), "Image": (1, 1, 30, 48), "variances": VARIANCES}
DECODING = {"code_type": "decode_center_size"}
SHARED_BOXES = {"BBoxes": boxes(2, 12), "Scores": positive(2, 3, 12)}
PROPOSING = {
    "Scores": positive(2, 3, 4, 5),
    "BboxDeltas": (2, 12, 4, 5),
    "ImInfo": np.array([[30.0, 40, 1], [25, 32, 2]]),
    "Anchors": boxes(4, 5, 3, size=40),
    "Variances": positive(4, 5, 3, 4),
    "pre_nms_topN": 40,
    "post_nms_topN": 9,
    "nms_thresh": 0.625,
    "min_size": 0.0,
    "eta": 1.0,
}
REGIONS = Sequences(np.array([[1, 2, 9.5, 7], [-6, -5, 3, 30], [4, 4, 4.25, 4], [0.5, 0, 5, 6]]), [3, 0, 1])
BINS = {"pooled_height": 2, "pooled_width": 3}

OPS = [
    Op(
        "prior_box",
        prior_box,
        [
            case(**MAPS, min_sizes=[8.0, 20.0], max_sizes=[12.0, 40.0], aspect_ratios=[1.0, 2.0]),
            case(**MAPS, min_sizes=[8.0], max_sizes=[12.0], aspect_ratios=[3.0], min_max_aspect_ratios_order=True),
            case(
                **MAPS,
                min_sizes=[8.0],
                aspect_ratios=[2.0],
                flip=False,
                clip=False,
                step_w=8.0,
                step_h=4.0,
                offset=0.25,
            ),
        ],
        {
            "min_sizes must hold 1": case(**MAPS, min_sizes=[]),
            "as many as min_sizes": case(**MAPS, min_sizes=[8.0], max_sizes=[9.0, 10.0]),
            "aspect_ratios must be positive": case(**MAPS, min_sizes=[8.0], aspect_ratios=[0.0]),
            "variances must hold 4": case(**MAPS | {"variances": [1.0]}, min_sizes=[8.0]),
        },
        outputs=("Boxes", "Variances"),
        gradients=(),
    ),
    Op(
        "anchor_generator",
        anchor_generator,
        [
            case(
                Input=(2, 1, 3, 4),
                anchor_sizes=[32.0, 64.0],
                aspect_ratios=[0.5, 2.0],
                variances=VARIANCES,
                stride=[16.0, 8.0],
            )
        ],
        {
            "stride must hold 2": case(
                Input=(2, 1, 3, 4), anchor_sizes=[8.0], aspect_ratios=[1.0], variances=VARIANCES, stride=[8.0]
            )
        },
        outputs=("Anchors", "Variances"),
        gradients=(),
    ),
    Op(
        "box_coder",
        box_coder,
        [
            case(PriorBox=boxes(3), PriorBoxVar=positive(3, 4), TargetBox=boxes(5)),
            case(PriorBox=boxes(3, size=9), TargetBox=boxes(5, size=9), box_normalized=False),
            case(PriorBox=boxes(3), PriorBoxVar=positive(3, 4), TargetBox=(2, 3, 4), **DECODING),
            case(PriorBox=boxes(3), TargetBox=(3, 2, 4), axis=1, variance=VARIANCES, box_normalized=False, **DECODING),
            case(PriorBox=boxes(0), TargetBox=(0, 2, 4), axis=1, **DECODING),
        ],
        {
            r"must be \[M, 4\]": case(PriorBox=(3, 5), TargetBox=(3, 4)),
            "like PriorBox": case(PriorBox=(3, 4), PriorBoxVar=(2, 4), TargetBox=(3, 4)),
            "variance must hold 4": case(PriorBox=(3, 4), TargetBox=(3, 4), variance=[1.0]),
            r"must be \[-1, 3, 4\]": case(PriorBox=(3, 4), TargetBox=(3, 2, 4), **DECODING),
            "code_type must be": case(PriorBox=(3, 4), TargetBox=(3, 4), code_type="corners"),
        },
        outputs=("OutputBox",),
        gradients=(),
    ),
    Op(
        "box_clip",
        box_clip,
        [
            case(
                Input=Sequences(Floats((5, 2, 4), -9, 40), [2, 0, 3]),
                ImInfo=np.array([[20, 30, 1], [9, 9, 1], [50, 40, 1.5]]),
            )
        ],
        {
            "Input must hold sequences": case(Input=(5, 4), ImInfo=(1, 3)),
            r"must be \[2, 3\]": case(Input=Sequences((5, 4), [2, 3]), ImInfo=(1, 3)),
        },
        outputs=("Output",),
        gradients=(),
    ),
    Op(
        "multiclass_nms",
        multiclass_nms,
        [
            case(**SHARED_BOXES, score_threshold=0.25, nms_top_k=-1, keep_top_k=-1),
            case(**SHARED_BOXES, score_threshold=0.25, nms_top_k=4, keep_top_k=5, background_label=-1),
            case(**SHARED_BOXES, score_threshold=0.0, nms_top_k=-1, keep_top_k=99, nms_threshold=0.875, nms_eta=0.5),
            case(
                BBoxes=Sequences(boxes(14, 3, size=20), [9, 0, 5]),
                Scores=positive(14, 3),
                score_threshold=0.25,
                nms_top_k=-1,
                keep_top_k=6,
                normalized=False,
            ),
        ],
        {
            r"must be \[2, -1, 12\]": case(
                BBoxes=(2, 12, 4), Scores=(2, 12, 3), score_threshold=0.0, nms_top_k=1, keep_top_k=1
            ),
            "BBoxes must hold sequences": case(
                BBoxes=(2, 3, 4), Scores=(2, 3), score_threshold=0.0, nms_top_k=1, keep_top_k=1
            ),
        },
        gradients=(),
    ),
    Op(
        "generate_proposals",
        generate_proposals,
        [
            case(**PROPOSING),
            case(**PROPOSING | {"min_size": 8.0, "eta": 0.75, "pre_nms_topN": 99, "post_nms_topN": 99}),
        ],
        {
            "BboxDeltas is": case(**PROPOSING | {"BboxDeltas": (2, 3, 4, 5)}),
            "ImInfo is": case(**PROPOSING | {"ImInfo": (1, 3)}),
            "4 numbers for each": case(**PROPOSING | {"Anchors": (4, 5, 2, 4)}),
        },
        outputs=("RpnRois", "RpnRoiProbs", "RpnRoisLod"),
        gradients=(),
    ),
    Op(
        "roi_align",
        roi_align,
        [
            case(X=(3, 2, 8, 9), ROIs=REGIONS, **BINS),
            case(X=(3, 35, 4, 5), ROIs=REGIONS, **BINS, spatial_scale=0.5, sampling_ratio=2),
            case(X=(1, 2, 4, 5), ROIs=Sequences((0, 4), [0]), **BINS),
        ],
        {
            "3 sequences for 2 images": case(X=(2, 2, 8, 9), ROIs=REGIONS),
            "ROIs must hold sequences": case(X=(2, 2, 8, 9), ROIs=(2, 4)),
            "pooled_width must be from 1": case(X=(3, 2, 8, 9), ROIs=REGIONS, pooled_width=0),
            "sampling_ratio must be at most": case(X=(3, 2, 8, 9), ROIs=REGIONS, sampling_ratio=10**6),
        },
        gradients=("X",),
    ),
    Op(
        "strided_roi_align",
        lambda strides, **rest: roi_align(**rest)[:, :, :: strides[0], :: strides[1]],
        [case(X=(3, 35, 8, 9), ROIs=REGIONS, pooled_height=5, pooled_width=6, strides=[2, 3])],
        {"strides must be from 1": case(X=(3, 2, 8, 9), ROIs=REGIONS, strides=[0, 1])},
        gradients=(),
    ),
]
