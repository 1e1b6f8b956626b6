"""Does it matter that some channels are undetermined? The source can tell, at no cost."""

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap, UndoMap
from tail_dist.methods.learned.estimate import Estimate
from tail_dist.methods.source.knowledge import Source
from tail_dist.rollout.requests import Drive, EpisodeRequest

EPISODES = 8


def episodes_in_doubt(source: Source, estimate: Estimate) -> list[list[Episode]]:
    """Each policy in the source, behind maps that are as wrong as the estimate may be."""
    assert estimate.uncertainty is not None
    problem, layout, rng = source.problem, source.domain.observations, np.random.default_rng(4)
    mean, deviation = source.spread
    doubt = estimate.uncertainty.value.clip(max=2) * deviation
    held = estimate.transform(np.zeros(problem.target.observations.size))
    rivals, offset_doubt = estimate.uncertainty.rivals, estimate.uncertainty.offset

    def request(policy: int) -> EpisodeRequest:
        mixing = rng.standard_normal((layout.size, layout.size)) / np.sqrt(layout.size)
        weight = np.eye(layout.size) + doubt[:, None] * mixing / deviation
        bias = mean - weight @ mean + offset_doubt * rng.standard_normal(layout.size)
        for rival in rivals:
            if rng.random() < max(0.5, 1 / len(rivals)):
                weight, bias = rival.weight @ weight, rival(bias)
        weight[estimate.unfed], bias[estimate.unfed] = 0, held[estimate.unfed]
        undo = UndoMap(AffineMap(weight, bias), layout, layout)
        return EpisodeRequest.draw(Drive(policy, undo), problem.horizon, rng)

    return [
        source.domain.collect([request(policy) for _ in range(EPISODES)])
        for policy in range(len(problem.policies))
    ]
