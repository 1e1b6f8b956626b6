"""A run folder's files as they leave the machine, for MLflow or for remote storage."""

import json
from pathlib import Path
from typing import Any

from tail_dist.episodes.stored import to_json
from tail_dist.store.redaction import ARGUMENT, leaves, scrubbed, withheld
from tail_dist.yaml_text import read_yaml, to_yaml

STATE = "run.json"
CONFIG = "config.yaml"
TRIAL = "trial.json"
PRIVATE = (CONFIG, STATE)
"""The files that hold environments' arguments. Only their owner may read them."""


def public_content(file: Path) -> bytes:
    if file.name == CONFIG:
        return to_yaml(withheld(read_yaml(file), _swept(file.parent))).encode()
    if file.name == STATE:
        return (to_json(public_state(file.parent), indent=2) + "\n").encode()
    return file.read_bytes()


def public_state(folder: Path) -> dict[str, Any]:
    state = json.loads((folder / STATE).read_bytes())
    if "error" in state:
        arguments = [value for key, value in leaves(state["parameters"]) if ARGUMENT.match(key)]
        state["error"] = scrubbed(state["error"], arguments)
    return state | {"parameters": withheld(state["parameters"], _swept(folder))}


def _swept(folder: Path) -> list[str]:
    file = folder / TRIAL
    return list(json.loads(file.read_bytes())["values"]) if file.exists() else []
