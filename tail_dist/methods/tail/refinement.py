"""Algorithm 1's updates on episodes that are already collected."""

from collections.abc import Sequence

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.maps import Transform
from tail_dist.methods.settings import TailSettings
from tail_dist.methods.tail.critics import Batch, TransportCritic
from tail_dist.methods.tail.sampling import choose
from tail_dist.methods.tail.trainable import Scaling, trainable

ITERATIONS = 30
PACE = 1 / 3
"""The first share of the learning rate. It falls to zero, for a reach of 0.15 deviations."""
WINDOW = 50
"""Long episodes are cut into pieces of this many steps, to have enough trajectories to pair."""


def refine(
    transform: Transform,
    source_episodes: Sequence[Episode],
    target_episodes: Sequence[Episode],
    settings: TailSettings,
    *,
    seed: int,
    device: str = "cpu",
) -> Transform:
    """Move a map that is nearly right down the pathwise gradient. It keeps its family.

    Both sides' episodes must come from the same behaviour. Transport between samples favours a map
    that shrinks the target, so the target's distance to itself is subtracted. With too few
    episodes for that, the map comes back as it was.
    """
    if target_episodes and not all(episode.ended for episode in target_episodes):
        longest = max(episode.steps for episode in target_episodes)
        source_episodes = [episode.head(longest) for episode in source_episodes]
    source, target = _pieces(source_episodes), _pieces(target_episodes)
    count = min(settings.episodes, len(source), len(target) // 2)
    if not count:
        return transform
    scaling, rng = Scaling.of(source), np.random.default_rng(seed)
    undo = trainable(transform, Scaling.of(target), scaling).to(device)
    optimiser = torch.optim.Adam(undo.parameters())
    across, within = (TransportCritic(settings, len(scaling.mean), seed, device) for _ in range(2))
    for iteration in range(ITERATIONS):
        chosen = choose(target, 2 * count, rng)
        moving = Batch.of(chosen[:count], scaling, device, undo)
        with torch.no_grad():
            others = Batch.of(chosen[count:], scaling, device, undo)
        across.compare(Batch.of(choose(source, count, rng), scaling, device, None), moving)
        within.compare(others, moving)
        for critic in (across, within):
            for _ in range(settings.critic_steps):
                critic.ascend(critic.objective())
        optimiser.zero_grad()
        (across.estimate()[0] - within.estimate()[0]).backward()
        pace = PACE * (1 - iteration / ITERATIONS)
        optimiser.param_groups[0]["lr"] = pace * settings.learning_rate
        optimiser.step()
    return undo.freeze()


def _pieces(episodes: Sequence[Episode]) -> list[Episode]:
    """Whole windows, and episodes that are shorter than one."""
    return [
        Episode(episode.observations[at : at + WINDOW + 1], episode.actions[at : at + WINDOW])
        for episode in episodes
        if episode.steps
        for at in range(0, max(episode.steps - WINDOW, 0) + 1, WINDOW)
    ]
