"""How the executor, the training loop and the savers learn that a program's variables are on parameter servers.

Distributing a program changes none of its ops. The trainer's version is made when it is compiled, so cloning, pruning
and exporting work as they do on one machine.
"""

from __future__ import annotations

from typing import Any, Protocol


class Cluster(Protocol):
    def serves(self, program: Any, scope: Any) -> bool:
        """Whether this program, in this scope, works with the servers. Asked before each run, save and load."""

    def desc_for(self, program: Any) -> Any:
        """What to compile in place of `program.desc`."""

    def client(self) -> Any:
        """The `_core.TableClient`."""

    def holder(self) -> Any:
        """The `_core.StateHolder` for the variables that the servers hold."""

    def hash_table(self, name: str, scope: Any) -> Any:
        """The `_core.RemoteTable` if the servers hold this scope's variable of that name, else None."""

    def skipped_by_replacements(self) -> Any:
        """A context for loads and collective calls that a trainer leaves out when it replaces a lost one."""

    def close(self) -> None:
        """Tells the servers that this trainer is done. From then on every program runs locally."""


current: Cluster | None = None  # The job that this process trains in. It also serves test programs built apart.


def find(program: Any, scope: Any) -> Cluster | None:
    cluster = program._cluster or current
    return cluster if cluster is not None and cluster.serves(program, scope) else None
