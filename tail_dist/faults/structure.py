"""What the source's channels are. `methods.source.structure` finds it out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.maps import ActionMap, AffineMap, ChannelMap, Echo
from tail_dist.maps.explain.wording import Labels, key_names, listed, printable, runs


def _none() -> np.ndarray:
    return np.zeros(0, dtype=int)


@dataclass(frozen=True, eq=False)
class Joints:
    """Each is (joints,), in the order of the actions."""

    motors: np.ndarray = field(default_factory=_none)
    """The action that drives each."""
    positions: np.ndarray = field(default_factory=_none)
    speeds: np.ndarray = field(default_factory=_none)
    """Empty if the observation has none."""
    reach: np.ndarray = field(default_factory=_none)
    """How far a unit of action moves a servo's position. 0 where the action is a force."""
    pose: np.ndarray | None = None
    """The default pose, which the positions leave out, where the simulator tells."""
    tree: tuple[int, ...] | None = None
    """The parent of each, and −1 for one on the base, likewise."""
    speed_residual: float = 0.0
    """Of `differenced_speeds.speed_residual`, in the source."""

    def __len__(self) -> int:
        return len(self.motors)

    @property
    def are_servos(self) -> bool:
        return bool(len(self) and self.reach.all())

    @cached_property
    def sensors(self) -> np.ndarray:
        """(1 or 2, joints) the positions, and the speeds if there are any."""
        return np.stack([self.positions, self.speeds][: 1 + bool(len(self.speeds))])


@dataclass(frozen=True, eq=False)
class Structure:
    observations: ObservationLayout
    actions: ActionSpec
    mean: np.ndarray
    deviation: np.ndarray
    """(channels,) under the policy."""
    bounds: np.ndarray
    """(2, channels) the least and the most that any episode showed."""
    action_deviation: np.ndarray
    sensed: np.ndarray
    """The channels that actions move: no echo, command, clock, constant or earlier frame."""
    copies: np.ndarray
    """(frames, channels) where a stacked history shows each channel again. Else itself."""
    echoes: Sequence[Echo] = ()
    joints: Joints = field(default_factory=Joints)
    vectors: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The channels of each of "gyro", "gravity" and "velocity", which turn with the body."""
    turn: float = 0.0
    """The radians that the body turns in a step while the gyro reads 1."""
    quaternions: Sequence[int] = ()
    """The first channel of each."""
    odometry: Mapping[str, np.ndarray] = field(default_factory=dict)
    """See `world_frame.fit_odometry`."""

    @classmethod
    def plain(cls, observations: ObservationLayout, actions: ActionSpec) -> "Structure":
        """With nothing known of any channel."""
        every, ones = np.arange(observations.size), np.ones(observations.size)
        bounds = np.outer([-np.inf, np.inf], ones)
        return cls(
            observations, actions, 0 * ones, ones, bounds, np.ones(actions.size), every, every[None]
        )

    @property
    def size(self) -> int:
        return self.observations.size

    @cached_property
    def terms(self) -> dict[str, np.ndarray]:
        """The sensed channels, in the groups that one line of a driver fills."""
        joints = {"joint positions": self.joints.positions, "joint speeds": self.joints.speeds}
        terms = {name: own for name, own in (joints | dict(self.vectors)).items() if len(own)}
        others = np.setdiff1d(self.sensed, np.concatenate([_none(), *terms.values()]))
        return terms | {self.label(run): np.array(run) for run in runs(others)}

    @cached_property
    def label(self) -> Labels:
        return Labels(self.observations.names or key_names(self.observations))

    def stacked(self, channels: ArrayLike) -> list[int]:
        """These channels in every frame."""
        return np.unique(self.copies[:, np.asarray(channels, dtype=int)]).tolist()

    def joint_name(self, joint: int) -> str:
        motor, position = self.joints.motors[joint], self.joints.positions[joint]
        if self.actions.names:
            return printable(self.actions.names[motor])
        return printable(self.label.names[position]) if self.label.names else f"joint {motor}"

    def action_names(self, actions: Iterable[int]) -> str:
        joint_of = {motor: joint for joint, motor in enumerate(self.joints.motors.tolist())}
        return listed(
            [self.joint_name(joint_of[at]) if at in joint_of else f"action {at}" for at in actions]
        )

    def moved_by(self, actions: Iterable[int]) -> np.ndarray:
        """The channels of these actions' joints. All that are sensed, if one has no joint."""
        own = np.isin(self.joints.motors, chosen := list(actions))
        return self.joints.sensors[:, own].ravel() if own.sum() == len(chosen) else self.sensed

    def rewired(
        self, channels: ArrayLike, read: ArrayLike, scale: ArrayLike = 1, offset: ArrayLike = 0
    ) -> ChannelMap:
        """`channels` show scale × (the channels `read`) + offset, in every frame."""
        wires, at = ChannelMap.identity(self.size), self.copies[:, np.asarray(channels)]
        wires.index[at] = self.copies[:, np.asarray(read)]
        wires.scale[at], wires.offset[at] = scale, offset
        return wires

    def turned(self, vectors: Iterable[str], matrix: np.ndarray) -> AffineMap:
        """These vectors show matrix @ themselves, in every frame."""
        weight = np.eye(self.size)
        for name in vectors:
            for channels in self.copies[:, self.vectors[name]]:
                weight[np.ix_(channels, channels)] = matrix
        return AffineMap(weight, np.zeros(self.size))

    def remotored(
        self, actions: ArrayLike, read: ArrayLike, gain: ArrayLike = 1, offset: ArrayLike = 0
    ) -> ActionMap:
        """The motors of `actions` get gain × (the actions `read`) + offset."""
        size, at = self.actions.size, np.asarray(actions)
        index, sign, shift = np.arange(size), np.ones(size), np.zeros(size)
        index[at], sign[at], shift[at] = read, gain, offset
        return ActionMap(index, sign, shift)
