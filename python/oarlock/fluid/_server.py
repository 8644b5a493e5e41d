"""This process as one server of a job."""

from oarlock import _core
from oarlock.fluid._program import Program


def server_program(endpoints: list[str], index: int, trainers: int, load_from: str = "") -> Program:
    """Running it serves until the trainers have finished."""
    program = Program()
    program._serve = lambda _scope: _core.serve(endpoints, index, trainers, load_from)
    return program
