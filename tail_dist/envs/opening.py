"""Opening the environments that a config names. Rollout actors import this, so it stays light."""

import importlib
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym

from tail_dist.envs.distortions import distort
from tail_dist.errors import InputError


def open_distorted(
    make: Callable[..., gym.Env], args: Mapping[str, Any], distortions: Sequence[Mapping[str, Any]]
) -> gym.Env:
    with _mujoco_warnings_as_python():
        env = make(**args)
    try:
        return distort(env, distortions)
    except InputError:
        env.close()
        raise


def make_registered(name: str, /, **args: Any) -> gym.Env:
    if name in gym.registry and "mujoco" in str(gym.registry[name].entry_point):
        # Its warnings can be redirected only once it is loaded. If it is missing, `make` says so.
        with suppress(ImportError):
            importlib.import_module("mujoco")
    with _mujoco_warnings_as_python():
        return gym.make(name, **args)


@contextmanager
def _mujoco_warnings_as_python() -> Iterator[None]:
    """Left alone, MuJoCo prints them from C and drops a log file in the working folder."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is None or mujoco.get_mju_user_warning() is not None:
        yield
        return
    messages: list[str] = []
    mujoco.set_mju_user_warning(messages.append)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(None)
    for message in messages:
        warnings.warn(f"MuJoCo: {message}", stacklevel=1)
