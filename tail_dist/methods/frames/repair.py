"""From one camera's diagnosis to its map, and what that map still loses."""

from dataclasses import dataclass, replace

import numpy as np

from tail_dist.faults.cameras.fault import Hypothesis
from tail_dist.maps import FrameMap
from tail_dist.methods.frames.objective import Objective
from tail_dist.methods.frames.rehearsal import RoundTrip
from tail_dist.methods.frames.retouching import retouched
from tail_dist.methods.frames.search import Diagnosis
from tail_dist.methods.frames.source import FrameSource
from tail_dist.methods.verify.assessment import Controls
from tail_dist.methods.verify.verdict import Judge

HARMLESS, TOLERATED_CHANGE = 0.01, 0.05
"""Shares of a policy's actions that may change: with no network, and for a good verdict."""
USUAL, RARE = 0.75, 0.15
"""Shares of the frames that hold a colour."""


@dataclass(frozen=True, eq=False)
class Repair:
    transform: FrameMap
    changed: float = 0.0
    """The share of the policy's actions that change in the source, behind camera and map."""
    gap: float = 0.0
    objections: tuple[str, ...] = ()
    controls: Controls | None = None
    """The policies' episodes there, as they saw them."""


def repair_of(judge: Judge, source: FrameSource, diagnosis: Diagnosis, seed: int) -> Repair:
    """The camera's inverse, with a network only where the policy does better behind one."""
    objective, (ours, theirs) = diagnosis.objective, diagnosis.objective.feeds
    plain = FrameMap(ours.format, theirs.format, diagnosis.camera, objective.atlas.background)
    trip = RoundTrip(source, ours.span, plain, plain.camera)
    if trip.changed > HARMLESS:
        source.problem.reporter.phase("Training a network for what the camera loses")
        network = replace(trip, transform=retouched(plain, source, objective, seed))
        trip = min(trip, network, key=lambda each: each.changed)
    return rehearsed(judge, trip)


def rehearsed(judge: Judge, trip: RoundTrip) -> Repair:
    repair, reasons = Repair(trip.transform, trip.changed), list[str]()
    if trip.source.is_live and trip.source.problem.policies and trip.transform.family != "exact":
        trial = trip.episodes()
        gap, reasons = judge.behaviour(trial, True)
        repair = replace(repair, gap=gap, controls=lambda policy: trip.seen(trial[policy]))
    # If no action changes, an odd episode is bad luck.
    if trip.changed <= (0 if reasons else TOLERATED_CHANGE):
        return replace(repair, gap=0.0)
    reason = (
        "The target's camera loses something that the policy needs, and the map cannot bring it "
        f"back: in the source, behind that camera and the map, {trip.changed:.0%} of its actions "
        "change. Fix the camera, or train with it."
    )
    return replace(repair, objections=(reason,))


def rivalry(source: FrameSource, diagnosis: Diagnosis, transform: FrameMap) -> list[str]:
    """A doubt, if the policy acts otherwise should a rival be the true camera."""
    objective = diagnosis.objective

    def name(hypothesis: Hypothesis) -> str:
        return ", ".join(change.text for change in hypothesis.describe(objective)) or "unchanged"

    for rival in diagnosis.rivals:
        trip = RoundTrip(source, objective.feeds[0].span, transform, rival.camera(objective))
        if trip.changed > 2 * TOLERATED_CHANGE:
            return [
                f'The steps fit "{name(rival)}" as well as "{name(diagnosis.hypothesis)}", and the '
                "policy acts differently in the two. Raise target_steps, or compare a frame with "
                "the source's by eye."
            ]
    return []


def missing_colour(objective: Objective, transform: FrameMap) -> list[str]:
    """A camera that gives two things one shade has a twin that sees one of them twice.

    Both explain every tile, and behind the twin the policy seems to lose nothing.
    """
    seen, mosaics = (
        transform.camera.view.seen,
        objective.atlas.mosaic(transform.camera, objective.shown),
    )
    ours, theirs = objective.own.pairs[:, 1, seen], mosaics[:, seen]
    bins = [(3.99 * each).astype(int) @ 4 ** np.arange(each.shape[-1]) for each in (ours, theirs)]
    shares = [np.mean([np.bincount(row, minlength=64) > 0 for row in own], axis=0) for own in bins]
    missing = np.flatnonzero((shares[0] >= USUAL) & (shares[1] <= RARE))
    return [
        f"Behind the map, hardly a frame has the colour {colour.round().astype(int)} of 255, which "
        "most of the source's have. The camera may give it the shade of something else, which no "
        "map can undo."
        for colour in (255 * ours[bins[0] == at].mean(axis=0, dtype=float) for at in missing[:1])
    ]
