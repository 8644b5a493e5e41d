import warnings

import pytest
from click.testing import CliRunner

from oarlock._cli import main


@pytest.fixture
def checkpoint_command(tmp_path, monkeypatch):
    """Runs `oarlock checkpoint` in the test's folder, checks its exit status, and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        with warnings.catch_warnings():
            result = CliRunner().invoke(main, ["checkpoint", *map(str, words)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
