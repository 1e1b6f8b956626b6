"""A run's folder: claimed by one process at a time, written atomically, mirrored to a URI."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tail_dist.episodes.stored import atomic_path, check_version, reading, to_json
from tail_dist.errors import InputError, TailDistError, naming_a_full_disk
from tail_dist.store.locations import is_uri, joined
from tail_dist.store.public import CONFIG as CONFIG
from tail_dist.store.public import PRIVATE, public_content
from tail_dist.store.public import STATE as STATE
from tail_dist.store.public import TRIAL as TRIAL
from tail_dist.store.remote import Remote

FORMAT = "tail-dist run"
VERSION = 1
RESULT = "result.json"
METRICS = "metrics.jsonl"
EPISODES = "episodes"
CHECKPOINTS = "checkpoints"
MAP = "map"
FIGURES = "figures"
EXPLANATION = "explanation.txt"
REPORT = "report.html"
LEARNED_POLICY = "policy.safetensors"
PROBES = "probes.csv"
TRIALS = "trials"
SUMMARY = "summary.csv"
RESULTS = (CONFIG, RESULT, EXPLANATION, REPORT, MAP, LEARNED_POLICY, PROBES, FIGURES, SUMMARY)
"""What MLflow gets as artifacts."""
CONTENTS = (*RESULTS, METRICS, EPISODES, CHECKPOINTS, TRIALS)
LOCK = ".lock"


class RunFolder:
    """`location` is what the user named. `path` is that, or for a URI, a local copy of it."""

    def __init__(self, location: str, path: Path) -> None:
        self.location, self.path = location, path
        self._remote = Remote(location) if is_uri(location) else None
        self._unsent: dict[Path, None] = {}

    def child(self, name: str) -> "RunFolder":
        return RunFolder(joined(self.location, name), self.path / name)

    def read(self, name: str) -> dict[str, Any] | None:
        """One of our JSON files, or None if it is not there."""
        return read_stored(self.path / name)

    def write(self, name: str, content: str | Mapping[str, Any]) -> None:
        """Text as it is, and a mapping as JSON with our format's version."""
        if not isinstance(content, str):
            content = to_json({"format": FORMAT, "version": VERSION, **content}, indent=2) + "\n"
        with atomic_path(self.path / name) as scratch:
            scratch.touch(0o600 if name in PRIVATE else 0o666)
            scratch.write_text(content, encoding="utf-8")
        self.publish(self.path / name)

    def remove(self, name: str) -> None:
        if (self.path / name).exists():
            (self.path / name).unlink()
            if self._remote is not None:
                with suppress(OSError):
                    self._remote.remove(name)

    def publish(self, path: Path) -> None:
        """Send a file or folder to the URI. What fails is sent again with the next one."""
        if self._remote is None:
            return
        self._unsent |= dict.fromkeys(sorted(path.rglob("*")) if path.is_dir() else [path])
        self._send()

    def publish_missing(self, path: Path) -> None:
        """Send what other processes wrote under `path`, and may have failed to send."""
        if self._remote is None:
            return
        arrived: set[str] = set()
        with suppress(OSError):
            arrived = self._remote.names()
        for file in sorted(path.rglob("[!.]*")):
            # These few are rewritten, so the one that arrived may be stale.
            is_rewritten = file.name in (STATE, METRICS) or file.parent.name == CHECKPOINTS
            if file.is_file() and (
                is_rewritten or file.relative_to(self.path).as_posix() not in arrived
            ):
                self._unsent[file] = None
        self._send()

    def check_published(self) -> None:
        """Raise unless all that was published has arrived."""
        self._send()
        if self._unsent:
            raise TailDistError(
                f"{len(self._unsent)} files did not reach {self.location}. "
                f"The whole run is in {self.path}."
            )

    def _send(self) -> None:
        for file in list(self._unsent):
            assert self._remote is not None
            try:
                if file.is_file():
                    name = file.relative_to(self.path).as_posix()
                    self._remote.upload(public_content(file), name)
            except OSError:
                return
            del self._unsent[file]


def read_stored(file: Path) -> dict[str, Any] | None:
    if not file.exists():
        return None
    with reading(file, "part of a run"):
        content = json.loads(file.read_bytes())
        check_version(content, FORMAT, VERSION)
        return content


@contextmanager
def claimed(location: str) -> Iterator[RunFolder]:
    """The folder at a path or URI, for this process alone."""
    if not is_uri(location):
        with locked(Path(location)), naming_a_full_disk(f"to {location}"):
            yield RunFolder(location, Path(location))
        return
    # Object stores have no locks, so this one holds against the processes of this machine.
    name = f"tail-dist-{hashlib.sha256(location.rstrip('/').encode()).hexdigest()[:16]}"
    with (
        locked(Path(tempfile.gettempdir(), name), location),
        naming_a_full_disk(f"to {tempfile.gettempdir()}"),
    ):
        folder = RunFolder(location, Path(tempfile.mkdtemp(prefix=f"{name}-")))
        try:
            Remote(location).download(folder.path)
            yield folder
        finally:
            folder.check_published()
            shutil.rmtree(folder.path)


@contextmanager
def locked(path: Path, shown: str | None = None, wait_seconds: float = 0) -> Iterator[None]:
    """The system drops the lock when its holder dies, so none is ever stale."""
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path / LOCK, timeout=wait_seconds))
        except Timeout as error:
            raise InputError(
                f"The run folder {shown or path} is in use by another run. "
                "Wait for it to end, or choose another with out=FOLDER."
            ) from error
        except OSError as error:
            raise InputError(f"Cannot use {path} as a run folder: {error.strerror}.") from error
        yield
