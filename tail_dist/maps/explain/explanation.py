"""Gathering every kind of change into one explanation."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tail_dist.episodes.stored import to_json
from tail_dist.maps.explain.distortion import Distortion, find_distortion, source_statistics
from tail_dist.maps.explain.frames import cameras_of, frame_changes
from tail_dist.maps.explain.mixing import block_change, square_turns
from tail_dist.maps.explain.order import action_changes, order_changes
from tail_dist.maps.explain.units import unit_changes
from tail_dist.maps.explain.wording import Change, Labels, are, labels_of, sentence
from tail_dist.maps.findings import Findings
from tail_dist.maps.undo import UndoMap

FORMAT = "tail-dist explanation"
VERSION = 1
LEAST_BEND = 0.02


@dataclass(frozen=True)
class Explanation:
    changes: Sequence[Change]
    unchanged: Sequence[int]
    """The source's channels that no change concerns."""
    source_names: Sequence[str] | None
    target_names: Sequence[str] | None
    is_identity: bool

    def text(self) -> str:
        lines = ["- " + change.text.replace("\n", "\n    ") for change in self.changes]
        if not self.changes:
            nearness = "" if self.is_identity else "close to "
            return f"No change was found: the map is {nearness}the identity."
        if all(change.kind == "undetermined" for change in self.changes):
            return "\n".join(["No change was found where the data could tell.", *lines])
        if self.unchanged and any(change.channels for change in self.changes):
            lines.append("No change was found in the other channels.")
        return "\n".join(["What changed in the target:", *lines])

    def to_json(self) -> dict[str, Any]:
        """Plain lists, numbers and text, ready for `json.dumps`."""
        document = {
            "format": FORMAT,
            "version": VERSION,
            "changes": [change.to_json() for change in self.changes],
            "unchanged": self.unchanged,
            "source_names": self.source_names,
            "target_names": self.target_names,
        }
        return json.loads(to_json(document))


class FrameExplanation(Explanation):
    def text(self) -> str:
        if not self.changes:
            return super().text()
        return f"What changed in the target's frames: {', '.join(c.text for c in self.changes)}."


def explain(undo: UndoMap, findings: Findings | None = None) -> Explanation:
    findings, has_cameras = findings or Findings(), bool(cameras_of(undo))
    if findings.changes is not None:
        changes = [Change.from_json(change) for change in findings.changes]
    else:
        changes = frame_changes(undo) if has_cameras else _read_off(undo, findings)
    if has_cameras:
        return FrameExplanation(changes, (), None, None, undo.is_identity)
    source, target = labels_of(undo)
    unchanged = sorted(
        set(range(undo.source.size)).difference(*(each.channels for each in changes))
    )
    return Explanation(changes, unchanged, source.names, target.names, undo.is_identity)


def _read_off(undo: UndoMap, findings: Findings) -> list[Change]:
    """The changes that a map's own weights show."""
    size = undo.source.size
    labels = source, _ = labels_of(undo)
    distortion = find_distortion(undo, findings)
    # An echo moves with the actions, which is no fault of its own.
    echoes = {echo.channel for echo in undo.echoes}
    links = [link for link in distortion.links if not {link.source, link.target} <= echoes]
    turns = list(square_turns(links, size, labels))
    links = [link for link in links if not any(link.source in turn.channels for turn in turns)]
    has_statistics = findings.source_deviation is not None
    statistics = np.array(source_statistics(findings, size)) if has_statistics else None

    changes = [
        *_bends(distortion, source),
        *turns,
        *order_changes({link.source: link.target for link in links}, undo, labels, statistics),
        *unit_changes(links, source, has_statistics),
    ]
    scale_errors = np.nan_to_num(findings.scale_error or np.zeros(size), posinf=1)
    for block in distortion.blocks:
        changes.append(block_change(block, labels, float(scale_errors[block.sources].mean())))
    changes += action_changes(undo.action_map)
    changes += _spare_and_shared(distortion, undo, labels)
    changes += _gaps(distortion, findings.delay, source)
    return changes


def _bends(distortion: Distortion, labels: Labels) -> Iterator[Change]:
    if bent := np.flatnonzero(distortion.bend > LEAST_BEND).tolist():
        text = (
            f"{labels(bent)} {are(bent)} warped non-linearly, by up to "
            f"{distortion.bend.max():.0%} of a standard deviation. "
            "Any factors and offsets below describe the nearest affine map"
        )
        yield Change("nonlinear", sentence(text), bent, {"bend": distortion.bend[bent]})


def _spare_and_shared(
    distortion: Distortion, undo: UndoMap, labels: tuple[Labels, Labels]
) -> Iterator[Change]:
    source, target = labels
    readers = defaultdict(list)
    for link in distortion.links:
        readers[link.target].append(link.source)
    for channel, sources in readers.items():
        if sources[1:]:
            text = f"{source(sources)} are read from one place, the target's {target([channel])}"
            yield Change("shared", sentence(text), sources, {"target_channels": [channel]})

    # A dead or undetermined channel's own place is already accounted for.
    missing = distortion.dead + distortion.undetermined
    unused = [channel for channel in distortion.unused if channel not in missing]
    if unused and (undo.target.size > undo.source.size or not missing):
        text = f"The target's {target(unused)} {are(unused)} not needed: extra, or duplicated."
        yield Change("extra", text, (), {"target_channels": unused})


def _gaps(distortion: Distortion, delay: int, labels: Labels) -> Iterator[Change]:
    if delay:
        text = (
            f"Observations arrive with a delay of {delay} step{'s' * (delay > 1)}. "
            "No map of single observations undoes that."
        )
        yield Change("delay", text, (), {"steps": delay})
    if dead := distortion.dead:
        text = (
            f"{labels(dead)} {are(dead)} dead: nothing in the target carries "
            f"{'them' if dead[1:] else 'it'}. Check the sensor and its driver"
        )
        yield Change("dead", sentence(text), dead)
    if undetermined := distortion.undetermined:
        text = f"The data could not determine {labels(undetermined)}. There, the map is a guess."
        yield Change("undetermined", text, undetermined)
