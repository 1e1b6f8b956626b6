"""Searching all n! joint orders: annealing under a linear model that is fitted to replays.

A replay costs milliseconds and drifts from the log. A model of one step costs microseconds, and
each step starts from the log's own readings. It only proposes orders, and replays then judge them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tail_dist.faults.action_offset import ActionOffset
from tail_dist.faults.fault import as_tuple, earlier
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.imu_mounting import ImuMounting
from tail_dist.faults.joint_zero import with_posed_zeros
from tail_dist.faults.physics import Physics, with_random_gap
from tail_dist.faults.slots import Slots
from tail_dist.faults.usual_orders import Order
from tail_dist.rollout.requests import Script

STEPS, EPISODES = 24, 3
"""How much of the log is used. Later steps are of a robot on the ground."""
ROWS_PER_JOINT = 250
"""The steps that are replayed for each fit."""
CHAINS = 16
SHAKINGS = (20, 0.5)
"""The random swaps a joint before each fit. With none, a fit would only confirm its own order."""
HOT, WARM, COLD = 30.0, 8.0, 1.0
"""Temperatures, in nats."""
CLIMBS, CLIMB_STEPS, NEIGHBOURS, KEPT = 4, 16, 64, 12
"""Each climb replays so many steps of so many neighbours, and keeps so many."""
MOST_EXCHANGES = 6
BLUR = 0.03
"""The noise, in deviations, that keeps the model from leaning on an exact relation."""


def likely_orders(
    slots: Slots, hypothesis_of: Callable[[Order], Hypothesis], near: Order | None
) -> tuple[list[Order], list[ImuMounting]]:
    """The best first, and the IMU's mounting that goes with them.

    The first model is fitted `near` an order, or else all over. Each later one is fitted where the
    last one's orders lead, and so is better there. An IMU that faces another way would pass for
    exchanged limbs, so a search all over tries each heading.
    """
    clues, count, rng = slots.clues, len(slots.priors), np.random.default_rng(0)
    rows = np.isfinite(clues.logged[1 : STEPS + 1, :EPISODES, 0]).sum()
    draws = max(2 * CHAINS, ROWS_PER_JOINT * count // rows)
    blind = _Costs(np.zeros((count, count, 0)), np.zeros(0), slots.priors)
    orders = np.tile(near or np.arange(count), (CHAINS, 1))
    headings = ImuMounting.headings(clues)[: 1 if near else None]
    prices = [Hypothesis().plus(each).price for each in headings]
    for shaking in SHAKINGS[-1:] if near else SHAKINGS:
        starts = orders[np.arange(draws) % CHAINS]
        drawn = blind.anneal(starts, HOT if shaking > 1 else COLD, COLD, shaking, rng)
        models = _Costs.fitted(slots, hypothesis_of, drawn, headings, rng)
        least = [each(each.anneal(orders, HOT, COLD, count, rng)).min() for each in models]
        costs, heading = models[at := int(np.argmin(np.add(least, prices)))], headings[at]
        orders = costs.anneal(orders, WARM if near else HOT, COLD, 5 * count, rng)
        orders = orders[np.argsort(costs(orders))[np.arange(CHAINS) // 2]]
    # The model hardly tells like limbs apart, so replays climb on from its best.
    likely = list(dict.fromkeys(map(as_tuple, orders)))
    for _ in range(CLIMBS):
        start = likely[0]
        tried = list(dict.fromkeys([*likely, *map(as_tuple, costs.neighbours(np.array(start)))]))
        hypotheses = [with_posed_zeros(hypothesis_of(each)) - ImuMounting for each in tried]
        hypotheses = [each.plus(heading) for each in hypotheses]
        # After its fall a replay scores as the best so far, which must be an order like these.
        losses = clues.at(hypotheses[0]).losses(hypotheses, CLIMB_STEPS).sum(axis=1)
        likely = [tried[at] for at in np.argsort(losses)[:KEPT]]
        if likely[0] == start:
            break
    return likely, heading


@dataclass(frozen=True)
class _Costs:
    """The log's whitened residuals under an order are base + Σ shares[slot, order[slot]]."""

    shares: np.ndarray
    base: np.ndarray
    priors: np.ndarray

    @classmethod
    def fitted(
        cls,
        slots: Slots,
        hypothesis_of: Callable[[Order], Hypothesis],
        orders: np.ndarray,
        headings: Sequence[Sequence[ImuMounting]],
        rng: np.random.Generator,
    ) -> list[Self]:
        """x(t+1) = mean(t) + W [x(t), a(t), a(t−1)], by robust regression on these replays.

        One for each of the IMU's headings.
        """
        clues, structure, joints = slots.clues, slots.clues.structure, slots.clues.structure.joints
        sent, size = Script(clues.actions[:STEPS, :EPISODES]), structure.size
        tried = [hypothesis_of(as_tuple(order)) for order in orders]
        with_gaps = [with_random_gap(each, structure, rng) for each in tried]
        states = np.concatenate(clues.replays(with_gaps, range(1), STEPS, EPISODES), axis=1)
        # A missing pose moves a joint alike under every order, so the mean takes it up.
        driving = tried if slots.is_added else [each - ActionOffset for each in tried]
        actions = np.stack([(each - Physics).drive(sent).actions for each in driving], axis=1)
        logged = clues.logged[: STEPS + 1, :EPISODES]
        is_seen = np.isfinite(logged[1:, :, 0])

        # The log's columns, in the replays' layout: next state, state, action, last action.
        theirs = _columns(states, actions).swapaxes(1, 2)[is_seen]
        plain, flipped = (slots.behind((flips,) * len(joints)) - Physics for flips in (False, True))
        mirrored, *ours = (
            _columns(each.read(logged), each.drive(sent).actions)[is_seen]
            for each in (flipped, *((plain - ImuMounting).plus(heading) for heading in headings))
        )
        is_up = (theirs[..., :size] != theirs[..., size : 2 * size]).any(axis=-1, keepdims=True)
        mean = (theirs * is_up).sum(axis=1) / is_up.sum(axis=1).clip(1)
        centred = (theirs - mean[:, None]) * is_up
        whitening = _whitening(centred[is_up[..., 0]], structure.sensed, size, rng)
        # Some steps are harder to foresee, as when the feet land.
        variance = (((centred @ whitening) ** 2).sum(axis=1) + 20) / (is_up.sum(axis=1) + 20)
        spread = (variance * variance.mean(axis=1, keepdims=True)) ** 0.25

        motors = 2 * size + joints.motors
        own = np.vstack([joints.sensors, size + joints.sensors, motors, motors + len(actions.T)])
        shares = np.einsum("tki,kjc->ijtc", ours[0][:, own], whitening[own], optimize=True)
        for slot, joint in np.argwhere(slots.is_flipped):
            shares[slot, joint] = mirrored[:, own[:, slot]] @ whitening[own[:, joint]]
        shares = (shares / spread).reshape(*slots.priors.shape, -1).astype("f4")
        for each in ours:
            each[:, own] = 0
        bases = (np.array(ours) - mean) @ whitening / spread
        return [cls(shares, base.ravel().astype("f4"), slots.priors) for base in bases]

    def __call__(self, orders: np.ndarray) -> np.ndarray:
        return self._loss(self._residuals(orders), orders)

    def anneal(
        self, orders: np.ndarray, first: float, last: float, sweeps: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Metropolis chains of swaps, one from each order, cooled from `first` to `last`."""
        orders, residuals, losses = orders.copy(), self._residuals(orders), self(orders)
        chains, shares = np.arange(len(orders)), self.shares
        for temperature in np.geomspace(first, last, max(1, round(sweeps * orders.shape[1]))):
            new, i, j = _swapped(orders, rng)
            a, b = orders[chains, i], orders[chains, j]
            moved = residuals + shares[i, b] + shares[j, a] - shares[i, a] - shares[j, b]
            tried = self._loss(moved, new)
            kept = tried - losses < temperature * rng.exponential(size=len(orders))
            orders[kept], residuals[kept], losses[kept] = new[kept], moved[kept], tried[kept]
        return orders

    def neighbours(self, order: np.ndarray) -> np.ndarray:
        """The best few with some joints j and j + d exchanged, as when two limbs are mixed up."""
        count, found = len(order), []
        for distance in range(1, count):
            swaps = np.tile(np.arange(count), (count - distance, 1))
            for joint, swap in enumerate(swaps):
                swap[[joint, joint + distance]] = joint + distance, joint
            subsets = order[None]
            for swap in swaps[np.argsort(self(swaps[:, order]))[:MOST_EXCHANGES]]:
                subsets = np.concatenate([subsets, swap[subsets]])
            found.append(subsets[1:])
        orders = np.concatenate(found)
        return orders[np.argsort(self(orders))[:NEIGHBOURS]]

    def _residuals(self, orders: np.ndarray) -> np.ndarray:
        return self.base + sum(self.shares[slot, joints] for slot, joints in enumerate(orders.T))

    def _loss(self, residuals: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Student-t with four degrees of freedom, and the prior."""
        prior = self.priors[np.arange(orders.shape[1]), orders].sum(axis=1)
        return 2.5 * np.log1p(0.4 * residuals**2).sum(axis=1) + prior


def _columns(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.concatenate([states[1:], states[:-1], actions, earlier(actions, 1, 0)], axis=-1)


def _whitening(
    rows: np.ndarray, sensed: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """(columns, sensed) the matrix that takes a row to its white residuals."""
    inputs = np.r_[size + sensed, 2 * size : rows.shape[1]]
    rows = rows + (BLUR * rows.std(axis=0) + 1e-9) * rng.standard_normal(rows.shape)
    x, y, weights = rows[:, inputs], rows[:, sensed], np.ones(len(rows))
    for _ in range(2):
        slopes = np.linalg.lstsq((x.T * weights) @ x, (x.T * weights) @ y)[0]
        misses = y - x @ slopes
        covariance = (misses.T * weights) @ misses / weights.sum()
        weights = 1 / (1 + np.mean(misses**2 / covariance.diagonal(), axis=1))
    deviation = np.sqrt(covariance.diagonal())
    correlation = 0.8 * covariance / np.outer(deviation, deviation) + 0.2 * np.eye(len(sensed))
    values, vectors = np.linalg.eigh(correlation)
    to_misses = np.zeros((rows.shape[1], len(sensed)))
    to_misses[sensed], to_misses[inputs] = np.eye(len(sensed)), -slopes
    return to_misses / deviation @ (vectors / np.sqrt(values)) @ vectors.T


def _swapped(orders: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Each order with two slots exchanged, and those slots."""
    (chains, count), swapped = orders.shape, orders.copy()
    first, at = rng.integers(count, size=len(orders)), np.arange(chains)
    second = (first + rng.integers(1, count, size=chains)) % count
    swapped[at, first], swapped[at, second] = orders[at, second], orders[at, first]
    return swapped, first, second
