"""Distortions by name, as a config file lists them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym

from tail_dist.envs.distortions import body, camera, invertible, sensors
from tail_dist.errors import InputError


def _rewire_joints(env: gym.Env, seed: int = 0) -> gym.Env:
    return body.PermuteActions(invertible.RewireObservation(env, seed), seed=seed)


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
    "noise": sensors.AddNoise,
    "delay": sensors.LagObservation,
    "zero": sensors.ZeroObservation,
    "permute_actions": body.PermuteActions,
    "joints": _rewire_joints,
    "mass": body.ScaleMass,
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
            env = KINDS[kind](env, **given)
        except InputError as error:
            raise InputError(f"Distortion {position} ({kind}): {error}") from error
    return env


def _check_names(wrapper: Callable[..., gym.Env], given: Mapping[str, Any]) -> None:
    _, *parameters = inspect.signature(wrapper).parameters.values()
    names = [parameter.name for parameter in parameters]
    for name in given:
        if name not in names:
            raise InputError(f"{name!r} is not among its arguments, which are {', '.join(names)}.")
    for parameter in parameters:
        if parameter.default is parameter.empty and given.get(parameter.name) is None:
            raise InputError(f"{parameter.name} is missing.")
