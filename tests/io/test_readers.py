"""Python readers: the decorators, DataFeeder, the loaders and data generators."""

import io
import itertools
import os
import random
import threading

import numpy as np
import pytest

from dataset_helpers import rows_of, variable
from oarlock import data_generator, fluid, reader
from oarlock.errors import Error


def count_to(end):
    return lambda: iter(range(end))


def failing():
    yield 0
    raise KeyError("from the generator")


def test_decorators():
    assert list(reader.batch(count_to(5), 2)()) == [[0, 1], [2, 3], [4]]
    assert list(reader.batch(count_to(5), 2, drop_last=True)()) == [[0, 1], [2, 3]]
    assert list(reader.buffered(count_to(100), 3)()) == list(range(100))
    assert list(reader.chain(count_to(2), count_to(1))()) == [0, 1, 0]
    assert list(reader.firstn(itertools.count, 2)()) == [0, 1]
    assert list(reader.map_readers(pow, count_to(4), count_to(4))()) == [1, 1, 4, 27]
    assert list(reader.xmap_readers(str, count_to(50), 3, 4)()) == list(map(str, range(50)))
    assert list(reader.compose(lambda: [(7, 8)], count_to(2), check_alignment=False)()) == [(7, 8, 0)]
    with pytest.raises(reader.ComposeNotAligned):
        list(reader.compose(count_to(1), count_to(2))())
    once = iter(range(3))
    cached = reader.cache(lambda: once)
    assert list(cached()) == list(cached()) == [0, 1, 2]


def test_shuffle_stays_within_its_buffer():
    random.seed(0)
    samples = list(reader.shuffle(count_to(25), 20)())
    assert sorted(samples[:20]) + sorted(samples[20:]) == list(range(25)) != samples


@pytest.mark.parametrize("decorate", [lambda r: reader.buffered(r, 5), lambda r: reader.xmap_readers(str, r, 2, 2)])
def test_a_failure_on_another_thread_is_not_the_end_of_the_data(decorate):
    with pytest.raises(KeyError, match="from the generator"):
        list(decorate(failing)())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_multiprocess_reader():
    assert sorted(reader.multiprocess_reader([count_to(3), lambda: [-1]])()) == [-1, 0, 1, 2]
    with pytest.raises(Error, match="ended early, with status 7"):
        list(reader.multiprocess_reader([count_to(3), lambda: os._exit(7)])())


def test_data_feeder():
    block = fluid.default_main_program().global_block()
    image = block.create_var(name="image", shape=[-1, 2, 2], dtype="float32")
    text = block.create_var(name="text", shape=[-1, 1], dtype="int64", lod_level=2)
    feeder = fluid.DataFeeder([image, variable("label", width=1), variable("ids").name, text], fluid.CPUPlace())
    feed = feeder.feed([(np.arange(4), 1, [2**64 - 1, 5], [[1], [2, 3]]), ([4, 5, 6, 7], 0, [], [[4]])])
    np.testing.assert_array_equal(feed["image"], np.arange(8, dtype="float32").reshape(2, 2, 2), strict=True)
    assert np.array(feed["label"]).tolist() == [[1], [0]]
    assert rows_of(feed["ids"]) == [[-1, 5], []]
    assert feed["text"].recursive_sequence_lengths() == [[2, 1], [1, 2, 1]]
    assert feed["text"].shape() == [4, 1]
    with pytest.raises(ValueError, match="sample 0 of the batch has 1 values"):
        feeder.feed([(1,)])
    with pytest.raises(ValueError, match=r"cannot feed 'image'.*\[3\]"):
        feeder.feed([([1, 2, 3], 1, [], [])] * 4)


def test_data_feeder_for_several_places():
    feeder = fluid.DataFeeder([variable("n", width=1)], fluid.CPUPlace())
    batches = [[(0,)], [(1,)], [(2,)]]
    assert [rows_of(feed["n"]) for feed in feeder.feed_parallel(batches, 3)] == [[[0]], [[1]], [[2]]]
    assert [len(step) for step in feeder.decorate_reader(lambda: batches, True, 2, drop_last=False)()] == [2, 1]


def run_until_eof(fetch):
    values = []
    with pytest.raises(fluid.core.EOFException):
        while True:
            values.append(fluid.Executor().run(fetch_list=[fetch])[0].ravel().tolist())
    return values


@pytest.mark.parametrize("by_data", [False, True])
def test_py_reader_ends_with_an_exception_and_starts_again(by_data):
    if by_data:
        source = fluid.layers.create_py_reader_by_data(2, [variable("x", "float32", 1), variable("y")])
    else:
        source = fluid.layers.py_reader(2, [[-1, 1], [-1, 1]], ["float32", "int64"], [0, 1])
    x, y = fluid.layers.read_file(source)
    assert (x.name, y.name, y.lod_level) == ("read_file_0.tmp_0", "read_file_0.tmp_1", 1)
    source.decorate_paddle_reader(reader.batch(lambda: ((n, [n]) for n in range(3)), 2))
    for _ in range(2):
        with pytest.raises(Error, match="not running"):
            fluid.Executor().run(fetch_list=[x])
        source.start()
        assert run_until_eof(x * 2) == [[0, 2], [4]]
        source.reset()


def test_a_loader_that_is_not_iterable_passes_on_failures():
    x = variable("x", "float32", 1)
    loader = fluid.io.PyReader([x], capacity=4, iterable=False)
    loader.decorate_sample_generator(lambda: ([n] for n in failing()), batch_size=1)
    loader.start()
    assert fluid.Executor().run(fetch_list=[x])[0].tolist() == [[0]]
    with pytest.raises(KeyError):
        fluid.Executor().run(fetch_list=[x])


def test_an_iterable_loader_copies_batches_and_deals_them_to_places():
    def batches():
        array = np.zeros((1, 1), "float32")
        for array[0, 0] in range(5):
            yield [array]

    x = variable("x", "float32", 1)
    loader = fluid.io.DataLoader.from_generator([x], capacity=8).set_batch_generator(batches, fluid.cpu_places(2))
    assert [[rows_of(feed["x"]) for feed in step] for step in loader()] == [[[[0]], [[1]]], [[[2]], [[3]]]]
    loader.set_batch_generator(batches, fluid.CPUPlace())
    assert [fluid.Executor().run(feed=step, fetch_list=[x])[0].item() for step in loader] == [0, 1, 2, 3, 4]


def test_leaving_a_loader_early_ends_its_generator():
    ended = threading.Event()

    def endless():
        try:
            while True:
                yield [(1,)]
        finally:
            ended.set()

    loader = fluid.io.DataLoader.from_generator([variable("n", width=1)], capacity=2)
    for _ in loader.set_sample_list_generator(endless):
        break
    assert ended.wait(120)


def test_data_generators(capsys, monkeypatch):
    class Words(data_generator.MultiSlotStringDataGenerator):
        def generate_sample(self, line):
            return lambda: [[("words", line.split()), ("label", ["1"])]]

        def generate_batch(self, samples):
            return lambda: samples[::-1]

    generator = Words()
    generator.set_batch(2)
    monkeypatch.setattr("sys.stdin", io.StringIO("4 5\n\n6\n"))
    generator.run_from_stdin()
    assert capsys.readouterr().out == "0 1 1\n2 4 5 1 1\n1 6 1 1\n"


@pytest.mark.parametrize(
    ("samples", "message"),
    [([[("a", [1])], [("b", [1])]], "must have the same slots"), ([[("a", "12")]], "must have a list of values")],
)
def test_a_data_generator_refuses_bad_samples(samples, message):
    class Generator(data_generator.MultiSlotDataGenerator):
        def generate_sample(self, line):
            return lambda: samples

    with pytest.raises(ValueError, match=message):
        Generator().run_from_memory()


def through_a_feeder(x, values):
    return fluid.DataFeeder([x], None).feed([(row,) for row in values])


def through_a_loader(x, values):
    ((feed,),) = fluid.io.DataLoader.from_generator([x], 1).set_batch_generator(lambda: [[values]])
    return feed


@pytest.mark.parametrize("make_feed", [lambda x, values: {"x": values}, through_a_feeder, through_a_loader])
def test_every_way_to_feed_keeps_a_value_or_refuses_it(make_feed):
    def fed(dtype, values):
        with fluid.program_guard(fluid.Program()):
            x = fluid.data("x", [None, 1], dtype)
            return fluid.Executor().run(feed=make_feed(x, values), fetch_list=[fluid.layers.assign(x)])[0].tolist()

    assert fed("int64", [[-2], [2**64 - 1], [2**53 + 1]]) == [[-2], [-1], [2**53 + 1]]
    assert fed("int64", [[2**63]]) == [[-(2**63)]]
    assert fed("int64", [[3.0]]) == [[3]]
    for dtype, value in [("int64", 1.5), ("int64", 2**64), ("int32", 2**31), ("float32", None)]:
        with pytest.raises((Error, ValueError, TypeError), match="cannot hold|does not fit|of the type object"):
            fed(dtype, [[value]])
