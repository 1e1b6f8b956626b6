import sys

import pytest

from tail_dist.cli import main


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the program in this process, and gives its exit code and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tail-dist", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, "".join(capsys.readouterr())

    return run
