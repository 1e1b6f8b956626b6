"""Keeping passwords and tokens out of what is saved and logged.

No list of names knows every secret. So names only keep the obvious ones off the local disk
(`redacted`), and what leaves the machine holds no argument of an environment at all (`withheld`).
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

HIDDEN = "<hidden>"
SECRET_NAME = r"(password|passwd|secret|token|sig|signature|credentials?|(api|access|secret)_?key)"
SECRET_IN_URI = re.compile(rf"://([^/@]*:[^@]*@|.*[?&]([\w-]*[_-])?{SECRET_NAME}=)", re.IGNORECASE)
VARIABLE = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)\}")
"""A reference to an environment variable. $${NAME} is none."""
ARGUMENT = re.compile(r"(source|target)\.args\.")
SECRET_IN_TEXT = re.compile(
    r"(?<=://)[^\s/]*(:\S*)?(?=@)"  # A URL's user and password,
    r"|(?<=[?&])[\w.-]+=[^\s&'\"]+"  # its query,
    r"|(?<=Bearer )[^\s'\"]+",  # and an HTTP header's token.
)
SHORTEST_SECRET = 3
SHORTEST_PART = 6
"""Of an argument, such as the token in a header. Shorter ones are everyday words."""


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value in nested settings, with its dotted key. A list's items share theirs."""
    found: list[tuple[str, Any]] = []
    with_leaves(value, lambda key, leaf: found.append((key, leaf)), key)
    return iter(found)


def with_leaves(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """Nested settings, with `change(dotted key, value)` in place of each plain value."""
    if type(value) is dict:
        prefix = key and f"{key}."
        return {name: with_leaves(part, change, f"{prefix}{name}") for name, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(with_leaves(item, change, key) for item in value)
    return change(key, value)


def redacted(settings: Mapping[str, Any]) -> Any:
    """With `HIDDEN` for text that is named like a secret or is a URI with one."""

    def change(key: str, value: Any) -> Any:
        if not isinstance(value, str) or VARIABLE.search(value):
            return value
        return HIDDEN if _is_named_secret(key) or SECRET_IN_URI.search(value) else value

    return with_leaves(dict(settings), change)


def withheld(settings: Mapping[str, Any], swept: Collection[str] = ()) -> Any:
    """With `HIDDEN` for each argument of an environment, but for variables and the `swept` keys."""
    shown = tuple(f"{key}." for key in swept)

    def change(key: str, value: Any) -> Any:
        if key.endswith(".python") and isinstance(value, str):
            # The digest of a function's arguments, from which a short one can be guessed.
            return re.sub(r"#[0-9a-f]{8}\b", HIDDEN, value)
        is_variable = isinstance(value, str) and VARIABLE.fullmatch(value)
        is_private = ARGUMENT.match(key) and not f"{key}.".startswith(shown)
        return HIDDEN if is_private and not is_variable else value

    return with_leaves(dict(settings), change)


def scrubbed(text: str, arguments: Iterable[Any] = ()) -> str:
    """An error's text without `arguments`, URLs' credentials or the environment's own secrets."""
    variables = [value for name, value in os.environ.items() if _is_named_secret(name)]
    secrets = set()
    for value in (*arguments, *variables):
        whole = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        secrets |= {whole, repr(whole)[1:-1], quote(whole, safe=""), quote_plus(whole)}
        secrets |= {part for part in re.split(r"[\s:@=&;,]+", whole) if len(part) >= SHORTEST_PART}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "\0")
    return SECRET_IN_TEXT.sub("\0", text).replace("\0", HIDDEN)


def _is_named_secret(key: str) -> bool:
    return bool(re.search(rf"(^|[_.-]){SECRET_NAME}$", key, re.IGNORECASE))
