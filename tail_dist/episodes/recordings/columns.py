"""Which of a table's columns hold what."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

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
SECONDS = {
    word: 1000.0**-power
    for power, spellings in enumerate(
        ("s sec secs seconds", "ms msec millis", "us μs usec micros", "ns nsec nanos")
    )
    for word in spellings.split()
}
"""In each unit that may end a time column's name."""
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
    usual = ((_timed if role == "time" else _named)(headers, each) for each in USUAL_NAMES[role])
    return next((found[0] for found in usual if found and found[0] not in taken), None)


def channel_parts(headers: Sequence[str], settings: ColumnSettings, role: str) -> list[Part]:
    if terms := settings.terms(role):
        return [(term, term_columns(headers, term, role)) for term in terms]
    for stem in USUAL_NAMES[role]:
        if found := _numbered(headers, stem) or _named(headers, stem):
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
        ending = re.compile(rf"(.*[\W_])?{re.escape(_even(joint))}")
        matches = [at for at in found if ending.fullmatch(_even(headers[at]))]
        # Of hip and left_hip, the joint hip is the shorter.
        matches.sort(key=lambda at: len(headers[at]))
        if not matches:
            raise InputError(
                f"{term.column!r} has no joint {joint!r}. {listing([headers[at] for at in found])}"
            )
        if matches[1:] and not headers[matches[0]].endswith(f".{joint}"):
            lead = _even(headers[matches[0]])[: -len(joint)]
            if not all(_even(headers[at]).startswith(lead) for at in matches):
                raise _twice(headers, matches)
        chosen.append(matches[0])
    return chosen


def _numbered(headers: Sequence[str], stem: str) -> list[int]:
    """The columns stem_0, stem_1… in numerical order. A name may follow a colon."""
    by_number: dict[int, int] = {}
    for at, header in enumerate(headers):
        *first, number = words(_bare(header)) or [""]
        if first == words(stem) and number.isdecimal():
            earlier = by_number.setdefault(int(number), at)
            if earlier != at:
                raise _twice(headers, [earlier, at])
    numbers = sorted(by_number)
    for expected, found in enumerate(numbers, 0 if 0 in by_number else 1):
        if found != expected:
            raise InputError(f"It has the column {stem}_{found}, but no {stem}_{expected}.")
    return [by_number[number] for number in numbers]


def _check_numbering(observations: list[str], actions: list[str]) -> None:
    """Counting from 1 is fine, but beside columns that count from 0 it means that one is lost."""
    firsts = [words(_bare(names[0])) for names in (observations, actions) if names]
    if {each[-1] for each in firsts} == {"0", "1"}:
        stem = next(each for each in firsts if each[-1] == "1")[0]
        raise InputError(f"It has the column {stem}_1, but no {stem}_0.")


def _required(headers: Sequence[str], name: str, role: str) -> list[int]:
    """The column of that name, or the columns that it matches, or those of the group it names."""
    if name not in headers and "*" in name:
        found = _matching(headers, name)
    else:
        found = _named(headers, name) or _matching(headers, f"{name}.*")
    if not found:
        raise MissingColumns(
            f"It has no column {name!r}, which `columns.{role}` names. {listing(headers)}"
        )
    return found


def _named(headers: Sequence[str], name: str) -> list[int]:
    """The column of this name, or else the one that differs only in case, spaces or marks."""
    found = [at for at, header in enumerate(headers) if header == name]
    if not found and words(name):
        found = [at for at, header in enumerate(headers) if words(header) == words(name)]
    if found[1:]:
        raise _twice(headers, found)
    return found


def _timed(headers: Sequence[str], name: str) -> list[int]:
    """The columns of this name, with or without a unit of time after it."""
    return [
        at
        for at, found in enumerate(map(words, headers))
        if words(name) == (found[:-1] if unit_of(headers[at]) else found)
    ]


def unit_of(header: str) -> float | None:
    """In seconds, the unit that ends a time column's name."""
    return SECONDS.get("".join(words(header)[-1:]))


def _matching(headers: Sequence[str], pattern: str) -> list[int]:
    """In the file's order. But columns that differ only in their numbers count up: q2, q10."""
    expression = re.compile(".*".join(map(re.escape, _path(pattern).split("*"))))
    found = [at for at, header in enumerate(headers) if expression.fullmatch(_path(header))]
    families: dict[str, list[int]] = defaultdict(list)
    spellings: dict[str, int] = {}
    for at in found:
        families[re.sub(r"\d+", "0", _even(_bare(headers[at])))].append(at)
        if (earlier := spellings.setdefault(headers[at], at)) != at:
            raise _twice(headers, [earlier, at])
    counted: dict[int, int] = {}
    for family in families.values():
        in_order = sorted(family, key=lambda at: natural_order(_even(_bare(headers[at]))))
        counted |= dict(zip(family, in_order, strict=True))
    return [counted[at] for at in found]


def natural_order(text: str) -> list[str | int]:
    """A sort key by which q10 comes after q9."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", text))]


def _bare(header: str) -> str:
    """Without a name after a colon, or a unit in brackets."""
    return re.sub(r":.*|[(\[]\s*[^\d\s].*", "", header, flags=re.DOTALL)


def words(header: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", header.casefold())


def _even(header: str) -> str:
    return re.sub(r"[\s_]+", "_", header.casefold())


def _path(header: str) -> str:
    """/imu/gyro and imu.gyro are one name."""
    return _even(header).replace("/", ".").removeprefix(".")


def _twice(headers: Sequence[str], found: list[int]) -> InputError:
    first, second = (f"{headers[at]!r} (column {at + 1})" for at in found[:2])
    return InputError(f"It has both {first} and {second}. Remove or rename one.")


def listing(headers: Sequence[str], kind: str = "columns") -> str:
    shown = ", ".join(repr(header[:60]) for header in headers[:20])
    return f"Its {kind} are {shown}{', …' * (len(headers) > 20)}."
