"""Lines 2, 9 and 10 of Algorithm 1: the map, the learned policy, and their gradient."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.errors import InputError, TailDistError
from tail_dist.maps import AffineMap, FrameMap, UndoMap
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import LoopSettings
from tail_dist.methods.tail.cloning import TrainablePolicy, trainable_clone
from tail_dist.methods.tail.critics import Batch, Critique
from tail_dist.methods.tail.frames import first_frame_map
from tail_dist.methods.tail.sampling import Sampler
from tail_dist.methods.tail.starts import first_maps, first_observations
from tail_dist.methods.tail.trainable import Scaling, Whitening
from tail_dist.policies.protocol import DifferentiablePolicy, Policy

# The gradient shrinks tenfold as the policy recovers, so Adam's memory of its size is short.
ADAM_BETAS = (0.8, 0.95)
MEMORY = 0.97
"""The maps are ranked by their distances so far, which fade by this factor an iteration."""
EXPLORATION = 0.3
"""The learned policy starts this noisy, and line 10 sharpens it.

An exact clone of narrow demonstrations would get stuck as a narrow policy does.
"""


class Learner:
    """Holds the maps u, and μ where it has to be learned from demonstrations.

    It begins with one batch of target episodes behind the identity, to see where the target's
    episodes start and how far its channels range.
    """

    def __init__(self, problem: Problem, settings: LoopSettings, sampler: Sampler) -> None:
        self._problem, self._settings = problem, settings
        self._learned: TrainablePolicy | None = None
        if not problem.policies:
            demonstrations, actions = problem.source.recorded, problem.source.actions
            self._learned = trainable_clone(demonstrations, actions, problem.seed, EXPLORATION)
        source = [episode for group in sampler.source for episode in group]
        identity, self._scaling = _beginning(problem, settings, source)
        self._source_start = torch.tensor(first_observations(source).mean(0))
        target = sampler.first_look(problem.undo_map(identity), self.learned_policy())
        rng = np.random.default_rng(problem.seed)
        self._maps = first_maps(identity, source, target, self._scaling, settings, rng)
        self._distances = np.zeros(settings.starts)
        modules = [self._maps] if self._learned is None else [self._maps, self._learned]
        self._modules = torch.nn.ModuleList(modules).to(problem.device)
        weights = [{"params": module.parameters()} for module in modules]
        self._optimiser = torch.optim.Adam(weights, betas=ADAM_BETAS)

    def undo(self) -> UndoMap:
        """The map that has lately been nearest."""
        return self._problem.undo_map(self._maps.freeze(self._leader))

    def learned_policy(self) -> Policy | None:
        return None if self._learned is None else self._learned.freeze()

    def as_is(self, source: Sequence[Episode]) -> Batch:
        """The source's episodes, τ."""
        return Batch.of(source, self._scaling, self._problem.device, None)

    def mapped(self, target: Sequence[Episode]) -> Batch:
        """The target's episodes after each map, u(τ')."""
        return Batch.of(target, self._scaling, self._problem.device, self._maps)

    def loss(self, group: int, target: Batch, critique: Critique) -> torch.Tensor:
        """A number whose gradient has the pathwise part and the score-function part.

        Only the map that chose the actions has the second.
        """
        settings = self._settings
        policy = self._problem.policies[group] if self._learned is None else self._learned
        pathwise = (critique.distance + settings.start_weight * self._start_gaps(target)).sum()
        if not (
            settings.is_on_policy and isinstance(policy, DifferentiablePolicy | TrainablePolicy)
        ):
            return pathwise
        advantage = settings.score_weight * critique.advantage[self._leader]
        if settings.reward_weight:
            returns = advantage.new_tensor(_returns(target.episodes))
            advantage = advantage - settings.reward_weight * target.advantage(returns)
        observations = target.channels[self._leader, target.acted_on].float()
        log_probs = policy.log_prob(observations, torch.tensor(target.actions).to(advantage.device))
        return pathwise + (advantage * log_probs).sum()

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

    def rank(self, critiques: Sequence[Critique]) -> dict[str, float]:
        """Take note of each map's distance. Gives the metrics of the one that led until now."""
        leader, metrics = self._leader, [each.metrics for each in critiques]
        distances = np.mean([each["wasserstein"] for each in metrics], axis=0)
        self._distances = MEMORY * self._distances + distances
        return {name: fmean(each[name][leader] for each in metrics) for name in metrics[0]}

    def state_dict(self) -> dict[str, Any]:
        return {
            "modules": self._modules.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "distances": self._distances.tolist(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._modules.load_state_dict(state["modules"])
        self._optimiser.load_state_dict(state["optimiser"])
        self._distances = np.array(state["distances"])

    @property
    def _leader(self) -> int:
        return int(self._distances.argmin())

    def _start_gaps(self, target: Batch) -> torch.Tensor:
        """Without this, the later steps drag the first along, though its true place is known."""
        starts = target.states()[:, target.firsts].mean(1)
        return (starts - self._scaling.standardise(self._source_start).to(starts)).norm(dim=1)


def _beginning(
    problem: Problem, settings: LoopSettings, source: Sequence[Episode]
) -> tuple[AffineMap | FrameMap, Scaling]:
    """The map to start from, and how the critics see the source's channels."""
    if problem.source.observations.has_image:
        return first_frame_map(problem, source)
    sizes = problem.source.observations.size, problem.target.observations.size
    scaling = (Whitening if settings.reuse else Scaling).of(source)
    return AffineMap(np.eye(*sizes), np.zeros(sizes[0])), scaling


def _returns(episodes: Sequence[Episode]) -> list[float]:
    returns = [np.nan if each.rewards is None else float(each.rewards.sum()) for each in episodes]
    if not np.isfinite(returns).all():
        raise InputError("reward_weight needs the target's rewards, but it gave none, or NaN.")
    return returns
