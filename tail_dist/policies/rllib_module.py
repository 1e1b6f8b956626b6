"""RLlib modules and connectors that only their own classes can run."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import EnvToModulePipeline
from ray.rllib.connectors.module_to_env import ModuleToEnvPipeline
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.catalog import Catalog
from ray.rllib.core.rl_module import RLModule
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from torch import nn

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.heads import Head
from tail_dist.policies.matching import trained_layout
from tail_dist.policies.network import Network, RowByRow
from tail_dist.policies.probing import Feed, as_dtype, failure, first_that_runs, mild_trial
from tail_dist.policies.revival import revive
from tail_dist.policies.rllib_checkpoint import Checkpoint, Saved
from tail_dist.policies.rllib_mlp import distribution_head
from tail_dist.policies.seeding import seeded
from tail_dist.policies.torch_network import TorchNetwork

_BASES = (RLModule, Catalog, ConnectorV2, nn.Module)
_DISTRIBUTIONS = {
    "TorchCategorical": False,
    "TorchMultiCategorical": False,
    "TorchDiagGaussian": False,
    "TorchSquashedGaussian": True,
}
"""Those that our heads reproduce, and whether each is squashed."""


def feed_forward(saved: Saved, actions: ActionSpec, stretch: bool) -> tuple[Network, Head] | None:
    """None unless the module has no state, and gives the inputs of a distribution that we know."""
    module = _module(saved)
    if module.is_stateful():
        return None
    inputs = as_dtype(trained_layout(module.observation_space), "float32")
    network = TorchNetwork(_Outputs(module), Feed(inputs))
    distribution = module.get_inference_action_dist_cls()
    if distribution.__name__ not in _DISTRIBUTIONS or not distribution.__module__.startswith(
        "ray."
    ):
        return None
    try:
        network(mild_trial(inputs.size), None, None)
    except InputError:
        return None
    return network, distribution_head(actions, _DISTRIBUTIONS[distribution.__name__], stretch)


def with_connectors(
    saved: Checkpoint, inputs: ObservationLayout, actions: ActionSpec
) -> tuple[Network, Head]:
    if any(connector.arguments.get("n_prev_rewards") for connector in saved.to_module):
        raise InputError("The policy reads past rewards, and the target's rewards are never read.")
    spaces = revive((saved.observation_space, saved.action_space), ())
    module = _module(saved.module)
    to_module = _pipeline(EnvToModulePipeline, spaces, saved.to_module)
    to_env = _pipeline(ModuleToEnvPipeline, spaces, saved.to_env)
    if not saved.to_module:
        from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

        config = AlgorithmConfig().environment(observation_space=spaces[0], action_space=spaces[1])
        to_module = config.build_env_to_module_connector()
        to_env = config.build_module_to_env_connector()
    network = _Connected(module, to_module, to_env, spaces, inputs)
    _, head = first_that_runs([network], inputs.size, actions, "actions")
    return RowByRow(network), head


class _Outputs(nn.Module):
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, observations: Any) -> torch.Tensor:
        # The public `forward_inference` switches gradients off.
        outputs = self.module._forward_inference({Columns.OBS: observations})
        if Columns.ACTIONS in outputs:
            raise TypeError("it chooses its actions itself")
        return outputs[Columns.ACTION_DIST_INPUTS]


@dataclass(frozen=True, eq=False)
class _Connected:
    """What an env runner does at each step. The state is the episode so far."""

    module: Any
    to_module: Any
    to_env: Any
    spaces: tuple[Any, Any]
    inputs: ObservationLayout

    def __call__(
        self, channels: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        try:
            with seeded(rng):
                return self._step(self.inputs.unflatten(channels[0]), state, rng is not None)
        except Exception as error:
            raise failure(self.inputs, error) from error

    def _step(self, observation: Any, state: Any, explore: bool) -> tuple[np.ndarray, Any]:
        if state is None:
            # A copy an episode, so that nothing that a connector gathers outlives it.
            to_module = copy.deepcopy(self.to_module)
            episode = SingleAgentEpisode(
                observation_space=self.spaces[0], action_space=self.spaces[1]
            )
            episode.add_env_reset(observation)
        else:
            to_module, episode, action, more = state
            episode.add_env_step(observation, action, 0.0, extra_model_outputs=more)
        common = {"rl_module": self.module, "episodes": [episode], "shared_data": {}}
        batch = to_module(batch={}, explore=explore, **common)
        # Inference samples too when `to_env` explores, and leaves out DQN's ε schedule.
        result = self.to_env(batch=self.module.forward_inference(batch), explore=explore, **common)
        action = result.pop(Columns.ACTIONS)
        sent = result.pop(Columns.ACTIONS_FOR_ENV, action)
        more = {name: values[0] for name, values in result.items()}
        return np.reshape(sent, (1, -1)), (to_module, episode, action[0], more)


def _module(saved: Saved) -> Any:
    module = _built(saved, RLModule)
    weights = {name: torch.from_numpy(np.array(array)) for name, array in saved.state.items()}
    if missing := module.load_state_dict(weights, strict=False).missing_keys:
        raise InputError(
            f"The checkpoint's weights do not fit {saved.kind.__name__}: {missing[0]} is missing."
        )
    return module.requires_grad_(False).eval()


def _pipeline(kind: type, spaces: tuple[Any, Any], saved: list[Saved]) -> Any:
    pipeline = kind(*spaces, connectors=[_built(connector, ConnectorV2) for connector in saved])
    for connector, own in zip(pipeline.connectors, saved, strict=True):
        if own.state:
            connector.set_state(revive(own.state, _BASES))
        if hasattr(connector, "_update_stats"):
            connector._update_stats = False
    return pipeline


def _built(saved: Saved, base: type) -> Any:
    arguments = {name: value for name, value in saved.arguments.items() if name != "device"}
    kind, positional, arguments = revive((saved.kind, saved.positional, arguments), _BASES)
    if not issubclass(kind, base):
        raise InputError(f"The checkpoint names {kind.__name__} where a {base.__name__} belongs.")
    if "device" in saved.arguments:
        arguments["device"] = "cpu"
    with torch.random.fork_rng(devices=[]), _quietly():
        return kind(*positional, **arguments)


@contextmanager
def _quietly() -> Iterator[None]:
    """RLlib logs that its own constructors use what it has deprecated."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
