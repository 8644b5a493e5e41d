"""Running, saving and misusing programs with sub-blocks, Print and py_func."""

import signal
import threading

import numpy as np
import pytest

from oarlock import fluid
from oarlock.errors import Error, OarlockWarning
from oarlock.fluid import layers as L


def integer(value):
    return L.fill_constant([1], "int64", value)


def run(fetches, program=None, **feed):
    return fluid.Executor().run(program, feed, fetches)


def repeat(count, step, value):
    return L.while_loop(lambda i, _: i < count, lambda i, h: [i + 1, step(h)], [integer(0), L.assign(value)])[1]


def test_an_array_is_fetched_as_a_list_and_starts_afresh():
    n, items = fluid.data("n", [1], "int64"), L.create_array("int64")
    L.while_loop(lambda i, _: i < n, lambda i, a: [i + 1, L.array_write(i * i, i, a)], [integer(0), items])
    for count in (3, 0, 2):
        assert run([items, L.array_length(items)], n=[count]) == [[i * i for i in range(count)], count]


def test_only_the_branch_that_is_taken_runs():
    ids = fluid.data("ids", [1], "int64")
    table = L.assign(np.array([[1], [2]], "float32"))
    value = L.cond(ids < 2, lambda: L.gather(table, ids), lambda: L.zeros([1, 1], "float32"))
    assert [run([value], ids=[each])[0].item() for each in (1, 99)] == [2, 0]


def test_cases_may_outnumber_the_limit_on_nesting():
    n = fluid.data("n", [1], "int32")
    value = L.switch_case(n, [lambda k=k: integer(k * k) for k in range(50)])
    assert [run([value], n=[k])[0].item() for k in (0, 40, 49, -1)] == [0, 1600, 2401, 2401]


def nested(depth, x):
    return x if depth == 0 else L.cond(x > 0, lambda: nested(depth - 1, x * 2), lambda: x)


def test_nesting_has_a_limit():
    x = fluid.data("x", [1], "float32")
    x.stop_gradient = False
    deep = nested(32, x)
    assert run([deep, *fluid.gradients(deep, x)], x=[1]) == [2**32, 2**32]
    with pytest.raises(Error, match="at most 32 deep"):
        nested(33, x)
    assert fluid.default_main_program().current_block().idx == 0


@pytest.mark.parametrize("index", [0, 1, 9, -1])
def test_a_program_whose_blocks_do_not_nest_is_refused(index):
    x = fluid.data("x", [1], "float32")
    nested(1, x)
    program = fluid.default_main_program()
    [op for op in program.global_block().ops if op.has_attr("sub_block")][1].desc.set_block_attribute(
        "sub_block", index
    )
    with pytest.raises(Error, match="cannot run block"):
        fluid.Program.parse_from_string(program.desc.serialize_to_string())
    with pytest.raises(Error, match="cannot run block"):
        run([x], x=[1])


def test_an_export_holds_neither_gradients_nor_other_branches_nor_paths(tmp_path):
    x = fluid.data("x", [None, 2], "float32")
    wanted = repeat(2, lambda h: L.dropout(L.fc(h, 2, param_attr="kept", bias_attr=False), 0.5), x)
    other = L.cond(L.mean(x) > 0, lambda: L.fc(x, 2, param_attr="dropped"), lambda: x)
    fluid.optimizer.SGD(0.1).minimize(L.mean(wanted * other))
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    weights = np.array(fluid.global_scope().find_var("kept").get_tensor())
    fluid.io.save_inference_model(str(tmp_path), ["x"], [wanted], executor)
    saved = (tmp_path / "__model__").read_bytes()
    assert [word for word in (b"GRAD", b"KEPT", b"dropped", b"test_running") if word in saved] == []
    with fluid.scope_guard(fluid.Scope()):
        program, _, targets = fluid.io.load_inference_model(str(tmp_path), executor)
        np.testing.assert_allclose(run(targets, program, x=[[1, 2]])[0], [[1, 2]] @ weights @ weights / 4, 1e-5)


def test_replicas_may_loop_for_different_times():
    x = fluid.data("x", [None, 1], "float32")
    rate = L.create_parameter([1], "float32", default_initializer=fluid.initializer.Constant(2))
    loss = L.mean(repeat(L.cast(L.mean(x), "int64"), lambda h: h * rate, x))
    fluid.optimizer.SGD(1.0).minimize(loss)
    run([], fluid.default_startup_program())
    run(
        [],
        fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(places=fluid.cpu_places(2)),
        x=[[1], [3]],
    )
    assert np.array(fluid.global_scope().find_var(rate.name).get_tensor()) == 2 - (1 + 3 * 3 * 2**2) / 2


def test_replicas_keep_their_own_persistables_of_a_branch():
    x = fluid.data("x", [None, 1], "float32")
    result = L.create_global_var([1, 1], 7, "float32", persistable=True)
    with L.Switch() as switch, switch.case(L.mean(x) > 0):
        L.assign(x * 2, result)
    run([], fluid.default_startup_program())
    program = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(places=fluid.cpu_places(3))
    assert run([result], program, x=[[1], [-1], [3]])[0].tolist() == [[2], [7], [6]]


def test_parameters_in_a_block_are_recognised_under_other_names(tmp_path):
    """By name, fc_10 comes before fc_9."""

    def build():
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            result = repeat(2, lambda h: L.fc(L.fc(h, 2, act="tanh"), 2), fluid.data("x", [None, 2], "float32"))
            run([], fluid.default_startup_program())
            return fluid.default_main_program(), result

    saved, expected = build()
    fluid.io.save_persistables(fluid.Executor(), str(tmp_path), saved)
    for _ in range(7):
        fluid.unique_name.generate("fc")
    rebuilt, actual = build()
    with pytest.warns(OarlockWarning):
        fluid.io.load_persistables(fluid.Executor(), str(tmp_path), rebuilt)
    np.testing.assert_array_equal(run([actual], rebuilt, x=[[1, 2]]), run([expected], saved, x=[[1, 2]]))


def test_the_schedule_of_a_real_training_program(shared):
    saved = shared / "data" / "fluid-models" / "ppocr_det" / "train" / "best_accuracy.pdmodel"
    schedule = fluid.Program.parse_from_string(saved.read_bytes())._prune("learning_rate")
    fluid.global_scope().var("@LR_DECAY_COUNTER@").get_tensor().set(np.array([0]), fluid.CPUPlace())
    rates = [run(["learning_rate"], schedule)[0].item() for _ in range(40)]
    steps = np.arange(1, 41)  # Ten of warming up, then a cosine down to 0 at step 400.
    expected = 6e-4 * np.where(steps < 10, steps / 10, (np.cos((steps - 10) * np.pi / 390) + 1) / 2)
    np.testing.assert_allclose(rates, expected, 1e-5)


def test_hogwild_threads_call_python_from_a_loop(tmp_path):
    x, seen = fluid.data("x", [None, 1], "int64"), []
    repeat(2, lambda h: L.py_func(lambda value: seen.extend(np.array(value).flat), h, None) or h + 1000, x)
    (tmp_path / "rows").write_text("".join(f"1 {row}\n" for row in range(300)))
    dataset = fluid.DatasetFactory().create_dataset("QueueDataset")
    dataset.set_use_var([x])
    dataset.set_batch_size(7)
    dataset.set_filelist([str(tmp_path / "rows")])
    fluid.Executor().infer_from_dataset(dataset=dataset, thread=4)
    assert sorted(seen) == [*range(300), *range(1000, 1300)]


def test_an_error_in_a_loop_names_the_op_the_round_and_both_lines():
    items = L.array_write(integer(7), integer(0))
    i, running = integer(0), integer(0) < 1
    with L.While(running).block():
        L.assign(L.array_read(items, i) > 0, running)
        L.increment(i)
    with pytest.raises(Error) as raised:
        run([i])
    for part in ("none at index 1", "L.array_read(items, i)", "round 1", "with L.While(running).block():"):
        assert part in str(raised.value)


def only_in_a_branch():
    result = L.create_tensor("int64")
    with L.Switch() as switch, switch.case(integer(0) > 1):
        inner = L.assign(integer(3))
        L.assign(inner, result)
    return result, inner


def endless():
    with L.While(integer(0) < 1).block():
        integer(1)


def minimize_in_a_branch():
    h = L.fc(L.ones([1, 2], "float32"), 1)
    L.cond(integer(0) < 1, lambda: fluid.optimizer.SGD(0.1).minimize(L.mean(h)) and None)


def penalty():
    w = L.create_parameter([1], "float32")
    fluid.optimizer.SGD(0.1).minimize(L.square(fluid.gradients(w * w * w, w)[0]))


def uneven_steps():
    a, b, loop = fluid.data("a", [None, 1]), fluid.data("b", [None, 1]), L.StaticRNN()
    with loop.step():
        loop.output(loop.step_input(a) + loop.step_input(b))
    return loop()


def forgotten_memory():
    loop = L.DynamicRNN()
    with loop.block():
        loop.output(loop.step_input(fluid.data("x", [None, 1], lod_level=1)) + loop.memory(shape=[1]))


MISUSES = {
    "no op that ran has given it a value": lambda: run([only_in_a_branch()[0]]),
    "an input has no value": lambda: run([only_in_a_branch()[0] + 1]),
    "exists only inside a loop or branch": lambda: run([only_in_a_branch()[1]]),
    "was it made in another, or inside a loop": lambda: L.assign(only_in_a_branch()[1]),
    "never changes its condition": endless,
    "must hold one bool": lambda: L.cond(integer(1), lambda: integer(1), lambda: integer(2)),
    "must be one bool": lambda: run(
        [L.cond(fluid.data("p", [None], "bool"), lambda: L.Print(integer(1)) and None)], p=[1, 0]
    ),
    "all branches must return alike": lambda: L.cond(integer(1) > 0, lambda: integer(1), lambda: [integer(2)] * 2),
    "one branch gives": lambda: L.cond(integer(1) > 0, lambda: integer(1), lambda: L.ones([1], "float32")),
    "body must return what it takes": lambda: L.while_loop(lambda i: i < 1, lambda i: [i, i], [integer(0)]),
    "cannot take the value": lambda: repeat(1, lambda h: L.cast(h, "float32"), integer(0)),
    "the index -1 is outside": lambda: run([L.array_write(integer(1), integer(-1))]),
    "the index 1000000 is outside": lambda: run([L.array_write(integer(1), integer(10**6))]),
    "nothing has been written at index 0": lambda: run(
        [L.array_read(L.array_write(integer(1), integer(1)), integer(0))]
    ),
    "the array is empty": lambda: run([L.tensor_array_to_tensor(L.create_array("float32"))[0]]),
    "is an array": lambda: L.relu(L.array_write(L.ones([1], "float32"), integer(0))),
    "cannot be taken inside a loop or branch": minimize_in_a_branch,
    "no gradients of gradients": penalty,
    "X has 1 time steps, but the first input has 2": lambda: run([uneven_steps()], a=[[1], [2]], b=[[1]]),
    "at least one time step": lambda: run([uneven_steps()], a=np.ones((0, 1), "f"), b=np.ones((0, 1), "f")),
    "update_memory was not called": forgotten_memory,
    "belongs inside the block": lambda: L.StaticRNN().step_input(integer(0)),
    "hash table cannot be looked up inside": lambda: repeat(
        1, lambda h: fluid.contrib.layers.sparse_embedding(h, [9, 2]), integer(0)
    ),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_explained(message):
    with pytest.raises((Error, TypeError, ValueError), match=message):
        MISUSES[message]()


def spinning():
    running = integer(0) < 1
    with L.While(running).block():
        L.assign(integer(0) < 1, running)
    return running


@pytest.mark.full
def test_a_loop_that_does_not_end_is_stopped():
    with pytest.raises(Error, match="has not ended after 10000000 rounds"):
        run([spinning()])


def test_ctrl_c_ends_a_long_loop():
    started = threading.Event()
    L.py_func(started.set, None, None)
    running = spinning()
    thread = threading.Thread(target=lambda: started.wait(60) and signal.raise_signal(signal.SIGINT))
    thread.start()
    with pytest.raises(KeyboardInterrupt) as raised:
        run([running])
    thread.join()
    assert raised.value.__context__ is None


def test_a_signal_is_heeded_when_rounds_are_slow():
    count, x = L.create_global_var([1], 0, "float32", persistable=True), L.ones([512, 512], "float32")
    L.py_func(lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 0.05) and None, None, None)
    running = count < 1000
    with L.While(running).block():
        L.assign(L.tanh(L.matmul(x, x)), x)
        L.assign(L.increment(count) < 1000, running)
    run([], fluid.default_startup_program())
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        run([x])
    signal.signal(signal.SIGVTALRM, before)
    assert 0 < np.array(fluid.global_scope().find_var(count.name).get_tensor())[0] < 1000


def test_print_shows_values_and_gradients(capfd):
    x = fluid.data("x", [None, 2], "float32", lod_level=1)
    x.stop_gradient = False
    L.Print(L.cast(x, "int64"), first_n=1, message="{once}", summarize=-1, print_tensor_name=False)
    (gradient,) = fluid.gradients(L.Print(x, summarize=3, print_phase="backward", print_tensor_lod=False) * 0.5, x)
    feed = {"x": fluid.create_lod_tensor(np.arange(6, dtype="float32").reshape(3, 2), [[1, 2]], fluid.CPUPlace())}
    for _ in range(2):
        fluid.Executor().run(feed=feed, fetch_list=[gradient], return_numpy=False)
    once = "{once}\n\tshape: [3, 2]\n\tdtype: int64\n\tLoD: [[0, 1, 3]]\n\tdata: 0, 1, 2, 3, 4, 5\n"
    each = "Tensor[print_x_0.tmp_0@GRAD]\n\tshape: [3, 2]\n\tdtype: float32\n\tdata: 0.5, 0.5, 0.5 ...\n"
    assert capfd.readouterr().out == once + each * 2


def python_result(function):
    out = fluid.default_main_program().current_block().create_var(shape=[-1], dtype="int64")
    return L.py_func(function, integer(3), out)


def test_py_func_may_choose_its_size():
    assert run([python_result(lambda n: np.arange(np.array(n).item())) * 2])[0].tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: np.ones(2), r"gave float64\[2\] for output 0, which is int64"),
        (lambda _: (1, 2), "gave 2 results for 1 outputs"),
        (lambda _: None, "gave None"),
    ],
)
def test_py_func_explains_its_failures(function, message):
    with pytest.raises(Error, match=message) as raised:
        run([python_result(function)])
    assert "L.py_func(function" in str(raised.value)


def test_py_func_is_refused_in_another_process(processes, tmp_path):
    python_result(lambda n: n)
    (tmp_path / "program").write_bytes(fluid.default_main_program().desc.serialize_to_string())
    script = """
from oarlock import fluid
fluid.layers.py_func(print, None, None)
try:
    fluid.Executor().run(fluid.Program.parse_from_string(open("program", "rb").read()))
except fluid.core.EnforceNotMet as error:
    print(error)
"""
    assert "made by another process" in processes.run(["python", processes.script(script)], cwd=tmp_path).output
