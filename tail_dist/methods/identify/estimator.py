"""A stand-in for what a fault loses: the true observation, estimated from the last few steps.

It is trained by DAgger in the source with the fault: act behind the estimator, and fit it again.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.faults import Hypothesis
from tail_dist.faults.physics import Physics
from tail_dist.maps import AffineMap, Chain, NeuralMap, Recall, UndoMap
from tail_dist.methods.identify.rehearsal import Faulty
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.verify.verdict import Judge

FRAMES = 3
"""Earlier observations that it sees."""
ROUNDS, ROUND_STEPS, EPISODE_STEPS, LANES = 6, 8000, 1000, 8
HIDDEN, UPDATES, BATCH, LEARNING_RATE = 192, 1500, 256, 3e-3
RIDGE = 1e-4
LOST_STEPS = 10
CLOSE_ENOUGH = 0.03
"""A gap at which a rehearsal cannot be told from the source's own episodes."""


def with_estimator(
    judge: Judge, hypothesis: Hypothesis, inverse: UndoMap, noise: np.ndarray
) -> UndoMap:
    """The best in rehearsal of `inverse` alone, a linear estimator after it, and networks.

    `noise` is that of the target's sensors, (channels,).
    """
    source, rng = judge.source, np.random.default_rng(0)
    trainer = _Trainer(source, hypothesis, inverse, noise)
    # The healthy policy shows what the estimator will see once it works.
    trainer.collect(None, rng)
    undo, scores = inverse, {}
    for round_ in range(ROUNDS):
        source.problem.reporter.phase(f"Training an estimator, round {round_ + 1}")
        rehearsal = trainer.collect(undo, rng)
        falls = np.mean([judge.yardsticks[0].is_fall(episode) for episode in rehearsal])
        scores[undo] = judge.behaviour([rehearsal], False)[0] + falls
        if scores[undo] < CLOSE_ENOUGH or round_ == ROUNDS - 1:
            break
        undo = trainer.fit(with_network=round_ > 0)
    return min(scores, key=scores.__getitem__)


class _Trainer:
    def __init__(
        self, source: Source, hypothesis: Hypothesis, inverse: UndoMap, noise: np.ndarray
    ) -> None:
        self.source, self.structure = source, source.structure
        self.hypothesis, self.inverse, self.noise = hypothesis, inverse, noise
        self.ahead = sum(fault.foresight for fault in hypothesis)
        late = max(getattr(fault, "steps", 0) for fault in hypothesis)
        self.recall = Recall(FRAMES, actions=FRAMES + max(late, self.ahead, 1))
        self.inputs: list[np.ndarray] = []
        self.misses: list[np.ndarray] = []
        """What the estimator must add to the latest observation."""

    def collect(self, undo: UndoMap | None, rng: np.random.Generator) -> list[Episode]:
        """Rehearse behind a map, with a gap that differs from one batch to the next."""
        source, structure, episodes = self.source, self.structure, list[Episode]()
        fitted = self.hypothesis.of_kind(Physics)[0]
        for _ in range(6):
            if sum(episode.steps for episode in episodes) >= ROUND_STEPS:
                break
            physics = replace(
                fitted,
                strength=fitted.strength * rng.uniform(0.95, 1.05),
                lag=rng.uniform(0, fitted.lag + 0.1),
            )
            faulty = Faulty(
                source.problem.policies[0],
                structure,
                Hypothesis() + physics if undo is None else self.hypothesis + physics,
                undo or source.undo_map(source.identity),
                memory=24,
                sensor_noise=rng.uniform(0.7, 1.5) * self.noise,
                action_noise=(0.25 if undo is None else 0.05) * structure.action_deviation,
            )
            # Whole episodes, since a policy that gathers speed meets new states late.
            steps = min(EPISODE_STEPS, source.problem.horizon)
            batch = faulty.run(source, LANES * (1 + (steps < 300)), steps, rng)
            record = faulty.retraced(batch)
            true, chosen = np.array(record.true), np.array(record.chosen)
            if undo is None:  # Behind the fault, these would have been chosen that much sooner.
                self._keep(batch, true, self.hypothesis.show(true), np.roll(chosen, -self.ahead, 0))
            else:
                self._keep(batch, true, np.array(record.shown), chosen)
            episodes += batch
        return episodes

    def fit(self, with_network: bool) -> UndoMap:
        """By ridge regression, and then a network for what that leaves."""
        inputs, misses = np.concatenate(self.inputs), np.concatenate(self.misses)
        size, echoes = self.structure.size, [echo.channel for echo in self.structure.echoes]
        columns = np.arange(inputs.shape[1])
        # An echo shows whichever action the deploy loop feeds back, so it cannot be relied on.
        is_echo = np.isin(columns % size, echoes) & (columns < size * (1 + FRAMES))
        read = np.flatnonzero((np.ptp(inputs, axis=0) > 0) & ~is_echo)
        mended = np.flatnonzero(np.abs(misses).max(axis=0) > 1e-5 * self.structure.deviation)
        x = inputs[:, read].astype(float)
        mean, covariance = x.mean(axis=0), np.atleast_2d(np.cov(x.T))
        # Whitening brings out the differences between frames, which is where speeds lie.
        spread = np.sqrt(covariance.diagonal())
        powers, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
        whiten = axes / np.sqrt(powers.clip(0) + RIDGE) / spread[:, None]
        x, level = (x - mean) @ whiten, misses[:, mended].mean(axis=0)
        weight = x.T @ (misses[:, mended] - level) / len(x)

        def widened(matrix: np.ndarray, bias: np.ndarray) -> AffineMap:
            """A map of the whitened inputs, as one of all that is recalled."""
            full = np.zeros((len(bias), len(columns)))
            full[:, read] = (whiten @ matrix).T
            return AffineMap(full, bias - mean @ whiten @ matrix)

        into = np.eye(size)[:, mended]
        linear = widened(weight @ into.T, into @ level)
        skip = AffineMap(linear.weight + np.eye(size, len(columns)), linear.bias)
        estimator: AffineMap | NeuralMap = skip
        if with_network:
            left = misses[:, mended] - level - x @ weight
            scale = np.sqrt(left.std(axis=0) * self.structure.deviation[mended]) + 1e-12
            # A network would fit the noise in the faintest directions.
            soften = (powers.clip(0) + RIDGE) ** 0.25
            first, second, last = train_network(
                x * soften, left / scale, self.source.problem.device
            )
            out = into * scale
            layers = (
                widened(soften[:, None] * first.weight.T, first.bias),
                second,
                AffineMap(out @ last.weight, out @ last.bias),
            )
            estimator = NeuralMap(skip, layers)
        return replace(
            self.inverse, transform=Chain([self.inverse.transform, self.recall, estimator])
        )

    def _keep(
        self, episodes: Sequence[Episode], true: np.ndarray, shown: np.ndarray, chosen: np.ndarray
    ) -> None:
        recalling = replace(
            self.inverse, transform=Chain([self.inverse.transform, self.recall]), action_map=None
        )
        running, rows = recalling.start(), []
        for observation, action in zip(shown, chosen, strict=True):
            rows.append(running.observation(observation))
            running.action(action)
        inputs, wanted = np.array(rows), true.copy()
        for fault in (fault for fault in self.hypothesis if fault.foresight):
            at = self.structure.stacked(fault.witnesses)
            wanted[..., at] = np.roll(wanted[..., at], -fault.foresight, axis=0)
        # The last steps before a fall are beyond saving, and their errors would drown the rest.
        ends = [each.steps - self.ahead - LOST_STEPS * each.terminated for each in episodes]
        is_kept = np.arange(len(true))[:, None] <= ends
        self.inputs.append(inputs[is_kept].astype(np.float32))
        self.misses.append((wanted - inputs[..., : self.structure.size])[is_kept])


def train_network(inputs: np.ndarray, outputs: np.ndarray, device: str) -> list[AffineMap]:
    generator = torch.Generator().manual_seed(len(inputs))
    x, y = (torch.tensor(each, dtype=torch.float32, device=device) for each in (inputs, outputs))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        linears = [
            torch.nn.Linear(*sizes) for sizes in pairwise([x.shape[1], HIDDEN, HIDDEN, y.shape[1]])
        ]
    network = torch.nn.Sequential(
        linears[0], torch.nn.Tanh(), linears[1], torch.nn.Tanh(), linears[2]
    ).to(device)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, total_steps=UPDATES, pct_start=0.1
    )
    with torch.enable_grad():
        for batch in torch.randint(len(x), (UPDATES, BATCH), generator=generator).to(device):
            optimiser.zero_grad()
            torch.nn.functional.smooth_l1_loss(network(x[batch]), y[batch], beta=0.2).backward()
            optimiser.step()
            schedule.step()
    return [
        AffineMap(*(part.detach().cpu().double().numpy() for part in each.parameters()))
        for each in linears
    ]
