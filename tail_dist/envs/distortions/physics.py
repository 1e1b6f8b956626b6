"""Changes to a MuJoCo body. They are made in the model, so they outlast their wrappers."""

from typing import Any

import gymnasium as gym

from tail_dist.envs import arguments
from tail_dist.envs.distortions.base import robot_of
from tail_dist.envs.robot.description import Term
from tail_dist.errors import InputError

NOISE: dict[Term, float] = {"linvel": 0.02, "gyro": 0.02, "gravity": 0.01, "q": 0.002, "dq": 0.2}
"""The usual deviation of each sensor, in metres, radians and seconds."""


class ScaleMass(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Multiply the mass of every link of a MuJoCo body by `factor`."""

    def __init__(self, env: gym.Env, factor: float = 1.1) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, factor=factor)
        gym.Wrapper.__init__(self, env)
        heavier = _above_zero(factor)
        masses = getattr(getattr(env.unwrapped, "model", None), "body_mass", None)
        if masses is None:
            raise InputError(f"It needs a MuJoCo environment, which {env.unwrapped} is not.")
        masses *= heavier


class ScaleStiffness(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Multiply the stiffness of a robot's servos by `factor`. Their damping stays."""

    def __init__(self, env: gym.Env, factor: float) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, factor=factor)
        gym.Wrapper.__init__(self, env)
        robot, stiffer = robot_of(env.unwrapped), _above_zero(factor)
        robot.model.actuator_gainprm[robot.motors, 0] *= stiffer
        robot.model.actuator_biasprm[robot.motors, 1] *= stiffer


class RealityGap(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """What differs even on a healthy robot. `seed` draws each factor uniformly.

    Masses and inertias × 1.05 to 1.15, sliding friction × 0.7 to 0.8, each sensor's `NOISE`
    × 0.75 to 1.25, and motor targets one physics step late.
    """

    def __init__(self, env: gym.Env, seed: int = 0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, seed=seed)
        gym.Wrapper.__init__(self, env)
        robot, rng = robot_of(env.unwrapped), arguments.generator(seed, stream=0x6A9)
        model, heavier, grip = robot.model, rng.uniform(1.05, 1.15), rng.uniform(0.7, 0.8)
        model.body_mass *= heavier
        model.body_inertia *= heavier
        model.geom_friction[:, 0] *= grip
        model.pair_friction[:, :2] *= grip
        robot.update_constants()
        robot.noise = {term: usual * rng.uniform(0.75, 1.25) for term, usual in NOISE.items()}
        robot.motor_lag = 1


def _above_zero(factor: Any) -> float:
    if (value := arguments.number(factor, "factor")) <= 0:
        raise InputError(f"factor must be above 0, not {factor}.")
    return value
