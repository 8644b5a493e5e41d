"""Losses of a choice among very many classes, which score only a few of them for each row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.fluid.framework import Variable
from oarlock.fluid.initializer import NumpyArrayInitializer
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers._arguments import given
from oarlock.fluid.param_attr import ParamAttr

__all__ = ["hsigmoid", "nce", "sampled_softmax_with_cross_entropy"]

_SAMPLERS = ["uniform", "log_uniform", "custom_dist"]


def _classifier(helper: LayerHelper, input: Variable, rows: int, weight_slot: str) -> dict[str, Variable]:
    parameters: dict[str, Variable] = {
        weight_slot: helper.create_parameter(helper.param_attr, [rows, input.shape[-1]], input.dtype)
    }
    if helper.bias_attr is not False:
        parameters["Bias"] = helper.create_parameter(helper.bias_attr, [rows, 1], input.dtype, is_bias=True)
    return parameters


def _alias_tables(distribution: Any, classes: int) -> dict[str, np.ndarray]:
    """Walker's method: draw a class evenly, keep it with its chance in the last table, and else take its alias."""
    chances = np.asarray([] if distribution is None else distribution, "float64").ravel()
    if len(chances) != classes or not (chances >= 0).all() or not abs(chances.sum() - 1) < 1e-3:
        raise ValueError(f"custom_dist must give each of the {classes} classes a chance, and these must add up to 1")
    limits, aliases = chances * (classes / chances.sum()), np.full(classes, -1, "int32")
    short, tall = np.flatnonzero(limits < 1).tolist(), np.flatnonzero(limits >= 1).tolist()
    while short and tall:
        filled, donor = short.pop(), tall[-1]
        aliases[filled] = donor
        limits[donor] -= 1 - limits[filled]
        if limits[donor] < 1:
            short.append(tall.pop())
    limits[short + tall] = 1
    return {
        "CustomDistProbs": chances.astype("float32"),
        "CustomDistAlias": aliases,
        "CustomDistAliasProbs": limits.astype("float32"),
    }


def nce(
    input: Variable,
    label: Variable,
    num_total_classes: int,
    sample_weight: Variable | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Sequence[float] | np.ndarray | None = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Variable:
    """Noise-contrastive estimation: each row's loss against `num_neg_samples` classes (10) that are drawn for it."""
    if sampler not in _SAMPLERS:
        raise ValueError(f"the sampler {sampler!r} is none of {', '.join(_SAMPLERS)}")
    if custom_dist is not None and sampler != "custom_dist":
        raise ValueError("custom_dist needs sampler='custom_dist'")
    helper = LayerHelper("nce", name=name, param_attr=param_attr, bias_attr=bias_attr)
    inputs = {"Input": input, "Label": label, **given(SampleWeight=sample_weight)}
    inputs.update(_classifier(helper, input, num_total_classes, "Weight"))
    if sampler == "custom_dist":
        for slot, table in _alias_tables(custom_dist, num_total_classes).items():
            attr = ParamAttr(initializer=NumpyArrayInitializer(table), trainable=False, do_model_average=False)
            inputs[slot] = helper.create_parameter(attr, table.shape, table.dtype)
    negatives = 10 if num_neg_samples is None else int(num_neg_samples)
    attrs = {
        "num_total_classes": int(num_total_classes),
        "num_neg_samples": negatives,
        "sampler": _SAMPLERS.index(sampler),
        "seed": seed,
        "is_sparse": is_sparse,
    }
    return helper._apply("nce", inputs, attrs, Cost=None, SampleLogits=None, SampleLabels=None) / (negatives + 1)


def hsigmoid(
    input: Variable,
    label: Variable,
    num_classes: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
    path_table: Variable | None = None,
    path_code: Variable | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Variable:
    """The loss of each row's path through a binary tree of the classes, with a logistic unit at each inner node.

    With `is_custom`, `num_classes` counts the inner nodes. A row of `path_table` lists those on the path, filled up
    with -1, and `path_code` holds the turn at each: 0 or 1.
    """
    paths = given(PathTable=path_table, PathCode=path_code)
    if len(paths) != (2 if is_custom else 0):
        raise ValueError("path_table and path_code must both be given with is_custom=True, and neither without it")
    if num_classes < (1 if is_custom else 2):
        raise ValueError(f"a tree cannot have num_classes={num_classes}")
    helper = LayerHelper("hierarchical_sigmoid", name=name, param_attr=param_attr, bias_attr=bias_attr)
    inputs = {"X": input, "Label": label, **paths, **_classifier(helper, input, num_classes - (not is_custom), "W")}
    attrs = {"num_classes": num_classes, "is_sparse": is_sparse and is_custom}  # As in Fluid.
    return helper._apply("hierarchical_sigmoid", inputs, attrs, Out=None, PreOut=None, W_Out=None)


def sampled_softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    num_samples: int,
    num_true: int = 1,
    remove_accidental_hits: bool = True,
    use_customized_samples: bool = False,
    customized_samples: Variable | None = None,
    customized_probabilities: Variable | None = None,
    seed: int = 0,
) -> Variable:
    """Cross entropy among each row's labels and `num_samples` classes, of which low ids are drawn most.

    Customized samples and their probabilities are [rows, num_true + num_samples], and start with the labels.
    """
    if label.shape[-1] != num_true:
        raise ValueError(f"the labels have the shape {label.shape}, so num_true cannot be {num_true}")
    helper = LayerHelper("sample_logits")
    custom = given(CustomizedSamples=customized_samples, CustomizedProbabilities=customized_probabilities)
    attrs = {
        "num_samples": num_samples,
        "remove_accidental_hits": remove_accidental_hits,
        "use_customized_samples": use_customized_samples,
        "seed": seed,
    }
    outputs = dict.fromkeys(["Samples", "Probabilities", "SampledLogits", "SampledLabels", "LogitsDim", "LabelsDim"])
    scores = helper._apply_all("sample_logits", {"Logits": logits, "Labels": label, **custom}, attrs, **outputs)[2]
    parts = [
        helper._apply(
            "fill_constant_batch_size_like",
            {"Input": scores},
            {"shape": [-1, width], "value": value, "dtype": scores.dtype},
        )
        for width, value in [(num_true, 1.0), (num_samples, 0.0)]
    ]
    inputs = {"Logits": scores, "Label": helper._apply("concat", {"X": parts}, {"axis": 1})}
    return helper._apply("softmax_with_cross_entropy", inputs, {"soft_label": True}, Loss=None, Softmax=None) / num_true
