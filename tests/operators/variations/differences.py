"""Where Oarlock and PaddlePaddle 1.8.5 are known to differ. docs/fluid.md tells users of these.

An entry names the ops, what differs, and the calls in which it may. Its test takes a call's inputs and attributes as a
row's reference does, with the defaults filled in, and as `sparse_ids` those of a sparse input.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from operators.trial import schema_of


@dataclass
class Difference:
    ops: str  # This and `what` are patterns.
    what: str
    reason: str
    when: Callable = lambda **_: True


def repeats(array, axis=-1):
    return (np.diff(np.sort(array, axis), axis=axis) == 0).any()


def has_short_path(Label, num_classes, PathTable=None, **_):
    if PathTable is not None:
        return (PathTable < 0).any()
    return (Label + num_classes < 2 ** int(num_classes - 1).bit_length()).any()


def folds_beyond_paddle(X, dim, reduce_all, **_):
    return not reduce_all and (X.ndim > 4 or len(dim) >= X.ndim > 1)


COMPARISONS = "(less|greater)_(than|equal)|equal|not_equal"
REDUCTIONS = "reduce_(sum|mean|max|min|prod|all|any)"
DRAWN = "Random numbers come from another generator"
OVERRUN = "Paddle reads eight elements at once, and so runs into the padding at the end of a row"
CANCELLED = "Two terms cancel, and leave their rounding"

DIFFERENCES = [
    # Results that are left to chance.
    Difference(
        "dropout",
        "(Out|Mask|X@GRAD) values|program results",
        DRAWN,
        lambda dropout_prob, is_test, **_: not is_test and 0 < dropout_prob < 1,
    ),
    Difference("uniform_random_batch_size_like", "Out values", DRAWN, lambda min, max, **_: min != max),
    Difference("gaussian_random_batch_size_like", "Out values", DRAWN, lambda std, **_: std != 0),
    Difference(
        "sampling_id",
        "Out values|program results",
        DRAWN,
        lambda X, min, max, **_: min < 0 or max > 1 or (X.sum(1) != 1).any(),
    ),
    Difference("shuffle_batch", "Out values", DRAWN, lambda X, **_: (X[(0,) * (X.ndim - 1)] != X).any()),
    Difference("shuffle_batch", "X@GRAD values", DRAWN),
    Difference(
        "sample_logits",
        "(Samples|SampledLogits) values",
        DRAWN,
        lambda use_customized_samples, **_: not use_customized_samples,
    ),
    Difference("argsort", "Indices values", "Paddle orders equal values anyhow", lambda X, axis, **_: repeats(X, axis)),
    Difference("top_k", "Indices values", "Paddle orders equal values anyhow", lambda X, **_: repeats(X)),
    Difference("top_k", "(Out|Indices) values", "Paddle orders a NaN anyhow", lambda X, **_: np.isnan(X).any()),
    # Outputs that Paddle leaves unwritten.
    Difference("dropout", r"Mask \w+", "Only training writes it", lambda is_test, **_: is_test),
    Difference(
        "batch_norm",
        "Saved(Mean|Variance) values",
        "Only the batch's own statistics are saved",
        lambda is_test, use_global_stats, **_: is_test or use_global_stats,
    ),
    Difference(
        "batch_norm",
        r"\w+(@GRAD)? values",
        "Paddle returns its input if a channel has one value",
        lambda X, Scale, **_: X.size == Scale.size,
    ),
    Difference(
        "ctc_align", r"OutputLength \w+", "Only padded input gets it", lambda InputLength=None, **_: InputLength is None
    ),
    Difference(
        "accuracy", "(Accuracy|Correct|Total) values", "An empty batch gets none", lambda Label, **_: not Label.size
    ),
    Difference(REDUCTIONS, "Out values", "Paddle has no kernel for these ranks", folds_beyond_paddle),
    # Shapes.
    Difference("arg_max|arg_min|unstack", "(Out|Y) shape", "Paddle gives rank 0", lambda X, **_: X.ndim == 1),
    Difference("squeeze2", "Out shape", "Paddle gives rank 0", lambda X, **_: X.size == 1),
    Difference(
        COMPARISONS,
        "Out shape",
        "Paddle keeps one operand's shape where both stretch",
        lambda X, Y, **_: X.shape != Y.shape and 1 in X.shape + Y.shape,
    ),
    Difference(
        "logical_(and|or|xor)",
        r"Out \w+|program results",
        "Paddle does not broadcast",
        lambda X, Y, **_: X.shape != Y.shape,
    ),
    Difference(
        "split",
        "Out (shape|values)",
        "Given both, Paddle goes by num",
        lambda num, sections, **_: num > 0 and len(sections) > 0,
    ),
    Difference("split", r"Out \w+", "Paddle's op takes no negative axis", lambda axis, **_: axis < 0),
    Difference("slice", r"Out \w+", "Paddle passes over a negative axis", lambda axes, **_: min(axes) < 0),
    Difference("crop_tensor", "Out shape", "Paddle takes a size of 0 for the rest", lambda shape, **_: 0 in shape),
    Difference(
        "matmul", "Out shape", "Paddle drops an empty batch's axis", lambda X, Y, **_: 0 in X.shape[:-2] + Y.shape[:-2]
    ),
    Difference(
        "auc",
        "Stat(Pos|Neg)Out shape",
        "Paddle reshapes a state that is not as its layer makes it",
        lambda StatPos, num_thresholds, slide_steps, **_: slide_steps > 0 or StatPos.shape != (1, num_thresholds + 1),
    ),
    Difference(
        "ctc_align",
        "Output shape",
        "Paddle gives the row -1 for a batch of only blanks",
        lambda Input, blank, **_: (Input == blank).all(),
    ),
    Difference(
        rf"elementwise_\w+|{COMPARISONS}",
        "(Out|[XY]@GRAD) (shape|values)",
        "Paddle heeds `axis` even if the ranks are equal",
        lambda X, Y, axis, **_: X.ndim == Y.ndim and X.shape != Y.shape and axis > 0,
    ),
    Difference(
        "tdm_sampler", "(Out|Labels|Mask) shape", "Paddle counts rows, not items", lambda X, **_: X.size != len(X)
    ),
    # Values.
    Difference(
        "elementwise_(floordiv|mod)",
        "Out values",
        "Paddle's quotient of integers rounds towards zero",
        lambda X, Y, **_: X.dtype.kind == "i" and min(X.min(), Y.min()) < 0,
    ),
    Difference(
        "elementwise_pow",
        "Out values",
        "Paddle raises integers as doubles",
        lambda X, Y, **_: X.dtype.kind == "i" and float(abs(X).max()) ** float(Y.max()) > 2**53,
    ),
    Difference(
        "strided_slice",
        "Out values",
        "Paddle counts backward strides from the slice's other end",
        lambda strides, **_: min(strides) < -1,
    ),
    Difference(
        "pool2d",
        "Out values",
        "Paddle's average of padding alone is NaN",
        lambda pooling_type, paddings, ksize, ceil_mode, **_: (
            pooling_type == "avg" and (max(paddings) >= min(ksize) or ceil_mode)
        ),
    ),
    Difference(
        "pool2d",
        "Out values",
        "Paddle's pool2d ignores `adaptive` for maxima",
        lambda pooling_type, adaptive, **_: pooling_type == "max" and adaptive,
    ),
    Difference(
        "pool2d|max_pool2d_with_index",
        r"(Out|Mask) \w+",
        "Paddle takes the whole image's size for the number of windows",
        lambda global_pooling, adaptive, **_: global_pooling and adaptive,
    ),
    Difference(
        "lstmp",
        "(Projection|Cell) values",
        "Paddle applies cell_activation for proj_activation",
        lambda proj_activation, cell_activation, **_: proj_activation not in ("identity", cell_activation),
    ),
    Difference(
        "hierarchical_sigmoid", "Out values", "Paddle adds log 2 for each level that a path lacks", has_short_path
    ),
    Difference(
        "match_matrix_tensor",
        "Out values|Tmp shape",
        "Paddle takes the width of X for that of Y",
        lambda X, Y, **_: X.shape[1] != Y.shape[1],
    ),
    Difference(
        "sigmoid_cross_entropy_with_logits",
        "Out values",
        "Paddle divides by 0 labels",
        lambda Label, ignore_index, normalize, **_: normalize and (Label == ignore_index).all(),
    ),
    Difference(
        "warpctc",
        "Loss values",
        "Paddle's loss of no steps is infinite",
        lambda Logits, LogitsLength=None, **_: 0 in (Logits.lengths if LogitsLength is None else LogitsLength),
    ),
    Difference("rank_loss", "Out values", "Paddle's exp overflows", lambda Left, Right, **_: (Left - Right).max() > 88),
    Difference("sequence_softmax", "Out values", "Paddle's exp overflows", lambda X, **_: X.max() > 88),
    Difference(
        "linear_chain_crf",
        "LogLikelihood values",
        "Paddle's exp overflows",
        lambda Transition, **_: Transition.max() > 88,
    ),
    Difference(
        "elementwise_pow",
        "Out values",
        "Paddle swaps the operands if Y is the larger",
        lambda X, Y, **_: X.ndim < Y.ndim or X.size < Y.size,
    ),
    Difference(
        "sigmoid_cross_entropy_with_logits",
        "Out values",
        "Paddle drops a label's fraction before it looks for ignore_index",
        lambda Label, ignore_index, **_: ((Label.astype(int) == ignore_index) & (Label != ignore_index)).any(),
    ),
    Difference(
        "adam",
        "ParamOut values",
        "On sparse rows Paddle takes the next step's bias correction",
        lambda sparse_ids, **_: sparse_ids is not None,
    ),
    Difference(
        "momentum|adam|lamb|rmsprop",
        r"\w+Out values",
        "Paddle skips the step if a sparse gradient has no rows",
        lambda sparse_ids, **_: sparse_ids == [],
    ),
    Difference(
        "momentum|adam|lamb|rmsprop",
        r"(Param|Velocity|Moment\d?|Mean\w+)Out values",
        "Paddle searches ids that it has not sorted, if none repeats",
        lambda sparse_ids, **_: sparse_ids and not repeats(sparse_ids) and sparse_ids != sorted(sparse_ids),
    ),
    # Gradients. Oarlock's agree with finite differences.
    Difference("increment|elementwise_mod", "[XY]@GRAD presence", "Paddle has none"),
    Difference("leaky_relu", "X@GRAD values", "Paddle swaps the slopes", lambda alpha, **_: alpha > 1),
    Difference(
        "soft_relu",
        "X@GRAD values",
        "Paddle holds the result against the threshold",
        lambda X, threshold, **_: X.min() < -threshold or np.logaddexp(0, X.max()) > threshold,
    ),
    Difference(
        "hard_swish", "X@GRAD values", "Paddle's last slope is 1", lambda threshold, scale, **_: threshold != scale
    ),
    Difference(
        "mish",
        "X@GRAD values",
        "Paddle's ignores the asymptotes",
        lambda X, threshold, **_: 0 < threshold < abs(X).max(),
    ),
    Difference("scatter", "X@GRAD values", "Paddle gives one to rows that were replaced"),
    Difference(
        "scatter",
        "Updates@GRAD values",
        "Paddle gives one to updates that were overwritten",
        lambda Ids, overwrite, **_: overwrite and repeats(Ids.ravel()),
    ),
    Difference(
        "split_lod_tensor",
        "X@GRAD values",
        "Paddle's forgets the sequences",
        lambda lengths=None, **_: lengths is not None,
    ),
    Difference("pad", "X@GRAD values", OVERRUN, lambda X, paddings, **_: X.size >= 8 and any(paddings[3::2])),
    Difference(
        "pad_constant_like", "Y@GRAD values", OVERRUN, lambda X, Y, **_: Y.size >= 8 and X.shape[1:] != Y.shape[1:]
    ),
    Difference(
        "max_pool2d_with_index",
        "X@GRAD values",
        "Paddle passes one on from a window of padding alone",
        lambda ksize, paddings, **_: any(np.greater_equal(paddings, ksize)),
    ),
    Difference("norm", "X@GRAD values", CANCELLED, lambda X, axis, **_: X.shape[axis] == 1),
    Difference("cos_sim", "[XY]@GRAD values", CANCELLED, lambda X, **_: X.size == len(X)),
    Difference("reduce_prod", "X@GRAD values", "Paddle divides by 0", lambda X, **_: (X == 0).any()),
    Difference(
        "reduce_sum",
        "X@GRAD values",
        "Paddle's overlooks reduce_all",
        lambda keep_dim, reduce_all, **_: keep_dim and reduce_all,
    ),
    Difference("bpr_loss", "X@GRAD values", "Paddle's holds for matrices alone", lambda X, **_: X.ndim > 2),
    Difference(
        "softmax_with_cross_entropy",
        "Logits@GRAD values",
        "Paddle gives one to ignored rows, and takes soft labels to add up to 1",
        lambda Label, soft_label, ignore_index, axis, **_: (
            not np.allclose(Label.sum(axis), 1) if soft_label else ignore_index in Label
        ),
    ),
    Difference(
        "lstmp?|gru",
        "(H0|C0|Weight)@GRAD values",
        "Paddle's takes in the first state of an empty sequence",
        lambda Input, H0=None, C0=None, **_: 0 in Input.lengths and not (H0 is None and C0 is None),
    ),
    Difference(
        "sequence_conv",
        "Filter@GRAD values",
        "Paddle's is wrong for a window that starts ahead",
        lambda contextStart, **_: contextStart > 0,
    ),
]

# Calls that make no sense, and that Paddle runs on part of an input or on stray memory: an op -> Oarlock's messages.
REFUSALS = {
    "auc": r"the state must hold \d+ counts",
    "(bilinear|nearest)_interp": "align_mode must be 0 or 1",
    "bpr_loss": "the labels must have the shape",
    "center_loss": r"Centers must hold \d+ rows",
    "chunk_eval": "must hold one token a step",
    r"\w*conv2d\w*|\w*pool2d\w*": r"(paddings|dilations|ksize) must be from \d to \d+, not (0|-\d)",
    "ctc_align|edit_distance|sequence_mask|sequence_slice": "must hold one number for each of the",
    "filter_by_instag": "Ins_tag must be one column",
    "gather_tree": r"the parent \d+ at position \d+ is outside|both must have one shape",
    "generate_proposals": "(ImInfo|BboxDeltas) is .* but must be|must hold 4 numbers for each",
    "lod_reset": "the lengths of LoD level 0 add up to",
    "logical_(and|or|xor)": "does not fit into",
    "shuffle_batch": "the seed must be one number",
    "pad2d": "a padding must be from 0",
    "reshape2": "the gradient does not fit the shape",  # The attribute contradicts the tensor that gives the shape.
    "sequence_topk_avg_pooling": "each k must be positive",
    "sgd|momentum|adagrad|adam|lamb|rmsprop|ftrl": "must have the parameter's shape",
    "split": "the sections do not add up",
    "unique": "stands where int32 or int64 is needed",
    "warpctc": "is the blank, or is outside",
}

# Paddle takes given samples only if they are the op's output too. test_sequences_beside_paddle.py compares its layer.
NEVER_ALIKE = {"sample_logits"}


def is_listed(call, what, how):
    if what == "refusal":
        return any(re.fullmatch(ops, call.type) and re.search(message, how) for ops, message in REFUSALS.items())
    defaults = {name: entry["default"] for name, entry in schema_of(call.type, "attribute").items()}
    defaults["sparse_ids"] = next((value.sparse[0] for value in call.values if value.sparse), None)
    return any(
        re.fullmatch(each.ops, call.type) and re.fullmatch(each.what, what) and each.when(**defaults | call.arguments())
        for each in DIFFERENCES
    )
