"""Errors whose message is meant for the user."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TailDistError(Exception):
    """A failure with a known cause. The command line prints it without a traceback."""


class InputError(TailDistError, ValueError):
    """A config, file, policy or environment that the user gave is at fault (exit code 2)."""


@contextmanager
def naming_a_full_disk(what: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # By its text, since libraries that write from C or Rust raise types of their own.
        cause = next((text for text in map(os.strerror, NO_ROOM) if text in str(error)), None)
        if cause is None or isinstance(error, TailDistError):
            raise
        raise TailDistError(
            f"Cannot write {what}: {cause}. Make room, and run this again."
        ) from None
