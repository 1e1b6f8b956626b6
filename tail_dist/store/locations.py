"""Where results go, so that they outlive the job."""

import os
import re
import secrets
from datetime import datetime
from pathlib import Path

from tail_dist.errors import InputError
from tail_dist.store.redaction import SECRET_IN_URI

JOB_FOLDER = re.compile(r".*/runtime_resources/working_dir_files/[^/]+")
"""The temporary copy of `--working-dir` that a Ray job runs in."""


def is_uri(location: str | os.PathLike[str]) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]+://", os.fspath(location)))


def joined(location: str, name: str) -> str:
    """A name under a path or URI. A URI's query, such as a server's address, stays at the end."""
    base, mark, query = location.partition("?") if is_uri(location) else (location, "", "")
    return f"{base.rstrip('/')}/{name}{mark}{query}"


def durable(path: str | Path) -> Path:
    """`path` itself, unless Ray would delete it with the job: then its like in ~/tail-dist."""
    path = Path(path).absolute()
    if job := JOB_FOLDER.match(path.as_posix()):
        return Path.home() / "tail-dist" / path.relative_to(job[0])
    return path


def run_location(out: str | None, name: str) -> str:
    """The folder that `out` names, or a new one under runs/."""
    if out is not None and is_uri(out):
        if SECRET_IN_URI.search(out):
            raise InputError(
                "out holds a password or a key, which would be saved with the run and logged. "
                "Give it in the environment, as the storage's own tools take it."
            )
        return out.rstrip("/")
    if out is not None:
        return str(durable(out))
    return str(durable("runs") / f"{name}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{durable('runs') / 'mlflow.db'}"
