"""The top-level keys of a config. docs/configuration.md describes each."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_cache_path
from pydantic import Field, PlainSerializer, field_validator, model_validator

from tail_dist.cluster.settings import ClusterSettings
from tail_dist.config.inputs import EnvironmentConfig, PolicyConfig, describe
from tail_dist.envs.opening import Maker
from tail_dist.envs.robot.description import names_in
from tail_dist.errors import InputError
from tail_dist.methods.settings import (
    AdversarialSettings,
    AutoSettings,
    MethodSettings,
    TailSettings,
)
from tail_dist.validation import Strict, Whole

Count = Annotated[Whole, Field(ge=0)]
Positive = Annotated[Whole, Field(ge=1)]


class Config(Strict):
    policy: tuple[PolicyConfig, ...]
    source: EnvironmentConfig
    target: EnvironmentConfig | None = None
    method: Literal["auto", "tail", "adversarial"] = "auto"
    target_steps: Count = 5000
    max_falls: Positive | None = None
    approve: Annotated[bool | Callable[[Any], object], PlainSerializer(bool)] = False
    seed: Count = 0
    channel_names: tuple[str, ...] | None = None
    terms: dict[str, Positive] | None = None
    max_episode_steps: Positive | None = None
    score_episodes: Count = 20
    auto: AutoSettings = AutoSettings()
    tail: TailSettings = TailSettings()
    adversarial: AdversarialSettings = AdversarialSettings()

    out: str | None = None
    resume: bool = False
    check_policy: bool = True
    workers: Count = 1
    source_workers: Positive | None = None
    cluster: ClusterSettings = ClusterSettings()
    cache: bool | Path = True
    tracking: bool = True
    experiment: Annotated[str, Field(min_length=1)] = "tail-dist"
    progress: bool = True

    @field_validator("policy", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        if value is None:
            return ()
        return value if isinstance(value, list | tuple) else [value]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source.is_derived:
            raise InputError("source: Give an id, a factory, a robot or a recording.")
        if self.source.recording is None and not self.policy:
            raise InputError(
                "With no policy, one is learned from demonstrations, so the source must be "
                "a recording."
            )
        acts = self.method != "auto" and not getattr(self, self.method).reuse
        if self.target and self.target.recording and acts:
            raise InputError(
                f"The method {self.method} acts in the target, so that cannot be a recording "
                f"unless {self.method}.reuse is true. The method auto learns from one."
            )
        if self.source.recording is not None:
            if self.is_experiment:
                raise InputError("target: The source is a recording, so give an id or a factory.")
            if any(policy.train for policy in self.policy):
                raise InputError("policy.train needs a live source, not a recording.")
        return self

    @property
    def is_experiment(self) -> bool:
        """Whether the target is the source plus distortions, and so may be scored."""
        return self.target is not None and self.target.is_derived

    @property
    def full_target(self) -> EnvironmentConfig:
        """The target, with what it takes from the source filled in."""
        if self.target is None:
            raise InputError("The key 'target' is missing.")
        if not self.is_experiment:
            return self.target
        distortions = (*(self.source.distortions or ()), *(self.target.distortions or ()))
        return self.source.model_copy(
            update={"args": self.source.args | self.target.args, "distortions": distortions}
        )

    @property
    def source_names(self) -> tuple[str, ...] | None:
        """The names that the user gives the source's channels, one by one or as terms."""
        if self.channel_names or not self.terms:
            return self.channel_names
        return tuple(name for term in self.terms.items() for name in names_in(*term))

    @property
    def cluster_settings(self) -> ClusterSettings:
        """With no GPU unless one will be used. `auto` mostly replays a live source on CPUs."""
        trains = self.method != "auto" or self.source.recording is not None
        if trains or self.cluster.learner_gpus is not None:
            return self.cluster
        return replace(self.cluster, learner_gpus=0)

    def makers(self) -> dict[str, Maker]:
        """For the "source" and the "target", where they are live."""
        sides = {"source": self.source, "target": self.full_target}
        makers = {name: side.maker() for name, side in sides.items() if side.recording is None}
        if self.target is not None and self.is_experiment and not self.target.args:
            makers["target"] = replace(makers["target"], simulator=makers["source"].simulator)
        return makers

    @property
    def secrets(self) -> list[Any]:
        return [*self.source.secrets, *(self.target.secrets if self.target else ())]

    @property
    def method_settings(self) -> MethodSettings:
        return MethodSettings(self.method, self.auto, self.tail, self.adversarial)

    @property
    def learns_from_rewards(self) -> bool:
        return bool(getattr(getattr(self, self.method), "reward_weight", 0))

    @property
    def cache_folder(self) -> Path | None:
        if isinstance(self.cache, Path):
            return self.cache
        return user_cache_path("tail-dist") if self.cache else None

    def as_data(self) -> dict[str, Any]:
        """Every setting as plain values, which `make_config` reads back."""
        data = self.model_dump(mode="json", fallback=_plain)
        for entry in (*data["policy"], data["source"], data["target"] or {}):
            for key in [key for key, value in entry.items() if value in (None, {})]:
                del entry[key]
        return data


def _plain(value: Any) -> Any:
    """For what `args` and distortions hold when they come from Python."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else describe(value)
