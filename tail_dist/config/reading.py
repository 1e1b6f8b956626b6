"""From a file and its overrides to a checked config."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tail_dist.config.inputs import EnvironmentConfig, PolicyConfig
from tail_dist.config.schema import Config
from tail_dist.config.shorthand import (
    CODE_KEYS,
    absolute,
    environment_entry,
    policy_entry,
    spelled_out,
)
from tail_dist.config.variables import refuse_variables_outside_args
from tail_dist.errors import InputError
from tail_dist.validation import validated
from tail_dist.yaml_text import parse_yaml, read_yaml


def read_config(path: str | Path, overrides: Sequence[str] = ()) -> Config:
    """Paths in the file start from its folder, and paths in overrides from the working folder."""
    return make_config(overridden(read_data(path), parse_overrides(overrides), Path.cwd()))


def make_config(data: Mapping[str, Any]) -> Config:
    data = spelled_out(data, Path.cwd())
    refuse_variables_outside_args(data)
    return validated(Config, data)


def environment(text: str) -> EnvironmentConfig:
    """A Gymnasium id, module:factory, file.py:factory, or the path of a recording."""
    return validated(EnvironmentConfig, environment_entry(text, Path.cwd()))


def policy(text: str, normalize: Path | None = None) -> PolicyConfig:
    """A path, module:attribute, file.py:attribute, or a config's entry in {braces}."""
    given = parse_yaml(text, f"The policy {text!r}") if text.startswith("{") else text
    entry = policy_entry(given, Path.cwd())
    return validated(PolicyConfig, entry | ({"normalize": normalize} if normalize else {}))


def read_data(path: str | Path) -> dict[str, Any]:
    file = Path(absolute(path, Path.cwd()))
    return spelled_out(read_yaml(file), file.parent)


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    values = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not all(key.strip().split(".")):
            raise InputError(f"An override has the form key=value, unlike {override!r}.")
        # In "target=run #2.csv", YAML would drop the end as a comment.
        is_name = "#" in text and text.strip()[0] not in "[{'\""
        values[key.strip()] = (
            text.strip() if is_name else parse_yaml(text, f"The override {override!r}")
        )
    return values


def overridden(data: Mapping[str, Any], values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """`data` with each dotted key set. The values' relative paths start from `folder`."""
    for key, value in values.items():
        data = spelled_out(with_value(data, key.split("."), value, key), folder)
    return dict(data)


def with_value(group: Any, names: Sequence[str], value: Any, key: str) -> Any:
    """A copy of `group` with `value` at the path `names`."""
    if not names:
        return value
    name, *rest = names
    group = {} if group is None else copy.copy(group)
    if isinstance(group, dict):
        if name in CODE_KEYS:
            group.pop("import_from", None)  # That was the folder of the code that is replaced.
        group[name] = with_value(group.get(name), rest, value, key)
    elif not isinstance(group, list):
        raise InputError(f"Cannot set {key}: {group!r} has no part named {name!r}.")
    elif name.isdecimal() and int(name) < len(group):
        group[int(name)] = with_value(group[int(name)], rest, value, key)
    elif not name.isdecimal() and len(group) == 1:
        group[0] = with_value(group[0], names, value, key)
    else:
        raise InputError(
            f"Cannot set {key}: {name!r} is no position in a list of {len(group)}, counted from 0."
        )
    return group
