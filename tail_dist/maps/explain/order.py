"""Channels and actions that changed places.

An order lists what each place now holds: `target = source[order]`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import pairwise

import numpy as np

from tail_dist.maps.explain.history import find_restacking
from tail_dist.maps.explain.wording import Change, Labels, are, listed, ranges, runs, sentence
from tail_dist.maps.operations import ActionMap
from tail_dist.maps.undo import UndoMap

LONGEST_ORDER = 30
"""A longer order is hard to count along, so its moves are spelled out."""


def order_changes(
    places: Mapping[int, int],
    undo: UndoMap,
    labels: tuple[Labels, Labels],
    statistics: np.ndarray | None,
) -> list[Change]:
    """`places` gives the target channel of each source channel that has just one."""
    moves = {source: target for source, target in places.items() if source != target}
    if not moves:
        return []
    if undo.source.size != undo.target.size or set(moves) != set(moves.values()):
        return [_moved(moves, labels)]

    order = np.arange(undo.source.size)
    order[list(moves.values())] = list(moves)
    # Each step takes the blocks that it explains out of `order`.
    changes = list(_take_history(order, undo, labels[0], statistics))
    changes += _take_action_order(order, undo.action_map, labels[0])
    starts_by_pattern = defaultdict(list)
    for start, stop in _closed_blocks(order):
        starts_by_pattern[tuple((order[start:stop] - start).tolist())].append(start)
    for pattern, starts in starts_by_pattern.items():
        changes += _describe(np.array(pattern), starts, labels)
    return changes


def _take_history(
    order: np.ndarray, undo: UndoMap, labels: Labels, statistics: np.ndarray | None
) -> Iterator[Change]:
    edges = np.cumsum([0, *(field.size for field in undo.source.fields)]).tolist()
    for start, stop in dict.fromkeys([(0, len(order)), *pairwise(edges)]):
        pattern = order[start:stop] - start
        if sorted(pattern) != list(range(stop - start)):
            continue
        found = find_restacking(pattern, None if statistics is None else statistics[:, start:stop])
        if found is not None:
            moved = start + np.flatnonzero(pattern != np.arange(stop - start))
            order[start:stop] = np.arange(start, stop)
            text = f"The history in {labels(range(start, stop))} has another layout: {found}."
            yield Change("history", text, moved.tolist(), {**asdict(found), "order": pattern})


def _take_action_order(order: np.ndarray, actions: object, labels: Labels) -> list[Change]:
    """Blocks in the same order as the actions: a joint order, even where some joints stay put."""
    if not isinstance(actions, ActionMap) or actions.sign is None:
        return []
    pattern, size = actions.index, len(actions.index)
    if (pattern == np.arange(size)).all():
        return []
    starts = []
    for start in range(len(order) - size + 1):
        if (order[start : start + size] - start == pattern).all():
            order[start : start + size] = np.arange(start, start + size)
            starts.append(start)
    if not starts:
        return []
    text = (
        f"The joints are in the order {pattern.tolist()} in {_blocks(pattern, starts, labels)}, "
        f"and in the actions{_example(pattern)}."
    )
    return [_block_change("reorder", text, pattern, starts, in_actions=True)]


def _closed_blocks(order: np.ndarray) -> Iterator[tuple[int, int]]:
    """The shortest stretches, of two or more channels, that no channel enters or leaves."""
    start = 0
    for last in np.flatnonzero(np.maximum.accumulate(order) == np.arange(len(order))).tolist():
        if last > start:
            yield start, last + 1
        start = last + 1


def _describe(
    pattern: np.ndarray, starts: list[int], labels: tuple[Labels, Labels]
) -> list[Change]:
    size, source = len(pattern), labels[0]
    places = np.arange(size)
    subject = _blocks(pattern, starts, source) + (" are each" if starts[1:] else " are")
    if size > 3 and (pattern == places[::-1]).all():
        return [_block_change("reverse", sentence(f"{subject} in reverse order"), pattern, starts)]
    if (pattern[pattern] == places).all():
        return [swap for start in starts for swap in _swaps(pattern, start, source)]
    shift = int(pattern.argmin())
    if (pattern == np.roll(places, shift)).all():
        shift = shift if 2 * shift < size else shift - size
        text = f"{subject} rolled by {shift:+d}, into the order {pattern.tolist()}"
        if size == 4:
            text += f" (as a quaternion: {'wxyz for xyzw' if shift == 1 else 'xyzw for wxyz'})"
        return [_block_change("roll", sentence(text), pattern, starts, shift=shift)]
    if size <= LONGEST_ORDER and 2 * (pattern != places).sum() > size:
        text = sentence(f"{subject} in the order {pattern.tolist()}{_example(pattern)}")
        return [_block_change("reorder", text, pattern, starts, in_actions=False)]
    moved = np.flatnonzero(pattern != places).tolist()
    moves = {start + int(pattern[place]): start + place for start in starts for place in moved}
    return [_moved(moves, labels)]


def _swaps(pattern: np.ndarray, start: int, labels: Labels) -> Iterator[Change]:
    pairs = {start + a: start + b for a, b in enumerate(pattern.tolist()) if a < b}
    for first, second in _parallel_runs(pairs):
        text = f"Channels {labels.bare(first)} and {labels.bare(second)} are swapped."
        yield Change("swap", text, first + second, {"first": first, "second": second})


def _moved(moves: Mapping[int, int], labels: tuple[Labels, Labels]) -> Change:
    lines = [
        f"{labels[0](sources)} {are(sources)} now {labels[1](targets)}"
        for sources, targets in _parallel_runs(moves)
    ]
    text = "\n".join(["Channels have moved:", *lines]) if lines[1:] else sentence(lines[0])
    channels = sorted(moves)
    return Change("move", text, channels, {"target_channels": [moves[each] for each in channels]})


def _parallel_runs(moves: Mapping[int, int]) -> Iterator[tuple[list[int], list[int]]]:
    """Neighbours that moved together, and where to."""
    for neighbours in runs(sorted(moves)):
        for targets in runs(moves[source] for source in neighbours):
            yield neighbours[: len(targets)], targets
            neighbours = neighbours[len(targets) :]


def _blocks(pattern: np.ndarray, starts: Sequence[int], labels: Labels) -> str:
    return f"channels {listed([labels.bare(range(at, at + len(pattern))) for at in starts])}"


def _example(pattern: np.ndarray) -> str:
    place = int((pattern != np.arange(len(pattern))).argmax())
    return f" (place {place} holds what was in place {pattern[place]})"


def _block_change(
    kind: str, text: str, pattern: np.ndarray, starts: list[int], **details: object
) -> Change:
    moved = np.flatnonzero(pattern != np.arange(len(pattern))).tolist()
    channels = [start + place for start in starts for place in moved]
    return Change(kind, text, channels, {"order": pattern, "starts": starts, **details})


def action_changes(actions: object) -> list[Change]:
    if not isinstance(actions, ActionMap):
        return []
    order = actions.index.tolist()
    if actions.sign is None:
        phrases = [
            f"{sent} now does what {meant} did"
            for meant, sent in enumerate(order, actions.start)
            if sent != meant
        ]
        details = {"send": order, "start": actions.start}
        heading = "The actions are renumbered"
    else:
        negated = sorted(actions.index[actions.sign < 0].tolist())
        phrases = []
        if order != sorted(order):
            phrases.append(f"the target takes them in the order {order}")
        if negated:
            noun = "actions" if negated[1:] else "action"
            phrases.append(f"the policy's {noun} {ranges(negated)} {are(negated)} reversed")
        details = {"order": order, "negated": negated}
        heading = "The actions have changed"
    return [Change("actions", f"{heading}: {listed(phrases)}.", (), details)] if phrases else []
