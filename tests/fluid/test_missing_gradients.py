"""`minimize` names each trainable parameter that gets no gradient, and the line where it stops."""

import warnings

import pytest

from oarlock import fluid
from oarlock.errors import OarlockWarning
from oarlock.fluid import layers as L


def through_topk(h):
    best, places = L.topk(h, 2)
    return best + L.cast(places, "float32")


def through_integers(h):
    whole = L.cast(h, "int64")
    return L.cast(whole, "float32")


def through_a_label(h):
    return L.sigmoid_cross_entropy_with_logits(L.fc(L.ones([1, 1], "float32"), 3), h)


def through_a_constant_in_a_loop(h):
    total, running = L.zeros([1, 3], "float32"), L.ones([1], "bool")
    with L.While(running).block():
        L.assign(total + h, total)
        L.logical_not(running, out=running)
    return total


@pytest.mark.parametrize(
    ("rest", "reason", "line"),
    [
        (through_topk, "'top_k_0.tmp_0', from the op top_k, is marked stop_gradient", "L.topk(h, 2)"),
        (through_integers, "from the op cast, is int64", 'whole = L.cast(h, "int64")'),
        (L.zeros_like, "the op fill_zeros_like has no gradient", "rest(hidden)"),
        (through_a_label, "no gradient passes the op sigmoid_cross_entropy_with_logits", "L.sigmoid_cross"),
        (through_a_constant_in_a_loop, "from the op assign, is marked stop_gradient", "L.assign(total + h, total)"),
        (lambda _: L.ones([1, 3], "float32"), "the loss does not depend on it", "hidden = L.fc("),
    ],
)
def test_the_warning_says_where_the_gradient_stops(rest, reason, line):
    hidden = L.fc(fluid.data("x", [1, 2], "float32"), 3, name="lost")
    loss = L.mean(L.fc(rest(hidden), 1, name="head"))
    with pytest.warns(OarlockWarning) as caught:
        _, pairs = fluid.optimizer.SGD(0.1).minimize(loss)
    (warning,) = caught
    assert warning.filename == __file__
    for part in ("lost.w_0", "lost.b_0", reason, line):
        assert part in str(warning.message)
    assert "head.w_0" not in str(warning.message)
    assert "head.w_0" in [parameter.name for parameter, _ in pairs]


def test_parameters_that_are_frozen_on_purpose_are_not_named():
    x = fluid.data("x", [1, 2], "float32")
    h = L.fc(x, 2, param_attr=fluid.ParamAttr(trainable=False), bias_attr="excluded")
    loss = L.mean(L.fc(h, 1, param_attr="marked"))
    fluid.default_main_program().global_block().var("marked").stop_gradient = True
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        _, pairs = fluid.optimizer.SGD(0.1).minimize(loss, no_grad_set={"excluded"})
    assert [parameter.name for parameter, _ in pairs] == ["fc_1.b_0"]
