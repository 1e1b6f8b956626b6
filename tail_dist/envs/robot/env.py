"""The deploy loop of a walking policy, round a MuJoCo scene."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.envs import arguments
from tail_dist.envs.robot.description import SENSORS, VECTORS, Term, names_in, read_description
from tail_dist.episodes.stored import expanded
from tail_dist.errors import InputError
from tail_dist.policies.blame import needs_extra
from tail_dist.rollout.spaces import NamedBox

with needs_extra("mujoco", "Robot-v0"):
    import mujoco

    from tail_dist.envs.robot.scene import is_servo, load_scene, motors_of, set_gains

RESET_ANGLE, RESET_SPEED = 0.03, 0.05
"""A reset moves each joint angle, and every speed, by up to this much."""
FALLEN = 0.5
"""A robot has fallen below this share of its standing height, or this cosine of its tilt."""


class Robot(gym.Env):
    """Each motor's target is its default pose + action_scale × action.

    The reward, exp(−4 |v − v*|² − (ω − ω*)²), tracks the commanded velocity and turn rate.
    """

    def __init__(self, description: str | Path, **overrides: Any) -> None:
        """`overrides` replace keys of the description."""
        self.description = given = read_description(description, **overrides)
        self.model = model = load_scene(expanded(given.scene))
        self.data = mujoco.MjData(model)
        self.motors = motors_of(model, given.joints)
        self.joints = model.actuator_trnid[self.motors, 0]
        self.joint_names = [model.joint(joint).name for joint in self.joints]
        self._angles, self._speeds = model.jnt_qposadr[self.joints], model.jnt_dofadr[self.joints]
        self._base, self._imu = self._find_base(), self._find_imu()
        self._start = self._standing()
        self.default_pose = self._start[self._angles]
        self.action_scale = self._each(given.action_scale, "action_scale")
        self.dt = 1 / given.control_rate
        self._substeps = self._physics_steps()
        if given.gains is not None:
            stiffness = self._each(given.gains.stiffness, "gains.stiffness")
            damping = self._each(given.gains.damping, "gains.damping")
            set_gains(model, self.motors, stiffness, damping)
        elif not is_servo(model)[self.motors].all():
            raise InputError("The scene's actuators take torques, so give the servos' gains.")

        self.noise: dict[Term, float] = {}
        """The deviation of each sensor's noise, which the reality gap sets."""
        self.motor_lag = 0
        """How many physics steps late the targets arrive, likewise."""
        self.clips_actions = True
        """Off behind a faulty driver, which clips them before it goes wrong."""
        self._restart(np.zeros(3))
        self.terms: dict[Term, np.ndarray] = {}
        """The channels of each term."""
        scales: list[float] = []
        for term, scale in given.observation.items():
            width = len(self._read(term))
            self.terms[term] = len(scales) + np.arange(width)
            scales += self._each(scale, f"observation.{term}", width).tolist()
        self.scales = np.array(scales)
        self.observation_space = NamedBox(self.channel_names, np.inf)
        self.action_space = NamedBox(self.joint_names, given.action_limit)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        rng, wanted = self.np_random, self.description.commands
        low, high = np.sort([wanted.forward, wanted.sideways, wanted.turn]).T
        self._restart(rng.uniform(low, high, 3))
        self.data.qpos[self._angles] += rng.uniform(-RESET_ANGLE, RESET_ANGLE, len(self.joints))
        self.data.qvel[:] = rng.uniform(-RESET_SPEED, RESET_SPEED, self.model.nv)
        self._sense()
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        limit = self.description.action_limit if self.clips_actions else np.inf
        self._last_action = np.clip(np.asarray(action, dtype=np.float64), -limit, limit)
        if self.motor_lag:
            mujoco.mj_step(self.model, self.data, self.motor_lag)
        self.data.ctrl[self.motors] = self.default_pose + self.action_scale * self._last_action
        mujoco.mj_step(self.model, self.data, self._substeps - self.motor_lag)
        self._steps += 1
        self._sense()

        base = self.data.qpos[self._base : self._base + 7]
        upright = 1 - 2 * (base[4] ** 2 + base[5] ** 2)
        fell = bool(upright < FALLEN or base[2] < FALLEN * self._start[self._base + 2])
        # When it diverges, MuJoCo starts again from the scene's own pose, which is upright.
        fell |= bool(self.data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number)
        miss = self._velocity[[3, 4, 2]] - self._command
        reward = float(np.exp(-(miss**2) @ [4, 4, 1]))
        return self._observe(), reward, fell, self._steps >= self.description.episode_steps, {}

    @property
    def orientation(self) -> np.ndarray:
        """(3, 3) from the IMU's frame to the world's."""
        kind, at = self._imu
        frames = self.data.site_xmat if kind == mujoco.mjtObj.mjOBJ_SITE else self.data.xmat
        return frames[at].reshape(3, 3)

    @property
    def quaternion(self) -> np.ndarray:
        """(4,) the same turn, as w, x, y, z."""
        quaternion = np.empty(4)
        mujoco.mju_mat2Quat(quaternion, self.orientation.ravel())
        return quaternion

    @property
    def channel_names(self) -> list[str]:
        terms = self.terms.items()
        return [name for term, at in terms for name in names_in(term, len(at), self._parts(term))]

    @property
    def sensor_channels(self) -> np.ndarray:
        return np.array([at for term in SENSORS for at in self.terms.get(term, ())], dtype=int)

    def channels_of(self, term: Term) -> np.ndarray:
        if term not in self.terms:
            raise InputError(f"The robot's observation has no {term}.")
        return self.terms[term]

    def depth_of(self, joint: str) -> int:
        """How many degrees of freedom lie between the world and this joint."""
        at, depth = self.model.joint(joint).dofadr[0], 0
        while (at := self.model.dof_parentid[at]) >= 0:
            depth += 1
        return depth

    def update_constants(self) -> None:
        """Work out again what MuJoCo derives from the masses."""
        mujoco.mj_setConst(self.model, self.data)

    def _parts(self, term: Term) -> Sequence[str] | None:
        if term == "command":
            return "forward", "sideways", "turn"
        if term == "clock" and (clock := self.description.clock):
            numbers = range(1, len(clock.phases) + 1) if clock.phases[1:] else [""]
            return [f"{name}{number}" for name in clock.order for number in numbers]
        return None if term in VECTORS else self.joint_names

    def _restart(self, command: np.ndarray) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:] = self._start
        # Servos that the policy does not drive hold their joints where they stand.
        held = self._start[self.model.jnt_qposadr[self.model.actuator_trnid[:, 0]]]
        self.data.ctrl[:] = held * is_servo(self.model)
        self._command, self._steps, self._last_action = command, 0, np.zeros(len(self.joints))
        self._velocity = np.zeros(6)

    def _sense(self) -> None:
        # After mj_step, frames and velocities are still those from before its last physics step.
        for update in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
            update(self.model, self.data)
        mujoco.mj_objectVelocity(self.model, self.data, *self._imu, self._velocity, 1)

    def _observe(self) -> np.ndarray:
        values = np.concatenate([self._read(term) for term in self.terms])
        for term in self.terms:
            if deviation := self.noise.get(term):
                at = self.terms[term]
                values[at] += self.np_random.normal(0, deviation, len(at))
        return (values * self.scales).astype(np.float32)

    def _read(self, term: Term) -> np.ndarray:
        match term:
            case "linvel":
                return self._velocity[3:]
            case "gyro":
                return self._velocity[:3]
            case "gravity":
                return -self.orientation[2]
            case "command":
                return self._command
            case "q":
                return self.data.qpos[self._angles] - self.default_pose
            case "dq":
                return self.data.qvel[self._speeds]
            case "last_action":
                return self._last_action
        clock = self.description.clock
        assert clock is not None
        turns = clock.hertz * self._steps / self.description.control_rate + np.array(clock.phases)
        return np.concatenate([getattr(np, name)(2 * np.pi * turns) for name in clock.order])

    def _find_base(self) -> int:
        """Where the floating base's position starts in qpos."""
        model = self.model
        root = model.body_rootid[model.jnt_bodyid[self.joints[0]]]
        joint = model.body_jntadr[root]
        if joint < 0 or model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_FREE:
            raise InputError(f"The robot's base, {model.body(root).name!r}, needs a free joint.")
        return int(model.jnt_qposadr[joint])

    def _find_imu(self) -> tuple[mujoco.mjtObj, int]:
        model, name, kinds = self.model, self.description.imu, mujoco.mjtObj
        if name is None:
            return kinds.mjOBJ_XBODY, int(model.body_rootid[model.jnt_bodyid[self.joints[0]]])
        for kind in (kinds.mjOBJ_SITE, kinds.mjOBJ_XBODY):
            if (at := mujoco.mj_name2id(model, kind, name)) >= 0:
                return kind, at
        sites = ", ".join(filter(None, (model.site(at).name for at in range(model.nsite))))
        raise InputError(f"imu: The scene has no site or body {name!r}. Its sites: {sites or 0}.")

    def _standing(self) -> np.ndarray:
        """qpos at a reset."""
        model, given = self.model, self.description
        keyframes = {model.key(at).name: model.key_qpos[at] for at in range(model.nkey)}
        if given.keyframe is not None and given.keyframe not in keyframes:
            raise InputError(
                f"keyframe: The scene has no {given.keyframe!r}. "
                f"It has {', '.join(keyframes) or 'none'}."
            )
        start = (model.qpos0 if given.keyframe is None else keyframes[given.keyframe]).copy()
        if given.default_pose is not None:
            start[self._angles] = self._each(given.default_pose, "default_pose")
        return start

    def _physics_steps(self) -> int:
        options, given = self.model.opt, self.description
        options.timestep = given.physics_step or options.timestep
        count = 1 / given.control_rate / options.timestep
        if abs(count - round(count)) > 1e-3 * count:
            raise InputError(
                f"At a control_rate of {given.control_rate:g} Hz, an action lasts {count:.4g} "
                f"physics steps of {options.timestep:g} s. Set a physics_step that makes it whole."
            )
        return round(count)

    def _each(self, values: Sequence[float], name: str, count: int | None = None) -> np.ndarray:
        given = values[0] if len(values) == 1 else list(values)
        return arguments.one_each(given, name, count or len(self.joints))
