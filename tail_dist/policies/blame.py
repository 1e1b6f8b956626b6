"""Turning whatever a policy or its file raises into one message that names it."""

from collections.abc import Iterator
from contextlib import contextmanager

from tail_dist.errors import InputError, TailDistError


def fault(claim: str, error: Exception) -> InputError:
    # TorchScript puts a whole traceback before the line that says what went wrong.
    lines = str(error).strip().splitlines() or [""]
    reason = lines[-1] if "TorchScript" in lines[0] else lines[0]
    return InputError(f"{claim} ({type(error).__name__}: {reason[:300]})")


@contextmanager
def blamed(claim: str) -> Iterator[None]:
    """Parsers of damaged files, and users' own code, may raise anything."""
    try:
        yield
    except TailDistError:
        raise
    except Exception as error:
        raise fault(claim, error) from error


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {error.name}. Install it with: pip install 'tail-dist[{extra}]'"
        ) from error
