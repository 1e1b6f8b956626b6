"""Opening a config's source, policies and recordings, and checking them against each other."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tail_dist.cluster.training import train_source
from tail_dist.config import Config, EnvironmentConfig, PolicyConfig
from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.episodes.recordings import (
    Recording,
    fit_recording,
    read_recording,
    shared_action_spec,
)
from tail_dist.errors import InputError
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.horizon import find_horizon
from tail_dist.rollout.pools import Pool
from tail_dist.rollout.runner import Runner

RATE_SLACK = 0.08
Side = Pool | Recording
"""A source or a target. Either way it has `observations` and `actions`."""


def trained(config: Config, run_folder: Path, report: Callable[[str], None]) -> list[PolicyConfig]:
    """The policies, with each `train` entry replaced by its checkpoint."""
    policies = []
    for policy in config.policy:
        if policy.train is not None:
            cache = config.cache_folder or run_folder
            source = train_source(config.source.maker(), policy.train, cache=cache, report=report)
            policy = policy.model_copy(update={"train": None, "path": source.path})
        policies.append(policy)
    return policies


def tried_in_source(
    config: Config, entries: Sequence[PolicyConfig], runner: Runner
) -> tuple[Sequence[Policy], int]:
    """The policies, once each has run in the live source, and the most steps of an episode."""
    layout = named_source(runner.observations, config)
    runner.policies = [entry.load(layout, runner.actions) for entry in entries]
    return runner.policies, find_horizon(runner, config.max_episode_steps)


def recording(side: EnvironmentConfig) -> Recording | None:
    return None if side.recording is None else read_recording(side.recording, side.columns)


def matched(source: Side, target: Side) -> tuple[Side, Side]:
    """Both sides with one action space. A log tells only part of its own, so it is fitted."""
    if isinstance(source, Recording) and isinstance(target, Recording):
        actions = shared_action_spec(source, target)
        return fit_recording(source, actions), fit_recording(target, actions)
    if isinstance(source, Recording):
        return fit_recording(source, target.actions, target.observations), target
    if isinstance(target, Recording):
        return source, fit_recording(target, source.actions, source.observations)
    check_same_actions(source.actions, target.actions)
    return source, target


def reading_notes(source: Side, target: Side) -> list[str]:
    """What was dropped, split or assumed in reading the sides that are recordings."""
    return [
        f"The {name}'s recording: {note}"
        for name, side in (("source", source), ("target", target))
        if isinstance(side, Recording)
        for note in side.notes
    ]


def rate_notes(source_period: object, target: Side) -> list[str]:
    """A log's times can show a loop that is only a little too fast or slow, as no replay does."""
    if not (isinstance(target, Recording) and target.period and isinstance(source_period, float)):
        return []
    if not source_period > 0 or abs(np.log(target.period / source_period)) < RATE_SLACK:
        return []
    return [
        f"The target's recording: Its steps come at {1 / target.period:.3g} Hz, and the source's "
        f"at {1 / source_period:.3g} Hz. If those are the robot's own times, and each row is one "
        "step of the policy, the control loop runs at the wrong rate. No map undoes that."
    ]


def check_same_actions(source: ActionSpec, target: ActionSpec) -> None:
    if (source.choices, source.start, source.size) != (target.choices, target.start, target.size):
        difference = ""
    elif not np.allclose([source.low, source.high], [target.low, target.high], rtol=1e-5):
        difference = " gymnasium.wrappers.RescaleAction gives the target the source's range."
    else:
        return
    raise InputError(
        f"The action spaces do not match: the source's is {source}, and the target's is {target}."
        + difference
    )


def named(layout: ObservationLayout, names: tuple[str, ...] | None) -> ObservationLayout:
    return replace(layout, names=names) if names else layout


def named_source(layout: ObservationLayout, config: Config) -> ObservationLayout:
    if config.terms and (width := sum(config.terms.values())) != layout.size:
        raise InputError(
            f"terms: Their widths add up to {width}, but the source has {layout.size} channels."
        )
    return named(layout, config.source_names)


def named_layouts(
    source: ObservationLayout, target: ObservationLayout, config: Config
) -> tuple[ObservationLayout, ObservationLayout]:
    """A side with no names of its own takes the other's, if it has as many channels."""
    if target.names == source.names:
        target = replace(target, names=None)
    source = named_source(source, config)
    if source.size != target.size:
        return source, target
    return named(source, source.names or target.names), named(target, target.names or source.names)
