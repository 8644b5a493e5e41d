"""The stand-in catches what it is there to catch, and shows what a step asks of a GPU."""

import ctypes

import numpy as np
import pytest

import devices
from dataset_helpers import make_dataset, write
from distributed.small_job import BATCH, batch, network
from oarlock import fluid

pytestmark = pytest.mark.skipif("config.getoption('--device') != 'stand-in'", reason="it is about the stand-in")


@pytest.mark.parametrize(
    ("mistake", "outcome"),
    [
        ("host_pointer", "the stand-in found a host pointer in a kernel"),
        ("captured_reference", "the stand-in found a host pointer in a kernel"),
        ("missing_copy", "the stand-in found a missing copy"),
        ("missing_wait_to_write", "the stand-in found a missing wait"),
        ("missing_wait_to_read", "-1"),  # The poison.
        ("racy_scatter", "the stand-in found a race"),
        ("overrun", "the stand-in found an access outside every allocation"),
        ("misaligned", "the stand-in found a misaligned access"),
        ("fresh_memory", "1"),  # The poison, plus 2.
    ],
)
def test_mistakes_are_caught(mistake, outcome):
    attempt = ctypes.CDLL(str(devices.STAND_IN)).stand_in_attempt
    attempt.argtypes, attempt.restype = [ctypes.c_char_p, ctypes.c_bool], ctypes.c_char_p
    assert attempt(mistake.encode(), False).decode().startswith(outcome)
    assert attempt(mistake.encode(), True) == b"2"


@pytest.fixture
def trainer():
    """An executor that has taken its first step, and the loss."""
    loss = network()[1]
    fluid.optimizer.Adam(0.01, lazy_mode=True).minimize(loss)
    exe = fluid.Executor(fluid.CUDAPlace(0))
    exe.run(fluid.default_startup_program())
    exe.run(feed=batch(0, 0), fetch_list=[loss])
    return exe, loss


def test_only_feeds_and_fetches_cross_over(trainer):
    exe, loss = trainer
    feed, before = batch(0, 1), devices.Counts.now()
    exe.run(feed=feed, fetch_list=[loss])
    step = devices.Counts.now().since(before)
    assert step.kernels > 10
    assert 0 <= step.bytes_up - sum(each.nbytes for each in feed.values()) < 512  # Lists of pointers, too.
    assert step.bytes_down < 64
    assert step.waits == 2  # For the outcome of the checks, and for the loss.


def test_a_pass_waits_only_at_its_end(trainer, tmp_path):
    exe, _ = trainer
    rows = (f"1 {i % 40} 1 {i} 4 0.5 1 2 3 1 {i % 2}\n" for i in range(5 * BATCH))
    feeds = [fluid.default_main_program().global_block().var(name) for name in ("a", "b", "x", "label")]
    dataset = make_dataset(feeds, [write(tmp_path / "rows", "".join(rows))], batch_size=BATCH)
    table, before = fluid.global_scope().find_var("table").get_tensor(), devices.Counts.now()
    exe.train_from_dataset(dataset=dataset)
    assert devices.Counts.now().since(before).waits == 1
    assert np.isfinite(np.array(table)).all()


def test_an_unchanged_tensor_is_copied_once(trainer):
    table, before = fluid.global_scope().find_var("table").get_tensor(), devices.Counts.now()
    first, second = np.array(table), np.array(table)
    assert devices.Counts.now().since(before).bytes_down == first.nbytes == second.nbytes
