"""A run's life: whether a folder may be used, and how the run in it ended."""

import json
import time
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from enum import StrEnum
from typing import Any

from tail_dist.episodes.stored import to_json
from tail_dist.errors import InputError
from tail_dist.methods.settings import MethodSettings
from tail_dist.stopping import is_signalled
from tail_dist.store.folder import (
    CONFIG,
    CONTENTS,
    EPISODES,
    METRICS,
    RESULT,
    STATE,
    RunFolder,
)
from tail_dist.store.locations import JOB_FOLDER
from tail_dist.store.redaction import redacted, scrubbed, withheld
from tail_dist.store.version import VERSION, commit

FREE_TO_CHANGE = (
    "out",
    "resume",
    "check_policy",
    "workers",
    "source_workers",
    "approve",
    "cluster",
    "cache",
    "tracking",
    "progress",
)
"""Top-level keys that do not bear on the result."""
CAPS = ("target_steps", "max_falls")
"""A run may go on under other values of these."""
ADVICE = "Choose another with out=FOLDER"


class Status(StrEnum):
    """MLflow's names. FINISHED says that there is a verdict, whichever it is."""

    RUNNING = "RUNNING"
    FINISHED = "FINISHED"
    FAILED = "FAILED"
    KILLED = "KILLED"


def flattened(data: Any, prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys, as overrides spell them."""
    if isinstance(data, list) and data and all(isinstance(item, Mapping) for item in data):
        data = dict(enumerate(data))
    if not isinstance(data, Mapping):
        return {prefix.removesuffix("."): data}
    return {
        key: value
        for name, part in data.items()
        for key, value in flattened(part, f"{prefix}{name}.").items()
    }


def parameters_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """As they read back from JSON, and the same in whichever folder Ray unpacks a job."""
    kept = redacted({key: config[key] for key in config if key not in FREE_TO_CHANGE})
    return {
        key: JOB_FOLDER.sub(".", value) if isinstance(value, str) else value
        for key, value in flattened(json.loads(to_json(kept))).items()
    }


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The keys that differ. A value that was withheld from remote storage cannot."""
    hidden = withheld(now)
    return [
        key for key in {**before, **now} if before.get(key) not in (now.get(key), hidden.get(key))
    ]


def check_free(folder: RunFolder, kind: str) -> None:
    """Refuse a folder whose files are the user's own, or those of another kind of job."""
    if state := folder.read(STATE):
        if state["kind"] != kind:
            raise InputError(f"{folder.location} holds a {state['kind']}. {ADVICE}.")
    elif taken := [name for name in CONTENTS if (folder.path / name).exists()]:
        raise InputError(
            f"{folder.location} is not a run folder, and a {kind} would overwrite its {taken[0]}. "
            f"{ADVICE}."
        )


def check_usable(folder: RunFolder, parameters: Mapping[str, Any], resume: bool) -> None:
    """Refuse to overwrite a result, or to mix one target's episodes with another's."""
    check_free(folder, "run")
    if (state := folder.read(STATE)) is None:
        return
    is_finished = (folder.path / RESULT).exists()
    if not is_finished and not any(folder.path.glob(f"{EPISODES}/*.json")):
        return
    # A run that is older than a setting ran as its default does.
    defaults = parameters_of(asdict(MethodSettings()))
    changed = differences(defaults | state["parameters"], parameters)
    if other_target := [key for key in changed if key.partition(".")[0] == "target"]:
        raise InputError(
            f"The run folder {folder.location} holds a run on another target "
            f"(it differs in {', '.join(other_target)}). {ADVICE}."
        )
    if is_finished and (others := [key for key in changed if key not in CAPS]):
        raise InputError(
            f"The run folder {folder.location} already holds a finished run, with another "
            f"{', '.join(others)}. {ADVICE}."
        )
    if not resume and (is_finished or changed or "target.python" in parameters):
        held = "a run whose target was a Python object, and so cannot be compared with this one"
        if is_finished or changed:
            held = "a finished run" if is_finished else f"a run with another {', '.join(changed)}"
        raise InputError(
            f"The run folder {folder.location} already holds {held}. {ADVICE}, "
            "or pass resume=true to build on its episodes if the target is as it was."
        )


@contextmanager
def result_kept(folder: RunFolder) -> Iterator[None]:
    """A finished run whose resuming is refused stays finished, under its own settings."""
    files = [folder.path / name for name in (STATE, CONFIG)]
    texts = {file.name: file.read_text(encoding="utf-8") for file in files if file.exists()}
    try:
        yield
    except InputError:
        if (folder.path / RESULT).exists():
            for name, text in texts.items():
                folder.write(name, text)
        raise


@contextmanager
def running(
    folder: RunFolder,
    kind: str,
    experiment: str,
    parameters: Mapping[str, Any],
    secrets: Collection[Any],
) -> Iterator[None]:
    """Keep `run.json` true to what happens in the block. A resumed run keeps its id."""
    earlier = folder.read(STATE) or {"id": uuid.uuid4().hex, "started": time.time()}
    state = {
        "kind": kind,
        "id": earlier["id"],
        "location": folder.location,
        "experiment": experiment,
        "started": earlier["started"],
        "parameters": parameters,
        "code": {"version": VERSION, "commit": commit()},
    }
    folder.write(STATE, state | {"status": Status.RUNNING})
    try:
        try:
            yield
        finally:
            folder.publish(folder.path / METRICS)
    except BaseException as error:
        status = (
            Status.KILLED if is_signalled() or not isinstance(error, Exception) else Status.FAILED
        )
        ending = {"status": status, "ended": time.time(), "error": scrubbed(str(error), secrets)}
        # The first error may be a full disk, and is the one to tell.
        with suppress(OSError):
            folder.write(STATE, state | ending)
        raise
    folder.write(STATE, state | {"status": Status.FINISHED, "ended": time.time()})
