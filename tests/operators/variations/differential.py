"""Compares every op of the tables that PaddlePaddle 1.8.5 has too, over random shapes, ranks and attributes.

Each case of a row is varied at random. Both sides give the outputs, their types and LoD, and the gradients, and Oarlock
also runs Paddle's program. A call that Oarlock refuses counts if the row's reference agrees with Paddle on it. One that
Paddle refuses, or crashes on, has nothing to compare. differences.py lists what is known to differ.
"""

import argparse
import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np

from oarlock import fluid
from oarlock._compat.lacking import fluid_names
from oarlock.errors import Error
from operators.rows import Sequences
from operators.trial import OPS, schema_of
from operators.variations import changes, either_side
from operators.variations.calls import Call
from operators.variations.differences import NEVER_ALIKE, is_listed
from operators.variations.either_side import decode

# Otherwise each of Paddle's processes starts threads, and touches 500 MB.
PADDLE_SETTINGS = {"OMP_NUM_THREADS": "1", "FLAGS_use_pinned_memory": "0", "FLAGS_initial_cpu_memory_in_mb": "32"}
MAIN_OUTPUTS = ["Loss", "Cost", "LogLikelihood", "Out", "Y", "Hidden", "Projection", "Output"]
MOST_DIGITS = 400000  # Of the results of one call, in hexadecimal.


def encoded(op, call):
    outputs = schema_of(op.type, "output")
    updates = {entry["updates"]: slot for slot, entry in outputs.items() if entry["updates"]}
    listed = [updates.get(slot, slot) for slot in (entry.partition("*")[0] for entry in op.outputs)]
    compared = [slot for slot in listed if slot in outputs and slot != "XShape"]  # Paddle cannot fetch an XShape.
    dense = not any(value.sparse for value in call.values)
    sources = [slot for slot in call.inputs if dense and (op.gradients is None or slot in op.gradients)]
    # Paddle passes a gradient back from an op's main result alone.
    main = [slot for slot in MAIN_OUTPUTS if slot in compared]
    return call.encode() | {"compared": compared, "through": main[:1] or compared, "sources": sources}


def give_up(*_):
    raise TimeoutError


def reference_of(op, call):
    """The outputs in the row's order, or None if the call is beyond the reference."""
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.5)  # A reference may be as slow as it likes on its own small cases.
    try:
        expected = op.reference(**call.arguments())
        results = list(expected) if len(op.outputs) > 1 or call.counts else [expected]
        return [np.asarray(each.values if isinstance(each, Sequences) else each) for each in results]
    except Exception:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def variations(op, count, random):
    """The row's own cases, and then `count` others that Oarlock or the reference takes. With Oarlock's results."""
    seen, wanted = set(), len(op.cases) + count
    for attempt in range(10 * wanted):
        is_own = attempt < len(op.cases)
        call = Call.of(op, op.cases[attempt] if is_own else changes.pick(random, op.cases), random)
        for _ in range(0 if is_own else random.integers(1, 5)):
            if random.random() < 0.15:
                changes.borrow(call, random, Call.of(op, changes.pick(random, op.cases), random))
            else:
                changes.pick(random, changes.PLAUSIBLE)(call, random)
        if str(call) in seen:
            continue
        seen.add(str(call))
        ours = []
        with contextlib.closing(either_side.stages(fluid, encoded(op, call))) as stages:
            ours.append(next(stages))
            if sum(len(result["bytes"]) for result in ours[0].get("results", {}).values()) > MOST_DIGITS:
                continue
            ours.extend(stages)
        if "error" not in ours[0] or reference_of(op, call) is not None:
            yield call, ours
            if (wanted := wanted - 1) == 0:
                return


def is_close(ours, theirs):
    if ours.dtype.kind != "f" and theirs.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    largest = np.abs(ours[np.isfinite(ours)]).max(initial=0)
    return np.allclose(ours, theirs, rtol=1e-4, atol=1e-4 * largest + 1e-6, equal_nan=True)


def mismatches(ours, theirs):
    """For each result that differs: its slot and what differs, and the two sides."""
    for key in ours.keys() | theirs.keys():
        slot = key.partition(".")[0] + "@GRAD" * key.endswith("@GRAD")
        if key not in ours or key not in theirs:
            yield f"{slot} presence", f"only {'Oarlock' if key in ours else 'Paddle'} gives it"
            continue
        if not ours[key]["bytes"] and not theirs[key]["bytes"]:
            continue  # Paddle fetches an empty tensor without its type and shape.
        # A gradient's LoD is that of its variable, whether or not it is written down.
        for aspect in ("dtype", "shape") if slot.endswith("@GRAD") else ("dtype", "shape", "lod"):
            if json.dumps(ours[key][aspect]) != json.dumps(theirs[key][aspect]):
                yield f"{slot} {aspect}", f"{ours[key][aspect]} against {theirs[key][aspect]}"
        own, other = decode(ours[key]).ravel(), decode(theirs[key]).ravel()
        if own.size == other.size and not is_close(own, other):
            at = np.argmax(np.nan_to_num(np.abs(own.astype(float) - other), nan=np.inf))
            yield f"{slot} values", f"{own[at]} against {other[at]} at {at}"


def agrees_with_reference(op, call, results):
    expected, actual = reference_of(op, call), [decode(value) for value in results.values()]
    return expected is not None and all(a.shape == b.shape and is_close(a, b) for a, b in zip(expected, actual))


def differences(op, call, ours, theirs):
    for stage, (own, other) in enumerate(zip(ours, theirs)):
        if "error" in other:
            return
        if "error" in own:
            if stage > 0 or agrees_with_reference(op, call, other["results"]):
                yield "refusal", own["error"].splitlines()[0]
            return
        found = list(mismatches(own["results"], other["results"]))
        yield from found
        # Where the results differ, so do the weights of the loss, or else the gradients.
        if stage == 0 and {what.split()[0] for what, _ in found} & set(encoded(op, call)["through"]):
            return
        if other["fetches"].keys() == own["results"].keys() != set():
            yield from program_differences(other, own["results"])


def program_differences(theirs, results):
    """Oarlock must get from Paddle's program what it gets from its own."""
    try:
        program = fluid.Program.parse_from_string(bytes.fromhex(theirs["program"]))
        rerun = either_side.run(fluid, program, theirs["feed"], theirs["fetches"])
        yield from (("program results", f"{what}: {how}") for what, how in mismatches(rerun, results))
    except Error as error:
        yield "program", str(error).splitlines()[0]


def run_on_paddle(python, batches):
    """Takes lists of trials, and yields Paddle's answer to each trial."""
    with tempfile.TemporaryDirectory() as folder:
        asked, answered, log = (Path(folder, name) for name in ("calls", "results", "log"))
        asked.write_text("".join(json.dumps([encoded(op, call) for op, call, _ in batch]) + "\n" for batch in batches))
        with log.open("w") as noise:
            command = [python, either_side.__file__, asked, answered]
            environment = {"PATH": os.defpath, "HOME": folder, **PADDLE_SETTINGS}
            if subprocess.run(command, env=environment, stdout=noise, stderr=noise).returncode:
                sys.exit(f"PaddlePaddle did not run:\n{log.read_text(errors='replace')[-2000:]}")
        with answered.open() as lines:
            yield from map(json.loads, lines)


def main():
    parser = argparse.ArgumentParser("scripts/compare-ops", description=__doc__)
    parser.add_argument("paddle", type=Path, help="the folder of an environment with PaddlePaddle 1.8.5")
    parser.add_argument("ops", nargs="*", help="by default, all")
    parser.add_argument("--calls", type=int, default=30, help="random calls of each op")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    shared = set(fluid_names()["ops"]) - {"print"}  # It would flood the report.
    ops = [op for op in OPS if op.type in shared and op.type in (options.ops or [op.type])]
    if unknown := set(options.ops) - {op.type for op in ops}:
        parser.error(f"no table has a shared op {unknown.pop()}")

    batches = []
    for op in ops:
        random = np.random.default_rng([options.seed, zlib.crc32(op.type.encode())])
        batches.append([(op, *varied) for varied in variations(op, options.calls, random)])
    trials, python = [trial for batch in batches for trial in batch], options.paddle / "bin" / "python"
    ran, agreed, listed, suspects = 0, collections.Counter(), 0, []
    for (op, call, ours), theirs in zip(trials, run_on_paddle(python, batches), strict=True):
        found = [is_listed(call, *each) for each in differences(op, call, ours, theirs)]
        listed += sum(found)
        suspects += [(op, call, ours)] * (not all(found))
        if "results" in ours[0] and "results" in theirs[0]:
            ran += 1
            agreed[op.type] += not any(mismatches(ours[0]["results"], theirs[0]["results"]))
    # An earlier call may have spoilt Paddle's memory, so these run again, each alone.
    unlisted = collections.defaultdict(list)
    for (op, call, ours), theirs in zip(suspects, run_on_paddle(python, [[each] for each in suspects]), strict=True):
        for what, how in differences(op, call, ours, theirs):
            if not is_listed(call, what, how):
                unlisted[op.type, what].append(f"{how}, in {call}")
    # Otherwise a listing, or Paddle's refusals, could hide a whole op.
    never_agreed = sorted({op.type for op in ops if not agreed[op.type]} - NEVER_ALIKE)

    for name in never_agreed:
        print(f"{name}: no call gave the same results on both sides")
    for (name, what), examples in unlisted.items():
        print(f"{name}: {what}, {len(examples)} times. For one: {min(examples, key=len)}")
    print(f"{len(ops)} ops, {len(trials)} calls, of which both sides ran {ran}.")
    print(f"{listed} differences are listed, and {sum(map(len, unlisted.values()))} are not.")
    return 1 if unlisted or never_agreed else 0


if __name__ == "__main__":
    sys.exit(main())
