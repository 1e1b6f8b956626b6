"""Breakages that lose information or change the physics, beyond what a repair makes up for."""

from collections.abc import Callable
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformAction, TransformObservation

from benchmarks.repair.tasks import Bench
from tail_dist.envs.distortions import distort

Breakage = Callable[[gym.Env, np.ndarray], gym.Env]
"""Given the source, and each channel's deviation under the policy."""


class RepeatAction(gym.Wrapper):
    def __init__(self, env: gym.Env, steps: int) -> None:
        super().__init__(env)
        self.steps = steps

    def step(self, action):
        total = 0.0
        for _ in range(self.steps):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def spec(kind: str, **arguments) -> Breakage:
    return lambda env, _: distort(env, [{"kind": kind, **arguments}])


def noise(share: float) -> Breakage:
    return lambda env, deviation: spec("noise", deviation=(share * deviation).tolist())(env, None)


def sensor(channels: list[int], fault: Callable) -> Breakage:
    """`fault` takes the channels' values and their deviations."""

    def wrap(env: gym.Env, deviation: np.ndarray) -> gym.Env:
        def show(observation: np.ndarray) -> np.ndarray:
            shown = observation.copy()
            shown[channels] = fault(observation[channels], deviation[channels])
            return shown

        return TransformObservation(env, show, env.observation_space)

    return wrap


def motors(*gains: float) -> Breakage:
    return lambda env, _: TransformAction(env, lambda action: action * gains, env.action_space)


def setting(**attributes) -> Breakage:
    def change(env: gym.Env, _: np.ndarray) -> gym.Env:
        vars(env.unwrapped).update(attributes)
        return env

    return change


def slowed(steps: int) -> Breakage:
    """Each action lasts so many of the source's steps, within the same time limit."""
    return lambda env, _: RepeatAction(env, steps)


def unsigned(values: np.ndarray, _: np.ndarray) -> np.ndarray:
    return np.abs(values)


def clipped(values: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    return values.clip(-deviation / 2, deviation / 2)


def coarse(values: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    return (values / (2 * deviation)).round() * 2 * deviation


BREAKAGES: dict[str, dict[str, Breakage]] = {
    "CartPole": {
        "dead sensors": spec("zero", channels=[0, 1, 2, 3]),
        "12 steps late": spec("delay", steps=12),
        "unsigned pole": sensor([2, 3], unsigned),
        "weak motor": setting(force_mag=0.3),
        "loud noise": noise(12),
        "an eighth of the rate": slowed(8),
    },
    "Pendulum": {
        "three times the gravity": setting(g=30.0),
        "dead motor": motors(0),
        "unsigned speed": sensor([2], unsigned),
        "weak motor": motors(0.25),
        "loud noise": noise(1.5),
        "a sixth of the rate": slowed(6),
    },
    "LunarLander": {
        "dead descent sensors": spec("zero", channels=[1, 3]),
        "unsigned attitude": sensor([4, 5], unsigned),
    },
    "BipedalWalker": {
        "dead motor": motors(0, 1, 1, 1),
    },
    "Hopper": {
        "twice the mass": spec("mass", factor=2),
        "dead motor": motors(1, 1, 0),
        "weak motors": motors(0.6, 0.6, 0.6),
        "clipped speeds": sensor([6, 7, 8, 9, 10], clipped),
        "coarse angles": sensor([1, 2, 3, 4], coarse),
    },
    "HalfCheetah": {
        "dead motor": motors(0, 1, 1, 1, 1, 1),
        "weak motors": motors(*[0.8] * 6),
        "half as heavy again": spec("mass", factor=1.5),
        "loud noise": noise(0.25),
    },
}


@dataclass(frozen=True)
class Hopeless:
    task: str
    breakage: str
    seed: int
    """Odd seeds rewire the observations too."""

    def run(self, bench: Bench) -> dict[str, object]:
        def make_target() -> gym.Env:
            breakage = BREAKAGES[self.task][self.breakage]
            env = breakage(bench.make_source(), bench.states.std(axis=0))
            return distort(env, [{"kind": "wiring", "seed": self.seed}] * (self.seed % 2))

        outcome, row = bench.adapt(make_target, 5000, self.seed)
        return row | {"recovery": bench.recovery(make_target, outcome.undo, episodes=20)}


CASES = [
    Hopeless(task, breakage, seed)
    for task, breakages in BREAKAGES.items()
    for seed, breakage in enumerate(breakages)
]
