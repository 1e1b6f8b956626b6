"""References to environment variables, as ${NAME}, in an environment's `args`."""

import os
import re
from typing import Any

from tail_dist.errors import InputError
from tail_dist.store.redaction import VARIABLE, leaves, with_leaves


def resolved(args: dict[str, Any]) -> dict[str, Any]:
    """With each variable's text in its place, and ${NAME} for $${NAME}."""

    def change(key: str, value: Any) -> Any:
        def look_up(match: re.Match[str]) -> str:
            if match[1] is None:
                return "${"
            if match[1] not in os.environ:
                raise InputError(f"args.{key} needs the environment variable {match[1]}. Set it.")
            return os.environ[match[1]]

        is_text = type(value) is str
        return re.sub(VARIABLE.pattern + r"|\$\$\{", look_up, value) if is_text else value

    return with_leaves(args, change)


def variables_in(settings: Any) -> dict[str, str]:
    """The variables that nested settings refer to, as far as they are set."""
    texts = [value for _, value in leaves(settings) if isinstance(value, str)]
    names = [name for text in texts for name in VARIABLE.findall(text)]
    return {name: os.environ[name] for name in names if name in os.environ}


def refuse_variables_outside_args(settings: dict[str, Any]) -> None:
    for key, value in leaves(settings):
        if isinstance(value, str) and ".args." not in key and (found := VARIABLE.search(value)):
            raise InputError(
                f"{key}: {found[0]} is filled in only under an environment's args. "
                f"Let the shell do it, in an override such as {key}=${found[1]}."
            )
