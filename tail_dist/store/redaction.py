"""Keeping passwords and tokens out of what is saved and logged."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "<hidden>"
SECRET_NAME = r"(password|passwd|secret|token|sig|signature|credentials?|(api|access|secret)_?key)"
SECRET_IN_URI = re.compile(rf"://([^/@]*:[^@]*@|.*[?&]([\w-]*[_-])?{SECRET_NAME}=)", re.IGNORECASE)


def redacted(value: Any, name: str = "") -> Any:
    """Nested settings, with `HIDDEN` for text that is named like a secret or is a URI with one."""
    if isinstance(value, Mapping):
        return {key: redacted(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item, name) for item in value]
    is_secret = isinstance(value, str) and (
        re.search(rf"(^|[_.-]){SECRET_NAME}$", name, re.IGNORECASE) or SECRET_IN_URI.search(value)
    )
    return HIDDEN if is_secret else value
