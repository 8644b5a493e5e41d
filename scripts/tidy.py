"""Runs clang-tidy on the C++ files that changed, or on all. It needs the build in build/release.

A source that passed is not checked again until it, a header of ours that it includes, its flags or the checks change.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Outside the checkout, as ccache's objects are, so that checkouts share it. Each pass is an empty file.
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oarlock" / "clang-tidy"
# clang-tidy takes longer than the compiler, so a default run checks no more sources than this.
MOST_CHECKED = 16
# The compile commands are GCC's, and hold options that Clang does not know.
GCC_ONLY = re.compile(r" -fvect-cost-model=\S+")
LENIENCY = ["-Wno-error", "-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument"]
COMMAND = ["clang-tidy", "--quiet", "-p", "build/tidy", *(f"--extra-arg={flag}" for flag in LENIENCY)]


def git(*arguments: str) -> list[str]:
    return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.splitlines()


def changed_files() -> list[str]:
    """What differs from the upstream branch, newest first. With nothing to push, what the last commit changed."""
    commits = "@{upstream}.." if git("rev-list", "-1", "@{upstream}..") else "-1"
    uncommitted = git("ls-files", "--others", "--exclude-standard") + git("diff", "--name-only", "HEAD")
    return uncommitted + git("log", "--format=", "--name-only", commits)


def prepare_commands() -> dict[str, str]:
    """Writes the compile commands for Clang. Returns each source's, without the checkout's place."""
    text = GCC_ONLY.sub("", Path("build/release/compile_commands.json").read_text())
    # An op's file is compiled for the stand-in too. The CPU's command comes last, and so is the one that stays.
    ordered = sorted(json.loads(text), key=lambda entry: "-DOARLOCK_GPU" not in entry["command"])
    entries = {Path(entry["file"]).resolve(): entry for entry in ordered}
    Path("build/tidy").mkdir(exist_ok=True)
    Path("build/tidy/compile_commands.json").write_text(json.dumps(list(entries.values())))
    known = {path: entry["command"].replace(str(ROOT), "") for path, entry in entries.items()}
    folders = [folder for folder in Path().glob("[!.]*") if folder.is_dir() and folder.name != "build"]
    # For a source that CMake does not build, such as a fuzz target, clang-tidy borrows a neighbour's command.
    return {
        str(path): known.get(ROOT / path, "") for folder in sorted(folders) for path in sorted(folder.rglob("*.cc"))
    }


@functools.cache
def inputs_of(file: str) -> frozenset[str]:
    """A file, and every file of ours that it includes, directly or not."""
    if not Path(file).is_file():
        return frozenset()
    names = re.findall(r'^#include "(.+)"', Path(file).read_text(), re.M)
    return frozenset([file]).union(*(inputs_of(name.replace(".pb.h", ".proto")) for name in names))


def source_for(file: str, sources: list[str]) -> str | None:
    """The source through which clang-tidy sees a file."""
    own = re.sub(r"\.h$", ".cc", file)
    return own if own in sources else next((source for source in sources if file in inputs_of(source)), None)


def record_of_pass(source: str, settings: str) -> Path:
    contents = [(name, Path(name).read_bytes()) for name in sorted(inputs_of(source) | {".clang-tidy"})]
    return PASSES / hashlib.sha256(repr((settings, contents)).encode()).hexdigest()


def check(source: str, settings: str) -> bool:
    record = record_of_pass(source, settings)
    result = subprocess.run([*COMMAND, source], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        print(f"{result.stdout}clang-tidy: {source} failed", flush=True)
    elif record == record_of_pass(source, settings):  # Not if it was edited meanwhile.
        record.touch()
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="check every source")
    full = parser.parse_args().full
    os.chdir(ROOT)
    PASSES.mkdir(parents=True, exist_ok=True)

    commands = prepare_commands()
    sources = list(commands)
    if not full and git("rev-parse", "--verify", "HEAD"):
        sources = list(filter(None, dict.fromkeys(source_for(file, sources) for file in changed_files())))
    version = subprocess.check_output(["clang-tidy", "--version"], text=True).partition("Host CPU")[0]
    settings = {source: f"{version} {COMMAND} {commands[source]}" for source in sources}
    due = [source for source in sources if not record_of_pass(source, settings[source]).exists()]
    chosen = due if full else due[:MOST_CHECKED]
    left = f"; {len(due) - len(chosen)} more are left for --full or the next run" if chosen != due else ""
    print(f"clang-tidy: checking {len(chosen)} sources; {len(sources) - len(due)} passed as they are{left}", flush=True)
    with ThreadPoolExecutor(int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))) as pool:
        verdicts = list(pool.map(check, chosen, map(settings.get, chosen)))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
