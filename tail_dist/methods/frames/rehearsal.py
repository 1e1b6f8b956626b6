"""What a camera and its map cost the policy. The source can tell, with no target step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import FrameMap, UndoMap
from tail_dist.maps.camera import Camera
from tail_dist.methods.frames.source import FrameSource
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.requests import Drive, EpisodeRequest

MOST_FRAMES, MOST_ROWS, REHEARSAL_STEPS = 500, 128, 600


@dataclass(frozen=True, eq=False)
class RoundTrip:
    """The source's channels, with those of one camera through a fault and back through the map."""

    source: FrameSource
    span: slice
    transform: FrameMap
    camera: Camera

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        return _through(self.span, self.transform, self.camera, channels)

    @cached_property
    def changed(self) -> float:
        """The share of its usual steps in which a policy acts otherwise, for the worst policy.

        With no policy to ask, it is the share of the frames' variance that is lost.
        """
        source = self.source
        if self.transform.family == "exact" and self.camera is self.transform.camera:
            return 0.0
        if not source.problem.policies:
            sample = source.sample(64).astype(np.float32)
            return float(np.mean((self(sample) - sample) ** 2) / (sample.var(axis=0).mean() or 1))
        return max(map(self._changed, source.problem.policies, source.behaviour))

    def episodes(self) -> list[list[Episode]]:
        """Each policy in the source, behind the camera and the map."""
        domain, rng, trial = self.source.domain, np.random.default_rng(7), []
        through = partial(_through, self.span, self.transform, self.camera)
        undo = UndoMap(through, domain.observations, domain.observations)  # type: ignore[arg-type]
        steps = min(self.source.problem.horizon, REHEARSAL_STEPS)
        for policy, own in enumerate(self.source.behaviour):
            count = _enough(own, REHEARSAL_STEPS, 1)
            requests = [EpisodeRequest.draw(Drive(policy, undo), steps, rng) for _ in range(count)]
            trial.append(domain.collect(requests))
        return trial

    def seen(self, episodes: Sequence[Episode]) -> list[Episode]:
        return [replace(each, observations=self(each.observations)) for each in episodes]

    def _changed(self, policy: Policy, episodes: Sequence[Episode]) -> float:
        chosen = episodes[: _enough(episodes, MOST_FRAMES, 3)]
        frames = [each.observations[:-1][: MOST_FRAMES // 3] for each in chosen]
        usual, other = _actions(policy, frames), _actions(policy, [self(each) for each in frames])
        if self.source.actions.is_discrete:
            return float(np.mean(usual != other))
        unrelated = np.abs(usual - np.random.default_rng(0).permutation(usual)).mean()
        return float(np.abs(usual - other).mean() / max(unrelated, 1e-9))


def _through(span: slice, transform: FrameMap, camera: Camera, channels: np.ndarray) -> np.ndarray:
    """Apart from the source, which cannot be sent to an actor."""
    after = channels.astype(np.float32)
    after[..., span] = transform(transform.shown(channels[..., span], camera))
    return after


def _enough(episodes: Sequence[Episode], steps: int, least: int) -> int:
    """How many such episodes make so many steps."""
    return int(np.clip(steps // np.mean([each.steps for each in episodes]), least, MOST_ROWS))


def _actions(policy: Policy, episodes: Sequence[np.ndarray]) -> np.ndarray:
    """Step by step, for a policy with a memory."""
    lengths, state, actions = np.array([len(each) for each in episodes]), None, []
    for step in range(lengths.max()):
        frames = np.array([each[min(step, len(each) - 1)] for each in episodes], dtype=np.float64)
        chosen, state = policy.act(frames, state)
        actions.append(chosen[step < lengths])
    return np.concatenate(actions)
