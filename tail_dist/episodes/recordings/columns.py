"""Which of a table's columns hold what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tail_dist.errors import InputError

VERSION_COLUMN = "tail_dist_version"
USUAL_NAMES = {
    "observations": ("obs", "observation", "observations", "observation.state", "state"),
    "actions": ("action", "actions", "act"),
    "episode": ("episode", "episode_index", "episode_id"),
    "step": ("step", "frame_index", "timestep", "time_step"),
    "reward": ("reward", "rewards", "next.reward"),
    "terminated": ("terminated", "terminations", "terminals", "done", "dones", "next.done"),
    "truncated": ("truncated", "truncations", "timeouts"),
    "version": (VERSION_COLUMN,),
}
"""In order of preference."""


@dataclass(frozen=True)
class ColumnSettings:
    """The columns of a table, or the arrays of an npz, where they lack the usual names."""

    observations: str | tuple[str, ...] = ()
    """In the channels' order. A `*` stands for any text, and its matches sort as q2, q10."""
    actions: str | tuple[str, ...] = ()
    episode: str | None = "episode"
    """None says that the table has no such column, since it is one run."""
    step: str | None = "step"
    reward: str | None = "reward"
    terminated: str | None = "terminated"
    truncated: str | None = "truncated"


@dataclass(frozen=True)
class Selection:
    """Positions among a table's headers."""

    headers: Sequence[str]
    observations: list[int]
    actions: list[int]
    others: dict[str, int]
    """By role: episode, step, reward, terminated, truncated and version, where present."""
    names: list[str] | None
    """What the user calls each observation column."""
    is_one_run: bool

    @property
    def positions(self) -> list[int]:
        return sorted({*self.observations, *self.actions, *self.others.values()})

    def of(self, *roles: str) -> list[int]:
        return [self.others[role] for role in roles if role in self.others]


class MissingColumns(InputError):
    """These headers lack the observations or the actions. They may not be the header row."""


def select_columns(
    headers: Sequence[str], settings: ColumnSettings, needs_observations: bool = True
) -> Selection:
    headers = [header.strip() for header in headers]
    actions = _channel_columns(headers, settings.actions, "actions")
    observations, names = [], None
    if needs_observations:
        observations = _channel_columns(headers, settings.observations, "observations")
        names = [headers[at] for at in observations]
        if not settings.observations:
            _check_numbering(names, [headers[at] for at in actions if not settings.actions])
            names = [name.partition(":")[2].strip() for name in names]

    others = {}
    for role in ("episode", "step", "reward", "terminated", "truncated", "version"):
        name = getattr(settings, role, role)
        if name == role:
            # A column that the user named as a channel is one, whatever it is called.
            usual = (_named(headers, usual) for usual in USUAL_NAMES[role])
            found = next((at for at in usual if at and at[0] not in observations + actions), [])
        else:
            found = [] if name is None else _required(headers, name, role)
        if found:
            others[role] = found[0]
    names = names if names and all(names) else None
    return Selection(headers, observations, actions, others, names, settings.episode is None)


def _channel_columns(headers: list[str], wanted: str | Sequence[str], role: str) -> list[int]:
    if wanted:
        names = [wanted] if isinstance(wanted, str) else wanted
        return [at for name in names for at in _required(headers, name, role)]
    for stem in USUAL_NAMES[role]:
        if found := _numbered(headers, stem) or _named(headers, stem):
            return found
    stem = USUAL_NAMES[role][0]
    raise MissingColumns(
        f"It has no columns {stem}_0, {stem}_1… Rename them, or list the {role}' columns under "
        f"`columns.{role}` in the config. {_listing(headers)}"
    )


def _numbered(headers: list[str], stem: str) -> list[int]:
    """The columns stem_0, stem_1… in numerical order. A name may follow a colon."""
    by_number: dict[int, int] = {}
    for at, header in enumerate(headers):
        *words, number = _words(_bare(header)) or [""]
        if words == _words(stem) and number.isdecimal():
            first = by_number.setdefault(int(number), at)
            if first != at:
                raise _twice(headers, [first, at])
    numbers = sorted(by_number)
    for expected, found in enumerate(numbers, 0 if 0 in by_number else 1):
        if found != expected:
            raise InputError(f"It has the column {stem}_{found}, but no {stem}_{expected}.")
    return [by_number[number] for number in numbers]


def _check_numbering(observations: list[str], actions: list[str]) -> None:
    """Counting from 1 is fine, but beside columns that count from 0 it means that one is lost."""
    firsts = [_words(_bare(names[0])) for names in (observations, actions) if names]
    if {words[-1] for words in firsts} == {"0", "1"}:
        stem = next(words for words in firsts if words[-1] == "1")[0]
        raise InputError(f"It has the column {stem}_1, but no {stem}_0.")


def _required(headers: list[str], name: str, role: str) -> list[int]:
    found = (
        _named(headers, name) if name in headers or "*" not in name else _matching(headers, name)
    )
    if not found:
        raise MissingColumns(
            f"It has no column {name!r}, which `columns.{role}` names. {_listing(headers)}"
        )
    return found


def _named(headers: list[str], name: str) -> list[int]:
    """The column of this name, or else the one that differs only in case, spaces or marks."""
    found = [at for at, header in enumerate(headers) if header == name]
    if not found and _words(name):
        found = [at for at, header in enumerate(headers) if _words(header) == _words(name)]
    if found[1:]:
        raise _twice(headers, found)
    return found


def _matching(headers: list[str], pattern: str) -> list[int]:
    expression = re.compile(".*".join(map(re.escape, _even(pattern).split("*"))))
    found = [at for at, header in enumerate(headers) if expression.fullmatch(_even(header))]
    for at in found:
        _named(headers, headers[at])  # Refuses a column that is there twice.
    return sorted(found, key=lambda at: natural_order(_even(headers[at])))


def natural_order(text: str) -> list[str | int]:
    """A sort key by which q10 comes after q9."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", text))]


def _bare(header: str) -> str:
    """Without a name after a colon, or a unit in brackets."""
    return re.sub(r":.*|[(\[]\s*[^\d\s].*", "", header, flags=re.DOTALL)


def _words(header: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", header.casefold())


def _even(header: str) -> str:
    return re.sub(r"[\s_]+", "_", header.casefold())


def _twice(headers: list[str], found: list[int]) -> InputError:
    first, second = (f"{headers[at]!r} (column {at + 1})" for at in found[:2])
    return InputError(f"It has both {first} and {second}. Remove or rename one.")


def _listing(headers: list[str]) -> str:
    shown = ", ".join(repr(header[:40]) for header in headers[:20])
    return f"Its columns are {shown}{', …' * (len(headers) > 20)}."
