"""A pipe command in the usual Fluid style: raw Criteo lines in, MultiSlot lines out."""

from __future__ import annotations

import sys
from typing import Any

from paddle.fluid.incubate import data_generator
from workloads import encode


class Criteo(data_generator.MultiSlotDataGenerator):
    def generate_sample(self, line: str) -> Any:
        def samples() -> Any:
            dense, ids, label = encode(line, int(sys.argv[1]))
            yield [("dense", dense), *((f"C{i}", [each]) for i, each in enumerate(ids)), ("label", [label])]

        return samples


Criteo().run_from_stdin()
