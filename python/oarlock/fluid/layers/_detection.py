"""The layers that turn a network's outputs into detected boxes. A box is [left, top, right, bottom]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers._math import softmax
from oarlock.fluid.layers._shapes import transpose

__all__ = [
    "anchor_generator",
    "box_clip",
    "box_coder",
    "detection_output",
    "generate_proposals",
    "multiclass_nms",
    "prior_box",
    "roi_align",
]

Numbers = float | Sequence[float]


def _floats(values: Numbers | None) -> list[float]:
    if values is None:
        return []
    return [float(each) for each in (values if isinstance(values, Sequence) else [values])]


def _constants(
    helper: LayerHelper, op: str, inputs: dict[str, Any], attrs: dict[str, Any], *slots: str
) -> tuple[Variable, ...]:
    outputs = {slot: helper.create_variable_for_type_inference(stop_gradient=True) for slot in slots}
    return tuple(helper._apply_all(op, inputs, attrs, **outputs))


def prior_box(
    input: Variable,
    image: Variable,
    min_sizes: Numbers,
    max_sizes: Numbers | None = None,
    aspect_ratios: Numbers = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Variable, ...]:
    """SSD's boxes for each cell of the feature map `input`, as shares of `image`, and their variances: [H, W, A, 4]."""
    if len(steps) != 2:
        raise ValueError(f"steps must hold a width and a height, not {steps!r}")
    large = _floats(max_sizes)
    attrs = {
        "min_sizes": _floats(min_sizes),
        "max_sizes": large if large and large[0] > 0 else [],
        "aspect_ratios": _floats(aspect_ratios),
        "variances": _floats(variance),
        "flip": flip,
        "clip": clip,
        "step_w": steps[0],
        "step_h": steps[1],
        "offset": offset,
        "min_max_aspect_ratios_order": min_max_aspect_ratios_order,
    }
    helper = LayerHelper("prior_box", name=name)
    return _constants(helper, "prior_box", {"Input": input, "Image": image}, attrs, "Boxes", "Variances")


def anchor_generator(
    input: Variable,
    anchor_sizes: Numbers | None = None,
    aspect_ratios: Numbers | None = None,
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    stride: Sequence[float] | None = None,
    offset: float = 0.5,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """Faster R-CNN's boxes for each cell of the feature map `input`, in pixels, and their variances: [H, W, A, 4]."""
    attrs = {
        "anchor_sizes": _floats(anchor_sizes),
        "aspect_ratios": _floats(aspect_ratios),
        "variances": _floats(variance),
        "stride": _floats(stride),
        "offset": offset,
    }
    helper = LayerHelper("anchor_generator", name=name)
    return _constants(helper, "anchor_generator", {"Input": input}, attrs, "Anchors", "Variances")


def box_coder(
    prior_box: Variable,
    prior_box_var: Variable | Sequence[float] | None,
    target_box: Variable,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    name: str | None = None,
    axis: int = 0,
) -> Variable:
    """Encodes boxes as offsets from each prior, or with "decode_center_size" turns such offsets into boxes."""
    inputs = {"PriorBox": prior_box, "TargetBox": target_box}
    attrs = {"code_type": code_type, "box_normalized": box_normalized, "axis": axis}
    if isinstance(prior_box_var, Variable):
        inputs["PriorBoxVar"] = prior_box_var
    else:
        attrs["variance"] = _floats(prior_box_var)
    return LayerHelper("box_coder", name=name)._apply("box_coder", inputs, attrs, OutputBox=None)


def box_clip(input: Variable, im_info: Variable, name: str | None = None) -> Variable:
    """Clips each image's sequence of boxes to its size before resizing. `im_info` holds height, width and scale."""
    return LayerHelper("box_clip", name=name)._apply("box_clip", {"Input": input, "ImInfo": im_info}, Output=None)


def multiclass_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    name: str | None = None,
) -> Variable:
    """For each image, a sequence of [label, score, *box]. If the whole batch has none, the result is [[-1]]."""
    attrs = {
        "score_threshold": score_threshold,
        "nms_top_k": nms_top_k,
        "keep_top_k": keep_top_k,
        "nms_threshold": nms_threshold,
        "normalized": normalized,
        "nms_eta": nms_eta,
        "background_label": background_label,
    }
    helper = LayerHelper("multiclass_nms", name=name)
    return _constants(helper, "multiclass_nms", {"BBoxes": bboxes, "Scores": scores}, attrs, "Out")[0]


def detection_output(
    loc: Variable,
    scores: Variable,
    prior_box: Variable,
    prior_box_var: Variable,
    background_label: int = 0,
    nms_threshold: float = 0.3,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    score_threshold: float = 0.01,
    nms_eta: float = 1.0,
    return_index: bool = False,
) -> Variable:
    """SSD's last step: decodes the offsets [N, M, 4], takes the softmax of the scores [N, M, C], and suppresses."""
    if return_index:
        raise NotImplementedError("detection_output cannot give the boxes' indexes: return_index must be False")
    name = LayerHelper("detection_output").name
    boxes = box_coder(prior_box, prior_box_var, loc, "decode_center_size")
    chances = transpose(softmax(scores), [0, 2, 1])
    limits = (score_threshold, nms_top_k, keep_top_k, nms_threshold)
    return multiclass_nms(boxes, chances, *limits, nms_eta=nms_eta, background_label=background_label, name=name)


def generate_proposals(
    scores: Variable,
    bbox_deltas: Variable,
    im_info: Variable,
    anchors: Variable,
    variances: Variable,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    name: str | None = None,
    return_rois_num: bool = False,
) -> tuple[Variable, ...]:
    """For each image, a sequence of its best boxes and one of their scores. `return_rois_num` adds where each ends."""
    inputs = {
        "Scores": scores,
        "BboxDeltas": bbox_deltas,
        "ImInfo": im_info,
        "Anchors": anchors,
        "Variances": variances,
    }
    attrs = {
        "pre_nms_topN": pre_nms_top_n,
        "post_nms_topN": post_nms_top_n,
        "nms_thresh": nms_thresh,
        "min_size": min_size,
        "eta": eta,
    }
    helper = LayerHelper("generate_proposals", name=name)
    results = _constants(helper, "generate_proposals", inputs, attrs, "RpnRois", "RpnRoiProbs", "RpnRoisLod")
    return results if return_rois_num else results[:2]


def roi_align(
    input: Variable,
    rois: Variable,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    name: str | None = None,
    rois_lod: None = None,
) -> Variable:
    """Resamples each box of each image's sequence in `rois` into [C, pooled_height, pooled_width]."""
    if rois_lod is not None:
        raise NotImplementedError("roi_align takes the offsets from the LoD of rois: rois_lod must be None")
    attrs = {
        "pooled_height": pooled_height,
        "pooled_width": pooled_width,
        "spatial_scale": spatial_scale,
        "sampling_ratio": sampling_ratio,
    }
    return LayerHelper("roi_align", name=name)._apply("roi_align", {"X": input, "ROIs": rois}, attrs)
