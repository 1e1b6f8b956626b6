"""`tail-dist train-source`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tail_dist.cli.adapt import Overrides
from tail_dist.errors import InputError
from tail_dist.stopping import stopped_by_signals

if TYPE_CHECKING:
    from tail_dist.cluster.training import TrainedSource, TrainingSettings

REGIME_NOT_MET = 3


def train_source(
    config: Annotated[Path, typer.Argument(help="A YAML file with a source and policy.train.")],
    overrides: Overrides = None,
) -> None:
    """Train a source policy with RLlib, into the cache where `adapt` finds it, or to out=FOLDER."""
    from tail_dist.cluster import training
    from tail_dist.config.reading import make_config, overridden, parse_overrides, read_data
    from tail_dist.report.progress import Progress
    from tail_dist.store.locations import is_uri, run_location

    data = read_data(config)
    if "target" in data:
        data.pop("out", None)  # That is the adaptation's run folder.
    data = overridden(
        {"policy": {"train": {}}} | data, parse_overrides(overrides or []), Path.cwd()
    )
    settings = make_config(data)
    wanted = [policy.train for policy in settings.policy if policy.train]
    if not wanted:
        raise InputError(f"{config} has no policy to train. Give it `policy: {{train: {{}}}}`.")
    if settings.out and is_uri(settings.out):
        raise InputError(f"out must be a local folder, not {settings.out}.")
    out = None
    if settings.out or not settings.cache_folder:
        out = Path(run_location(settings.out, config.stem))
    all_met = True
    for number, one in enumerate(wanted, start=1):
        with stopped_by_signals(), Progress(settings.progress) as progress:
            progress.phase(f"Training the {one.regime} policy")
            trained = training.train_source(
                settings.source.maker(),
                one,
                out / f"policy-{number}" if out and len(wanted) > 1 else out,
                cache=settings.cache_folder,
                report=progress.show_detail,
            )
        typer.echo(_summary(one, trained))
        all_met &= trained.met_regime
    raise typer.Exit(0 if all_met else REGIME_NOT_MET)


def _summary(settings: "TrainingSettings", trained: "TrainedSource") -> str:
    seen = trained.behaviour
    lines = [
        f"A {settings.regime} policy, from {trained.steps:,} training steps"
        + (" taken earlier" if trained.cached else "")
        + f". Over {seen.episodes} episodes:",
        f"  return    {seen.mean_return:.5g} "
        f"(deterministic {seen.greedy_return:.5g}, random actions {seen.random_return:.5g})",
        f"  length    {seen.mean_steps:.4g} steps",
        f"  entropy   {seen.entropy:.3f} of that of random actions",
        f"  coverage  {seen.cells:,} cells, {seen.paths:,} different paths",
    ]
    if not trained.met_regime:
        lines.append(
            f"It did not meet its regime within max_steps={settings.max_steps:,}. "
            "This is the nearest that it came."
        )
    return "\n".join([*lines, f"Checkpoint: {trained.path}"])
