"""Small groups of layers that often come together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.fluid import layers
from oarlock.fluid.framework import Variable

__all__ = ["glu", "img_conv_group", "scaled_dot_product_attention", "sequence_conv_pool", "simple_img_conv_pool"]

_Sizes = int | Sequence[int]


def simple_img_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: _Sizes,
    pool_size: _Sizes,
    pool_stride: _Sizes,
    pool_padding: _Sizes = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: _Sizes = 1,
    conv_padding: _Sizes = 0,
    conv_dilation: _Sizes = 1,
    conv_groups: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Variable:
    found = layers.conv2d(
        input,
        num_filters,
        filter_size,
        conv_stride,
        conv_padding,
        conv_dilation,
        conv_groups,
        param_attr,
        bias_attr,
        use_cudnn,
        act,
    )
    return layers.pool2d(found, pool_size, pool_type, pool_stride, pool_padding, global_pooling)


def img_conv_group(
    input: Variable,
    conv_num_filter: Sequence[int],
    pool_size: _Sizes,
    conv_padding: _Sizes = 1,
    conv_filter_size: _Sizes = 3,
    conv_act: str | None = None,
    param_attr: Any = None,
    conv_with_batchnorm: bool | Sequence[bool] = False,
    conv_batchnorm_drop_rate: float | Sequence[float] = 0.0,
    pool_stride: _Sizes = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Variable:
    """A block of VGG: convolutions, and then one pooling. A list gives each convolution a setting of its own."""
    count = len(conv_num_filter)
    settings = [conv_filter_size, conv_padding, param_attr, conv_with_batchnorm, conv_batchnorm_drop_rate]
    lists: list[Any] = [each if isinstance(each, list | tuple) else [each] * count for each in settings]
    if any(len(each) != count for each in lists):
        raise ValueError(f"each list of settings must have an entry for each of the {count} convolutions")
    x = input
    for filters, size, padding, attr, normalizes, drop_rate in zip(conv_num_filter, *lists):
        x = layers.conv2d(x, filters, size, padding=padding, param_attr=attr, act=None if normalizes else conv_act)
        if normalizes:
            x = layers.batch_norm(x, act=conv_act)
            x = layers.dropout(x, drop_rate) if drop_rate else x
    return layers.pool2d(x, pool_size, pool_type, pool_stride)


def sequence_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: int,
    param_attr: Any = None,
    act: str | None = "sigmoid",
    pool_type: str = "max",
    bias_attr: Any = None,
) -> Variable:
    found = layers.sequence_conv(input, num_filters, filter_size, param_attr=param_attr, bias_attr=bias_attr, act=act)
    return layers.sequence_pool(found, pool_type)


def glu(input: Variable, dim: int = -1) -> Variable:
    """A gated linear unit: the first half along `dim`, times the sigmoid of the second."""
    values, gates = layers.split(input, 2, dim)
    return layers.elementwise_mul(values, layers.sigmoid(gates))


def scaled_dot_product_attention(
    queries: Variable, keys: Variable, values: Variable, num_heads: int = 1, dropout_rate: float = 0.0
) -> Variable:
    """Attention on [batch, steps, width] tensors. As in Fluid, only several heads get dense layers in front."""
    tensors = [queries, keys, values]
    if any(len(x.shape) != 3 for x in tensors) or queries.shape[2] != keys.shape[2] or keys.shape[1] != values.shape[1]:
        shapes = ", ".join(str(x.shape) for x in tensors)
        raise ValueError(f"queries, keys and values must be [N, Q, D], [N, K, D] and [N, K, V], but are {shapes}")
    if num_heads < 1 or keys.shape[2] % num_heads or values.shape[2] % num_heads:
        raise ValueError(f"the widths {keys.shape[2]} and {values.shape[2]} cannot be shared among {num_heads} heads")
    if num_heads > 1:
        tensors = [layers.fc(x, x.shape[2], num_flatten_dims=2) for x in tensors]
        tensors = [layers.reshape(x, [0, 0, num_heads, x.shape[2] // num_heads]) for x in tensors]
        tensors = [layers.transpose(x, [0, 2, 1, 3]) for x in tensors]
    scaled = layers.scale(tensors[0], tensors[0].shape[-1] ** -0.5)
    weights = layers.softmax(layers.matmul(scaled, tensors[1], transpose_y=True))
    found = layers.matmul(layers.dropout(weights, dropout_rate) if dropout_rate else weights, tensors[2])
    return found if num_heads == 1 else layers.reshape(layers.transpose(found, [0, 2, 1, 3]), [0, 0, values.shape[2]])
