"""Real processes and real disks: kills, a power cut, a full disk, and the order of system calls."""

import contextlib
import fcntl
import os
import random
import re
import shutil
import signal
import struct
import subprocess
import sys
import time

import numpy as np
import pytest

import oarlock
import oarlock.fluid as fluid
from oarlock.errors import IoError
from saving import array, put

SIZES = {"a": 10, "b": 50_000, "sub/c": 1000}

# A model whose every element is its version, and the ways to save it.
MODEL = f"""
import os, sys
import numpy as np
import oarlock, oarlock.fluid as fluid

exe, program = fluid.Executor(), fluid.default_main_program()
for name, size in {SIZES}.items():
    program.global_block().create_var(name=name, shape=[size], dtype="int64", persistable=True)

def save(way, folder, version):
    fluid.set_program_state(program, {{name: np.full(size, version) for name, size in {SIZES}.items()}})
    if way == "manager":
        oarlock.CheckpointManager(folder, keep=1).save(exe)
    elif way == "pickles":
        fluid.save(program, folder + "/net")
    else:
        fluid.io.save_persistables(exe, folder, filename="all" if way == "combined" else None)
"""
WAYS = ["files", "combined", "pickles", "manager"]


@pytest.fixture
def save():
    """Builds the model in this process."""
    names = {}
    exec(MODEL, names)
    return lambda way, folder, version: names["save"](way, str(folder), version)


def load(way, folder):
    with fluid.scope_guard(fluid.Scope()):
        if way == "manager":
            assert oarlock.CheckpointManager(folder).restore(fluid.Executor()) == {}
        elif way == "pickles":
            fluid.load(fluid.default_main_program(), folder / "net")
        else:
            fluid.io.load_persistables(fluid.Executor(), folder, filename="all" if way == "combined" else None)
        (version,) = np.unique(np.concatenate([array(name) for name in SIZES]))
    return version


# For each line that it reads, forks a writer that overwrites without end and reports each save that has returned.
WRITERS = """
for line in sys.stdin:
    turn, way, folder, version = line.split()
    if (child := os.fork()) == 0:
        os.write(1, f"writer {turn} is {os.getpid()}\\n".encode())
        for version in range(int(version), int(version) + 10_000):
            save(way, folder, version)
            os.write(1, f"writer {turn} saved {version}\\n".encode())
    status = os.waitpid(child, 0)[1]
    print(f"writer {turn} ended with {os.waitstatus_to_exitcode(status)}")
"""


@pytest.mark.filterwarnings("error::oarlock.errors.OarlockWarning")
@pytest.mark.parametrize("kills", [20, pytest.param(200, marks=pytest.mark.full)])
def test_a_kill_at_any_moment_leaves_the_old_save_or_the_new(tmp_path, processes, save, kills):
    writers = processes.start([sys.executable, processes.script(MODEL + WRITERS)])
    moments, versions = random.Random(1), dict.fromkeys(WAYS, 0)
    for way in WAYS:
        save(way, tmp_path / way, 0)
    for turn in range(kills):
        way = WAYS[turn % len(WAYS)]
        writers.write_line(f"{turn} {way} {way} {versions[way] + 1}")
        child = int(writers.wait_for(rf"writer {turn} is (\d+)\n")[1])
        time.sleep(moments.uniform(0, 0.05))  # Any moment is as good as another.
        os.kill(child, signal.SIGKILL)
        assert writers.wait_for(rf"writer {turn} ended with (\S+)\n")[1] == "-9"
        reported = max(map(int, re.findall(rf"writer {turn} saved (\d+)\n", writers.output)), default=versions[way])
        versions[way] = load(way, tmp_path / way)
        assert versions[way] in (reported, reported + 1)
    for way in WAYS:
        save(way, tmp_path / way, -1)
        assert load(way, tmp_path / way) == -1 and not list((tmp_path / way).glob(".*"))


class LoopDisk:
    """A small ext4 file system of its own."""

    def __init__(self, folder):
        self.image, self.path = folder / "disk.img", folder / "disk"
        self.path.mkdir()
        with open(self.image, "wb") as image:
            image.truncate(16 << 20)
        search = f"{os.environ['PATH']}:/sbin:/usr/sbin"
        try:
            subprocess.run([shutil.which("mkfs.ext4", path=search) or "mkfs.ext4", "-qm0", self.image], check=True)
            self.mount()
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot mount a loop device here, which takes root: {error}")

    def mount(self, options="rw"):
        # Without noauto_da_alloc, ext4 itself covers up for a missing fsync before a rename.
        subprocess.run(
            ["mount", "-o", f"loop,noauto_da_alloc,{options}", self.image, self.path], check=True, timeout=120
        )

    def unmount(self):
        subprocess.run(["umount", self.path], check=True, timeout=120)

    def cut_power(self):
        folder = os.open(self.path, os.O_RDONLY)
        try:
            assert os.fstat(folder).st_dev != os.stat(self.image).st_dev
            fcntl.ioctl(folder, 0x8004587D, struct.pack("I", 2))  # EXT4_IOC_SHUTDOWN, without flushing the log.
        except OSError as error:
            pytest.skip(f"this kernel cannot shut a file system down: {error}")
        finally:
            os.close(folder)


@pytest.fixture
def disk(tmp_path):
    made = LoopDisk(tmp_path)
    yield made
    if os.path.ismount(made.path):
        subprocess.run(["umount", "--lazy", made.path], check=True, timeout=120)


def test_a_power_cut_spares_every_save_that_returned(disk, save):
    folders = {way: disk.path if way == "files" else disk.path / "new" / way for way in WAYS}
    for version, (way, folder) in enumerate([*folders.items()] * 2):
        save(way, folder, version)
        disk.cut_power()
        disk.unmount()
        disk.mount()
        assert load(way, folder) == version
    disk.unmount()
    disk.mount("ro")
    assert [load(way, folder) for way, folder in folders.items()] == [4, 5, 6, 7]


def needs_strace(processes):
    if not shutil.which("strace") or processes.run(["strace", "-o", "trace", "true"], check=False).status != 0:
        pytest.skip("needs strace, and the right to trace")


def test_the_same_power_cut_loses_a_save_whose_syncs_are_taken_out(disk, processes, save):
    needs_strace(processes)
    script = processes.script(MODEL + "save('files', 'disk', 2)")

    def survives():
        save("files", disk.path, 1)
        faked = ["-e", "trace=fsync", "-e", "inject=fsync:retval=0"]
        processes.run(["strace", "-fo", "trace", *faked, sys.executable, script])
        assert load("files", disk.path) == 2
        disk.cut_power()
        disk.unmount()
        disk.mount()
        with contextlib.suppress(IoError):
            return load("files", disk.path) == 2

    assert not all(survives() for _ in range(5))  # Another process may happen to sync all disks.


OVERWRITE = """
for version in range(int(sys.argv[3]), 100_000):
    save(sys.argv[1], sys.argv[2], version)
    print("saved", version)
"""


@pytest.mark.full
@pytest.mark.filterwarnings("error::oarlock.errors.OarlockWarning")
@pytest.mark.parametrize("way", ["files", "manager"])
def test_a_power_cut_during_an_overwrite_leaves_the_old_save_or_the_new(disk, processes, save, way):
    moments, version = random.Random(2), 0
    for _ in range(8):
        writer = processes.start(
            [sys.executable, processes.script(MODEL + OVERWRITE), way, disk.path / way, version + 1]
        )
        writer.wait_for("saved")
        time.sleep(moments.uniform(0, 0.05))
        disk.cut_power()
        assert writer.wait() == 1
        disk.unmount()
        disk.mount()
        reported = int(re.findall(r"^saved (\d+)$", writer.output, re.MULTILINE)[-1])
        version = load(way, disk.path / way)
        assert version in (reported, reported + 1)


@pytest.mark.parametrize("way", WAYS)
def test_a_full_disk_raises_and_keeps_the_last_save(disk, save, way):
    save(way, disk.path / way, 1)
    with open(disk.path / "filler", "wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk.path).free - 200_000)
    with pytest.raises(IoError, match="No space left on device"):
        save(way, disk.path / way, 2)
    assert load(way, disk.path / way) == 1 and not list((disk.path / way).glob(".*"))
    (disk.path / "filler").unlink()
    os.sync()
    save(way, disk.path / way, 3)
    assert load(way, disk.path / way) == 3


@pytest.mark.parametrize("way", ["files", "manager"])
def test_a_second_writer_is_refused(tmp_path, save, way):
    save(way, tmp_path, 1)
    with open(tmp_path / ".oarlock-lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(IoError, match="another save is writing"):
            save(way, tmp_path, 2)
        assert load(way, tmp_path) == 1


def test_more_files_than_a_process_may_open_at_first(tmp_path, processes):
    for index in range(150):
        fluid.default_main_program().global_block().create_var(name=f"v{index}", shape=[1], persistable=True)
        put(f"v{index}", np.ones(1, "float32"))
    fluid.io.save_persistables(fluid.Executor(), tmp_path / "save")
    script = """
        import resource, oarlock.fluid as fluid
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        print(len(fluid.load_program_state("save")), "loaded")
    """
    assert "150 loaded" in processes.run([sys.executable, processes.script(script)]).output


def test_strace_shows_syncs_before_and_after_the_commit(tmp_path, processes):
    needs_strace(processes)
    script = processes.script(MODEL + "save('files', 'run', 1)")
    processes.run(["strace", "-fyo", "trace", "-e", "trace=fsync,/^rename", sys.executable, "-B", script])
    trace = re.sub(r"\.oarlock-staging-\w+", "STAGING", (tmp_path / "trace").read_text())
    commit = re.search(r'rename.*run/oarlock-manifest.json"[^"\n]*= 0', trace)
    parts = trace[: commit.start()], trace[commit.end() :].partition("rename")[0]
    before, after = (
        [os.path.relpath(p, tmp_path) for p in re.findall(r"fsync\(\d+<(.*)>\) += 0", part)] for part in parts
    )
    staged = [f"run/STAGING/{name}" for name in (*SIZES, "oarlock-manifest.json", "sub")]
    assert before == [*staged, "run/STAGING", "run"]
    assert after[:2] == ["run", "."]
