"""Running a saved map with any policy."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tail_dist.config import Config, make_config
from tail_dist.config.reading import overridden, parse_overrides, read_data
from tail_dist.errors import InputError
from tail_dist.job.inputs import recording, trained
from tail_dist.maps import UndoMap
from tail_dist.policies.protocol import Policy
from tail_dist.report.scoring import mean_return, mean_steps, score
from tail_dist.report.summary import score_rows
from tail_dist.rollout.horizon import ENDLESS, find_horizon
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner
from tail_dist.stopping import stopped_by_signals
from tail_dist.store.folder import CONFIG, LEARNED_POLICY


def evaluation_config(run: Path, config_file: Path | None, overrides: Sequence[str]) -> Config:
    """The run's own config, or another, with overrides. A bare map needs only policy and target."""
    config_file = config_file or (run / CONFIG if (run / CONFIG).is_file() else None)
    data = read_data(config_file) if config_file else {}
    data = overridden(data, parse_overrides(overrides), Path.cwd())
    if not data.get("policy") and (run / LEARNED_POLICY).exists():
        data["policy"] = run / LEARNED_POLICY
    for key, example in (("policy", "policy=FILE"), ("target", "target=ID or module:factory")):
        if not data.get(key):
            raise InputError(f"There is no {key} to evaluate with. Name one with {example}.")
    config = make_config({"source": data["target"]} | data)
    if log := config.full_target.recording:
        raise InputError(
            f"The target {log} is a recording, in which no policy can act. "
            "Name a live one with target=ID or module:factory."
        )
    return config


@stopped_by_signals()
def evaluate(
    undo: UndoMap, config: Config, run: Path, episodes: int, baseline: bool
) -> list[dict[str, Any]]:
    """For each policy: the rows of a table, and for an experiment, the score."""
    makers = config.makers() if config.is_experiment else {"target": config.full_target.maker()}
    reports: list[dict[str, Any]] = []
    with closing(Runner(makers["target"], Role.TARGET)) as target:
        if target.observations.size != undo.target.size:
            raise InputError(
                f"The map takes {undo.target.size} channels, "
                f"but the target shows {target.observations.size}."
            )
        if baseline and undo.source.size != undo.target.size:
            raise InputError("With no map the policy cannot read this target: drop --baseline.")
        entries = trained(config, run, lambda _: None)
        for policy in [entry.load(undo.source, target.actions) for entry in entries]:
            if config.is_experiment:
                sides = makers["source"], makers["target"]
                scored = asdict(score(undo, policy, *sides, episodes, config.max_episode_steps))
                reports.append({"table": score_rows(scored), "score": scored})
                continue
            rows: dict[str, dict[str, float]] = {"return": {}, "episode steps": {}}
            steps = config.max_episode_steps or _source_horizon(config, policy)
            for column, behind in [("before", None)] * baseline + [("after", undo)]:
                runs = [
                    target.run([EpisodeRequest(Drive(policy, behind), steps, seed)])[0]
                    for seed in range(episodes)
                ]
                rows["return"][column] = mean_return(runs)
                rows["episode steps"][column] = mean_steps(runs)
            reports.append({"table": rows, "score": None})
    return reports


def _source_horizon(config: Config, policy: Policy) -> int:
    """Where `adapt` cuts episodes, since a robot may never end one itself."""
    if log := recording(config.source):
        return max(episode.steps for episode in log.episodes)
    # A bare map has only the target for a source, and a saved config cannot open a Python object.
    if config.source == config.target or config.source.python is not None:
        return ENDLESS
    with closing(Runner(config.source.maker(), Role.SOURCE, [policy])) as source:
        return find_horizon(source)
