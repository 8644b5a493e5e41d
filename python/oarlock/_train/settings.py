"""All that decides a model, beside the rows themselves. It is saved in the output folder."""

from __future__ import annotations

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oarlock._train.fields import Field
from oarlock.errors import Error

SETTINGS, MODEL, CHECKPOINTS, LOGS = "settings.json", "model", "checkpoints", "tensorboard"
_VERSION_KEY, _VERSION = "oarlock_train_version", 1


@dataclass(frozen=True)
class Settings:
    files: dict[str, int]  # The size of each, or -1.
    format: str  # A `kind` of oarlock.data.
    columns: list[Field]
    missing: list[str]
    model: str
    table_rows: int
    in_memory: bool
    learning_rate: float
    batch_size: int | None  # None leaves it to the number of rows.
    negative_rate: float
    seed: int

    @property
    def label(self) -> int:
        return next(at for at, field in enumerate(self.columns) if field.role == "label")

    @property
    def features(self) -> list[int]:
        return [at for at, field in enumerate(self.columns) if field.is_feature]

    def _plain(self) -> dict[str, Any]:
        return json.loads(json.dumps({_VERSION_KEY: _VERSION, **dataclasses.asdict(self)}))

    @classmethod
    def load(cls, folder: Path) -> Settings:
        path = folder / SETTINGS
        if not path.is_file():
            raise Error(f"{folder} is not an output folder of `oarlock train`: it has no {SETTINGS}")
        try:
            saved = json.loads(path.read_bytes())
            if saved.pop(_VERSION_KEY) != _VERSION:
                raise Error(f"{path} was written by another version of Oarlock")
            return cls(**{**saved, "columns": [Field(**field) for field in saved["columns"]]})
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise Error(f"{path} is damaged, or was not written by `oarlock train`: {error!r}") from None

    def claim(self, folder: Path) -> None:
        """Saves them, unless the folder holds a run already. That one must have the same."""
        if any(any((folder / part).glob("[!.]*")) for part in (MODEL, CHECKPOINTS)):
            saved = self.load(folder)._plain()
            if changed := [name.replace("_", " ") for name, value in self._plain().items() if saved[name] != value]:
                raise Error(
                    f"{folder} holds a run with other settings ({', '.join(changed)}). "
                    "Give the same ones to resume it, or choose another --output"
                )
            return
        if (folder / SETTINGS).exists():
            self.load(folder)  # Raises, unless the file is ours to replace.
        # The first checkpoint syncs the folders above it, and so makes this name durable too.
        with open(folder / f".{SETTINGS}", "w") as file:
            json.dump(self._plain(), file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, folder / SETTINGS)
