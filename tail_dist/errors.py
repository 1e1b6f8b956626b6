"""Errors whose message is meant for the user."""


class TailDistError(Exception):
    """A failure with a known cause. The command line prints it without a traceback."""


class InputError(TailDistError, ValueError):
    """A config, file, policy or environment that the user gave is at fault (exit code 2)."""
