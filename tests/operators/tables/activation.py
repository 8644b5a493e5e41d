import numpy as np

from operators.rows import Floats, Op, case, positive

ANY = [case(X=(3, 37)), case(X=(0, 2))]
POSITIVE = [case(X=positive(3, 37)), case(X=(0, 2))]
WIDE = Floats((4, 9), -8, 8)

OPS = [
    Op("relu", lambda X: np.maximum(X, 0), ANY),
    Op("relu6", lambda X, threshold=6: np.clip(X, 0, threshold), [case(X=WIDE), case(X=WIDE, threshold=2.0)]),
    Op(
        "leaky_relu",
        lambda X, alpha=0.02: np.where(X > 0, X, alpha * X),
        [*ANY, case(X=WIDE, alpha=1.5)],
        {"must not be negative": case(X=(2,), alpha=-1.0)},
    ),
    Op("sigmoid", lambda X: 1 / (1 + np.exp(-X)), [*ANY, case(X=WIDE)]),
    Op("tanh", lambda X: np.tanh(X), [*ANY, case(X=WIDE)]),
    Op("softsign", lambda X: X / (1 + np.abs(X)), ANY),
    Op("exp", lambda X: np.exp(X), ANY),
    Op("log", lambda X: np.log(X), POSITIVE),
    Op("square", lambda X: X * X, ANY),
    Op("sqrt", lambda X: np.sqrt(X), POSITIVE),
    Op("pow", lambda X, factor: X**factor, [case(X=positive(5), factor=-1.5), case(X=(5,), factor=3.0)]),
    Op("abs", lambda X: np.abs(X), ANY),
    Op("cos", lambda X: np.cos(X), ANY),
    Op("sin", lambda X: np.sin(X), ANY),
    Op("sign", lambda X: np.sign(X), ANY),
    Op("floor", lambda X: np.floor(X), [case(X=WIDE)]),
    Op("ceil", lambda X: np.ceil(X), [case(X=WIDE)]),
]
