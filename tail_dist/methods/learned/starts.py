"""First guesses, by matching the moments of the target's steps to those of the source's replays.

Both sides get a unit scale, which leaves a rotation or a signed permutation R to find. It maximises

    <R, linear> + Σ_k <S_k, R T_k Rᵀ> / 2 + <|R|, unsigned>

where S and T are second moments, and `linear` holds the effects of the actions on both sides.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.methods.learned.candidate import Candidate
from tail_dist.methods.learned.whitening import moving, standardising, whitening

RESTARTS = 40
LAGS = 8
Peak = tuple[float, np.ndarray, np.ndarray]
"""A local maximum: its score, R, and the order of the actions."""


class Moments:
    def __init__(self, episodes: Sequence[Episode], by_channel: bool) -> None:
        seen = np.concatenate([episode.observations for episode in episodes])
        self.episodes, self.moving = episodes, moving(seen)
        self.coordinates = standardising(seen) if by_channel else whitening(seen)
        levels, changes = self.steps(episodes)
        self.speed = np.sqrt(np.mean(changes**2, axis=0 if by_channel else None)) + 1e-6
        firsts = self.coordinates(np.stack([episode.observations[0] for episode in episodes]))
        self.first = firsts.mean(axis=0)
        self.quantiles = np.quantile(levels, np.linspace(0.02, 0.98, 25), axis=0)
        changes, firsts = changes / self.speed, firsts - self.first
        products = [(levels, levels), (levels, changes), (changes, changes), (firsts, firsts)]
        self.second = np.stack([0.7 * left.T @ right / len(left) for left, right in products])

    def steps(self, episodes: Sequence[Episode]) -> tuple[np.ndarray, np.ndarray]:
        """Each step's midpoint and change: (steps, coordinates) twice."""
        before = self.coordinates(np.concatenate([each.observations[:-1] for each in episodes]))
        after = self.coordinates(np.concatenate([each.observations[1:] for each in episodes]))
        return (before + after) / 2, after - before

    def impulse_response(self, spec: ActionSpec) -> np.ndarray:
        """(lags, actions, coordinates): how far a typical action has moved things by then."""
        inputs = []
        for episode in self.episodes:
            actions = spec.encode(episode.actions) - spec.is_discrete / spec.size
            history = [np.pad(actions, ((lag, 0), (0, 0)))[: episode.steps] for lag in range(LAGS)]
            # What happens after a reset with no action at all must not be put down to one.
            clock = np.exp(-np.arange(episode.steps)[:, None] / [3, 12, np.inf])
            inputs.append(np.hstack([*history, clock]))
        table = np.concatenate(inputs)
        gram = table.T @ table + 1e-3 * len(table) * np.eye(table.shape[1])
        effects = np.linalg.solve(gram, table.T @ self.steps(self.episodes)[1])[: LAGS * spec.size]
        return table[:, : spec.size].std() * effects.reshape(LAGS, spec.size, -1).cumsum(axis=0)


class Matcher:
    def __init__(
        self,
        replays: Sequence[Episode],
        target: Sequence[Episode],
        spec: ActionSpec,
        by_channel: bool,
    ) -> None:
        """`replays` holds as many replays of each target episode, in their order."""
        self.spec, self.by_channel = spec, by_channel
        ours, theirs = self.sides = Moments(replays, by_channel), Moments(target, by_channel)
        self.linear = np.outer(ours.first, theirs.first) / 2
        self.unsigned = np.zeros_like(self.linear)
        if by_channel:
            # A channel's own distribution and speed identify it, whatever the actions were.
            same, negated = (
                np.abs(ours.quantiles[:, :, None] - each[:, None]).mean(axis=0)
                for each in (theirs.quantiles, -theirs.quantiles[::-1])
            )
            self.linear += (negated - same) / 2
            self.unsigned -= (same + negated) / 2 + np.abs(
                np.log(ours.speed[:, None] / theirs.speed)
            )

    def guesses(self, count: int, rng: np.random.Generator) -> list[Candidate]:
        """For a target that takes its actions as the source does."""
        (ours, theirs), order = self.sides, np.eye(self.spec.size)
        repeats = len(ours.episodes) // len(theirs.episodes)
        cut = [
            theirs.episodes[at // repeats].head(each.steps) for at, each in enumerate(ours.episodes)
        ]
        (levels, changes), (shown, moves) = ours.steps(ours.episodes), theirs.steps(cut)
        paired = levels.T @ shown + (changes / ours.speed).T @ (moves / theirs.speed)
        linear = self.linear + paired / len(levels)
        shakes = np.linspace(0, 4, RESTARTS) * (np.sqrt(np.mean(linear**2)) + 0.1)
        starts = (linear + shake * rng.standard_normal(linear.shape) for shake in shakes)
        peaks = [self._climb(start, lambda _: (linear, order)) for start in starts]
        return [self._candidate(peak) for peak in _distinct(peaks)[:count]]

    def guesses_with_actions(self, count: int, rng: np.random.Generator) -> list[Candidate]:
        """Random actions look alike in any order, and each one's effect tells its partner."""
        spec, (ours, theirs) = self.spec, (side.impulse_response(self.spec) for side in self.sides)

        def given(order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self.linear + 3 * np.tensordot(ours, order @ theirs, ([0, 1], [0, 1])), order

        def paired(guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            worth = (ours @ guess @ theirs.swapaxes(1, 2)).sum(axis=0)
            signs = 1 if spec.is_discrete else np.copysign(1, worth + 0.02 * np.abs(worth).max())
            return given(signs * _assignment(signs * worth))

        def climb(order: np.ndarray) -> Peak:
            fixed = given(order)
            return self._climb(self._climb(fixed[0], lambda _: fixed)[1], paired)

        restarts = RESTARTS * (5 if self.by_channel else 1)
        peaks = [climb(rng.permutation(np.eye(spec.size))) for _ in range(restarts)]
        # A joint and its action hold each other in a wrong place, so move the actions by force.
        for best in _distinct(peaks)[: restarts // 20]:
            for _ in range(2 * spec.size):
                peaks += (nearby := [climb(order) for order in nearby_orders(best[2], spec)])
                if (better := _distinct([best, *nearby])[0])[0] < best[0] + 1e-3:
                    break
                best = better
        # On a symmetric body, variants of one mirror image can crowd out the truth.
        ranked = _distinct(peaks)
        orders = [(order + 0).tobytes() for _, _, order in ranked]
        leaders = [orders.index(each) for each in dict.fromkeys(orders)][:3]
        return [self._candidate(ranked[at]) for at in {*range(min(count, len(ranked))), *leaders}]

    def _climb(
        self, slope: np.ndarray, linear: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    ) -> Peak:
        (ours, theirs), guess = (side.second for side in self.sides), self._project(slope)
        for _ in range(30):
            pull, order = linear(guess)
            both = ours @ guess @ theirs.swapaxes(1, 2) + ours.swapaxes(1, 2) @ guess @ theirs
            quadratic = both.sum(axis=0) / 2
            score = np.sum(guess * (pull + quadratic / 2) + np.abs(guess) * self.unsigned)
            previous, guess = guess, self._project(pull + quadratic + 0.05 * guess)
            if np.abs(guess - previous).max() < 1e-2:
                break
        return float(score), previous, order

    def _project(self, slope: np.ndarray) -> np.ndarray:
        if not self.by_channel:
            left, _, right = np.linalg.svd(slope, full_matrices=False)
            return left @ right
        live = np.outer(*(side.moving for side in self.sides))
        worth = live * (np.abs(slope) + self.unsigned - self.unsigned.min() + 1)
        return np.copysign(live * _assignment(worth), slope)

    def _candidate(self, peak: Peak) -> Candidate:
        ours, theirs = (side.coordinates for side in self.sides)
        affine = theirs.affine(ours.colour @ peak[1], ours.mean)
        return Candidate(affine, (affine.weight != 0) | (not self.by_channel), peak[2])


def nearby_orders(order: np.ndarray, spec: ActionSpec) -> Iterator[np.ndarray]:
    """With two more actions swapped, or one more negated."""
    for pair in combinations(range(spec.size), 2):
        swapped = order.copy()
        swapped[list(pair)] = order[list(pair[::-1])]
        yield swapped
    for signs in () if spec.is_discrete else 1 - 2 * np.eye(spec.size):
        yield order * signs


def _assignment(worth: np.ndarray) -> np.ndarray:
    chosen = np.zeros_like(worth)
    chosen[linear_sum_assignment(worth, maximize=True)] = 1
    return chosen


def _distinct(peaks: Sequence[Peak]) -> list[Peak]:
    """The best few that differ from each other, best first."""
    kept: list[Peak] = []
    for peak in sorted(peaks, key=lambda peak: -peak[0]):
        if len(kept) < RESTARTS and all(np.linalg.norm(peak[1] - each[1]) > 1 for each in kept):
            kept.append(peak)
    return kept
