"""An undo map in RLlib, as connectors."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module.observation_preprocessor import (
    SingleAgentObservationPreprocessor,
)
from ray.rllib.core.columns import Columns

from tail_dist.envs.spaces import map_actions, widest_space
from tail_dist.maps import UndoMap


class UndoObservations(SingleAgentObservationPreprocessor):
    """Goes first in the env-to-module pipeline, before the policy's own filters."""

    def __init__(self, undo: UndoMap) -> None:
        self.undo = undo
        super().__init__()

    def recompute_output_observation_space(
        self, input_observation_space: gym.Space, input_action_space: gym.Space
    ) -> gym.Space:
        return widest_space(self.undo.source)

    def preprocess(self, observation: Any, episode: Any) -> Any:
        return self.undo(observation)


class UndoActions(ConnectorV2):
    """Goes in the module-to-env pipeline. `normalize_actions` must be the algorithm's own."""

    def __init__(self, undo: UndoMap, normalize_actions: bool = True) -> None:
        self.undo, self.normalize_actions = undo, normalize_actions
        super().__init__()

    def __call__(self, *, batch: dict[str, Any], **_others: Any) -> dict[str, Any]:
        action_map = self.undo.action_map
        if action_map is None:
            return batch
        space = self.input_action_space
        if self.normalize_actions and isinstance(space, gym.spaces.Box) and space.is_bounded():
            # RLlib stretches [-1, 1] to the bounds after this, so the middle is still at 0.
            action_map = replace(action_map, offset=np.zeros(len(action_map.index)))
        self.foreach_batch_item_change_in_place(
            batch,
            Columns.ACTIONS,
            lambda action, *_ids: map_actions(action_map, action, space),
        )
        return batch
