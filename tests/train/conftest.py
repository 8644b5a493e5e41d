"""Runs the commands in the test's own process, which is quicker than starting one."""

import re
import warnings

import pytest
from click.testing import CliRunner

from oarlock._cli import main


@pytest.fixture
def oarlock(tmp_path, monkeypatch):
    """`oarlock(*arguments)` gives click's result, with `warnings` added. With `fails=PATTERN` it must fail so."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run(*arguments, fails=None):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        result.warnings = [str(each.message) for each in caught if each.category is not ResourceWarning]
        assert (result.exit_code != 0) == (fails is not None), result.output
        assert fails is None or re.search(fails, result.stderr), result.stderr
        return result

    return run
