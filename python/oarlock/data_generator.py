"""Base classes for a pipe command that prints MultiSlot text. It starts once for each file, so this imports little."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable

__all__ = ["DataGenerator", "MultiSlotDataGenerator", "MultiSlotStringDataGenerator"]

_Sample = Iterable[tuple[str, Iterable[object]]]


class DataGenerator:
    """Override `generate_sample`, then call `run_from_stdin`. A sample is a list of (slot name, list of values)."""

    # Here and not in __init__, which subclasses often replace without calling it.
    batch_size_ = 32
    _names: list[str] | None = None

    def set_batch(self, batch_size: int) -> None:
        """The number of samples that `generate_batch` gets at a time."""
        self.batch_size_ = batch_size

    def generate_sample(self, line: str | None) -> Callable[[], Iterable[_Sample | None]]:
        """Returns a generator function that yields the samples of one line."""
        raise NotImplementedError(f"{type(self).__name__} must define generate_sample(self, line)")

    def generate_batch(self, samples: list[_Sample]) -> Callable[[], Iterable[_Sample]]:
        """Override it to work on several samples at once, as padding needs."""
        return lambda: samples

    def run_from_stdin(self) -> None:
        self._run(sys.stdin)

    def run_from_memory(self) -> None:
        """Calls `generate_sample(None)` once."""
        self._run([None])

    def _run(self, lines: Iterable[str | None]) -> None:
        samples: list[_Sample] = []
        for number, line in enumerate(lines, 1):
            try:
                for sample in self.generate_sample(line)():
                    if sample is not None:
                        samples.append(sample)
                    if len(samples) == self.batch_size_:
                        self._write(samples)
                        samples = []
            except Exception as error:
                if line is not None and hasattr(error, "add_note"):
                    error.add_note(f"while reading line {number} of the input: {line!r:.200}")
                raise
        if samples:
            self._write(samples)
        sys.stdout.flush()

    def _write(self, samples: list[_Sample]) -> None:
        sys.stdout.write("".join([self._gen_str(sample) for sample in self.generate_batch(samples)()]))

    def _gen_str(self, line: _Sample) -> str:
        raise NotImplementedError("derive from MultiSlotDataGenerator or MultiSlotStringDataGenerator")


class MultiSlotDataGenerator(DataGenerator):
    """For values that are numbers. Slots match the dataset's variables by position, not by name."""

    def _gen_str(self, line: _Sample) -> str:
        names = []
        words: list[object] = []
        for name, values in line:
            if type(values) is not list:
                if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
                    raise ValueError(f"slot {name!r} must have a list of values, not {values!r:.80}")
                values = list(values)
            names.append(name)
            words.append(len(values))
            words += values
        if self._names is None:
            self._names = names
        elif names != self._names:
            raise ValueError(f"every sample must have the same slots, but {names} came after {self._names}")
        return " ".join(map(str, words)) + "\n"


class MultiSlotStringDataGenerator(MultiSlotDataGenerator):
    """For values that are already text, which saves turning them into numbers and back."""


def __dir__() -> list[str]:
    return __all__
