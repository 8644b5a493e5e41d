"""The layers of tree-based deep models (TDM). Node 0 stands for none. A tree is given by an initializer."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from oarlock.fluid import layers
from oarlock.fluid._dtypes import convert_np_dtype_to_dtype_
from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper


def tdm_child(
    x: Variable, node_nums: int, child_nums: int, param_attr: Any = None, dtype: Any = "int32"
) -> tuple[Variable, ...]:
    """The children of each node, and which of them are leaves.

    A row of the parameter holds a node's item (0 unless it is a leaf), layer, parent and children.
    """
    helper = LayerHelper("tdm_child")
    tree = helper.create_parameter(param_attr, [node_nums, 3 + child_nums], dtype)
    tree.stop_gradient = True
    attrs = {"child_nums": child_nums, "dtype": int(convert_np_dtype_to_dtype_(dtype))}
    return tuple(helper._apply_all("tdm_child", {"X": x, "TreeInfo": tree}, attrs, Child=None, LeafMask=None))


def tdm_sampler(
    x: Variable,
    neg_samples_num_list: Sequence[int],
    layer_node_num_list: Sequence[int],
    leaf_node_num: int,
    tree_travel_attr: Any = None,
    tree_layer_attr: Any = None,
    output_positive: bool = True,
    output_list: bool = True,
    seed: int = 0,
    tree_dtype: Any = "int32",
    dtype: Any = "int32",
) -> tuple[Any, ...]:
    """Nodes, labels and a mask: in each layer an item's ancestor, and other nodes drawn at random.

    The first parameter holds each item's ancestors, and the second all nodes, layer by layer. With `output_list`, each
    result is a list of one [batch, samples, 1] for each layer.
    """
    helper = LayerHelper("tdm_sampler")
    offsets = [0, *itertools.accumulate(layer_node_num_list)]
    inputs = {
        "X": x,
        "Travel": helper.create_parameter(tree_travel_attr, [leaf_node_num, len(layer_node_num_list)], tree_dtype),
        "Layer": helper.create_parameter(tree_layer_attr, [offsets[-1], 1], tree_dtype),
    }
    attrs = {
        "neg_samples_num_list": neg_samples_num_list,
        "layer_offset_lod": offsets,
        "output_positive": output_positive,
        "seed": seed,
        "dtype": int(convert_np_dtype_to_dtype_(dtype)),
    }
    results = helper._apply_all("tdm_sampler", inputs, attrs, Out=None, Labels=None, Mask=None)
    if not output_list:
        return tuple(results)
    bounds = [0, *itertools.accumulate(count + output_positive for count in neg_samples_num_list)]
    by_layer = [
        [layers.reshape(layers.slice(result, [1], [start], [end]), [0, end - start, 1]) for result in results]
        for start, end in itertools.pairwise(bounds)
    ]
    return tuple(map(list, zip(*by_layer)))
