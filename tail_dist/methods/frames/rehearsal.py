"""What a camera and its map cost the policy. The source can tell, with no target step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import FrameMap, UndoMap
from tail_dist.maps.camera import Camera
from tail_dist.methods.frames.source import FrameSource
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.requests import Drive, EpisodeRequest

MOST_FRAMES = 600
MOST_ROWS = 128
REHEARSAL_STEPS = 1000


@dataclass(frozen=True, eq=False)
class RoundTrip:
    """The source's channels through a camera, and back through the map."""

    transform: FrameMap
    camera: Camera

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        return self.transform(self.transform.shown(channels, self.camera))


def changed_actions(source: FrameSource, trip: RoundTrip) -> float:
    """The share of its usual steps in which a policy acts otherwise, for the worst policy.

    With no policy to ask, it is the share of the frames' variance that is lost.
    """
    if not source.problem.policies:
        sample = source.sample(64)
        return float(np.mean(((trip(sample) - sample) / source.spread[1]) ** 2))
    shares = []
    for policy, episodes in zip(source.problem.policies, source.behaviour, strict=True):
        typical = np.mean([episode.steps for episode in episodes])
        rows = int(np.clip(MOST_FRAMES // typical, 4, MOST_ROWS))
        frames = [each.observations[:-1][: MOST_FRAMES // 4] for each in episodes[:rows]]
        usual, other = _actions(policy, frames), _actions(policy, [trip(each) for each in frames])
        if source.actions.is_discrete:
            shares.append(np.mean(usual != other))
        else:
            unrelated = np.abs(usual - np.random.default_rng(0).permutation(usual)).mean()
            shares.append(np.abs(usual - other).mean() / max(unrelated, 1e-9))
    return float(max(shares))


def _actions(policy: Policy, episodes: Sequence[np.ndarray]) -> np.ndarray:
    """Step by step, for a policy with a memory."""
    lengths, state, actions = np.array([len(each) for each in episodes]), None, []
    for step in range(lengths.max()):
        frames = np.array([each[min(step, len(each) - 1)] for each in episodes], dtype=np.float64)
        chosen, state = policy.act(frames, state)
        actions.append(chosen[step < lengths])
    return np.concatenate(actions)


def rehearsed(source: FrameSource, transform: FrameMap) -> list[list[Episode]]:
    """Each policy in the source, behind the camera and the map."""
    layout, rng = source.domain.observations, np.random.default_rng(7)
    undo = UndoMap(RoundTrip(transform, transform.camera), layout, layout)  # type: ignore[arg-type]
    trial = []
    for policy, episodes in enumerate(source.behaviour):
        typical = np.mean([episode.steps for episode in episodes])
        count = int(np.clip(REHEARSAL_STEPS // typical, 2, MOST_ROWS))
        drive, horizon = Drive(policy, undo), source.problem.horizon
        trial.append(
            source.domain.collect([EpisodeRequest.draw(drive, horizon, rng) for _ in range(count)])
        )
    return trial
