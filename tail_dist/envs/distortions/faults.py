"""Any fault that the search knows, as a distortion for experiments."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.envs.distortions.actions import DistortActions
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap, ChannelMap, fused, inverse
from tail_dist.rollout.requests import Script


class PutFault(DistortActions):
    """The fault whose class is called `name`, with these values for its fields.

    It is told of no joints or vectors, so it must be one that names its channels or actions.
    """

    keeps_terms = False

    def __init__(self, env: gym.Env, name: str, values: Mapping[str, Any] | None = None) -> None:
        from tail_dist.faults import FAULTS, Structure

        super().__init__(env, name=name, values=values)
        kinds = {kind.__name__: kind for kind in FAULTS if kind.keeps_time and not kind.resizes}
        if name not in kinds:
            raise InputError(f"name must be one of {', '.join(kinds)}, not {name!r}.")
        fields: dict[str, Any] = {
            key: tuple(own) if isinstance(own, list) else own for key, own in (values or {}).items()
        }
        try:
            self.fault = kinds[name](Structure.plain(self.inner, self.actions), **fields)
            observations, actions = self.fault.repair()
            self.fault.show(np.zeros((2, self.size)))
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(f"{name} cannot be made of {fields}: {error}") from error
        self.backward = fused([ChannelMap.identity(self.size), *observations])
        self.undo = fused(actions) if actions else None
        self.lossy = self.fault.needs_estimator or not self.fault.is_repairable
        self.instant = False
        if isinstance(self.backward, ChannelMap | AffineMap) and not self.lossy:
            self.instant, self.forward = True, inverse(self.backward)

    def forget(self) -> None:
        super().forget()
        self._read: list[np.ndarray] = []
        self._asked: list[np.ndarray] = []

    def sense(self, channels: np.ndarray) -> np.ndarray:
        self._read.append(channels)
        return self.fault.show(np.array(self._read))[-1]

    def act(self, action: np.ndarray) -> np.ndarray:
        self._asked.append(action)
        felt = self.fault.drive(Script(np.array(self._asked)))
        return felt.actions[-1] + (0 if felt.feedback is None else felt.feedback @ self._read[-1])
