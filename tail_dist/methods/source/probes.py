"""Probes: short random action sequences that show what each action does."""

import numpy as np

from tail_dist.episodes import ActionSpec


def random_actions(
    spec: ActionSpec, steps: int, rng: np.random.Generator, amplitude: float = 1.0
) -> np.ndarray:
    """Uniform actions, each held for one to three steps so that slow channels move too."""
    actions = np.repeat(spec.sample(rng, steps), rng.integers(1, 4, steps), axis=0)[:steps]
    return actions if spec.is_discrete else spec.centre + amplitude * (actions - spec.centre)
