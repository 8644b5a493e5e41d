"""MultiSlot text, and the ways that bytes reach any parser: files, pieces, compression, commands and URLs."""

import gzip
import os
import random
import re
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from dataset_helpers import make_dataset, numbered_files, samples_of, variable, write
from oarlock import fluid
from oarlock.errors import Error, IoError, OarlockWarning

PIECE = 4 << 20
KINDS = ["QueueDataset", "InMemoryDataset"]
PACKERS = {"gzip": gzip.compress, "zstd": lambda text: pa.compress(text, "zstd", asbytes=True)}


def three_slots():
    return [variable("dense", "float32", 2), variable("ids"), variable("label", width=1)]


def numbers(files, **settings):
    return [number for ([number],) in samples_of(make_dataset([variable("n", width=1)], files, **settings))]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_random_samples_come_back_as_written(tmp_path, kind, seed):
    rng = random.Random(seed)
    widths = [rng.choice([None, None, 1, 3]) for _ in range(6)]
    variables = [variable(f"v{i}", ["int64", "float32"][i % 2], width) for i, width in enumerate(widths)]

    def value(slot):
        if slot % 2:
            return float(np.float32(rng.gauss(0, 1) * 10 ** rng.randint(-20, 20)))
        return rng.getrandbits(rng.choice([1, 20, 60, 63])) * rng.choice([1, -1])

    counts = [1] * 30 + [0, 2, 40]
    samples = [
        tuple([value(slot) for _ in range(width or rng.choice(counts))] for slot, width in enumerate(widths))
        for _ in range(3000)
    ]
    lines = (" ".join(str(word) for values in sample for word in (len(values), *values)) for sample in samples)
    file = write(tmp_path / "data", rng.choice(["\n", "\r\n"]).join(lines))
    assert samples_of(make_dataset(variables, [file], kind, batch_size=rng.choice([1, 7, 100]))) == samples


def test_untidy_text_reads_like_tidy_text(tmp_path):
    file = write(
        tmp_path / "data", "\ufeff2 .5 +1e1  0 1 1 \r\n\n \t\n2\t0 0 2 18446744073709551615 0 1 0.0\r2 0 0 0 1 7"
    )
    expected = [([0.5, 10], [], [1]), ([0, 0], [-1, 0], [0]), ([0, 0], [], [7])]
    assert samples_of(make_dataset(three_slots(), [file])) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"2 1 2 1 5 1", "slot 'label', value 1 of 1: found the end of the line"),
        (b"2 1 2 1 5", "slot 'label': found the end of the line, expected the number of its values"),
        (b"3 1 2 3 1 5 1 0", "slot 'dense': found 3 values, expected 2"),
        (b"2 1 2 1 5 1 0 9", "found '9' after the last slot"),
        (b"2 1 2 -1 5 1 0", "slot 'ids': found '-1', expected the number"),
        (b"2 1 2 99999999999 5", "slot 'ids': found 99999999999 values, but the limit is 1048576"),
        (
            b"2 1 2 1 18446744073709551616 1 0",
            "slot 'ids', value 1 of 1: found '18446744073709551616', expected a whole",
        ),
        (b"2 1 2 1 5.5 1 0", "slot 'ids', value 1 of 1: found '5.5'"),
        (b"2 1 nan 1 5 1 0", "slot 'dense', value 2 of 2: found 'nan', expected a finite"),
        (b"2 1e39 1 1 5 1 0", "slot 'dense', value 1 of 2: found '1e39'"),
        (b"\0\xff\1", r"slot 'dense': found '\x00\xff\x01'"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    file = write(tmp_path / "data", b"2 1 2 1 5 1 0\n\n" + line + b"\n")
    with pytest.raises(Error, match=re.escape(f"{file}, line 3: {message}")):
        samples_of(make_dataset(three_slots(), [file]))


@pytest.mark.parametrize("kind", KINDS)
def test_skipping_is_capped_and_counted(tmp_path, kind):
    file = write(tmp_path / "data", "1 0\nx\n1 1\n2 5\n1 2\n")
    with pytest.warns(OarlockWarning, match="skipped: 2. One is .*line 2"):
        dataset = make_dataset([variable("n", width=1)], [file], kind, max_bad_lines=2)
        assert samples_of(dataset) == [([0],), ([1],), ([2],)]
    assert dataset.bad_lines == 2
    with pytest.raises(Error, match="line 4: .*\n.*one more bad line than the 1"):
        numbers([file], kind=kind, max_bad_lines=1)


def test_a_line_past_the_limit_is_refused(tmp_path):
    file = write(tmp_path / "data", b"1 0\n" + b"1" * ((17 << 20) + 1))
    with pytest.raises(Error, match="line 2: the line is longer than the limit of 16 MiB"):
        numbers([file])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("shift", [-1, 0, 1, 2])
def test_a_split_file_gives_each_line_once_wherever_the_cut_falls(tmp_path, end, mark, shift):
    lines = [f"1 {number}".ljust(1024 - len(end)) + end for number in range(PIECE // 1024 + 50)]
    lines[0] = mark + "1 0".ljust(1024 - len(end) - len(mark.encode()) + shift) + end
    file = write(tmp_path / "data", "".join(lines))
    assert numbers([file], kind="InMemoryDataset", thread=2, batch_size=5000) == list(range(len(lines)))
    write(file, "".join(lines) + "bad")
    with pytest.raises(Error, match=f"line {len(lines) + 1}:"):
        numbers([file], thread=2, batch_size=5000)


@pytest.mark.parametrize("packer", PACKERS)
def test_compressed_files(tmp_path, packer):
    halves = [PACKERS[packer](file.read_bytes()) for file in numbered_files(tmp_path, [30000, 10])]
    assert numbers([write(tmp_path / "joined", b"".join(halves))], batch_size=9000) == list(range(30010))
    for size in [5, 20, len(halves[0]) // 2, len(halves[0]) - 1, len(halves[0]) + 6]:
        cut = write(tmp_path / "cut", b"".join(halves)[:size])
        with pytest.raises(IoError, match=f"cut: the {packer} data ends early"):
            numbers([cut], batch_size=9000)


def test_damage_in_a_gzip_file_is_found(tmp_path):
    packed = bytearray(gzip.compress(b"1 5\n" * 10, compresslevel=0))
    packed[packed.rindex(b"1 5") + 2] = ord("6")
    with pytest.raises(IoError, match="the gzip data is damaged"):
        numbers([write(tmp_path / "data.gz", bytes(packed))])


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(IoError, match="absent: cannot open it: No such file"):
        numbers([tmp_path / "absent"])
    with pytest.raises(IoError, match="it is a folder"):
        numbers([tmp_path])
    with pytest.raises(TypeError, match="takes a list of paths"):
        numbers(str(tmp_path))
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(IoError, match="pipe: gave up on its writer"):
        numbers([tmp_path / "pipe"], read_timeout=0.1)


def test_empty_repeated_and_oddly_named_files(tmp_path):
    odd = write(tmp_path / os.fsdecode(b"caf\xe9 $(x) 'y'"), "1 7")
    assert numbers([]) == []
    assert numbers([odd, write(tmp_path / "empty", ""), odd], pipe_command="cat -") == [7, 7]


def test_a_generator_script_as_the_pipe_command(tmp_path):
    script = write(
        tmp_path / "generator.py",
        """
import sys
from oarlock import data_generator

class Generator(data_generator.MultiSlotDataGenerator):
    def generate_sample(self, line):
        def samples():
            number = int(line)
            yield None
            yield zip(["dense", "ids", "label"], [(number / 2, 0.0), list(range(number)), [1]])
        return samples

Generator().run_from_stdin()
assert not {"numpy", "oarlock._core"} & set(sys.modules)
""",
    )
    command = f"{sys.executable} {script}"
    files = [write(tmp_path / "a.gz", gzip.compress(b"0\n2\n")), write(tmp_path / "b", "1\n" * 40)]
    expected = [([0, 0], [], [1]), ([1, 0], [0, 1], [1])] + [([0.5, 0], [0], [1])] * 40
    assert samples_of(make_dataset(three_slots(), files, pipe_command=command)) == expected
    with pytest.raises(IoError, match=r"(?s)bad: the pipe command .* exit status 1.*ValueError.*oops"):
        samples_of(make_dataset(three_slots(), [write(tmp_path / "bad", "1\noops\n")], pipe_command=command))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cat; printf '1 '; echo disk on fire >&2; exit 3", "exit status 3. Its stderr ends:\ndisk on fire"),
        ("false | cat", "exit status 1"),
        ("kill -9 $$", "killed by signal 9"),
        ("no-such-command-here", "exit status 127"),
        ("yes noise | head -c 300000 >&2; exit 4", "exit status 4"),
        ("echo Loading; cat", "line 1 of the output of `echo Loading; cat`: slot 'n': found 'Loading'"),
    ],
)
def test_a_failing_command_is_an_error(tmp_path, kind, command, message):
    with pytest.raises(Error, match=re.escape(message)):
        numbers(numbered_files(tmp_path, [50000]), kind=kind, pipe_command=command, batch_size=9000)


def test_a_command_may_leave_its_input_unread_but_not_fall_silent(tmp_path):
    files = numbered_files(tmp_path, [100000])
    assert numbers(files, pipe_command="head -n 2") == [0, 1]
    for command in ["sleep 600", "exec >&-; sleep 600"]:
        with pytest.raises(IoError, match="gave up on the pipe command"):
            numbers(files, pipe_command=command, read_timeout=0.1)


def test_leaving_a_pass_early_ends_the_whole_pipeline(tmp_path):
    os.mkfifo(tmp_path / "alive")
    alive = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    command = f"exec 3> {tmp_path}/alive; sleep 6000 & yes 1 5"
    dataset = make_dataset([variable("n")], numbered_files(tmp_path, [1]), pipe_command=command)
    batches = iter(fluid.reader.DataLoader.from_dataset(dataset, fluid.CPUPlace()))
    next(batches)
    batches.close()
    os.set_blocking(alive, True)
    assert os.read(alive, 1) == b""  # Only once every process that holds the other end is gone.
    os.close(alive)


def test_urls_are_read_through_fsspec(tmp_path):
    url = f"memory://{tmp_path}/data.gz"
    with fsspec.open(url, "wb") as file:
        file.write(gzip.compress(b"1 4\n1 5\n"))
    assert numbers([url], thread=2) == [4, 5]
    assert numbers([url], kind="InMemoryDataset", pipe_command="tail -n 1") == [5]
    with pytest.raises(IoError, match="absent: cannot open it: FileNotFoundError"):
        numbers([url + "absent"])


def test_hdfs_paths_use_the_config_and_a_short_transfer_is_an_error(tmp_path):
    calls = []

    class Hadoop(MemoryFileSystem):
        cachable = False
        extra = 0

        def __init__(self, **options):
            super().__init__()
            calls.append(options)

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("fakehadoop://namenode:9000")

        def size(self, path):
            return super().size(path) + self.extra

    fsspec.register_implementation("fakehadoop", Hadoop, clobber=True)
    MemoryFileSystem().pipe_file(f"{tmp_path}/data", b"1 4\n")
    dataset = make_dataset([variable("n")], [f"hdfs:{tmp_path}/data"])
    dataset.set_hdfs_config("fakehadoop://namenode:9000", "ann,secret")
    assert samples_of(dataset) == [([4],)]
    assert calls[0] == {"user": "ann"}
    Hadoop.extra = 4
    with pytest.raises(IoError, match="the transfer ended after 4 of 8 bytes"):
        samples_of(dataset)


def test_variables_that_a_dataset_cannot_fill():
    block = fluid.default_main_program().global_block()
    for name, options, message in [
        ("a", {"shape": [-1, 1], "dtype": "float64"}, "float32 and int64 variables, but 'a' is float64"),
        ("b", {"shape": [-1, -1], "dtype": "int64"}, "give it lod_level 1"),
        ("c", {"shape": [-1, 1], "dtype": "int64", "lod_level": 2}, "but 'c' has 2"),
    ]:
        with pytest.raises(Error, match=message):
            make_dataset([block.create_var(name=name, **options)], [])


def test_a_warning_points_at_the_script(tmp_path):
    with pytest.warns(OarlockWarning, match="bad lines skipped") as caught:
        dataset = make_dataset([variable("n", width=1)], [write(tmp_path / "data", "1 x\n")], max_bad_lines=1)
        fluid.Executor().train_from_dataset(dataset=dataset)
    assert [each.filename for each in caught] == [__file__]
