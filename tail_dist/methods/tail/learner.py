"""Lines 2, 9 and 10 of Algorithm 1: the map, the learned policy, and their gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.errors import InputError, TailDistError
from tail_dist.maps import AffineMap, FrameMap, UndoMap
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import LoopSettings
from tail_dist.methods.tail.cloning import TrainablePolicy, trainable_clone
from tail_dist.methods.tail.critics import Assessment, Batch
from tail_dist.methods.tail.frames import TrainableCamera, first_frame_map
from tail_dist.methods.tail.sampling import Sampler
from tail_dist.methods.tail.trainable import Scaling, TrainableMap, trainable, with_network
from tail_dist.policies.protocol import DifferentiablePolicy, Policy

# The gradient shrinks tenfold as the policy recovers, so Adam's memory of its size is short.
ADAM_BETAS = (0.8, 0.95)
EXPLORATION = 0.3
"""The learned policy starts this noisy, and line 10 sharpens it.

An exact clone of narrow demonstrations would get stuck as a narrow policy does.
"""


class Learner:
    """Holds u, and μ where it has to be learned from demonstrations.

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
        identity, self._scaling = _beginning(problem, source)
        self._source_start = torch.tensor(_starts(source).mean(0))
        groups = sampler.draw_target(problem.undo_map(identity), self.learned_policy())
        self._map = self._first_map(identity, source, [each for group in groups for each in group])
        modules = [self._map] if self._learned is None else [self._map, self._learned]
        self._modules = torch.nn.ModuleList(modules).to(problem.device)
        weights = [{"params": module.parameters()} for module in modules]
        self._optimiser = torch.optim.Adam(weights, betas=ADAM_BETAS)

    def undo(self) -> UndoMap:
        return self._problem.undo_map(self._map.freeze())

    def learned_policy(self) -> Policy | None:
        return None if self._learned is None else self._learned.freeze()

    def as_is(self, source: Sequence[Episode]) -> Batch:
        """The source's episodes, τ."""
        return Batch.of(source, self._scaling, self._problem.device, None)

    def mapped(self, target: Sequence[Episode]) -> Batch:
        """The target's episodes after the map, u(τ')."""
        return Batch.of(target, self._scaling, self._problem.device, self._map)

    def loss(self, group: int, target: Batch, assessment: Assessment) -> torch.Tensor:
        """A number whose gradient has the pathwise part and the score-function part."""
        policy = self._problem.policies[group] if self._learned is None else self._learned
        pathwise = assessment.distance + self._settings.start_weight * self._start_gap(target)
        if not isinstance(policy, DifferentiablePolicy | TrainablePolicy):
            return pathwise
        blame = self._settings.score_weight * assessment.blame
        if self._settings.reward_weight:
            returns = blame.new_tensor(_returns(target.episodes))
            blame = blame - self._settings.reward_weight * target.blame(returns)
        observations, actions = target.steps()
        log_probs = policy.log_prob(observations.float(), torch.tensor(actions).to(blame.device))
        return pathwise + (blame * log_probs).sum()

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
        self._modules.load_state_dict(state["modules"])
        self._optimiser.load_state_dict(state["optimiser"])

    def _start_gap(self, target: Batch) -> torch.Tensor:
        """Without this, the later steps drag the first along, though its true place is known."""
        start = torch.stack([each[0] for each in target.trajectories()]).mean(0)
        return (start - self._scaling.standardise(self._source_start).to(start)).norm()

    def _first_map(
        self, identity: AffineMap | FrameMap, source: Sequence[Episode], target: Sequence[Episode]
    ) -> TrainableMap:
        """Where episodes start does not depend on the policy, so the map is anchored there."""
        if isinstance(identity, FrameMap):
            return TrainableCamera(identity, target)
        family, deviation = self._settings.family, Scaling.of(target).deviation
        if len(deviation) == len(self._scaling.deviation):
            # A failing policy may hardly move, which says little about a channel's range.
            deviation = np.maximum(deviation, self._scaling.deviation)
        inputs = Scaling(_starts(target).mean(0), deviation)
        if family == "linear":
            return trainable(identity, inputs, self._scaling, linear=True)
        shifted = AffineMap(identity.weight, _clear_gap(_starts(source), identity(_starts(target))))
        if family == "affine":
            return trainable(shifted, inputs, self._scaling)
        neural = with_network(shifted, inputs, np.random.default_rng(self._problem.seed))
        return trainable(neural, inputs, self._scaling)


def _beginning(problem: Problem, source: Sequence[Episode]) -> tuple[AffineMap | FrameMap, Scaling]:
    """The map to start from, and how the critics see the source's channels."""
    if problem.source.observations.has_image:
        return first_frame_map(problem, source)
    sizes = problem.source.observations.size, problem.target.observations.size
    return AffineMap(np.eye(*sizes), np.zeros(sizes[0])), Scaling.of(source)


def _starts(episodes: Sequence[Episode]) -> np.ndarray:
    return np.array([episode.observations[0] for episode in episodes], dtype=np.float64)


def _clear_gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The difference of two samples' means, in the channels where it is beyond chance."""
    gap = first.mean(0) - second.mean(0)
    spread = np.maximum(first.std(0), second.std(0))
    return gap * (np.abs(gap) > 4 * spread * np.sqrt(1 / len(first) + 1 / len(second)))


def _returns(episodes: Sequence[Episode]) -> list[float]:
    returns = [np.nan if each.rewards is None else float(each.rewards.sum()) for each in episodes]
    if not np.isfinite(returns).all():
        raise InputError("reward_weight needs the target's rewards, but it gave none, or NaN.")
    return returns
