"""How large the actions may be that `record` makes up."""

from contextlib import closing

import numpy as np

from tail_dist.config import Config, PolicyConfig
from tail_dist.episodes import ActionSpec
from tail_dist.job.inputs import recording
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner

EPISODES, STEPS = 4, 500
WIDEST_MEANT = 3.0
"""A Box whose half range is wider than this is a stand-in for no bounds, as ±100 often is."""


def used_in_source(config: Config | None, policy: PolicyConfig | None) -> ActionSpec | None:
    """The range that this policy, or else the config's, uses in the config's source."""
    if config is None:
        return None
    if (log := recording(config.source)) is not None:
        return log.actions.narrowed_to(np.concatenate([each.actions for each in log.episodes]))
    policy = policy or next((each for each in config.policy if each.train is None), None)
    if policy is None:
        return None
    with closing(Runner(config.source.maker(), Role.SOURCE)) as runner:
        drive = Drive(policy.load(runner.observations, runner.actions))
        episodes = runner.run([EpisodeRequest(drive, STEPS, seed) for seed in range(EPISODES)])
        return runner.actions.narrowed_to(np.concatenate([each.actions for each in episodes]))


def modest(declared: ActionSpec) -> ActionSpec:
    """For when no policy has shown its range: as declared, or within 1 of rest if that is wide."""
    if declared.is_discrete or declared.whole:
        return declared
    is_wide, rest = declared.radius > WIDEST_MEANT, declared.clip(np.zeros(declared.size))
    ends = np.array([[-1], [1]])
    return declared.narrowed_to(
        np.where(is_wide, rest + ends, declared.centre + ends * declared.radius)
    )
