"""Writing what a method found into the run folder."""

import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tail_dist.episodes import Episode
from tail_dist.episodes.recordings import write_probes
from tail_dist.maps.explain.wording import labels_of
from tail_dist.maps.storage import save_map
from tail_dist.methods.problem import Outcome
from tail_dist.policies.storage import save_policy
from tail_dist.report.scoring import Scorer, mapped
from tail_dist.store.folder import FIGURES, LEARNED_POLICY, MAP, METRICS, PROBES, RunFolder
from tail_dist.store.metrics import read_curves

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def save_outcome(folder: RunFolder, outcome: Outcome) -> dict[str, str]:
    """Gives the names of the files that the summary should point to."""
    save_map(outcome.undo, folder.path / MAP, outcome.findings)
    files = {"Map": MAP}
    if outcome.learned_policy is not None:
        save_policy(outcome.learned_policy, folder.path / LEARNED_POLICY)
        files["Policy"] = LEARNED_POLICY
    if outcome.suggested_probes:
        write_probes(folder.path / PROBES, outcome.suggested_probes)
        files["Probes"] = PROBES
    for name in files.values():
        folder.publish(folder.path / name)
    return files


def save_figures(folder: RunFolder, outcome: Outcome, scorer: Scorer | None) -> dict[str, str]:
    """Gives the name of the figure to look at first."""
    from tail_dist.report.explanation_figures import save_explanation_figures
    from tail_dist.report.figures import curves_figure, paths_figure
    from tail_dist.report.replay_figure import replay_figure

    shutil.rmtree(folder.path / FIGURES, ignore_errors=True)
    figures = {"curves.png": curves_figure(read_curves(folder.path / METRICS))}
    if panels := _paths(outcome, scorer):
        figures["trajectories.png"] = paths_figure(panels, outcome.undo.source.names)
    if outcome.replay is not None:
        figures["replay.png"] = replay_figure(outcome.replay, labels_of(outcome.undo)[1].names)
    save_explanation_figures(outcome, folder.path / FIGURES)
    write_figures(folder, figures)
    picture = f"{FIGURES}/{'trajectories' if panels else 'frames'}.png"
    return {"Picture": picture} if (folder.path / picture).exists() else {"Figures": FIGURES}


def write_figures(folder: RunFolder, figures: Mapping[str, "Figure | None"]) -> None:
    from tail_dist.report.figures import save_figure

    for name, figure in figures.items():
        if figure is not None:
            save_figure(figure, folder.path / FIGURES / name)
    folder.publish(folder.path / FIGURES)


@contextmanager
def spared(failure: str) -> Iterator[None]:
    """The verdict cost target steps, and a picture must not take it away."""
    try:
        yield
    except Exception as error:
        print(f"{failure}: {error!r}", file=sys.stderr)


def _paths(outcome: Outcome, scorer: Scorer | None) -> Mapping[str, Sequence[Episode]]:
    undo = outcome.undo
    if not undo.source.size == undo.target.size == 2:
        return {}
    if scorer is not None:
        return scorer.sampled_paths(undo)
    if not (outcome.source_episodes and outcome.held_out):
        return {}
    return {
        "Source": outcome.source_episodes,
        "Target, as it shows itself": outcome.held_out,
        "Target, through the map": mapped(outcome.held_out, undo),
    }
