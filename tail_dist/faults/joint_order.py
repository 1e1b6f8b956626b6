"""Joints in another order, as one simulator or driver lists them and not the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations, permutations, product
from math import lgamma, log

import numpy as np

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
from tail_dist.faults.order_search import Order, likely_orders
from tail_dist.maps import ActionMap, ChannelMap
from tail_dist.maps.explain import Change

CLOSE = 15.0
"""A usual order is replayed if its pose fits within so many nats of the likeliest order's."""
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
        if count < 2 or not all(fault.keeps_time for fault in clues.hypothesis):
            return
        structure, found = clues.structure, clues.hypothesis.of_kind(cls)
        present = found[0].order if found else tuple(range(count))
        others = with_shared_zeros(clues, clues.hypothesis - cls, [*range(count)])

        def hypothesis_of(order: Order) -> Hypothesis:
            fault = cls(structure, order)
            return others + fault if fault.price < np.inf else others

        priors, slots = _pose_priors(clues, others), np.arange(count)
        likely = [present]
        # Any order that leaves the steps explained is a usual one, or a few exchanges.
        if found or not clues.is_explained:
            likely = likely_orders(
                clues, hypothesis_of, priors, present if clues.is_explained else None
            )
        limit = priors[slots, likely[0]].sum() + CLOSE
        usual = [order for order in usual_orders(count) if priors[slots, order].sum() < limit]
        swaps = [_swapped(present, *pair) for pair in combinations(worst_joints(clues), 2)]
        yield from map(hypothesis_of, [*usual, *likely, *swaps])
        sides: tuple[Side, ...] = ("sensors", "motors")
        for order, side in product([present, likely[0], *swaps], sides):
            yield clues.hypothesis + cls(structure, order, side)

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


def _pose_priors(clues: Clues, known: Hypothesis) -> np.ndarray:
    """[slot, joint] where the pose has stayed with the slots, a slot's zero tells its joint's."""
    joints = clues.structure.joints
    zeros = shared_zeros(known, len(joints))
    if joints.pose is None or not zeros.any():
        return np.zeros((len(joints), len(joints)))
    misses = (zeros + joints.pose)[:, None] - joints.pose
    return 5 * np.log1p((misses / (0.5 * clues.structure.deviation[joints.positions])) ** 2)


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
