"""The verdict on a map for images. The rules are the usual ones, and the measures differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.maps import FrameMap, Transform
from tail_dist.maps.explain.frames import camera_name
from tail_dist.maps.findings import Findings
from tail_dist.methods.frames.identifier import FrameEstimate
from tail_dist.methods.frames.palette import missing_colour
from tail_dist.methods.frames.rehearsal import RoundTrip, changed_actions, rehearsed
from tail_dist.methods.frames.source import FrameSource
from tail_dist.methods.learned.estimate import Estimate
from tail_dist.methods.problem import Outcome
from tail_dist.methods.tail.frames import FrameScaling
from tail_dist.methods.verify.assessment import Assessment
from tail_dist.methods.verify.behaviour import Yardstick
from tail_dist.methods.verify.verdict import Judge, Trial
from tail_dist.policies.protocol import Policy

TOLERATED_CHANGE = 0.05
"""The share of its actions that a policy may change behind the camera and the map."""
CHANGED = "actions changed"


class FrameYardstick(Yardstick):
    def __init__(self, reference: Sequence[Episode], source: FrameSource) -> None:
        self._scaling = FrameScaling.of_frames(source.format, source.sample(256))
        super().__init__(reference, source.random, np.ones(self._scaling.size))

    def _windows(self, episode: Episode) -> tuple[list[np.ndarray], np.ndarray]:
        features = self._scaling.standardise(torch.tensor(episode.observations)).numpy()
        return super()._windows(replace(episode, observations=features))


@dataclass(frozen=True)
class _Loss:
    """What the camera costs the policy even behind the map."""

    changed: float = 0.0
    gap: float = 0.0
    faults: tuple[str, ...] = ()


class FrameJudge(Judge):
    source: FrameSource

    def __init__(self, source: FrameSource) -> None:
        super().__init__(source)
        ours, theirs = source.format, source.target_format
        self.nothing = FrameMap.identity(ours, theirs.dtype) if ours.shape == theirs.shape else None
        self._losses: dict[FrameMap, _Loss] = {}

    @cached_property
    def yardsticks(self) -> list[Yardstick]:
        return [FrameYardstick(own, self.source) for own in self.source.behaviour]

    def prepare(self) -> None:
        self.yardsticks, self.source.own_errors  # noqa: B018

    def outcome(
        self,
        estimate: Estimate,
        assessment: Assessment,
        held_out: Sequence[Episode],
        learned: Policy | None,
        naive: Assessment | None = None,
    ) -> Outcome:
        """`naive` is one episode, and the luck of its start outweighs what a map does for it."""
        return super().outcome(estimate, assessment, held_out, learned)

    def _physics(
        self,
        estimate: Estimate,
        episodes: Sequence[Episode],
        findings: Findings,
        drift: float | None,
    ) -> tuple[dict[str, float], list[str]]:
        errors, faults = super()._physics(estimate, episodes, findings, drift)
        assert isinstance(estimate.transform, FrameMap)
        if (colour := missing_colour(self.source, estimate.transform, episodes)) is not None:
            faults.append(
                f"Behind the map, hardly a frame has the colour {np.rint(255 * colour).astype(int)}"
                " of 255, which most of the source's have. The camera may give it the shade of "
                "something else, which no map can undo."
            )
        return errors, faults

    def _prediction_errors(
        self, episodes: Sequence[Episode], after: Transform, before: Transform | None
    ) -> dict[str, float]:
        """The share of the frames, or of the steps, that is like nothing in the source."""
        own = max(self.source.own_errors)
        return {"source": own} | {
            name: own + self.source.strain(transform, episodes)
            for name, transform in (("before", before), ("after", after))
            if isinstance(transform, FrameMap)
        }

    def _dead_channels(self, mapped: Sequence[Episode]) -> tuple[int, ...]:
        """Covered pixels are part of the camera."""
        return ()

    def _findings(self, estimate: Estimate, dead: tuple[int, ...]) -> Findings:
        return Findings()

    def _unproven(self, estimate: Estimate, mapped: Sequence[Episode]) -> str | None:
        """A camera has few parameters, so a log need not light every pixel as the policy does."""
        return super()._unproven(estimate, self.source.reference)

    def _behaviour(self, mapped: Trial, tight: bool) -> tuple[float, list[str]]:
        """Random starts blur the distance, so a policy that wanders shows mostly in the length."""
        gap, faults = super()._behaviour(mapped, tight)
        wandering = np.mean([episode.steps for episode in self.source.random])
        lengths = [each.lifetime(own) for each, own in zip(self.yardsticks, mapped, strict=False)]
        delays = [
            float((length.value - length.usual) / (wandering - length.usual))
            for length in lengths
            if length.usual < min(wandering / 1.5, length.value)
        ]
        return max(delays) if faults and delays else gap, faults

    def _conclude(
        self,
        estimate: Estimate,
        gap: float,
        faults: Sequence[str],
        evidence: Mapping[str, Mapping[str, float]],
        findings: Findings,
    ) -> Assessment:
        transform = estimate.transform
        assert isinstance(transform, FrameMap)
        if transform not in self._losses:
            self._losses[transform] = self._loss(transform)
        loss = self._losses[transform]
        faults = [*loss.faults, *faults] or self._rivalry(estimate, transform)
        evidence = {**evidence, CHANGED: {"after": loss.changed}}
        return super()._conclude(estimate, max(gap, loss.gap), faults, evidence, findings)

    def _loss(self, transform: FrameMap) -> _Loss:
        if transform.family == "exact":
            return _Loss()
        changed = changed_actions(self.source, RoundTrip(transform, transform.camera))
        gap, faults = 0.0, list[str]()
        if self.source.is_live and changed:
            gap, faults = self._behaviour(rehearsed(self.source, transform), tight=True)
        if changed <= TOLERATED_CHANGE and not faults:
            return _Loss(changed)
        reason = (
            f"The target's camera ({camera_name(transform.camera)}) loses something that the "
            "policy needs, and the map cannot bring it back: in the source, behind that camera and "
            f"the map, {changed:.0%} of its actions change. Fix the camera, or train with it."
        )
        return _Loss(changed, gap, (reason,))

    def _rivalry(self, estimate: Estimate, transform: FrameMap) -> list[str]:
        for rival in estimate.rival_cameras if isinstance(estimate, FrameEstimate) else ():
            if changed_actions(self.source, RoundTrip(transform, rival)) > 2 * TOLERATED_CHANGE:
                return [
                    f'The steps fit "{camera_name(rival)}" as well as '
                    f'"{camera_name(transform.camera)}", and the policy acts differently in the '
                    "two. Raise target_steps, or compare a frame with the source's by eye."
                ]
        return []
