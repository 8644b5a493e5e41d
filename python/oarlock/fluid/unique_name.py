"""Generated names, such as `fc_0.w_0`. Saved models are matched by them, so they are Fluid's exactly."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator

__all__ = ["UniqueNameGenerator", "generate", "generate_with_ignorable_key", "guard", "switch"]


class UniqueNameGenerator:
    """One counter for each key."""

    def __init__(self, prefix: str | None = None) -> None:
        self.ids: dict[str, int] = collections.defaultdict(int)
        self.prefix = prefix or ""

    def __call__(self, key: str) -> str:
        self.ids[key] += 1
        return f"{self.prefix}{key}_{self.ids[key] - 1}"


generator = UniqueNameGenerator()


def generate(key: str) -> str:
    return generator(key)


generate_with_ignorable_key = generate


def switch(new_generator: UniqueNameGenerator | None = None) -> UniqueNameGenerator:
    """Puts other counters, or fresh ones, in use, and returns the old."""
    global generator
    old, generator = generator, new_generator or UniqueNameGenerator()
    return old


@contextlib.contextmanager
def guard(new_generator: UniqueNameGenerator | str | bytes | None = None) -> Iterator[None]:
    """Counts from 0 inside the block. A string is put before every name."""
    if isinstance(new_generator, bytes):
        new_generator = new_generator.decode()
    old = switch(UniqueNameGenerator(new_generator) if isinstance(new_generator, str) else new_generator)
    try:
        yield
    finally:
        switch(old)
