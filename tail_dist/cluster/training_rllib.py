"""RLlib's PPO and SAC on a task, one round at a time."""

import logging
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module import RLModule

from tail_dist.cluster.training_settings import TrainingSettings
from tail_dist.cluster.training_task import ScaleTask, Task
from tail_dist.episodes import ActionSpec
from tail_dist.errors import InputError
from tail_dist.policies.network import NetworkPolicy, assemble
from tail_dist.policies.rllib_checkpoint import Saved
from tail_dist.policies.rllib_mlp import stock_mlp
from tail_dist.policies.rllib_module import feed_forward
from tail_dist.policies.seeding import seeded

SAC_WARM_UP = 4_000
_FIRST_WEIGHTS = ("actor_encoder.net.mlp.0.weight", "pi_encoder.net.mlp.0.weight", "cnn.0.weight")


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A module's weights. They take raw observations: the first layer does the scaling."""

    steps: int
    module_class: Any
    arguments: dict[str, Any]
    weights: dict[str, np.ndarray]
    actions: ActionSpec

    @classmethod
    def load(cls, folder: Path, steps: int, actions: ActionSpec) -> "Snapshot":
        """What `save` wrote."""
        with _contained():
            return cls.of(RLModule.from_checkpoint(folder.resolve()), steps, actions)

    @classmethod
    def of(cls, module: Any, steps: int, actions: ActionSpec) -> "Snapshot":
        weights = {name: array.copy() for name, array in module.get_state().items()}
        return cls(steps, type(module), module.get_ctor_args_and_kwargs()[1], weights, actions)

    def policy(self) -> NetworkPolicy:
        parts = stock_mlp(self.module_class, self.arguments, self.weights, self.actions, True)
        if parts is None:
            saved = Saved(self.module_class, (), self.arguments, self.weights)
            parts = feed_forward(saved, self.actions, True)
        assert parts is not None
        return assemble([], *parts)

    def tempered(self, temperature: float) -> "Snapshot":
        """The same most likely actions, with logits divided or deviations multiplied."""
        last = max(name for name in self.weights if name.startswith("pi.net.")).rpartition(".")[0]
        weight, bias = self.weights[f"{last}.weight"], self.weights[f"{last}.bias"]
        if self.actions.is_discrete:
            weight, bias = weight / temperature, bias / temperature
        else:
            bias = bias + np.repeat([0, np.log(temperature)], self.actions.size)
        changed = {f"{last}.weight": weight, f"{last}.bias": bias}
        return replace(self, weights=self.weights | changed)

    def save(self, folder: Path) -> None:
        """As an RLModule checkpoint, which needs no connector for its observations."""
        with _contained():
            module = self.module_class(**self.arguments)
            module.set_state(self.weights)
            module.save_to_path(folder.resolve())


def rounds(task: Task, settings: TrainingSettings) -> Generator[Snapshot, None, None]:
    """Train until `max_steps`, or until the caller closes the iterator. Ray must be up."""
    rng = np.random.default_rng(settings.seed)

    class Environment(ScaleTask):
        def __init__(self, _context: Any) -> None:
            super().__init__(task, int(rng.integers(2**31)))

    config = _ppo(settings) if settings.regime == "low-entropy" else _sac(settings)
    if task.is_picture:
        config = _convolutional(config, task, settings)
    config = (
        config.environment(Environment, disable_env_checking=True)
        .env_runners(num_env_runners=0)
        .training(gamma=settings.discount)
        .reporting(min_time_s_per_iteration=0)
        .debugging(log_level="ERROR", log_sys_usage=False)
    )

    class Homeless(config.algo_class):  # type: ignore[name-defined]
        def _setup_logdir(self) -> None:
            """RLlib would leave an empty folder in the user's home."""

    # RLlib's own `seed` would reseed the caller's generators, and switch torch's mode for good.
    with _contained(), seeded(rng):
        algorithm = Homeless(config=config)
        if algorithm.local_replay_buffer is not None:
            algorithm.local_replay_buffer.rng = rng
        try:
            steps, warm_up = 0, getattr(config, "num_steps_sampled_before_learning_starts", 0)
            while steps < settings.max_steps:
                steps = int(algorithm.train()["num_env_steps_sampled_lifetime"])
                if steps > warm_up or steps >= settings.max_steps:
                    yield _snapshot(algorithm, steps, task)
        finally:
            algorithm.stop()


def _ppo(settings: TrainingSettings) -> Any:
    model = {"fcnet_hiddens": list(settings.hidden), "vf_share_layers": False}
    return (
        PPOConfig()
        .env_runners(num_envs_per_env_runner=10)
        .rl_module(model_config=model | {"fcnet_activation": "tanh"})
        .training(
            lr=3e-3,
            lambda_=0.95,
            train_batch_size_per_learner=1000,
            minibatch_size=250,
            num_epochs=10,
            entropy_coeff=0.0,
            use_kl_loss=False,
            clip_param=0.2,
            vf_clip_param=1e4,
        )
    )


def _sac(settings: TrainingSettings) -> Any:
    widths = list(settings.hidden)
    model = {"fcnet_hiddens": widths, "fusionnet_hiddens": widths}
    return (
        SACConfig()
        .env_runners(rollout_fragment_length=16)
        .rl_module(
            model_config=model | {"fcnet_activation": "relu", "fusionnet_activation": "relu"}
        )
        .reporting(min_sample_timesteps_per_iteration=160)
        .training(
            actor_lr=1e-3,
            critic_lr=3e-3,
            # Tuning it aims at an entropy of -1, which Discrete actions cannot have.
            initial_alpha=0.1,
            alpha_lr=0.0,
            tau=0.2,
            train_batch_size_per_learner=64,
            num_steps_sampled_before_learning_starts=SAC_WARM_UP,
            replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": settings.max_steps},
        )
    )


def _convolutional(config: Any, task: Task, settings: TrainingSettings) -> Any:
    """A small CNN. Its first layer has no padding, so that it can take in the scaling."""
    if settings.regime != "low-entropy":
        raise InputError("A policy that sees images is trained by PPO: set regime=low-entropy.")
    patch = max(1, min(task.observations.fields[0].shape[:2]) // 10)
    model = {
        "conv_filters": [[8, patch, patch, "valid"], [16, 3, 1, "same"]],
        "head_fcnet_hiddens": [settings.hidden[-1]],
        "vf_share_layers": True,
    }
    return config.rl_module(model_config=model).training(
        lr=2e-3, num_epochs=4, minibatch_size=125, vf_loss_coeff=0.1, entropy_coeff=0.02
    )


def _snapshot(algorithm: Any, steps: int, task: Task) -> Snapshot:
    snapshot = Snapshot.of(algorithm.get_module(), steps, task.actions)
    weights = snapshot.weights
    first = next(name.removesuffix(".weight") for name in weights if name.endswith(_FIRST_WEIGHTS))
    weight = weights[f"{first}.weight"]
    # A convolution has further axes after that of its inputs.
    centre, radius = (each[: weight.shape[1]] for each in task.scaling)
    weight = weights[f"{first}.weight"] = weight / radius.reshape(-1, *[1] * (weight.ndim - 2))
    shift = weight.reshape(*weight.shape[:2], -1).sum(axis=2) @ centre
    weights[f"{first}.bias"] = weights[f"{first}.bias"] - shift
    return snapshot


@contextmanager
def _contained() -> Iterator[None]:
    """No library noise, and one thread: faster for small networks, and the same on every run."""
    threads, disabled = torch.get_num_threads(), logging.root.manager.disable
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
            yield
    finally:
        logging.disable(disabled)
        torch.set_num_threads(threads)
