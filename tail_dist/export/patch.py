"""Reading a map as changes to a driver: first those that name a cause, then whatever is left."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec
from tail_dist.export.affine_part import AffinePart, affine_part
from tail_dist.maps import UndoMap, operations_of
from tail_dist.maps.patch import (
    ACTIONS,
    FORMAT,
    VERSION,
    Joints,
    Names,
    Patch,
    Reading,
    Rotation,
    Value,
    terms_of,
)
from tail_dist.yaml_text import to_yaml

MOST_READ = 3
"""Nobody applies a sum of more channels by hand."""
ROUNDING = 1e-7
HEAD = """\
# What to change in the driver, so that the policy needs no map. Use this or the map, never both.
# Names are places in the policy's vectors, and numbers are in the units that the policy sees.
"""
COMMENTS = {
    "missing": "The driver lacks these channels. Make room for them.",
    "joint_order": "The driver holds the joints in this order. Use that of `joints`, below.",
    "flipped": "These joints count the other way. Negate them.",
    "imu_rotation": "Replace each of these vectors v with matrix @ v.",
    "observation": "Then new = scale * old + offset, where old is the channel itself or `read`.",
    "feed_back": "The observation must show the action that the policy chose, not the one sent.",
    "action": "The same for the policy's action, before it goes to the driver's order and signs.",
    "relabel": "For each action of the policy, the one to send.",
    "not_covered": "The map does more. Apply this patch and adapt again, or use the map.",
    "joints": "The policy's own orders, for reference.",
}


def patch_yaml(patch: Patch) -> str:
    given = {"format": FORMAT, "version": VERSION} | patch.model_dump(
        mode="json", exclude_defaults=True
    )
    sections = [
        (f"\n# {COMMENTS[key]}\n" if key in COMMENTS else "")
        + to_yaml({key: value}, compact=isinstance(value, dict | list))
        for key, value in given.items()
    ]
    return HEAD + "".join(sections)


def find_patch(undo: UndoMap, actions: ActionSpec | None = None) -> Patch:
    """`actions` may tell the joints' names, where the map does not."""
    actions = actions or (undo.action_space if undo.takes_actions else None)
    count = 0 if actions is None or actions.is_discrete else actions.size
    channels = _names(undo.source.names, undo.source.size)
    joints = _names(actions and actions.names, count)
    found: dict[str, Any] = {"channels": channels, "joints": joints}

    seen, missing = _observation_part(undo)
    sent = affine_part(operations_of(undo.action_map) if count else (), count)
    left = [f"{what} in the observation" for what in seen.left] + [
        f"{what} in the action" for what in sent.left
    ]
    if not (_reads_one_each(sent.weight) and _reads_one_each(sent.weight.T)):
        sent, left = affine_part((), count), [*left, "a mix of actions"]
    if actions is not None and actions.is_discrete and undo.action_map is not None:
        chosen = actions.start + np.arange(actions.size)
        found["relabel"] = dict(zip(chosen.tolist(), undo.action_map(chosen).tolist(), strict=True))

    # Each block goes from the driver's values to the policy's.
    blocks, vectors = {}, {}
    for term, at in terms_of(channels).items():
        if [channels[own][-2:] for own in at] == [".x", ".y", ".z"]:
            vectors[term] = seen.weight[np.ix_(at, at)]
        elif len(at) == count and _reads_one_each(seen.weight[at]):
            blocks[term] = seen.weight[np.ix_(at, at)]
    found |= _joint_changes(blocks | ({ACTIONS: sent.weight.T} if count else {}), joints)
    patch = Patch(**found, imu_rotation=_rotation(vectors))

    weight = seen.weight @ np.linalg.inv(patch.structure("observation"))
    readings = _rows(weight, seen.bias, channels)
    for row, bounds in seen.wraps.items():
        readings.setdefault(channels[row], {})["wrap"] = tuple(map(_rounded, bounds))
    if mixed := [name for name, own in readings.items() if len(own.get("add", ())) >= MOST_READ]:
        left.append(f"a mix of many channels in {len(mixed)} of the {len(channels)}")
    structure = patch.structure("action")
    values = _rows(structure @ sent.weight, structure @ sent.bias, joints)
    rest = {
        "missing": tuple(channels[at] for at in missing),
        "observation": {
            name: Reading(**own) for name, own in readings.items() if name not in mixed
        },
        "feed_back": "chosen" if undo.writes_echoes else None,
        "action": {name: Value(**own) for name, own in values.items()},
        "not_covered": tuple(left),
    }
    return patch.model_copy(update=rest)


def _reads_one_each(weight: np.ndarray) -> bool:
    return bool((np.count_nonzero(weight, axis=1) == 1).all())


def _names(names: Any, count: int) -> Names:
    """Numbers stand in for names that do not tell the places apart."""
    return tuple(names if names and len(set(names)) == count else map(str, range(count)))


def _observation_part(undo: UndoMap) -> tuple[AffinePart, list[int]]:
    """A square map, which has a column of zeros for each channel that the target lacks."""
    size, lacking = undo.source.size, undo.source.size - undo.target.size
    part = affine_part(operations_of(undo.transform), undo.target.size)
    unfed = np.flatnonzero(~part.weight.any(axis=1)).tolist() if lacking else []
    if len(part.bias) != size or len(unfed) != lacking:
        return affine_part((), size)._replace(left=part.left or ["another number of channels"]), []
    weight, bias = np.zeros((size, size)), part.bias.copy()
    weight[:, np.delete(np.arange(size), unfed)] = part.weight
    if undo.writes_echoes:
        rows = [echo.channel for echo in undo.echoes]
        weight[rows], bias[rows] = np.eye(size)[rows], 0
    return part._replace(weight=weight, bias=bias), unfed


def _joint_changes(blocks: Mapping[str, np.ndarray], joints: Names) -> dict[str, Joints]:
    """The order, and then the set of signs, that most of the blocks share."""
    changes, in_place = {}, tuple(range(len(joints)))
    orders = {term: tuple(np.abs(block).argmax(axis=1).tolist()) for term, block in blocks.items()}
    moved = {term: own for term, own in orders.items() if own != in_place == tuple(sorted(own))}
    order, terms = _commonest(moved)
    if order:
        held = tuple(joints[at] for at in np.argsort(order))
        changes["joint_order"] = Joints(joints=held, applies_to=terms)
    signs = {
        term: tuple(
            np.flatnonzero(block[in_place, order if term in terms else in_place] < 0).tolist()
        )
        for term, block in blocks.items()
    }
    negated, terms = _commonest({term: own for term, own in signs.items() if own})
    if negated:
        changes["flipped"] = Joints(joints=tuple(joints[at] for at in negated), applies_to=terms)
    return changes


def _rotation(blocks: Mapping[str, np.ndarray]) -> Rotation | None:
    """The rotation that most of the blocks share, each times a scale of its own."""
    turns = {}
    for term, block in blocks.items():
        if (volume := np.linalg.det(block)) > 0:
            turn = block / np.cbrt(volume)
            if np.allclose(turn @ turn.T, np.eye(3), atol=1e-3) and not np.allclose(
                turn, np.eye(3)
            ):
                turns[term] = tuple(map(tuple, (turn.round(9) + 0.0).tolist()))
    matrix, terms = _commonest(turns)
    return matrix and Rotation(matrix=matrix, applies_to=terms)


def _commonest(values: Mapping[str, Hashable]) -> tuple[Any, Names]:
    """The value that most terms have, or None, and those terms."""
    groups = defaultdict(list)
    for term, value in values.items():
        groups[value].append(term)
    value, terms = max(groups.items(), key=lambda group: len(group[1]), default=(None, []))
    return value, tuple(terms)


def _rows(weight: np.ndarray, bias: np.ndarray, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The fields of each value that changes."""
    rows = {}
    for at, (row, offset) in enumerate(zip(weight, bias, strict=True)):
        read = np.flatnonzero(np.abs(row) > ROUNDING * np.abs(row).max()).tolist()
        main, *others = sorted(read, key=lambda column: -abs(row[column])) or [at]
        own = {
            "read": None if main == at else names[main],
            "scale": None if abs(row[main] - 1) < ROUNDING else _rounded(row[main]),
            "offset": None
            if abs(offset) < ROUNDING * abs(row[main]) or not offset
            else _rounded(offset),
            "add": {names[column]: _rounded(row[column]) for column in others} or None,
        }
        if given := {key: value for key, value in own.items() if value is not None}:
            rows[names[at]] = given
    return rows


def _rounded(value: float) -> float:
    return float(f"{value:.12g}")
