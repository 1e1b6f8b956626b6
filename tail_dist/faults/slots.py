"""What the first readings tell of the joint in each slot, as every joint starts at its pose.

    first reading of a slot = sign × pose[its joint] − what the driver subtracts

The driver subtracts its own default pose, or forgets to. That pose has either moved with the
joints or stayed with the slots.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import as_tuple
from tail_dist.faults.flipped_joint import FlippedJoint
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.joint_zero import JointZero, first_zeros, with_shared_zeros

PRICE, FITS = 10.0, 5.0
"""In nats: the price of a flip or a missing pose, and the most that a reading costs if it fits."""
TELLING_STEPS = 8


@dataclass(frozen=True, eq=False)
class Slots:
    clues: Clues
    others: Hypothesis
    """All faults but the order."""
    priors: np.ndarray
    """[slot, joint] the price of each pair."""
    is_flipped: np.ndarray
    """[slot, joint] whether the pair fits only if the joint counts the other way."""
    is_subtracted: bool = True
    stays: bool = False
    is_added: bool = True
    """Whether the targets have the pose. If not, the offset follows each joint to its slot."""

    @classmethod
    def likeliest(cls, clues: Clues, others: Hypothesis) -> Self:
        joints, deviation = clues.structure.joints, clues.structure.deviation
        blank = np.zeros((len(joints), len(joints)))
        if joints.pose is None or not joints.are_servos:
            return cls(clues, others, blank, blank > 0)
        pose, firsts = joints.pose, first_zeros(clues, others - JointZero)[:, None]
        accounts = []
        for is_subtracted, stays in product((True, False), (False, True)):
            angles = blank + firsts + is_subtracted * (pose[:, None] if stays else pose)
            plain, flipped = (
                5 * np.log1p(((angles - sign * pose) / (0.5 * deviation[joints.positions])) ** 2)
                for sign in (1, -1)
            )
            may_flip = (flipped < FITS) & (flipped + PRICE < plain)
            for is_flipped in (blank > 0, may_flip):
                priors = np.where(is_flipped, flipped + PRICE, plain)
                accounts.append(cls(clues, others, priors, is_flipped, is_subtracted, stays))
        best = min(accounts, key=cls._price)
        if best.is_subtracted:
            return best
        # Raw angles do not show which pose the targets count from, but the first steps do.
        alike = [each for each in accounts if np.array_equal(each.priors, best.priors)]
        unflipped = [each.behind((False,) * len(joints)) for each in alike]
        return alike[clues.losses(unflipped, TELLING_STEPS).sum(axis=1).argmin()]

    def behind(self, is_flipped: tuple[bool, ...]) -> Hypothesis:
        """The other faults, with these slots flipped, and the zeros that the readings then have."""
        clues, structure = self.clues, self.clues.structure
        flips = [FlippedJoint(structure, slot) for slot in np.flatnonzero(is_flipped).tolist()]
        if self.is_subtracted:
            return with_shared_zeros(clues, self.others, [*range(len(is_flipped))]).plus(flips)
        bare = self.others - JointZero
        firsts = first_zeros(clues, bare)
        pose = structure.joints.pose if self.stays else np.where(is_flipped, -firsts, firsts)
        bare += JointZero(structure, as_tuple(np.asarray(pose)), is_pose=self.stays)
        shared = JointZero(structure, as_tuple(first_zeros(clues, bare)), True, is_implied=True)
        return (bare + shared if shared.price < np.inf else bare).plus(flips)

    def _price(self) -> float:
        """Of the order that suits it best. Without a clear gain, no joint counts as flipped."""
        fit = self.priors[linear_sum_assignment(self.priors)].sum()
        return fit + PRICE * (not self.is_subtracted) + self.is_flipped.any()
