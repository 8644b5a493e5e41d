"""Tells a model how new each id is. Its vector cannot: that of an unknown id looks like that of an average one."""

from __future__ import annotations

from oarlock import fluid, models
from oarlock.fluid import layers


def add_novelty(features: models.Features, learning_rate: float) -> tuple[models.Features, fluid.Variable | float]:
    """Adds a number for each id: 1 if training has not met it yet, and nearer to 0 the more often it has.

    The second result must be added to the loss. Its gradient is constant, so Adagrad raises an id's row by about
    1 / sqrt(n) at the nth meeting. Being a parameter, the tally is sharded, saved and resumed like any other.
    """
    if features.ids is None:
        return features, 0.0
    table = fluid.ParamAttr("familiarity", fluid.initializer.Constant(0), learning_rate=1 / learning_rate)
    familiarity = fluid.embedding(features.ids, [features.table_rows, 1], is_sparse=True, param_attr=table)
    novelty = 1 / (1 + layers.flatten(familiarity))
    novelty.stop_gradient = True
    numbers = novelty if features.numbers is None else layers.concat([features.numbers, novelty], axis=1)
    return features._replace(numbers=numbers), -layers.reduce_sum(familiarity)
