"""Which code is running. The wheel's build runs this file too, so it imports none of ours."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

VERSION = "0.1.0"
COMMIT_VARIABLE = "TAIL_DIST_COMMIT"
"""For a copy of the checkout that has no .git, as Ray makes for a job and Docker for an image."""
BUILT_FROM = Path(__file__).with_name("COMMIT")
CHECKOUT = Path(__file__).parents[2]


def commit() -> str:
    """The package's own commit, and never that of a project that it is installed in."""
    if given := os.environ.get(COMMIT_VARIABLE):
        return given
    if BUILT_FROM.exists():
        return BUILT_FROM.read_text()
    describe = ["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "--git-dir=.git", *describe]
        found = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True)
        return found.stdout.strip()
    return "unknown"
