"""FLAGS_check_nan_inf names the op that makes the first NaN or Inf, and the user's line."""

import numpy as np
import pytest

from oarlock import fluid
from oarlock.errors import Error
from oarlock.fluid import layers as L

ZEROS = {"x": np.array([[0, 0, 1], [0, 0, 0]], "float32")}


@pytest.fixture(autouse=True)
def checking():
    fluid.set_flags({"FLAGS_check_nan_inf": True, "FLAGS_check_nan_inf_level": 0})
    yield
    fluid.set_flags({"FLAGS_check_nan_inf": False, "FLAGS_check_nan_inf_level": 0})


def length_of(h):
    return L.sqrt(L.reduce_sum(h * h, 1, keep_dim=True))


def model(measure=length_of):
    """For a row of zeros all is finite but the gradient of the root."""
    x = fluid.data("x", [None, 3], "float32")
    loss = L.mean(measure(L.fc(x, 2, param_attr="w", bias_attr=False)))
    fluid.optimizer.SGD(0.1).minimize(loss)
    fluid.Executor().run(fluid.default_startup_program())
    return x


def weights():
    return np.array(fluid.global_scope().find_var("w").get_tensor())


def failure(feed=ZEROS, fetches=()):
    with pytest.raises(Error) as raised:
        fluid.Executor().run(feed=feed, fetch_list=list(fetches))
    return str(raised.value)


def test_a_backward_op_is_blamed_with_the_stack_of_its_forward_call():
    model()
    before, message = weights(), failure()
    assert "the op sqrt_grad gave 'reduce_sum_0.tmp_0@GRAD' (float32[2, 1]) 0 NaN and 1 Inf among 2 elements" in message
    stack = message.partition("whose forward op was made here")[2]
    assert 0 < stack.index("    model()") < stack.index("loss = L.mean(") < stack.index("return L.sqrt(")
    assert "minimize" not in message
    np.testing.assert_array_equal(weights(), before)


def test_the_flag_applies_to_a_program_that_has_already_run():
    model()
    for enabled in (False, True, False):
        fluid.Executor().run(fluid.default_startup_program())
        fluid.set_flags({"FLAGS_check_nan_inf": enabled})
        assert fluid.get_flags("FLAGS_check_nan_inf") == {"FLAGS_check_nan_inf": enabled}
        failure() if enabled else fluid.Executor().run(feed=ZEROS)
        assert np.isfinite(weights()).all() == enabled


def test_it_sees_between_ops_that_are_otherwise_fused():
    x = fluid.data("x", [None, 2], "float32")
    hidden = L.fc(x, 2, act="relu", param_attr=fluid.initializer.Constant(-3e38))  # The ReLU would hide it.
    fluid.Executor().run(fluid.default_startup_program())
    message = failure({"x": [[1, 1]]}, [hidden])
    assert "the op mul gave 'fc_0.tmp_0'" in message
    assert "hidden = L.fc(" in message


def test_it_sees_into_the_gradients_of_nested_blocks():
    def body(i, h):
        return [i + 1, L.cond(i == 1, lambda: h * length_of(h), lambda: h)]

    model(lambda h: L.while_loop(lambda i, _: i < 3, body, [L.zeros([1], "int64"), L.assign(h)])[1])
    message = failure()
    for part in ("the op sqrt_grad gave", "1 NaN and 0 Inf", "return L.sqrt(", "in round 1 of a loop", "L.while_loop("):
        assert part in message


def test_a_bad_feed_is_told_from_a_bad_op():
    model()
    assert "Its input 'x' already had 1 NaN and 0 Inf" in failure({"x": np.array([[1, np.nan, 2]], "float32")})


def test_a_sparse_gradient_is_checked():
    ids = fluid.data("ids", [None, 1], "int64")
    rows = L.embedding(ids, [4, 1], is_sparse=True, param_attr=fluid.ParamAttr("w", fluid.initializer.Constant(0)))
    gradient = fluid.backward.append_backward(L.mean(rows * 3e38))[0][1]
    total = L.merge_selected_rows(L.sums([gradient, gradient]))
    fluid.Executor().run(fluid.default_startup_program())
    message = failure({"ids": [[2]]}, [L.get_tensor_from_selected_rows(total)])
    assert "merge_selected_rows gave" in message
    assert "sparse rows" in message


def test_hogwild_threads_stop_before_the_parameters_are_spoilt(tmp_path):
    dataset = fluid.DatasetFactory().create_dataset("QueueDataset")
    dataset.set_use_var([model()])
    (tmp_path / "rows").write_text("3 1 2 3\n" * 200 + "3 0 0 0\n" + "3 1 2 3\n" * 200)
    dataset.set_filelist([str(tmp_path / "rows")])
    dataset.set_batch_size(4)
    with pytest.raises(Error, match=r"(?s)the op sqrt_grad gave.*return L.sqrt\("):
        fluid.Executor().train_from_dataset(dataset=dataset, thread=4)
    assert np.isfinite(weights()).all()


@pytest.mark.parametrize(
    ("variable", "value", "blamed"),
    [
        ("OP", "mean, sqrt_grad", "reduce_sum_grad"),
        ("VAR", "sqrt_grad:reduce_sum_0", "reduce_sum_grad"),
        ("VAR", "sqrt_grad:other,mul:reduce_sum_0", "sqrt_grad"),
        ("ROLE", "backward", "sgd"),
        ("ROLE", "forward,optimize", "sqrt_grad"),
    ],
)
def test_skip_lists(variable, value, blamed, monkeypatch):
    monkeypatch.setenv(f"PADDLE_INF_NAN_SKIP_{variable}", value)
    model()
    assert f"the op {blamed} gave" in failure({"x": np.full((1, 3), 1e-30, "float32")})


@pytest.mark.parametrize(("level", "reported"), [(1, ["exp"]), (2, ["square", "exp"]), (3, ["scale", "square", "exp"])])
def test_higher_levels_report_and_go_on(level, reported, capfd):
    fluid.set_flags({"FLAGS_check_nan_inf_level": level})
    huge = L.exp(L.square(fluid.data("x", [1], "float32") * 2))
    assert fluid.Executor().run(feed={"x": [500]}, fetch_list=[huge]) == [np.inf]
    printed = capfd.readouterr().err
    assert [line.split()[3] for line in printed.splitlines() if line.startswith("[check_nan_inf]")] == reported
    assert "huge = L.exp(" in printed


@pytest.mark.parametrize(("variable", "value"), [("VAR", "sqrt_grad"), ("ROLE", "backwards")])
def test_a_bad_skip_list_is_refused(variable, value, monkeypatch):
    monkeypatch.setenv(f"PADDLE_INF_NAN_SKIP_{variable}", value)
    with pytest.raises(Error, match=f"PADDLE_INF_NAN_SKIP_{variable} lists '{value}'"):
        model()


@pytest.mark.parametrize("flags", [{"FLAGS_check_nan_inf": "no"}, {"FLAGS_check_nan_inf_level": 4}, {"FLAGS_nan": 1}])
def test_a_bad_flag_is_refused(flags):
    with pytest.raises(ValueError, match=next(iter(flags))):
        fluid.set_flags(flags)


def test_the_environment_sets_the_flags(processes):
    script = """
import os
from oarlock import fluid
for check, level in [("1", ""), ("True", "1"), ("maybe", "0"), ("1", "7"), ("0", "0")]:
    os.environ.update(FLAGS_check_nan_inf=check, FLAGS_check_nan_inf_level=level)
    try:
        print("->", *fluid.Executor().run(fetch_list=[fluid.layers.log(fluid.layers.zeros([1], "float32"))]))
    except fluid.core.EnforceNotMet as error:
        print("->", str(error)[:28])
"""
    output = processes.run(["python", processes.script(script)]).output
    assert [line[3:].strip() for line in output.splitlines() if line.startswith("->")] == [
        "the op log gave 'log_0.tmp_0",
        "[-inf]",
        "FLAGS_check_nan_inf is 'mayb",
        "FLAGS_check_nan_inf_level is",
        "[-inf]",
    ]
