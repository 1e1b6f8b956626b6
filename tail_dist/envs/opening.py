"""Opening the environments that a config names. Rollout actors import this, so it stays light."""

import importlib
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from tail_dist.envs.distortions import distort
from tail_dist.errors import InputError
from tail_dist.rollout.batched import Batched, as_gymnasium


class Simulator:
    """Opens an environment. A batched one is opened once and shared, as some allow no second."""

    def __init__(self, make: Callable[..., gym.Env], args: Mapping[str, Any]) -> None:
        self._make, self._args = make, args
        self._shared: Batched | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulator, (self._make, self._args)

    def __call__(self) -> gym.Env:
        if self._shared is not None and self._shared.users:
            self._shared.users += 1
            return self._shared
        with _mujoco_warnings_as_python():
            env = as_gymnasium(self._make(**self._args))
        self._shared = env if isinstance(env, Batched) else None
        return env


@dataclass(frozen=True)
class Maker:
    """Opens a simulator behind distortions, and pickles."""

    simulator: Callable[[], gym.Env]
    distortions: Sequence[Mapping[str, Any]]

    def __call__(self) -> gym.Env:
        env = self.simulator()
        try:
            return distort(env, self.distortions)
        except InputError:
            env.close()
            raise


def open_distorted(
    make: Callable[..., gym.Env], args: Mapping[str, Any], distortions: Sequence[Mapping[str, Any]]
) -> gym.Env:
    return Maker(Simulator(make, args), distortions)()


def make_registered(name: str, /, **args: Any) -> gym.Env:
    if name.startswith("dm_control/"):
        try:
            importlib.import_module("shimmy")
        except ImportError as error:
            raise InputError(f"{name} needs: pip install 'tail-dist[dm-control]'") from error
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
