"""Fixtures that several test files use."""

import os
from types import SimpleNamespace

import pytest

from rbfpso.cli import main

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # tests send nothing over the network


@pytest.fixture
def run(capsys):
    """Run the command in this process, and return its exit code and what it printed."""

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run
