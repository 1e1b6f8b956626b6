"""`tail-dist record`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tail_dist import load
from tail_dist.errors import InputError, naming_a_full_disk
from tail_dist.stopping import STEP_SECONDS, stopped_by_signals, undisturbed

if TYPE_CHECKING:
    import numpy as np

    from tail_dist.config import Config, EnvironmentConfig, PolicyConfig
    from tail_dist.episodes import ActionSpec, Episode
    from tail_dist.maps import UndoMap
    from tail_dist.rollout.requests import Drive, Script
    from tail_dist.rollout.runner import Runner

USUAL_STEPS = 5000
USUAL_EPISODE_STEPS = 1000
USUAL_NOISE = 0.2


def record(
    environment: Annotated[
        str,
        typer.Argument(
            help="A Gymnasium id, module:factory, file.py:factory or a robot's YAML; "
            "or a config, for its target."
        ),
    ],
    out: Annotated[
        Path,
        typer.Argument(help="A new .csv, .parquet or .npz file; with no suffix, a Minari dataset."),
    ],
    steps: Annotated[
        int | None,
        typer.Option(min=1, help=f"Steps to take.  [default: {USUAL_STEPS}, or all the probes]"),
    ] = None,
    policy: Annotated[
        str | None, typer.Option(help="A policy's file or module:attribute.  [default: random]")
    ] = None,
    normalize: Annotated[Path | None, typer.Option(help="The policy's VecNormalize file.")] = None,
    saved_map: Annotated[
        str | None,
        typer.Option("--map", help="A run folder or saved map for the policy to act behind."),
    ] = None,
    noise: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="On the policy's actions: a deviation, as a share of half of their range, or the "
            f"chance of a random Discrete action.  [default: {USUAL_NOISE}]",
        ),
    ] = None,
    probes: Annotated[Path | None, typer.Option(help="A probe file of actions to play.")] = None,
    source: Annotated[
        bool, typer.Option("--source", help="Record the config's source, not its target.")
    ] = False,
    episode_steps: Annotated[
        int, typer.Option(min=1, help="Cut an episode after this many steps.")
    ] = USUAL_EPISODE_STEPS,
    seed: Annotated[int | None, typer.Option(min=0, help="[default: a fresh one]")] = None,
) -> None:
    """Record episodes of random actions, of a policy with some noise, or of a probe file."""
    if policy and probes:
        raise InputError("Give --policy or --probes, not both.")
    if not policy and (normalize or saved_map or noise is not None):
        raise InputError("--normalize, --map and --noise need --policy.")

    import numpy as np

    from tail_dist.episodes.recordings import Recording, read_probes, recording_writer
    from tail_dist.job.action_ranges import modest, used_in_source
    from tail_dist.rollout.requests import Drive, Script
    from tail_dist.rollout.runner import Role, Runner

    write = recording_writer(out)
    config, names, whole = _environment(environment, source)
    rng = np.random.default_rng(seed)
    episodes: list[Episode] = []

    @undisturbed()
    def save() -> None:
        if episodes:
            recording = Recording(episodes, layout, runner.actions)
            with naming_a_full_disk(out):
                write(recording)
            typer.echo(f"Wrote {recording.steps} steps to {out}. Episodes: {len(episodes)}.")

    with stopped_by_signals(), ExitStack() as stack:
        # Steps on a robot are dear, so those before a fault or a signal are kept.
        stack.callback(save)
        role = Role.SOURCE if source else Role.TARGET
        runner = stack.enter_context(closing(Runner(config.maker(), role)))
        layout = runner.observations
        if names is not None and len(names) == layout.size:
            layout = replace(layout, names=names)
        behaviours: Iterator[Script | Drive]
        if policy:
            undo = _map_for(runner, saved_map) if saved_map else None
            seen = undo.source if undo else runner.observations
            loaded = _policy(policy, normalize).load(seen, runner.actions)
            noise = USUAL_NOISE if noise is None else noise
            limits = used_in_source(whole, _policy(policy, normalize)) if noise else None
            if limits is None and not runner.actions.is_discrete:
                noise *= np.min(
                    modest(runner.actions).radius / np.maximum(runner.actions.radius, 1e-9)
                )
            behaviours = repeat(Drive(loaded, undo, action_noise=noise, limits=limits))
        elif probes:
            sequences = read_probes(probes, runner.actions)
            behaviours, steps = map(Script, sequences), steps or sum(map(len, sequences))
        else:
            limits = used_in_source(whole, None) or modest(runner.actions)
            behaviours = _random_scripts(limits, episode_steps, rng)

        with undisturbed(STEP_SECONDS):
            for episode in _play(runner, behaviours, steps or USUAL_STEPS, episode_steps, rng):
                episodes.append(episode)


def _environment(
    text: str, source: bool
) -> tuple["EnvironmentConfig", tuple[str, ...] | None, "Config | None"]:
    """The environment, and the config's channel names and the config, if it is one."""
    from tail_dist.config import environment, read_config
    from tail_dist.config.shorthand import is_yaml
    from tail_dist.envs.robot.description import is_description

    if not is_yaml(text) or is_description(text):
        return environment(text), None, None
    config = read_config(text)
    is_source = source or config.target is None
    return config.source if is_source else config.full_target, config.source_names, config


def _policy(text: str, normalize: Path | None) -> "PolicyConfig":
    from tail_dist.config import policy

    return policy(text, normalize)


def _map_for(runner: "Runner", path: str) -> "UndoMap":
    undo = load(path)
    if undo.target.size != runner.observations.size:
        raise InputError(
            f"The map takes {undo.target.size} channels, but the environment gives "
            f"{runner.observations.size}."
        )
    return undo


def _random_scripts(
    actions: "ActionSpec", length: int, rng: "np.random.Generator"
) -> Iterator["Script"]:
    from tail_dist.rollout.requests import Script

    while True:
        yield Script(actions.sample(rng, length))


def _play(
    runner: "Runner",
    behaviours: Iterator["Script | Drive"],
    steps: int,
    episode_steps: int,
    rng: "np.random.Generator",
) -> Iterator["Episode"]:
    from tail_dist.rollout.pools import deliver
    from tail_dist.rollout.requests import EpisodeRequest

    for behaviour in behaviours:
        request = EpisodeRequest.draw(behaviour, min(steps, episode_steps), rng)
        delivery = deliver(runner, [[request]])
        yield from (episode for episode in delivery.episodes if episode.steps)
        if delivery.error is not None:
            raise delivery.error
        steps -= delivery.episodes[0].steps + delivery.lost
        if not steps:
            return
