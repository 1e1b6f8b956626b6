"""An undo map in RLlib, as connectors."""

from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module.observation_preprocessor import (
    SingleAgentObservationPreprocessor,
)
from ray.rllib.core.columns import Columns
from ray.rllib.utils.spaces.space_utils import normalize_action, unsquash_action

from tail_dist.envs.spaces import chosen_action_space, sent_actions, widest_space
from tail_dist.errors import InputError
from tail_dist.maps import RunningMap, UndoMap

MEMORY, ACTED = "tail_dist_memory", "tail_dist_acted_at"
"""Keys of an episode's `custom_data`, through which the two connectors share the map's memory."""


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
        undo, data = self.undo, episode.custom_data
        if not undo.program.size:
            return undo(observation)
        if episode.t == 0:
            data[MEMORY] = np.zeros(undo.program.size)
        elif undo.takes_actions and data.get(ACTED) != episode.t - 1:
            raise InputError("This map must see the actions too. Add the connector UndoActions.")
        return RunningMap(undo, data[MEMORY])(observation)


class UndoActions(ConnectorV2):
    """Goes in the module-to-env pipeline. `normalize_actions` must be the algorithm's own."""

    def __init__(self, undo: UndoMap, normalize_actions: bool = True) -> None:
        self.undo, self.normalize_actions = undo, normalize_actions
        super().__init__()

    def __call__(self, *, batch: dict[str, Any], episodes: Any, **_others: Any) -> dict[str, Any]:
        if not self.undo.takes_actions:
            return batch
        target = self.input_action_space
        source = chosen_action_space(target, self.undo)
        by_id = {episode.id_: episode for episode in episodes}

        def sent(action: Any, episode_id: str | None, *_ids: Any) -> Any:
            running = self.undo.start()
            # RLlib also acts on an episode that has just ended, and drops that action.
            episode = by_id.get(episode_id)
            if episode is not None and MEMORY in (data := episode.custom_data):
                running, data[ACTED] = RunningMap(self.undo, data[MEMORY]), episode.t
            if not self.normalize_actions:
                return sent_actions(running, action, source)
            # The map works in the environment's units, to which RLlib stretches [-1, 1] later.
            chosen = unsquash_action(action, source)
            return normalize_action(sent_actions(running, chosen, source), target)

        self.foreach_batch_item_change_in_place(batch, Columns.ACTIONS, sent)
        return batch
