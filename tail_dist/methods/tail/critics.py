"""The two ways to tell mapped target episodes from the source's: transport, and a discriminator."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from tail_dist.transport.potentials import HIDDEN, perceptron


@dataclass(frozen=True)
class Batch:
    """Episodes, with their observations in the source's coordinates and on the learner's device."""

    episodes: Sequence[Episode]
    channels: torch.Tensor
    """(observations, channels), end to end. A target's carry the map's gradient."""
    scaling: Scaling

    @classmethod
    def of(
        cls, episodes: Sequence[Episode], scaling: Scaling, device: str, undo: nn.Module | None
    ) -> "Batch":
        joined = np.concatenate([episode.observations for episode in episodes], dtype=np.float64)
        channels = torch.tensor(joined, device=device)
        return cls(episodes, channels if undo is None else undo(channels), scaling)

    def trajectories(self) -> Sequence[torch.Tensor]:
        """Standardised (length, channels), one an episode."""
        lengths = [episode.steps + 1 for episode in self.episodes]
        return self.scaling.standardise(self.channels).split(lengths)

    def steps(self) -> tuple[torch.Tensor, np.ndarray]:
        """The (steps, channels) observations that were acted on, and the actions taken."""
        acted = np.ones(len(self.channels), dtype=bool)
        acted[np.cumsum([episode.steps + 1 for episode in self.episodes]) - 1] = False
        actions = np.concatenate([episode.actions for episode in self.episodes])
        return self.channels[torch.from_numpy(acted)], actions

    def blame(self, penalties: torch.Tensor) -> torch.Tensor:
        """(episodes,) -> the (steps,) weights of log π that give the mean penalty's gradient.

        Each episode's baseline is the mean of the others, which leaves the gradient unbiased.
        """
        advantages = (penalties - penalties.mean()) / (len(penalties) - 1)
        steps = torch.tensor([episode.steps for episode in self.episodes], device=penalties.device)
        return advantages.repeat_interleave(steps)


@dataclass(frozen=True)
class Assessment:
    distance: torch.Tensor
    """What the map descends. Its own gradient is the pathwise part."""
    blame: torch.Tensor
    """(steps,) the weight of each action's log-probability in the score-function part."""
    metrics: dict[str, float]


class Critic(Stateful, Protocol):
    def compare(self, source: Batch, target: Batch) -> None:
        """Take up a new pair of batches."""

    def objective(self) -> torch.Tensor:
        """What the critic ascends."""

    def ascend(self, objective: torch.Tensor) -> None: ...

    def assess(self) -> Assessment: ...


class TransportCritic(Dual):
    """The potentials h and g over whole trajectories, with DTW as the cost."""

    def __init__(self, settings: TailSettings, channels: int, seed: int, device: str) -> None:
        super().__init__(channels, settings.alpha, settings.critic_learning_rate, seed, device)
        self._cost = make_cost(settings.cost, settings.band, settings.gamma)

    def compare(self, source: Batch, target: Batch) -> None:
        self._batch = target
        xs, ys = source.trajectories(), target.trajectories()
        self.load(xs, ys, self._cost(xs, ys))

    def assess(self) -> Assessment:
        distance, shares = self.estimate()
        return Assessment(distance, self._batch.blame(shares), {"wasserstein": distance.item()})


class Discriminator:
    """Section 3.3's f: the probability that a state and action are the mapped target's."""

    def __init__(
        self,
        settings: AdversarialSettings,
        channels: int,
        actions: ActionSpec,
        seed: int,
        device: str,
    ) -> None:
        self._settings, self._actions = settings, actions
        sizes = [channels + actions.size, HIDDEN, HIDDEN, 1]
        network = perceptron(sizes, nn.SiLU, torch.Generator().manual_seed(seed))
        self._logit = network.append(nn.Flatten(0)).to(device)
        self._optimiser = torch.optim.Adam(
            network.parameters(), settings.critic_learning_rate, maximize=True, fused=True
        )
        # On the CPU, since one kind of device cannot load the state of another's generator.
        self._noise = torch.Generator().manual_seed(seed)
        # f's own estimate stays near log 2 until the two sides overlap, so it shows no progress.
        self._gauge = TransportCritic(TailSettings(), channels, seed, device)

    def compare(self, source: Batch, target: Batch) -> None:
        self._batch = target
        self._source, self._target = self._pairs(source), self._pairs(target)
        self._gauge.compare(source, target)

    def objective(self) -> torch.Tensor:
        """E log f(u(s), a) + E log(1 - f(s, a)), which peaks at 2 · JS - log 4."""
        target, source = self._blurred(self._target).detach(), self._blurred(self._source)
        logsigmoid = nn.functional.logsigmoid
        return logsigmoid(self._logit(target)).mean() + logsigmoid(-self._logit(source)).mean()

    def ascend(self, objective: torch.Tensor) -> None:
        self._optimiser.zero_grad()
        objective.backward()
        self._optimiser.step()
        self._gauge.ascend(self._gauge.objective())

    def assess(self) -> Assessment:
        # log f has no slope where f is sure, so the map descends f's logit, with the same minimum.
        logits = self._logit(self._blurred(self._target))
        with torch.no_grad():
            excess = (logits - logits.mean()) / len(logits)
            parts = excess.split([episode.steps for episode in self._batch.episodes])
            blame = torch.cat([self._to_go(part) for part in parts])
            divergence = (self.objective().item() + np.log(4)) / 2
        metrics = {**self._gauge.assess().metrics, "jensen_shannon": divergence}
        return Assessment(logits.mean(), blame, metrics)

    def state_dict(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in (self._logit, self._optimiser, self._gauge)]
        return {"parts": parts, "noise": self._noise.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        network, optimiser, gauge = state["parts"]
        self._logit.load_state_dict(network)
        self._optimiser.load_state_dict(optimiser)
        self._gauge.load_state_dict(gauge)
        self._noise.set_state(state["noise"])

    def _pairs(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        channels, actions = batch.steps()
        states = batch.scaling.standardise(channels)
        return states, states.new_tensor(self._actions.encode(actions))

    def _blurred(self, pairs: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        """f's input. The noise makes the sides overlap, even on a grid, so that f has a slope."""
        states, actions = pairs
        noise = torch.randn(states.shape, generator=self._noise).to(states.device)
        return torch.cat([(states + self._settings.input_noise * noise).asinh(), actions], dim=1)

    def _to_go(self, values: torch.Tensor) -> torch.Tensor:
        """(T,) -> (T,) the discounted sums from each step on."""
        times = torch.arange(len(values)).to(values)
        return (self._settings.discount ** (times - times[:, None]).abs()).triu() @ values
