"""Hash tables in one process, as a script uses them."""

import numpy as np
import pytest

import oarlock
from oarlock import fluid
from oarlock.errors import Error

WIDTH = 3
EDGE_IDS = [0, 2**53, 2**53 + 1, 2**63, 2**64 - 1]
OPTIMIZERS = {
    "sgd": lambda: fluid.optimizer.SGD(0.1),
    "adagrad": lambda: fluid.optimizer.Adagrad(0.1, initial_accumulator_value=0.5),
    "adam": lambda: fluid.optimizer.Adam(0.1, lazy_mode=True),
    "ftrl": lambda: fluid.optimizer.Ftrl(0.1, l1=0.01, l2=0.01),
}


def column(values):
    return np.array([[value % 2**64] for value in values], np.uint64).view(np.int64)


class Model:
    """Pulls the row of each id towards the sample's label."""

    def __init__(self, optimizer="sgd", sized=False, scored=False, initializer=None, regularizer=None, **options):
        self.main, startup, self.scope = fluid.Program(), fluid.Program(), fluid.Scope()
        startup.random_seed = 7
        with fluid.program_guard(self.main, startup), fluid.unique_name.guard():
            self.inputs = ids, label = fluid.data("ids", [-1, 1], "int64"), fluid.data("label", [-1, 1], "int64")
            attr = fluid.ParamAttr("table", initializer=initializer, regularizer=regularizer)
            if sized:
                self.rows = fluid.layers.embedding(ids, [10, WIDTH], is_sparse=True, param_attr=attr)
            else:
                options.update({"click": label} if scored else {})
                self.rows = fluid.contrib.layers.sparse_embedding(ids, [10, WIDTH], param_attr=attr, **options)
            loss = fluid.layers.reduce_sum(fluid.layers.square(self.rows - fluid.layers.cast(label, "float32")))
            self.test = self.main.clone(for_test=True)
            OPTIMIZERS[optimizer]().minimize(loss)
        self.exe = fluid.Executor(fluid.CPUPlace())
        self.exe.run(startup, scope=self.scope)
        self.table = None if sized else oarlock.table("table", self.scope)

    def step(self, ids, labels=None, program=None):
        feed = {"ids": column(ids), "label": column(labels or [1] * len(ids))}
        return self.exe.run(program or self.main, feed, [self.rows], scope=self.scope)[0]

    def ids(self):
        return sorted(int(each) for ids, _ in self.table for each in ids)


@pytest.mark.parametrize("decay", [None, fluid.regularizer.L2Decay(0.1)])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_rows_train_as_those_of_a_sized_table(optimizer, decay):
    options = {"initializer": fluid.initializer.Constant(0.25), "regularizer": decay}
    hashed, sized = Model(optimizer, **options), Model(optimizer, sized=True, **options)
    random = np.random.default_rng(0)
    for _ in range(12):
        places = random.integers(len(EDGE_IDS), size=4).tolist()
        places += range(len(EDGE_IDS)) if decay else []  # A sized table also decays the rows that a batch lacks.
        labels = random.integers(3, size=len(places)).tolist()
        np.testing.assert_allclose(hashed.step([EDGE_IDS[i] for i in places], labels), sized.step(places, labels), 1e-6)
    assert hashed.ids() == EDGE_IDS
    assert len(np.unique(hashed.table.lookup(EDGE_IDS), axis=0)) == len(EDGE_IDS)


def test_a_first_value_depends_on_the_id_and_not_on_the_order():
    forward, backward = Model().step(EDGE_IDS), Model().step(EDGE_IDS[::-1])
    np.testing.assert_array_equal(forward, backward[::-1])
    assert len(np.unique(forward)) == forward.size and np.abs(forward).max() <= 0.01


def test_at_test_time_an_unknown_id_gives_zeros_and_inserts_nothing():
    model = Model()
    model.step([5])
    known, unknown = model.step([5, 6], program=model.test)
    assert known.all() and not unknown.any()
    assert model.ids() == [5]


def test_the_padding_id_gives_zeros_and_gets_no_row():
    model = Model(padding_idx=2**64 - 1)
    padded, other = model.step([2**64 - 1, 0])
    assert other.all() and not padded.any()
    assert model.ids() == [0]


def test_a_count_filter_admits_an_id_at_its_nth_occurrence():
    model = Model(entry=oarlock.CountFilterEntry(3))
    assert not model.step([1, 1, 2, 3, 3, 3]).any()
    assert model.ids() == [3]
    model.step([1, 2])
    assert model.ids() == [1, 3]
    model.step([2])
    assert model.ids() == [1, 2, 3]


def test_counts_of_unadmitted_ids_are_bounded_by_forgetting_the_oldest():
    model = Model(entry=oarlock.CountFilterEntry(2, max_candidates=2560))
    model.step([0])
    model.step(range(1, 50_000))
    model.step([10**6])
    model.step([0, 10**6])
    assert model.ids() == [10**6]


def test_a_probability_admits_about_that_share():
    model = Model(entry=oarlock.ProbabilityEntry(0.25))
    model.step(range(8000))
    assert 1800 < len(model.table) < 2200
    model.step(range(8000))
    assert 3250 < len(model.table) < 3750


def test_max_rows_drops_the_least_recently_used():
    model = Model(max_rows=3)
    for each in (1, 2, 3, 1, 4):
        model.step([each])
    assert model.ids() == [1, 3, 4]


def test_an_evicted_id_comes_back_as_new():
    model = Model("adagrad", max_rows=1)
    first = model.step([1])
    trained = model.table.lookup([1])
    model.step([2])
    np.testing.assert_array_equal(model.step([1]), first)
    np.testing.assert_array_equal(model.table.lookup([1]), trained)


def test_ttl_drops_a_row_that_so_many_steps_have_not_used():
    model = Model(ttl_steps=3)
    model.step([1])
    for _ in range(2):
        model.step([2])
    assert model.ids() == [1, 2]
    model.step([2])
    assert model.ids() == [2]


def test_shrink_drops_idle_rows():
    model = Model()
    for each in (1, 2, 3):
        model.step([each])
    assert model.table.shrink(1) == 1
    assert model.ids() == [2, 3]
    with pytest.raises(Error, match="counts no shows and clicks"):
        model.table.shrink(min_score=1)


def test_shrink_drops_rows_by_their_decayed_shows_and_clicks():
    model = Model(scored=True)
    model.step([1, 2, *[3] * 20], [0, 1, *[0] * 20])  # The scores are 0.1, 1.1 and 2.
    assert model.table.shrink(decay=0.5, min_score=0.4) == 1
    assert model.ids() == [2, 3]
    assert model.table.shrink(decay=0.5, min_score=0.4) == 1
    assert model.ids() == [3]


def test_assigned_rows_pass_admission_and_come_back_in_chunks():
    model = Model(entry=oarlock.CountFilterEntry(9))
    ids = np.random.default_rng(0).integers(2**64, size=100_000, dtype=np.uint64)
    rows = np.arange(len(ids) * WIDTH, dtype=np.float32).reshape(-1, WIDTH)
    model.table.assign(ids, rows)
    assert len(model.table) == len(ids)
    np.testing.assert_array_equal(model.step(ids[:4].tolist(), program=model.test), rows[:4])
    found_ids, found_rows = (np.concatenate(parts) for parts in zip(*model.table, strict=True))
    np.testing.assert_array_equal(found_rows[np.argsort(found_ids)], rows[np.argsort(ids)])


def test_slots_may_share_a_table():
    slots = [fluid.data(name, [-1, 1], "int64") for name in "ab"]
    attr = fluid.ParamAttr("shared", initializer=fluid.initializer.Constant(0))
    entry = oarlock.CountFilterEntry(2)
    rows = [fluid.contrib.layers.sparse_embedding(slot, [1, 2], entry=entry, param_attr=attr) for slot in slots]
    fluid.optimizer.SGD(1).minimize(fluid.layers.reduce_sum(fluid.layers.concat(rows, axis=1)))
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    exe.run(feed={"a": column([7, 8]), "b": column([9, 7])})
    assert oarlock.table("shared").lookup([7, 8, 9]).tolist() == [[-2, -2], [0, 0], [0, 0]]


def test_hogwild_threads_lose_no_update(tmp_path):
    ids = fluid.data("ids", [-1, 1], "int64", lod_level=1)
    attr = fluid.ParamAttr("counts", initializer=fluid.initializer.Constant(0))
    rows = fluid.contrib.layers.sparse_embedding(ids, [1, 1], param_attr=attr)
    fluid.optimizer.SGD(1).minimize(fluid.layers.reduce_sum(rows))
    (tmp_path / "data").write_text("".join(f"1 {EDGE_IDS[i % 5]}\n" for i in range(10_000)))
    dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
    dataset.set_use_var([ids])
    dataset.set_batch_size(4)
    dataset.set_thread(4)
    dataset.set_filelist([str(tmp_path / "data")])
    dataset.load_into_memory()
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    exe.train_from_dataset(dataset=dataset)
    assert oarlock.table("counts").lookup(EDGE_IDS).tolist() == [[-2000]] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_rows": 0}, "max_rows must be a whole number"),
        ({"ttl_steps": 1.5}, "ttl_steps must be a whole number"),
        ({"entry": 3}, "entry must be an oarlock.CountFilterEntry"),
        ({"dtype": "float64"}, "holds float32"),
        ({"padding_idx": 2**64}, "must fit in 64 bits"),
        ({"initializer": fluid.initializer.NumpyArrayInitializer(np.zeros((10, WIDTH), "f"))}, "constant or random"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError, Error), match=message):
        Model(**options)


def test_bad_rows_and_names_are_refused():
    model = Model()
    with pytest.raises(ValueError, match="need rows of the shape"):
        model.table.assign([1], np.zeros((1, WIDTH + 1)))
    with pytest.raises(ValueError, match="NaN"):
        model.table.assign([1], np.full((1, WIDTH), np.nan))
    with pytest.raises(ValueError, match="fits in 64 bits"):
        model.table.lookup([2**64])
    with pytest.raises(Error, match="no hash table 'other'"):
        oarlock.table("other", model.scope)
    assert len(model.table) == 0


def test_an_optimizer_that_needs_whole_norms_is_refused():
    rows = fluid.contrib.layers.sparse_embedding(fluid.data("ids", [-1, 1], "int64"), [1, 2])
    with pytest.raises(Error, match="needs norms of whole parameters"):
        fluid.optimizer.Lamb(0.1).minimize(fluid.layers.reduce_sum(rows))
