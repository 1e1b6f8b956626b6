"""First guesses, in closed form, from the same kind of actions played in both domains.

Both sides get a unit scale, which leaves a rotation or a signed permutation to find. The best
one aligns the target's steps with the source's replays of them, and matches their moments too,
since resets can move a channel more than actions do.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.maps import ActionMap
from tail_dist.methods.learned.fitting import Candidate
from tail_dist.methods.learned.frames import Frame, moving
from tail_dist.methods.learned.readings import action_map, impulse_response, nearby_orders

RESTARTS = 40
ACTION_ORDERS = 3
QUANTILES = np.linspace(0.02, 0.98, 25)
SIGN_PREFERENCE = 0.02
"""Favours actions that keep their sign, where a mirror image would match as well."""

Peak = tuple[float, np.ndarray]
"""A local maximum: its score and its guess."""


class Matcher:
    """Maximises <R, linear> + Σ <S, R T Rᵀ> / 2 + <|R|, unsigned> over guesses R.

    S and T are matching second moments of the source and the target. R is a signed permutation
    if `by_channel`, and a rotation otherwise.
    """

    def __init__(
        self, source: Sequence[Episode], target: Sequence[Episode], by_channel: bool
    ) -> None:
        self.by_channel = by_channel
        self.source, self.target = _Side(source, by_channel), _Side(target, by_channel)
        self.linear = np.outer(self.source.first_mean, self.target.first_mean) / 2
        self.unsigned = np.zeros_like(self.linear)
        if by_channel:
            # A channel's own distribution and speed identify it, whatever the actions were.
            same, negated = (
                np.abs(self.source.quantiles[:, :, None] - quantiles[:, None]).mean(axis=0)
                for quantiles in (self.target.quantiles, -self.target.quantiles[::-1])
            )
            speed = np.abs(np.log(self.source.speed[:, None] / self.target.speed))
            self.linear += (negated - same) / 2
            self.unsigned -= (same + negated) / 2 + speed

    def guesses(self, originals: Sequence[Episode], rng: np.random.Generator) -> list[Candidate]:
        """Best first. `originals` holds the target episode that each source episode replayed."""
        cut = [
            original.head(replay.steps)
            for replay, original in zip(self.source.episodes, originals, strict=True)
        ]
        ours, theirs = self.source.features(self.source.episodes), self.target.features(cut)
        paired = sum(left.T @ right for left, right in zip(ours, theirs, strict=True))
        linear = self.linear + paired / len(ours[0])
        size = np.sqrt(np.mean(linear**2)) + 0.1
        starts = [
            linear + shake * size * rng.standard_normal(linear.shape)
            for shake in np.linspace(0, 4, RESTARTS)
        ]
        peaks = [self._climb(self._project(start), lambda _: linear) for start in starts]
        return [self._candidate(guess) for guess in _distinct(peaks)]

    def guesses_with_actions(
        self, spec: ActionSpec, rng: np.random.Generator, count: int
    ) -> list[tuple[Candidate, ActionMap]]:
        """The same for a target that may take its actions in another order.

        Replays are no use then. But random actions look alike in any order, so the moments still
        match, and so does each action's impulse response once it has its right partner.

        Gives the `count` best, and the best of each of the few likeliest orders of the actions:
        on a symmetric body, variants of one mirror image can crowd out the truth.
        """
        ours, theirs = (
            impulse_response(side.episodes, side.frame, spec) for side in (self.source, self.target)
        )
        actions, restarts = np.arange(spec.size), RESTARTS * (5 if self.by_channel else 1)

        def partners(guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            worth = np.einsum("lis,lks->ik", theirs @ guess.T, ours)
            signs = np.copysign(1, worth + SIGN_PREFERENCE * np.abs(worth).max())
            signs = np.ones_like(worth) if spec.is_discrete else signs
            index = linear_sum_assignment(signs * worth, maximize=True)[1]
            return index, signs[actions, index]

        def linear(index: np.ndarray, sign: np.ndarray) -> np.ndarray:
            crossed = np.tensordot(ours[:, index] * sign[:, None], theirs, axes=([0, 1], [0, 1]))
            return self.linear + 3 * crossed

        def climb(index: np.ndarray, sign: np.ndarray) -> Peak:
            fixed = linear(index, sign)
            _, guess = self._climb(self._project(fixed), lambda _: fixed)
            return self._climb(guess, lambda guess: linear(*partners(guess)))

        peaks = [climb(rng.permutation(spec.size), np.ones(spec.size)) for _ in range(restarts)]
        # A joint and its action hold each other in a wrong place, so move the actions by force.
        for best in _distinct(peaks)[: restarts // 20]:
            for _ in range(2 * spec.size):
                nearby = [climb(*order) for order in nearby_orders(*partners(best), spec)]
                better = _distinct([*nearby, climb(*partners(best))])[0]
                peaks += nearby
                if np.linalg.norm(better - best) < 1:
                    break
                best = better
        orders: dict[bytes, np.ndarray] = {}
        for _, guess in sorted(peaks, key=lambda peak: -peak[0]):
            if len(orders) < ACTION_ORDERS:
                orders.setdefault(np.array(partners(guess)).tobytes(), guess)
        chosen = {guess.tobytes(): guess for guess in (*_distinct(peaks)[:count], *orders.values())}
        return [
            (self._candidate(guess), action_map(*partners(guess), spec))
            for guess in chosen.values()
        ]

    def _climb(self, guess: np.ndarray, linear: Callable[[np.ndarray], np.ndarray]) -> Peak:
        for _ in range(30):
            slope = linear(guess) + self._quadratic(guess) + 0.05 * guess
            previous, guess = guess, self._project(slope)
            if np.abs(guess - previous).max() < 1e-2:
                break
        signed = guess * (linear(guess) + self._quadratic(guess) / 2)
        return float(np.sum(signed + np.abs(guess) * self.unsigned)), guess

    def _quadratic(self, guess: np.ndarray) -> np.ndarray:
        ours, theirs = self.source.second, self.target.second
        flipped = ours.swapaxes(1, 2) @ guess @ theirs
        return (ours @ guess @ theirs.swapaxes(1, 2) + flipped).sum(axis=0) / 2

    def _project(self, slope: np.ndarray) -> np.ndarray:
        if not self.by_channel:
            left, _, right = np.linalg.svd(slope, full_matrices=False)
            return left @ right
        live = np.outer(self.source.moving, self.target.moving)
        value = np.where(live, np.abs(slope) + self.unsigned - self.unsigned.min() + 1, 0)
        chosen = np.zeros_like(slope)
        chosen[linear_sum_assignment(value, maximize=True)] = 1
        return np.copysign(chosen * live, slope)

    def _candidate(self, guess: np.ndarray) -> Candidate:
        affine = self.target.frame.affine(self.source.frame.colour @ guess, self.source.frame.mean)
        return Candidate(affine, affine.weight != 0 if self.by_channel else None)


def _distinct(peaks: Sequence[Peak]) -> list[np.ndarray]:
    """The best few guesses that differ from each other, best first."""
    guesses: list[np.ndarray] = []
    for _, guess in sorted(peaks, key=lambda peak: -peak[0]):
        if len(guesses) < RESTARTS and all(np.linalg.norm(guess - each) > 1 for each in guesses):
            guesses.append(guess)
    return guesses


class _Side:
    """One domain's statistics. Each transforms as the rotation or the permutation does."""

    def __init__(self, episodes: Sequence[Episode], by_channel: bool) -> None:
        seen = np.concatenate([episode.observations for episode in episodes])
        self.episodes, self.moving, self.speed = episodes, moving(seen), np.ones(1)
        self.frame = Frame.standardising(seen) if by_channel else Frame.whitening(seen)
        levels, changes = self.features(episodes)
        self.speed = np.sqrt(np.mean(changes**2, axis=0 if by_channel else None)) + 1e-6
        changes = changes / self.speed
        firsts = self.frame(np.stack([episode.observations[0] for episode in episodes]))
        self.first_mean = firsts.mean(axis=0)
        self.quantiles = np.quantile(levels, QUANTILES, axis=0)
        firsts -= self.first_mean
        products = [(levels, levels), (levels, changes), (changes, changes), (firsts, firsts)]
        self.second = np.stack([0.7 * left.T @ right / len(left) for left, right in products])

    def features(self, episodes: Sequence[Episode]) -> tuple[np.ndarray, np.ndarray]:
        """Each step's midpoint and change: (steps, coordinates) twice."""
        before = self.frame(np.concatenate([episode.observations[:-1] for episode in episodes]))
        after = self.frame(np.concatenate([episode.observations[1:] for episode in episodes]))
        return (before + after) / 2, (after - before) / self.speed
