"""Lines 2, 9 and 10 of Algorithm 1: the map, the learned policy, and their gradient."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.errors import InputError, TailDistError
from tail_dist.maps import AffineMap, Transform, UndoMap
from tail_dist.methods.problem import Problem
from tail_dist.methods.tail.cloning import LearnedPolicy, clone_policy
from tail_dist.methods.tail.critics import Assessment, Batch
from tail_dist.methods.tail.settings import LoopSettings
from tail_dist.methods.tail.trainable import Scaling, TrainableMap, trainable, with_network
from tail_dist.policies.protocol import DifferentiablePolicy, Policy


class Learner:
    """Holds u, from the identity on, and μ where it has to be learned from demonstrations."""

    def __init__(
        self,
        problem: Problem,
        settings: LoopSettings,
        source: Sequence[Episode],
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._settings, self._rng = problem, settings, rng
        self._scaling = Scaling.of(source)
        sizes = problem.source.observations.size, problem.target.observations.size
        self._start = AffineMap(np.eye(*sizes), np.zeros(sizes[0]))
        self._map: TrainableMap | None = None
        self._learned: LearnedPolicy | None = None
        self.policies: Sequence[Policy] = problem.policies
        if not problem.policies:
            cloned = clone_policy(problem.source.recorded, problem.source.actions, problem.seed)
            self._learned = cloned.to(problem.device)
            self.policies = [self._learned]

    def undo(self) -> UndoMap:
        return self._problem.undo_map(self._start if self._map is None else self._map.freeze())

    def learned_policy(self) -> LearnedPolicy | None:
        """A copy on the CPU, for rollouts."""
        return None if self._learned is None else copy.deepcopy(self._learned).cpu()

    def batches(self, source: Sequence[Episode], target: Sequence[Episode]) -> tuple[Batch, Batch]:
        """The source's episodes τ, and the target's after the map, u(τ')."""
        if self._map is None:
            self._map = self._first_map(target)
        scaling, device = self._scaling, self._problem.device
        return Batch.of(source, scaling, device, None), Batch.of(target, scaling, device, self._map)

    def loss(self, policy: Policy, target: Batch, assessment: Assessment) -> torch.Tensor:
        """A number whose gradient is that of the distance, less the weighted return."""
        if not isinstance(policy, DifferentiablePolicy):
            return assessment.distance
        blame = assessment.blame
        if self._settings.reward_weight:
            returns = blame.new_tensor(episode_returns(target.episodes))
            blame = blame - self._settings.reward_weight * target.blame(returns)
        observations, actions = target.steps()
        log_probs = policy.log_prob(observations.float(), torch.tensor(actions).to(blame.device))
        return assessment.distance + (blame * log_probs).sum()

    def descend(self, loss: torch.Tensor, pace: float) -> None:
        """One step on the map, and on the policy if it is ours to learn."""
        weights = [each for group in self._optimiser.param_groups for each in group["params"]]
        self._optimiser.zero_grad()
        loss.backward(inputs=weights)
        gradients = [each.grad for each in weights if each.grad is not None]
        if not torch.nn.utils.get_total_norm(gradients).isfinite():
            raise TailDistError(
                "The map's gradient is NaN or infinite. Check the policy's log-probabilities."
            )
        for group in self._optimiser.param_groups:
            group["lr"] = pace * group["full_rate"]
        self._optimiser.step()

    def _first_map(self, target: Sequence[Episode]) -> TrainableMap:
        """The map waits for the first episodes, which show the size of the target's channels."""
        settings, inputs = self._settings, Scaling.of(target)
        if len(inputs.mean) == len(self._scaling.mean):
            # A failing policy may hardly move, which says little about the channels' range.
            inputs = Scaling(inputs.mean, np.maximum(inputs.deviation, self._scaling.deviation))
        start: Transform = self._start
        if settings.family == "neural":
            start = with_network(self._start, inputs, self._rng)
        module = trainable(start, inputs, self._scaling, linear=settings.family == "linear")
        module.to(self._problem.device)
        groups = [{"params": module.parameters(), "full_rate": settings.learning_rate}]
        if self._learned is not None:
            rate = settings.policy_learning_rate
            groups.append({"params": self._learned.parameters(), "full_rate": rate})
        # The gradient shrinks tenfold as the policy recovers, so Adam's memory of its size is short.
        self._optimiser = torch.optim.Adam(groups, betas=(0.8, 0.95))
        return module


def episode_returns(episodes: Sequence[Episode]) -> list[float]:
    returns = [np.nan if each.rewards is None else float(each.rewards.sum()) for each in episodes]
    if not np.isfinite(returns).all():
        raise InputError("reward_weight needs the target's rewards, but it gave none, or NaN.")
    return returns
