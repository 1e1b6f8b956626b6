"""The two ways to tell mapped target episodes from the source's: transport, and a discriminator."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.methods.settings import AdversarialSettings, TailSettings
from tail_dist.methods.tail.snapshots import Stateful
from tail_dist.methods.tail.trainable import Scaling
from tail_dist.transport.costs import make_cost
from tail_dist.transport.dual import Dual
from tail_dist.transport.potentials import HIDDEN, perceptron, stacked


@dataclass(frozen=True)
class Batch:
    """Episodes, with their observations in the source's coordinates and on the learner's device."""

    episodes: Sequence[Episode]
    channels: torch.Tensor
    """(maps, observations, channels), end to end. A target's carry the maps' gradient."""
    scaling: Scaling

    @classmethod
    def of(
        cls, episodes: Sequence[Episode], scaling: Scaling, device: str, undo: nn.Module | None
    ) -> "Batch":
        joined = np.concatenate([episode.observations for episode in episodes], dtype=np.float64)
        channels = torch.tensor(joined, device=device)
        channels = channels if undo is None else undo(channels)
        return cls(episodes, channels.reshape(-1, *channels.shape[-2:]), scaling)

    def states(self) -> torch.Tensor:
        """(maps, observations, features), standardised."""
        return self.scaling.standardise(self.channels)

    @cached_property
    def lengths(self) -> np.ndarray:
        """(episodes,) how many observations each has."""
        return np.array([episode.steps + 1 for episode in self.episodes])

    @property
    def firsts(self) -> torch.Tensor:
        """(episodes,) the row of each one's first observation."""
        return torch.from_numpy(self.lengths.cumsum() - self.lengths)

    @property
    def acted_on(self) -> torch.Tensor:
        """(steps,) the rows of the observations that an action followed."""
        return torch.from_numpy(np.delete(np.arange(self.lengths.sum()), self.lengths.cumsum() - 1))

    @property
    def actions(self) -> np.ndarray:
        return np.concatenate([episode.actions for episode in self.episodes])

    def advantage(self, penalties: torch.Tensor) -> torch.Tensor:
        """(..., episodes) -> the (..., steps) weights of log π for the mean penalty's gradient.

        Each episode's baseline is the mean of the others, which leaves the gradient unbiased.
        """
        advantages = (penalties - penalties.mean(-1, keepdim=True)) / (len(self.episodes) - 1)
        return advantages[..., np.repeat(np.arange(len(self.episodes)), self.lengths - 1)]


@dataclass(frozen=True)
class Critique:
    distance: torch.Tensor
    """(maps,) what each map descends. Its own gradient is the pathwise part."""
    advantage: torch.Tensor
    """(maps, steps) the weight of each action's log-probability in the score-function part."""
    metrics: dict[str, list[float]]
    """A value for each map."""


class Critic(Stateful, Protocol):
    def compare(self, source: Batch, target: Batch) -> None:
        """Take up a new pair of batches."""

    def objective(self) -> torch.Tensor:
        """What the critic ascends."""

    def ascend(self, objective: torch.Tensor) -> None: ...

    def assess(self) -> Critique: ...


class TransportCritic(Dual):
    """The potentials h and g over whole trajectories, with DTW as the cost."""

    def __init__(
        self,
        settings: TailSettings,
        channels: int,
        seed: int,
        device: str,
        maps: int = 1,
        actions: ActionSpec | None = None,
    ) -> None:
        """With no `actions`, the cost compares the states alone."""
        self._cost = make_cost(settings.cost, settings.band, settings.gamma)
        self._actions = actions if settings.action_weight else None
        self._action_weight = settings.action_weight
        dim = channels + (self._actions.size if self._actions else 0)
        rate = settings.critic_learning_rate
        super().__init__(dim, settings.hinge_weight, rate, seed, device, maps)

    def compare(self, source: Batch, target: Batch) -> None:
        self._batch = target
        xs, ys = self._trajectories(source), self._trajectories(target)
        self.load(xs, ys, self._cost(xs, ys))

    def assess(self) -> Critique:
        distance, shares = self.estimate()
        return Critique(distance, self._batch.advantage(shares), {"wasserstein": distance.tolist()})

    def _trajectories(self, batch: Batch) -> Sequence[torch.Tensor]:
        """A step is a state, and beside it the action that led there."""
        steps = batch.states()
        if self._actions is not None:
            encoded = self._action_weight * self._actions.encode(batch.actions)
            actions = steps.new_zeros(*steps.shape[:2], self._actions.size)
            actions[:, batch.acted_on + 1] = steps.new_tensor(encoded)
            steps = torch.cat([steps, actions], dim=2)
        return steps.flatten(0, 1).split(batch.lengths.tolist() * len(steps))


class Discriminator:
    """Section 3.3's f: the probability that a state and action are the mapped target's."""

    def __init__(
        self,
        settings: AdversarialSettings,
        channels: int,
        seed: int,
        device: str,
        maps: int,
        actions: ActionSpec,
    ) -> None:
        self._settings, self._maps, self._actions = settings, maps, actions
        sizes = [channels + actions.size, HIDDEN, HIDDEN, 1]
        network = perceptron(sizes, nn.SiLU, torch.Generator().manual_seed(seed))
        self._logit = stacked(network, maps).append(nn.Flatten(1)).to(device)
        self._optimiser = torch.optim.Adam(
            self._logit.parameters(), settings.critic_learning_rate, maximize=True, fused=True
        )
        # On the CPU, since one kind of device cannot load the state of another's generator.
        self._noise = torch.Generator().manual_seed(seed)
        # f's own estimate stays near log 2 until the two sides overlap, so it shows no progress.
        self._gauge = TransportCritic(TailSettings(), channels, seed, device, maps)

    def compare(self, source: Batch, target: Batch) -> None:
        self._batch = target
        self._source, self._target = self._pairs(source), self._pairs(target)
        self._gauge.compare(source, target)

    def objective(self) -> torch.Tensor:
        return self._objectives().sum()

    def ascend(self, objective: torch.Tensor) -> None:
        self._optimiser.zero_grad()
        objective.backward()
        self._optimiser.step()
        self._gauge.ascend(self._gauge.objective())

    def assess(self) -> Critique:
        # log f has no slope where f is sure, so the map descends f's logit, with the same minimum.
        logits = self._logit(self._blurred(self._target))
        with torch.no_grad():
            excess = (logits - logits.mean(1, keepdim=True)) / logits.shape[1]
            parts = excess.T.split([episode.steps for episode in self._batch.episodes])
            advantage = torch.cat([self._to_go(part) for part in parts]).T
            divergence = (self._objectives().double() + np.log(4)) / 2
        metrics = {**self._gauge.assess().metrics, "jensen_shannon": divergence.tolist()}
        return Critique(logits.mean(1), advantage, metrics)

    def state_dict(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in (self._logit, self._optimiser, self._gauge)]
        return {"parts": parts, "noise": self._noise.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        network, optimiser, gauge = state["parts"]
        self._logit.load_state_dict(network)
        self._optimiser.load_state_dict(optimiser)
        self._gauge.load_state_dict(gauge)
        self._noise.set_state(state["noise"])

    def _objectives(self) -> torch.Tensor:
        """(maps,) E log f(u(s), a) + E log(1 - f(s, a)), which peaks at 2 · JS - log 4."""
        target, source = self._blurred(self._target).detach(), self._blurred(self._source)
        logsigmoid = nn.functional.logsigmoid
        return logsigmoid(self._logit(target)).mean(1) + logsigmoid(-self._logit(source)).mean(1)

    def _pairs(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        states = batch.scaling.standardise(batch.channels[:, batch.acted_on])
        actions = states.new_tensor(self._actions.encode(batch.actions))
        return states.expand(self._maps, -1, -1), actions.expand(self._maps, -1, -1)

    def _blurred(self, pairs: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        """f's input. The noise makes the sides overlap, even on a grid, so that f has a slope."""
        states, actions = pairs
        noise = torch.randn(states.shape, generator=self._noise).to(states.device)
        return torch.cat([(states + self._settings.input_noise * noise).asinh(), actions], dim=2)

    def _to_go(self, values: torch.Tensor) -> torch.Tensor:
        """(T, maps) -> (T, maps) the discounted sums from each step on."""
        times = torch.arange(len(values)).to(values)
        return (self._settings.discount ** (times - times[:, None]).abs()).triu() @ values
