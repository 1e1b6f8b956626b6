"""Lines 2, 9 and 10 of Algorithm 1: the map, the learned policy, and their gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.errors import InputError, TailDistError
from tail_dist.maps import AffineMap, Transform, UndoMap
from tail_dist.methods.problem import Problem
from tail_dist.methods.tail.cloning import TrainablePolicy, trainable_clone
from tail_dist.methods.tail.critics import Assessment, Batch
from tail_dist.methods.tail.settings import LoopSettings
from tail_dist.methods.tail.trainable import Scaling, TrainableMap, trainable, with_network
from tail_dist.policies.protocol import DifferentiablePolicy, Policy

# The gradient shrinks tenfold as the policy recovers, so Adam's memory of its size is short.
ADAM_BETAS = (0.8, 0.95)
EXPLORATION = 0.3
"""The learned policy starts this noisy, and line 10 sharpens it.

An exact clone of narrow demonstrations would get stuck as a narrow policy does.
"""


class Learner:
    """Holds u, from the identity on, and μ where it has to be learned from demonstrations."""

    def __init__(
        self, problem: Problem, settings: LoopSettings, source: Sequence[Sequence[Episode]]
    ) -> None:
        self._problem, self._settings = problem, settings
        self._scaling = Scaling.of([episode for group in source for episode in group])
        sizes = problem.source.observations.size, problem.target.observations.size
        self._start = AffineMap(np.eye(*sizes), np.zeros(sizes[0]))
        self._map: TrainableMap | None = None
        self._learned: TrainablePolicy | None = None
        if not problem.policies:
            demonstrations, actions = problem.source.recorded, problem.source.actions
            cloned = trainable_clone(demonstrations, actions, problem.seed, EXPLORATION)
            self._learned = cloned.to(problem.device)

    def undo(self) -> UndoMap:
        return self._problem.undo_map(self._start if self._map is None else self._map.freeze())

    def learned_policy(self) -> Policy | None:
        return None if self._learned is None else self._learned.freeze()

    def as_is(self, source: Sequence[Episode]) -> Batch:
        """The source's episodes, τ."""
        return Batch.of(source, self._scaling, self._problem.device, None)

    def mapped(self, target: Sequence[Episode]) -> Batch:
        """The target's episodes after the map, u(τ')."""
        if self._map is None:
            self._begin(self._target_scaling(target))
        return Batch.of(target, self._scaling, self._problem.device, self._map)

    def loss(self, group: int, target: Batch, assessment: Assessment) -> torch.Tensor:
        """A number whose gradient has the pathwise part and the score-function part."""
        policy = self._problem.policies[group] if self._learned is None else self._learned
        if not isinstance(policy, DifferentiablePolicy | TrainablePolicy):
            return assessment.distance
        blame = self._settings.score_weight * assessment.blame
        if self._settings.reward_weight:
            returns = blame.new_tensor(_returns(target.episodes))
            blame = blame - self._settings.reward_weight * target.blame(returns)
        observations, actions = target.steps()
        log_probs = policy.log_prob(observations.float(), torch.tensor(actions).to(blame.device))
        return assessment.distance + (blame * log_probs).sum()

    def descend(self, loss: torch.Tensor, pace: float) -> None:
        """One step on the map, and on the policy if it is ours to learn."""
        groups = self._optimiser.param_groups
        weights = [each for group in groups for each in group["params"]]
        self._optimiser.zero_grad()
        loss.backward(inputs=weights)
        if not all(each.grad is None or each.grad.isfinite().all() for each in weights):
            raise TailDistError(
                "The map's gradient is NaN or infinite. Check the policy's log-probabilities."
            )
        rates = self._settings.learning_rate, self._settings.policy_learning_rate
        for group, rate in zip(groups, rates, strict=False):
            group["lr"] = pace * rate
        self._optimiser.step()

    def state_dict(self) -> dict[str, Any]:
        return {"modules": self._modules.state_dict(), "optimiser": self._optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._begin(Scaling.uniform(self._problem.target.observations.size))
        self._modules.load_state_dict(state["modules"])
        self._optimiser.load_state_dict(state["optimiser"])

    def _target_scaling(self, first: Sequence[Episode]) -> Scaling:
        """What a failing policy's first episodes tell about the target's channels.

        The map pivots about where episodes start, which does not depend on the policy. A policy
        that fails may hardly move, so no channel counts as narrower than the source's.
        """
        starts = np.mean([episode.observations[0] for episode in first], axis=0)
        deviation = Scaling.of(first).deviation
        if len(deviation) == len(self._scaling.deviation):
            deviation = np.maximum(deviation, self._scaling.deviation)
        return Scaling(starts, deviation)

    def _begin(self, inputs: Scaling) -> None:
        family = self._settings.family
        start: Transform = self._start
        if family == "neural":
            start = with_network(self._start, inputs, np.random.default_rng(self._problem.seed))
        self._map = trainable(start, inputs, self._scaling, linear=family == "linear")
        modules = [self._map] if self._learned is None else [self._map, self._learned]
        self._modules = torch.nn.ModuleList(modules).to(self._problem.device)
        groups = [{"params": module.parameters()} for module in modules]
        self._optimiser = torch.optim.Adam(groups, betas=ADAM_BETAS)


def _returns(episodes: Sequence[Episode]) -> list[float]:
    returns = [np.nan if each.rewards is None else float(each.rewards.sum()) for each in episodes]
    if not np.isfinite(returns).all():
        raise InputError("reward_weight needs the target's rewards, but it gave none, or NaN.")
    return returns
