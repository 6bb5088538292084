"""Fixtures that several test files use."""

from types import SimpleNamespace

import pytest

from rbfpso.cli import main


@pytest.fixture
def run(capsys):
    """Run the command in this process, and return its exit code and what it printed."""

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run
