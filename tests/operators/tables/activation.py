import math

import numpy as np

from operators.rows import Floats, Op, case, ints, positive

ANY = [case(X=(3, 37)), case(X=(0, 2))]
POSITIVE = [case(X=positive(3, 37)), case(X=(0, 2))]
WIDE = Floats((4, 9), -8, 8)

WHOLE = case(X=ints([[-3, 0], [2**31, 7]]))
erf = np.vectorize(math.erf, [float])


def softplus(x):
    return np.logaddexp(0, x)


def elu(X, alpha=1.0):
    return np.where(X > 0, X, alpha * np.expm1(X))


def gelu(X, approximate=False):
    return X * (1 + (np.tanh((2 / np.pi) ** 0.5 * (X + 0.044715 * X**3)) if approximate else erf(X / 2**0.5))) / 2


def mish(X, threshold=20):
    return X * np.tanh(np.where((threshold <= 0) | (abs(X) <= threshold), softplus(X), np.where(X > 0, X, np.exp(X))))


def prelu(X, Alpha, mode):
    shape = {"all": (1,), "channel": X.shape[1:2] + (1,) * (X.ndim - 2), "element": X.shape[1:]}[mode]
    return np.where(X > 0, X, Alpha.reshape(shape) * X)


def tuned(**attributes):
    return [*ANY, case(X=WIDE), case(X=WIDE, **attributes)]


OPS = [
    Op("relu", lambda X: np.maximum(X, 0), ANY),
    Op("relu6", lambda X, threshold=6: np.clip(X, 0, threshold), [case(X=WIDE), case(X=WIDE, threshold=2.0)]),
    Op(
        "leaky_relu",
        lambda X, alpha=0.02: np.maximum(X, alpha * X),
        [*ANY, case(X=WIDE, alpha=1.5)],
        {"must not be negative": case(X=(2,), alpha=-1.0)},
    ),
    Op("sigmoid", lambda X: 1 / (1 + np.exp(-X)), [*ANY, case(X=WIDE)]),
    Op("tanh", lambda X: np.tanh(X), [*ANY, case(X=WIDE)]),
    Op("softsign", lambda X: X / (1 + np.abs(X)), ANY),
    Op("exp", lambda X: np.exp(X), ANY),
    Op("log", lambda X: np.log(X), POSITIVE),
    Op("square", lambda X: X * X, [*ANY, WHOLE]),
    Op("sqrt", lambda X: np.sqrt(X), POSITIVE),
    Op("pow", lambda X, factor: X**factor, [case(X=positive(5), factor=-1.5), case(X=(5,), factor=3.0)]),
    Op("abs", lambda X: np.abs(X), [*ANY, WHOLE]),
    Op("cos", lambda X: np.cos(X), ANY),
    Op("sin", lambda X: np.sin(X), ANY),
    Op("sign", lambda X: np.sign(X), ANY),
    Op("floor", lambda X: np.floor(X), [case(X=WIDE)]),
    Op("ceil", lambda X: np.ceil(X), [case(X=WIDE)]),
    Op("round", lambda X: np.trunc(X + np.copysign(0.5, X)), [case(X=WIDE)]),
    Op("reciprocal", lambda X: 1 / X, POSITIVE),
    Op("rsqrt", lambda X: X**-0.5, POSITIVE),
    Op("log1p", lambda X: np.log1p(X), POSITIVE),
    Op("erf", lambda X: erf(X), ANY),
    Op("acos", lambda X: np.arccos(X), POSITIVE),
    Op("asin", lambda X: np.arcsin(X), POSITIVE),
    Op("atan", lambda X: np.arctan(X), ANY),
    Op("brelu", lambda X, t_min=0, t_max=24: np.clip(X, t_min, t_max), tuned(t_min=-1.0, t_max=2.0)),
    Op("thresholded_relu", lambda X, threshold=1: X * (threshold < X), tuned(threshold=-2.0)),
    Op("elu", elu, tuned(alpha=0.5)),
    Op(
        "selu",
        lambda X, scale=1.0507009873554805, alpha=1.6732632423543772: scale * elu(X, alpha),
        tuned(scale=2.0, alpha=0.5),
        {"scale must be positive": case(X=(2,), scale=-1.0)},
    ),
    Op("softplus", lambda X: softplus(X), [*ANY, case(X=Floats((9,), -200, 200))]),
    Op("soft_relu", lambda X, threshold=40: softplus(np.clip(X, -threshold, threshold)), tuned(threshold=2.0)),
    Op("logsigmoid", lambda X: -softplus(-X), [*ANY, case(X=Floats((9,), -200, 200))]),
    Op(
        "hard_sigmoid",
        lambda X, slope=0.2, offset=0.5: np.clip(slope * X + offset, 0, 1),
        tuned(slope=0.5, offset=0.25),
    ),
    Op("swish", lambda X, beta=1: X / (1 + np.exp(-beta * X)), tuned(beta=2.0)),
    Op(
        "hard_swish",
        lambda X, threshold=6, scale=6, offset=3: np.clip(X + offset, 0, threshold) * X / scale,
        tuned(threshold=4.0, scale=2.0, offset=1.0),
    ),
    Op("mish", mish, tuned(threshold=2.0)),
    Op("gelu", gelu, tuned(approximate=True)),
    Op(
        "stanh", lambda X, scale_a=0.67, scale_b=1.7159: scale_b * np.tanh(scale_a * X), tuned(scale_a=0.5, scale_b=2.0)
    ),
    Op("tanh_shrink", lambda X: X - np.tanh(X), ANY),
    Op("hard_shrink", lambda X, threshold=0.5: X * (abs(X) > threshold), tuned(threshold=2.0)),
    Op(
        "softshrink",
        lambda X, **given: np.sign(X) * np.maximum(abs(X) - given.get("lambda", 0.5), 0),
        tuned(**{"lambda": 2.0}),
        {"not be negative": case(X=(2,), **{"lambda": -1.0})},
    ),
    Op(
        "prelu",
        prelu,
        [
            case(X=(2, 3), Alpha=(1,), mode="all"),
            case(X=(2, 3, 4, 5), Alpha=(1, 3, 1, 1), mode="channel"),
            case(X=(0, 3), Alpha=(3,), mode="channel"),
            case(X=(2, 3, 4), Alpha=(1, 3, 4), mode="element"),
        ],
        {
            "must hold 3 slopes": case(X=(2, 3), Alpha=(2,), mode="channel"),
            "mode must be": case(X=(2,), Alpha=(1,), mode="some"),
        },
    ),
]
