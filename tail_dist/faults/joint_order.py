"""Joints in another order, as one simulator or driver lists them and not the next."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations, product
from math import lgamma, log
from operator import eq
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.faults.action_offset import ActionOffset, with_no_pose_added
from tail_dist.faults.clues import Clues, worst_joints
from tail_dist.faults.fault import ANY_FAULT, Linear, Stage, as_tuple
from tail_dist.faults.flipped_joint import FlippedJoint, Side
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.imu_mounting import ImuMounting
from tail_dist.faults.joint_zero import shared_zeros, with_posed_zeros
from tail_dist.faults.order_search import likely_orders
from tail_dist.faults.slots import Slots
from tail_dist.faults.usual_orders import Order, partial_exchanges, usual_orders
from tail_dist.maps import ActionMap, ChannelMap
from tail_dist.maps.explain import Change

CLOSE = 15.0
"""A usual order is replayed if its pose fits within so many nats of the likeliest order's."""
DRAWN_ORDERS, FIRST, LAST = 6, 3, 14
"""So many orders, replayed over these steps, tell whether the targets have the pose."""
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
        slots, places = Slots.likeliest(clues, clues.hypothesis - cls), np.arange(count)
        if lacks_pose(slots):
            slots = replace(slots, others=slots.others - ActionOffset, is_added=False)
        hypothesis_of = _hypothesis_of(slots)
        likely, heading = [present], clues.hypothesis.of_kind(ImuMounting)
        # Any order that leaves the steps explained is a usual one, or a few exchanges.
        if found or not clues.is_explained:
            near = present if clues.is_explained else None
            likely, heading = likely_orders(slots, hypothesis_of, near)
        worst, limit = worst_joints(clues), slots.priors[places, likely[0]].sum() + CLOSE
        swaps = [_swapped(present, *pair) for pair in combinations(worst, 2)]
        # The likeliest mistake in an order that was found is between left and right.
        tree = structure.joints.tree
        exchanges = partial_exchanges(tree) if found and tree else ()
        plausible = [*usual_orders(count, tree), *(as_tuple(e[[*present]]) for e in exchanges)]
        fitting = [order for order in plausible if slots.priors[places, order].sum() < limit]
        for order in [*fitting, *likely, *swaps]:
            yield (posed := with_posed_zeros(hypothesis_of(order)))
            if order in likely:
                yield (posed - ImuMounting).plus(heading)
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

    @cached_property
    def price(self) -> float:
        """One order is one change, but an arbitrary one is one of very many."""
        count, moved = len(self.order), len(self._moved)
        if not moved:
            return np.inf
        arbitrary = lgamma(count + 1) - lgamma(count - moved + 1)
        if self.order in self._usual:
            return ANY_FAULT + min(arbitrary, log(len(self._usual)))
        # A near miss of a usual order is most likely that order, and a replay's luck.
        return ANY_FAULT * (1 + 4 * bool(self.simpler(Hypothesis()))) + arbitrary

    def simpler(self, inner: Hypothesis) -> list[Self]:
        usual = list(self._usual) * self.is_one_of_many
        near = [each for each in usual if 3 * sum(map(eq, each, self.order)) > 2 * len(each)]
        return [replace(self, order=each) for each in near]

    @property
    def is_one_of_many(self) -> bool:
        return len(self._moved) > 4 and self.order not in self._usual

    def describe(self, clues: Clues) -> Iterator[Change]:
        structure, name, moved = self.structure, self.structure.joint_name, self._moved
        heading = self._usual.get(self.order, "in another order")
        lines = [f"The joints are {heading}, {WHERE[self.side]}."]
        unflipped = np.setdiff1d(moved, [f.joint for f in clues.hypothesis.of_kind(FlippedJoint)])
        if shared_zeros(clues.hypothesis, len(self.order))[unflipped].any():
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
    def _usual(self) -> dict[Order, str]:
        return usual_orders(len(self.order), self.structure.joints.tree)

    @property
    def _moved(self) -> np.ndarray:
        return np.flatnonzero(self.order != np.arange(len(self.order)))


def _hypothesis_of(slots: Slots) -> Callable[[Order], Hypothesis]:
    """An order, with the flips, zeros and offsets that these slots then have."""
    structure, behind = slots.clues.structure, cache(slots.behind)

    def hypothesis_of(order: Order) -> Hypothesis:
        others = behind(as_tuple(slots.is_flipped[range(len(order)), order]))
        fault = JointOrder(structure, order)
        ordered = others + fault if fault.price < np.inf else others
        return ordered if slots.is_added else with_no_pose_added(structure, ordered)

    return hypothesis_of


def lacks_pose(slots: Slots) -> bool:
    """Whether the joints set off as they do with no pose in their targets, whatever their order.

    A wrong order alone also sends joints astray. So their moves are sorted, and must be twice as
    near to those under random orders without the pose as to those under the same orders with it.
    """
    clues, structure, count = slots.clues, slots.clues.structure, len(slots.priors)
    if any(offset.is_pose for offset in slots.others.of_kind(ActionOffset)):
        return True
    if clues.is_explained or structure.joints.pose is None or not structure.joints.are_servos:
        return False
    sound = replace(slots, others=slots.others - ActionOffset)
    shakes = 3 * np.random.default_rng(0).random((DRAWN_ORDERS, count, count))
    orders = [as_tuple(linear_sum_assignment(each)[1]) for each in slots.priors + shakes]
    posed = [*map(with_posed_zeros, map(_hypothesis_of(sound), orders))]
    unposed = [with_no_pose_added(structure, each) for each in posed]
    tried, logged = [sound.behind((False,) * count), *posed, *unposed], clues.logged[: LAST + 1]
    replays = clues.replays(tried, range(1), LAST)
    usual, *shown = (each.show(own)[:, 0] for each, own in zip(tried, replays, strict=True))
    strays = (np.array([logged, *shown]) - usual)[:, FIRST:, :, structure.joints.positions]
    moves = np.sort(strays[:, np.isfinite(logged[FIRST:, :, 0])].sum(axis=1))
    misses = np.abs(moves[1:].reshape(2, DRAWN_ORDERS, count).mean(axis=1) - moves[0]).sum(axis=1)
    return bool(2 * misses[1] < misses[0])


def _swapped(order: Order, first: int, second: int) -> Order:
    swapped = list(order)
    swapped[first], swapped[second] = order[second], order[first]
    return tuple(swapped)
