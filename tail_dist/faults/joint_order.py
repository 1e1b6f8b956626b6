"""Joints in another order, as one simulator or driver lists them and not the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations, permutations, product
from math import lgamma, log

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.faults.fault import (
    ANY_FAULT,
    Clues,
    Hypothesis,
    Linear,
    Stage,
    as_tuple,
    worst_joints,
)
from tail_dist.faults.flipped_joint import Side
from tail_dist.faults.joint_zero import shared_zeros, with_shared_zeros
from tail_dist.maps import ActionMap, ChannelMap
from tail_dist.maps.explain import Change

Order = tuple[int, ...]
CLIMB = (4, 4, 6, 6, 8, 12, 12)
"""The steps replayed in each pass of swaps. Short replays have fewer local minima."""
WHERE = {
    "both": "in the positions, speeds and actions alike",
    "sensors": "in the readings, but not in the actions",
    "motors": "in the actions, but not in the readings",
}


@dataclass(frozen=True)
class JointOrder(Linear):
    """Slot i holds joint `order[i]`."""

    order: Order
    side: Side = "both"

    stage = Stage.ORDER

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        count = len(clues.structure.joints)
        if count < 2:
            return
        search, known = _Search(clues), clues.hypothesis.of_kind(cls)
        present = known[0].order if known else tuple(range(count))
        orders = [*usual_orders(count), *search.swaps(present)]
        if known or not clues.is_explained:
            orders += search.climbs(present)
        yield from map(search.hypothesis, orders)
        sides: tuple[Side, ...] = ("sensors", "motors")
        pairs = combinations(worst_joints(clues), 2)
        orders = [present, search.assigned(search.costs), *(_swapped(present, *p) for p in pairs)]
        for order, side in product(orders, sides):
            yield clues.hypothesis + cls(clues.structure, order, side)

    def sensors(self) -> ChannelMap | None:
        channels = self.structure.joints.sensors
        if self.side == "motors":
            return None
        return self.structure.rewired(channels, channels[:, self.order])

    def motors(self) -> ActionMap | None:
        motors = self.structure.joints.motors
        if self.side == "sensors":
            return None
        return self.structure.remotored(motors[list(self.order)], motors)

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.joints.sensors[:, self._moved].ravel()

    @property
    def price(self) -> float:
        """One order is one change, but an arbitrary one is one of very many."""
        count, moved = len(self.order), len(self._moved)
        if not moved:
            return np.inf
        arbitrary = lgamma(count + 1) - lgamma(count - moved + 1)
        usual = usual_orders(count)
        return ANY_FAULT + (min(arbitrary, log(len(usual))) if self.order in usual else arbitrary)

    @property
    def is_one_of_many(self) -> bool:
        return len(self._moved) > 4 and self.order not in usual_orders(len(self.order))

    def describe(self, clues: Clues) -> Iterator[Change]:
        structure, name, moved = self.structure, self.structure.joint_name, self._moved
        heading = usual_orders(len(self.order)).get(self.order, "in another order")
        lines = [f"The joints are {heading}, {WHERE[self.side]}."]
        if shared_zeros(clues.hypothesis, len(self.order))[moved].any():
            lines[0] += " The default pose has stayed with the slots."
        lines += [
            f"Slot {slot} holds {name(self.order[slot])}, where the policy expects {name(slot)}."
            for slot in moved
        ]
        starts = structure.joints.sensors[:, 0].tolist() if self.side != "motors" else []
        details = {"order": self.order, "starts": starts, "in_actions": self.side != "sensors"}
        channels = structure.stacked(self.witnesses) if self.side != "motors" else []
        yield Change("reorder", "\n".join(lines), channels, details)

    @property
    def _moved(self) -> np.ndarray:
        return np.flatnonzero(self.order != np.arange(len(self.order)))


class _Search:
    """Match slots to joints by how each follows its action, and then swap pairs by the whole."""

    def __init__(self, clues: Clues) -> None:
        self.clues, self.count = clues, len(clues.structure.joints)
        self.known = with_shared_zeros(clues, clues.hypothesis - JointOrder, [*range(self.count)])
        slots = np.arange(self.count)
        self.costs = np.zeros((self.count, self.count))
        """[slot, joint] the loss of the slot's own readings, were it that joint."""
        orders = [as_tuple(np.roll(slots, shift)) for shift in slots]
        losses = clues.losses([self.hypothesis(order) for order in orders], 10)
        for order, loss in zip(orders, losses, strict=True):
            self.costs[slots, order] = loss[clues.structure.joints.sensors].sum(axis=0)

    def hypothesis(self, order: Order) -> Hypothesis:
        fault = JointOrder(self.clues.structure, order)
        return self.known + fault if fault.price < np.inf else self.known

    def assigned(self, costs: np.ndarray) -> Order:
        return as_tuple(linear_sum_assignment(costs)[1])

    def swaps(self, order: Order) -> list[Order]:
        return [_swapped(order, *pair) for pair in self._likely_pairs(order)]

    def climbs(self, present: Order) -> list[Order]:
        usual = list(usual_orders(self.count))
        starts = [present, self.assigned(self.costs), usual[self._losses(usual, 6).argmin()]]
        rng = np.random.default_rng(int(self.clues.hypothesis.price))
        # Few joints make replays cheap, and their mirror images many.
        for _ in range(60 // self.count):
            noise = rng.normal(0, self.costs.std() / 2, self.costs.shape)
            starts.append(self.assigned(self.costs + noise))
        return [self._climb(start) for start in dict.fromkeys(starts)]

    def _climb(self, order: Order) -> Order:
        for steps in CLIMB:
            pairs = self._likely_pairs(order)
            losses = self._losses([order, *(_swapped(order, *pair) for pair in pairs)], steps)
            # Swaps of different slots hardly interact, so the best few are tried together.
            tried, used = [order], set[int]()
            for at in np.argsort(losses[1:])[: np.sum(losses[1:] < losses[0])]:
                if used.isdisjoint(pairs[at]):
                    used.update(pairs[at])
                    tried.append(_swapped(tried[-1], *pairs[at]))
            order = tried[self._losses(tried, steps).argmin()]
        return order

    def _likely_pairs(self, order: Order) -> list[tuple[int, int]]:
        costs = self.costs[:, order]
        rises = costs + costs.T - costs.diagonal() - costs.diagonal()[:, None]
        pairs = sorted(combinations(range(self.count), 2), key=lambda pair: rises[pair])
        return pairs[: 4 * self.count]

    def _losses(self, orders: list[Order], steps: int) -> np.ndarray:
        return self.clues.losses([self.hypothesis(order) for order in orders], steps).sum(axis=1)


def _swapped(order: Order, first: int, second: int) -> Order:
    swapped = list(order)
    swapped[first], swapped[second] = order[second], order[first]
    return tuple(swapped)


@cache
def usual_orders(count: int) -> dict[Order, str]:
    """The ways in which two programs list the joints of a body with limbs, and their names."""
    found = {tuple(range(count))[::-1]: "in reverse order"}
    for limbs, depths, arrangements in _bodies(count):
        depth = np.concatenate(
            [base + np.arange(len(limb)) for limb, base in zip(limbs, depths, strict=True)]
        )
        plain = np.concatenate(limbs)
        layered = np.argsort(depth, kind="stable")
        for arrangement in arrangements:
            order = np.concatenate([limbs[at] for at in arrangement])
            by_level = order[np.argsort(depth[order], kind="stable")]
            place = np.argsort(layered)
            found.setdefault(as_tuple(order), "listed with their limbs exchanged")
            found.setdefault(as_tuple(by_level), "listed breadth-first, not limb by limb")
            found.setdefault(as_tuple(place[order]), "listed limb by limb, not breadth-first")
            found.setdefault(as_tuple(place[by_level]), "listed with their limbs exchanged")
        found.pop(as_tuple(plain), None)
    return found


def _bodies(count: int) -> Iterator[tuple[list[np.ndarray], list[int], list[Order]]]:
    """Each limb's joints, the depth at which each starts, and the orders that limbs come in."""
    for limbs in (2, 4, 6, 3, 5):
        if count % limbs == 0 and (limbs == 2 or count > limbs):
            mirrors = [tuple(range(limbs)), tuple(at ^ 1 for at in range(limbs))][: 2 - limbs % 2]
            orders = list(permutations(range(limbs))) if limbs == 4 else mirrors
            yield np.split(np.arange(count), limbs), [0] * limbs, orders
    for leg, trunk in product(range(4, 8), range(4)):
        arm, odd = divmod(count - 2 * leg - trunk, 2)
        if not odd and 0 <= arm <= 9 and (arm or trunk):
            joints = np.split(np.arange(count), np.cumsum([leg, leg, trunk, arm]))
            yield joints, [0, 0, 0, trunk, trunk], [(0, 1, 2, 3, 4), (1, 0, 2, 4, 3)]
