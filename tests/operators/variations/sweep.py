"""Feeds every op empty, zero-length, mismatched and out-of-range inputs. Each must give a result or a clear error.

An op with a row starts from that row's cases, and any other from starts.py or its schema. Where a call gives a
result, its gradient runs too. `scripts/test sweep` builds the runner under ASan and UBSan, and starts this.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np

from oarlock import _core
from operators.trial import OPS, schema_of
from operators.variations import changes
from operators.variations.calls import Call
from operators.variations.starts import starts

# A larger block of memory than this counts as a finding: its size came from an input that nobody checked.
SANITIZERS = {"ASAN_OPTIONS": "max_allocation_size_mb=256:handle_abort=1", "UBSAN_OPTIONS": "print_stacktrace=1"}
MOST_CRASHES = 5  # Of one op. Then its other calls are skipped.
# No call by itself need get past the checks of these. The first run as part of a gradient, and the next only with
# a block. The runner lacks the rest, which need a cluster or Python.
NEVER_ALONE = r"\w+_backward|while|conditional_block|recurrent|block_grad|(put_)?time_step|pull|push|rows_by_id|py_func"
FINE = ["error", "result", "gradient"]


def hostile_calls(op_type, count, random):
    cases = [(op, case) for op in OPS if op.type == op_type for case in op.cases]
    has_start = any(each.type == op_type for each in starts())
    for _ in range(count):
        if cases:
            call = Call.of(*changes.pick(random, cases), random)
        elif has_start and random.random() < 0.8:
            call = next(each for each in starts() if each.type == op_type)
        else:
            call = changes.from_schema(op_type, random)
        for _ in range(changes.pick(random, [1, 1, 1, 2, 2, 3] if cases or has_start else [0, 1, 2])):
            changes.pick(random, changes.HOSTILE)(call, random)
        yield call


def encoded(call, random):
    described = call.encode() | {"open_axes": changes.pick(random, [0, 0, 1, 1, 9])}
    for name, entry in schema_of(call.type, "attribute").items():
        if name in call.attrs and entry["type"].startswith("float"):
            described["attrs"][name] = np.asarray(call.attrs[name], float).astype(str).tolist()
    if random.random() < 0.2:
        described["gradient_shape"] = random.integers(0, 4, random.integers(0, 4)).tolist()
    return described


def summary(report, status):
    """What a sanitizer said, and the first place in the ops or the framework."""
    what = re.search(r"(runtime error: .*|ERROR: \w+Sanitizer: \D*)", report)
    where = re.search(r"\b(?:operators|framework)/\w+\.(?:cc|h):\d+", report[what.start() :] if what else "")
    cause = re.sub(r"-?\b\d\w*", "N", what[1]).strip() if what else f"the status {status}"
    return f"{cause} {where[0] if where else ''}"


def verdicts_on(runner, lines, folder):
    """One for each call, and the report of each crash."""
    calls, verdicts, reports = Path(folder, "calls"), Path(folder, "verdicts"), {}
    calls.write_text("".join(json.dumps(line) + "\n" for line in lines))
    verdicts.write_text("")
    while len(reports) < MOST_CRASHES:
        first = len(verdicts.read_text().splitlines())
        ended = subprocess.run(
            [runner, calls, verdicts, str(first)],
            env=os.environ | SANITIZERS,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if ended.returncode == 0:
            break
        done = len(verdicts.read_text().splitlines())
        if done == len(lines):
            sys.exit(f"{lines[0]['type']}: the runner failed at its exit:\n{ended.stderr[-4000:]}")
        reports[done] = ended.stderr[-8000:]
        with verdicts.open("a") as stream:
            print(summary(ended.stderr, ended.returncode), file=stream)
    return verdicts.read_text().splitlines(), reports


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runner", help="the program call_runner")
    parser.add_argument("ops", nargs="*", help="by default, all")
    parser.add_argument("--calls", type=int, default=300, help="of each op")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reports", action="store_true", help="print what the sanitizers said")
    options = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")

    op_types, totals = options.ops or _core.op_types(), collections.Counter()
    for op_type in op_types:
        random = np.random.default_rng([options.seed, zlib.crc32(op_type.encode())])
        calls = list(hostile_calls(op_type, options.calls, random))
        lines = [encoded(call, random) for call in calls]
        with tempfile.TemporaryDirectory() as folder:
            verdicts, reports = verdicts_on(options.runner, lines, folder)
        # An array cannot be a loss.
        wanted = "gradient" if _core.op_has_gradient(op_type) and op_type != "lod_tensor_to_array" else "result"
        if not {wanted, "gradient"} & set(verdicts) and not re.fullmatch(NEVER_ALONE, op_type):
            print(f"{op_type}: no call gave a {wanted}, so its kernels were not tried")
            totals["finding"] += 1
        for verdict in dict.fromkeys(verdicts):
            is_fine, at = verdict in FINE, verdicts.index(verdict)
            totals[verdict if is_fine else "finding"] += verdicts.count(verdict)
            if not is_fine:
                twists = {key: lines[at][key] for key in ("open_axes", "gradient_shape") if lines[at].get(key, 0) != 0}
                print(
                    f"{verdict}\n    {calls[at]} {twists or ''}\n" + reports.get(at, "") * options.reports,
                    end="",
                    flush=True,
                )
    print(
        f"{len(op_types)} ops: {totals['error']} clear errors, {totals['result'] + totals['gradient']} results, ",
        end="",
    )
    print(f"of which {totals['gradient']} with gradients, and {totals['finding']} findings")
    return 1 if totals["finding"] else 0


if __name__ == "__main__":
    sys.exit(main())
