"""Choosing the probes that best separate the remaining hypotheses, and are safe under each."""

import numpy as np

from tail_dist.methods.identify.diagnosis import Diagnosis
from tail_dist.methods.trials import Trials
from tail_dist.rollout.requests import EpisodeRequest, Script

CHOICES, MOST_RIVALS = 12, 4
SAFETY_STEPS = 3
"""A probe ends this many steps before the first fall that any hypothesis foresees."""


def choose_probes(trials: Trials, diagnosis: Diagnosis, length: int) -> list[np.ndarray]:
    """The best first. With no rival, a probe is as good as it moves the least moved channels."""
    source, amplitude = trials.source, trials.settings.amplitude
    scripts = [source.probe(length, trials.rng, amplitude) for _ in range(CHOICES)]
    remaining = [diagnosis.hypothesis, *diagnosis.rivals[:MOST_RIVALS]]
    remaining = [each for each in remaining if all(fault.keeps_time for fault in each)]
    if not (source.is_live and remaining):
        return scripts
    likelihood, scored = diagnosis.objective.likelihood, []
    for script in scripts:
        requests = [EpisodeRequest(each.drive(Script(script)), length, 0) for each in remaining]
        episodes = source.domain.collect(requests)
        steps = max(2, min(each.steps - SAFETY_STEPS * each.terminated for each in episodes))
        shown = [
            h.show(e.observations[np.arange(steps + 1).clip(max=e.steps)])
            for h, e in zip(remaining, episodes, strict=True)
        ]
        contrasts = [shown[0] - other for other in shown[1:]] or [shown[0] - shown[0][0]]
        sizes = [np.log1p((each / likelihood.deviation) ** 2).sum() for each in contrasts]
        scored.append((min(sizes), script[:steps]))
    return [script for _, script in sorted(scored, key=lambda pair: -pair[0])]
