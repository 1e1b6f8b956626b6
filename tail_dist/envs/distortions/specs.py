"""Distortions by name, as a config file lists them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym

from tail_dist.envs import arguments
from tail_dist.envs.distortions import (
    actions,
    camera,
    faults,
    imu,
    invertible,
    joints,
    patched,
    physics,
    sensors,
)
from tail_dist.envs.distortions.base import is_robot, robot_of
from tail_dist.errors import InputError


def _rewire_joints(env: gym.Env, seed: int = 0) -> gym.Env:
    return actions.PermuteActions(invertible.RewireObservation(env, seed), seed=seed)


KINDS: dict[str, Callable[..., gym.Env]] = {
    "rotate": invertible.RotateObservation,
    "permute": invertible.PermuteObservation,
    "sign": invertible.NegateObservation,
    "scale": invertible.ScaleObservation,
    "offset": invertible.OffsetObservation,
    "affine": invertible.MultiplyObservation,
    "wiring": invertible.RewireObservation,
    "dense": invertible.MixObservation,
    "warp": invertible.WarpObservation,
    "wrap": invertible.WrapObservation,
    "noise": sensors.AddNoise,
    "delay": sensors.LagObservation,
    "zero": sensors.ZeroObservation,
    "filter": sensors.FilterObservation,
    "difference": sensors.DifferenceObservation,
    "delete": sensors.DeleteObservation,
    "permute_actions": actions.PermuteActions,
    "action_scale": actions.ScaleActions,
    "action_offset": actions.OffsetActions,
    "relative_actions": actions.RelativeActions,
    "accumulate_actions": actions.AccumulateActions,
    "delay_actions": actions.LagActions,
    "joints": _rewire_joints,
    "mass": physics.ScaleMass,
    "gap": physics.RealityGap,
    "stiffness": physics.ScaleStiffness,
    "joint_order": joints.ReorderJoints,
    "flip_joint": joints.FlipJoint,
    "missing_pose": joints.DropDefaultPose,
    "imu": imu.TurnImu,
    "world_frame": imu.InWorldFrame,
    "quaternion": imu.MisreadQuaternion,
    "patch": patched.PatchDriver,
    "fault": faults.PutFault,
    **camera.KINDS,
}


def distort(env: gym.Env, specs: Sequence[Mapping[str, Any]]) -> gym.Env:
    """Wrap `env` in each distortion in turn. A spec is {"kind": one of `KINDS`, **arguments}."""
    for position, spec in enumerate(specs, start=1):
        kind = spec.get("kind") if isinstance(spec, Mapping) else None
        if not isinstance(kind, str) or kind not in KINDS:
            raise InputError(
                f"Distortion {position} is {spec!r}, but needs a kind among {', '.join(KINDS)}."
            )
        given = {name: value for name, value in spec.items() if name != "kind"}
        try:
            _check_names(KINDS[kind], given)
            env = KINDS[kind](env, **(_numbered(env, given) if is_robot(env) else given))
        except InputError as error:
            raise InputError(f"Distortion {position} ({kind}): {error}") from error
    return env


def _numbered(env: gym.Env, given: Mapping[str, Any]) -> dict[str, Any]:
    """A robot's `channels` may be named, singly or by term, and its `actions` by their joints."""
    robot, given = robot_of(env.unwrapped), dict(given)
    if given.get("actions") is not None:
        names = env.get_wrapper_attr("joint_names")
        given["actions"] = arguments.positions(given["actions"], "actions", names)
    for key in ("channels", "positions"):
        if given.get(key) is not None:
            given[key] = arguments.positions(given[key], key, robot.channel_names, robot.terms)
    return given


def _check_names(wrapper: Callable[..., gym.Env], given: Mapping[str, Any]) -> None:
    _, *parameters = inspect.signature(wrapper).parameters.values()
    names = [parameter.name for parameter in parameters]
    for name in given:
        if name not in names:
            raise InputError(f"{name!r} is not among its arguments, which are {', '.join(names)}.")
    for parameter in parameters:
        if parameter.default is parameter.empty and given.get(parameter.name) is None:
            raise InputError(f"{parameter.name} is missing.")
