"""Which of a table's columns hold what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tail_dist.episodes.recordings.headers import (
    bare,
    by_name,
    even,
    listing,
    matching,
    numbered,
    timed,
    twice,
    words,
)
from tail_dist.episodes.recordings.terms import Term
from tail_dist.errors import InputError

VERSION_COLUMN = "tail_dist_version"
USUAL_NAMES = {
    "observations": ("obs", "observation", "observations", "observation.state", "state"),
    "actions": ("action", "actions", "act"),
    "episode": ("episode", "episode_index", "episode_id"),
    "step": ("step", "frame_index", "timestep", "time_step"),
    "time": ("sim_time", "time", "timestamp", "time_stamp", "t", "stamp", "times", "timestamps"),
    "reward": ("reward", "rewards", "next.reward"),
    "terminated": ("terminated", "terminations", "terminals", "done", "dones", "next.done"),
    "truncated": ("truncated", "truncations", "timeouts"),
    "version": (VERSION_COLUMN,),
}
"""In order of preference."""
ROLES = tuple(USUAL_NAMES)[2:]
"""What a column can be, other than a channel."""
INSPECT = "`tail-dist inspect` lists what a recording holds, and drafts its `columns`."

Channels = str | Term | tuple[str | Term, ...]


@dataclass(frozen=True)
class ColumnSettings:
    """A recording's columns, arrays or topics' fields, where they lack the usual names."""

    observations: Channels = ()
    """In the channels' order. A `*` stands for any text."""
    actions: Channels = ()
    episode: str | None = "episode"
    """None says that the table has no such column, since it is one run."""
    step: str | None = "step"
    reward: str | None = "reward"
    terminated: str | None = "terminated"
    truncated: str | None = "truncated"
    time: str | None = "time"
    rate: float | None = None
    """The policy's steps a second, where the actions are logged more often."""
    seconds: tuple[float, float] | None = None
    """The part of the log in which the policy ran, counted from the log's first action."""

    def __post_init__(self) -> None:
        if self.rate is not None and self.rate <= 0:
            raise InputError("The rate must be above 0.")
        if any(term.column is None or term.previous for term in self.terms("actions")):
            raise InputError("An action's term needs a column, and cannot be `previous`.")
        if (terms := self.terms("observations")) and not any(term.column for term in terms):
            raise InputError("At least one of the observations' terms needs a column.")

    def terms(self, role: str) -> list[Term]:
        given = getattr(self, role) or ()
        entries = [given] if isinstance(given, str | Term) else given
        return [Term(each) if isinstance(each, str) else each for each in entries]


Part = tuple[Term, list[int]]
"""A term, and its columns' positions."""


@dataclass(frozen=True)
class Selection:
    """Positions among a table's headers."""

    headers: Sequence[str]
    observations: list[int]
    actions: list[int]
    others: dict[str, int]
    """By role, where present."""
    names: list[str] | None = None
    """What the user calls each observation column."""
    settings: ColumnSettings = field(default_factory=ColumnSettings)
    parts: dict[str, list[Part]] = field(default_factory=dict)
    """Of the observations and of the actions."""

    @property
    def positions(self) -> list[int]:
        return sorted({*self.observations, *self.actions, *self.others.values()})

    @property
    def current(self) -> list[int]:
        """The observations' columns that an episode's last row needs."""
        if "observations" not in self.parts:
            return self.observations
        parts = self.parts["observations"]
        return [at for term, found in parts if not term.previous for at in found]

    def of(self, *roles: str) -> list[int]:
        return [self.others[role] for role in roles if role in self.others]

    def with_role(self, role: str, header: str) -> "Selection":
        """With one more column, at the end."""
        others = self.others | {role: len(self.headers)}
        return replace(self, headers=[*self.headers, header], others=others)

    def without(self, *roles: str) -> "Selection":
        return replace(self, others={r: at for r, at in self.others.items() if r not in roles})


class MissingColumns(InputError):
    """These headers lack the observations or the actions. They may not be the header row."""


def select_columns(
    headers: Sequence[str], settings: ColumnSettings, needs_observations: bool = True
) -> Selection:
    headers = [header.strip() for header in headers]
    parts = {"actions": channel_parts(headers, settings, "actions")}
    if needs_observations:
        parts["observations"] = channel_parts(headers, settings, "observations")
    selection = with_parts(headers, settings, parts)
    taken = {*selection.observations, *selection.actions}
    return replace(selection, others=find_roles(headers, settings, taken))


def with_parts(
    headers: Sequence[str], settings: ColumnSettings, parts: dict[str, list[Part]]
) -> Selection:
    observations, actions = (
        [at for _, found in parts.get(role, []) for at in found]
        for role in ("observations", "actions")
    )
    names = [headers[at] for at in observations]
    if not settings.observations:
        _check_numbering(names, [headers[at] for at in actions if not settings.actions])
        names = [name.partition(":")[2].strip() for name in names]
    named = names if names and all(names) else None
    return Selection(headers, observations, actions, {}, named, settings, parts)


def find_roles(headers: Sequence[str], settings: ColumnSettings, taken: set[int]) -> dict[str, int]:
    found = {role: find_role(headers, role, getattr(settings, role, role), taken) for role in ROLES}
    return {role: at for role, at in found.items() if at is not None}


def find_role(headers: Sequence[str], role: str, name: str | None, taken: set[int]) -> int | None:
    """A column that is taken for a channel is one, whatever it is called."""
    if name != role:
        return None if name is None else _required(headers, name, role)[0]
    usual = ((timed if role == "time" else by_name)(headers, each) for each in USUAL_NAMES[role])
    return next((found[0] for found in usual if found and found[0] not in taken), None)


def channel_parts(headers: Sequence[str], settings: ColumnSettings, role: str) -> list[Part]:
    if terms := settings.terms(role):
        return [(term, term_columns(headers, term, role)) for term in terms]
    for stem in USUAL_NAMES[role]:
        if found := numbered(headers, stem) or by_name(headers, stem):
            return [(Term(stem), found)]
    stem = USUAL_NAMES[role][0]
    raise MissingColumns(
        f"It has no columns {stem}_0, {stem}_1… Rename them, or list the {role}' columns under "
        f"`columns.{role}` in the config. {listing(headers)} {INSPECT}"
    )


def term_columns(headers: Sequence[str], term: Term, role: str) -> list[int]:
    if term.column is None:
        return []
    found = _required(headers, term.column, role)
    if not term.joints:
        return found
    chosen = []
    for joint in term.joints:
        ending = re.compile(rf"(.*[\W_])?{re.escape(even(joint))}")
        matches = [at for at in found if ending.fullmatch(even(headers[at]))]
        # Of hip and left_hip, the joint hip is the shorter.
        matches.sort(key=lambda at: len(headers[at]))
        if not matches:
            raise InputError(
                f"{term.column!r} has no joint {joint!r}. {listing([headers[at] for at in found])}"
            )
        if matches[1:] and not headers[matches[0]].endswith(f".{joint}"):
            lead = even(headers[matches[0]])[: -len(joint)]
            if not all(even(headers[at]).startswith(lead) for at in matches):
                raise twice(headers, matches)
        chosen.append(matches[0])
    return chosen


def _check_numbering(observations: list[str], actions: list[str]) -> None:
    """Counting from 1 is fine, but beside columns that count from 0 it means that one is lost."""
    firsts = [words(bare(names[0])) for names in (observations, actions) if names]
    if {each[-1] for each in firsts} == {"0", "1"}:
        stem = next(each for each in firsts if each[-1] == "1")[0]
        raise InputError(f"It has the column {stem}_1, but no {stem}_0.")


def _required(headers: Sequence[str], name: str, role: str) -> list[int]:
    """The column of that name, or the columns that it matches, or those of the group it names."""
    if name not in headers and "*" in name:
        found = matching(headers, name)
    else:
        found = by_name(headers, name) or matching(headers, f"{name}.*")
    if not found:
        raise MissingColumns(
            f"It has no column {name!r}, which `columns.{role}` names. {listing(headers)}"
        )
    return found
