"""What streams hold, going by the names that robots give their columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tail_dist.episodes.recordings.columns import ColumnSettings, find_roles
from tail_dist.episodes.recordings.headers import words
from tail_dist.episodes.recordings.messages import STAMP
from tail_dist.episodes.recordings.table import Stream
from tail_dist.episodes.recordings.terms import Term

SENT = r"actions?|act|cmd|lowcmd|commands?|control|ctrl|targets?|desired|des|goal"
KINDS = {
    "other": r"covariance|torques?|tau|efforts?|temperature|kp|kd|mode|next|acceleration",
    "command": r"cmd vel|vel cmd|velocity commands?|twist cmd",
    "observation": r"obs|observations?",
    "gyro": r"gyro|gyroscope|angular velocity|ang vel|angvel|omega",
    "gravity": r"gravity",
    "orientation": r"orientation|quat|quaternion",
    "linvel": r"linvel|lin vel|linear velocity",
    "dq": r"velocity|velocities|vel|dq|qd|qvel",
    "q": r"positions?|pos|q|qpos|angles?",
}
"""The words of each kind of column. The first kind that fits is taken."""
USUAL_ORDER = ("linvel", "gyro", "gravity", "orientation", "command", "q", "dq")
"""That of legged_gym and Isaac Lab."""
ANY_WORD = "|".join([*KINDS.values(), SENT]).replace(" ", "[ _]")


@dataclass(frozen=True, eq=False)
class Group:
    """Columns that belong together."""

    stream: Stream
    pattern: str
    """What names them all, within their stream."""
    members: list[str]
    width: int

    def column(self, is_alone: bool) -> str:
        is_bare = is_alone or not self.stream.name
        return self.pattern if is_bare else f"{self.stream.name}.{self.pattern}"

    @property
    def parts(self) -> list[str]:
        """What tells its columns apart: joints, or x, y and z."""
        return [
            member.removeprefix(self.pattern.rstrip("*")).lstrip(".") for member in self.members
        ]

    def kind(self, is_alone: bool) -> str | None:
        own, full = (" ".join(words(each)) for each in (self.pattern, self.column(is_alone)))
        found = (kind for text in (own, full) for kind in KINDS if _has(KINDS[kind], text))
        kind = "command" if _has(KINDS["command"], full) else next(found, None)
        if is_alone and re.match(r"(obs|observations?)[/.]", self.pattern):
            return "observation"
        if kind in ("other", "command"):
            return kind
        if _has("last|prev|previous", own):
            return "last_action"
        return "action" if _has(SENT, full) else kind


def groups(stream: Stream) -> list[Group]:
    """Its columns of numbers, but for times, labels, rewards and flags."""
    roles = find_roles(stream.headers, ColumnSettings(), set()).values()
    found: dict[str, list[int]] = {}
    for at, header in enumerate(stream.headers):
        if stream.widths[at] and at not in roles and header.strip() not in (STAMP, ""):
            found.setdefault(_pattern(header) if stream.widths[at] == 1 else header, []).append(at)
    return [
        Group(
            stream,
            pattern if members[1:] else stream.headers[members[0]],
            [stream.headers[at] for at in members],
            sum(stream.widths[at] for at in members),
        )
        for pattern, members in found.items()
    ]


def guess_columns(streams: Sequence[Stream]) -> ColumnSettings:
    """A first draft. Nothing in a log tells the order and the scales that a policy expects."""
    is_alone, by_kind = len(streams) == 1, _by_kind(streams)
    sent = by_kind.get("action", [])[:1]
    sent_joints = _joints(sent[0]) if sent else None
    actions = tuple(Term(each.column(is_alone), joints=sent_joints) for each in sent)
    if "observation" in by_kind:
        return ColumnSettings(
            tuple(Term(each.column(is_alone)) for each in by_kind["observation"]), actions
        )
    terms = []
    for kind in (*USUAL_ORDER, "last_action"):
        for group in by_kind.get(kind, []):
            column, joints = group.column(is_alone), _joints(group) if kind in ("q", "dq") else None
            name = kind if len(by_kind[kind]) == 1 else None
            if joints and sent_joints and set(sent_joints) <= set(joints):
                joints = sent_joints
            if kind != "orientation":
                terms.append(Term(column, name, joints))
            elif group.width == 4 and "gravity" not in by_kind:
                terms.append(Term(column, name and "gravity", gravity=_quaternion_order(group)))
    return ColumnSettings(tuple(terms), actions)


def located(loop: ColumnSettings, streams: Sequence[Stream]) -> tuple[ColumnSettings, list[str]]:
    """A deploy loop's terms, each with the column of its kind, and notes on what was not found."""
    is_alone, by_kind, notes = len(streams) == 1, _by_kind(streams), []
    quaternions = [each for each in by_kind.get("orientation", []) if each.width == 4]

    def locate(term: Term) -> list[Term]:
        found = by_kind.get(term.column, []) if term.column else []
        if term.column == "gravity" and not found and quaternions:
            found, term = quaternions, replace(term, gravity=_quaternion_order(quaternions[0]))
        if not found:
            if term.column and term.name and not term.previous:
                notes.append(f"No column looks like {term.name}. Name one, or give a constant.")
            return [term]
        columns = [each.column(is_alone) for each in found]
        if term.column == "command" and [each.width for each in found] == [3, 3]:
            # A Twist: forward and sideways, and then the turn about z.
            scales = term.scale if isinstance(term.scale, tuple) else (term.scale,) * 3
            return [
                replace(term, column=columns[0], items=(0, 1), scale=scales[:2]),
                Term(f"{columns[1]}.z", "command.turn", scale=scales[2]),
            ]
        if term.column == "action" and _has("actions?|act", " ".join(words(columns[0]))):
            if not term.previous:
                notes.append(f"Took {columns[0]} for the policy's outputs, and not for angles.")
            scale = np.divide(term.scale, loop.terms("actions")[0].scale)
            term = replace(term, offset=0.0, scale=scale.max() if not np.ptp(scale) else (*scale,))
        if term.joints and not set(term.joints) <= set(logged := _joints(found[0]) or ()):
            if not term.previous:
                notes.append(f"{columns[0]} does not name the robot's joints. Check their order.")
            term = replace(term, joints=logged or None)
        return [replace(term, column=columns[0])]

    seen, sent = (
        tuple(each for term in loop.terms(role) for each in locate(term))
        for role in ("observations", "actions")
    )
    return ColumnSettings(seen, sent if "action" in by_kind else ()), notes


def arm_columns(streams: Sequence[Stream]) -> ColumnSettings | None:
    """For two streams, where there is little to guess: commanded and measured joint positions."""
    if len(streams) != 2:
        return None
    guess = guess_columns(streams)
    terms = guess.terms("observations")
    if not guess.actions or [term.name for term in terms] not in (["q"], ["q", "dq"]):
        return None
    return guess


def _by_kind(streams: Sequence[Stream]) -> dict[str | None, list[Group]]:
    by_kind: dict[str | None, list[Group]] = {}
    for group in (group for stream in streams for group in groups(stream)):
        by_kind.setdefault(group.kind(len(streams) == 1), []).append(group)
    # A command may hold speeds and gains beside its positions.
    by_kind.get("action", []).sort(
        key=lambda each: _has(KINDS["dq"], " ".join(words(each.pattern)))
    )
    return by_kind


def _quaternion_order(group: Group) -> Literal["xyzw", "wxyz"]:
    """ROS's own messages name the parts. Unitree's and MuJoCo's lists begin with w."""
    return "xyzw" if group.members[-1].lower().endswith("w") else "wxyz"


def _has(pattern: str, text: str) -> bool:
    return re.search(rf"\b({pattern})\b", text) is not None


def _pattern(header: str) -> str:
    if re.search(r"\.\d+\.[^.]+$", header):
        return re.sub(r"\.\d+\.(?=[^.]+$)", ".*.", header)
    if "." in header:
        return header.rpartition(".")[0]
    if stem := re.match(rf"(?i)(.*?[ _])??(({ANY_WORD})[ _]+)+(?=.)", header):
        return f"{stem[0]}*"
    return re.sub(r"(?i)(\d+\]?|(?<=[ _])[xyzw])$", "*", header)


def _joints(group: Group) -> tuple[str, ...] | None:
    parts = group.parts
    is_named = (
        len(parts) > 1
        and "*" not in group.pattern[:-1]
        and all(len(part) > 1 and not part.rstrip("]").isdecimal() for part in parts)
    )
    return tuple(parts) if is_named else None
