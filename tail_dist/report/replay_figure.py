"""A target's log, beside the source's replays of its actions without and with the faults."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tail_dist.maps.explain.wording import printable
from tail_dist.methods.problem import Replay
from tail_dist.report.figures import COLOURS

PANELS, COLUMNS = 6, 3


def replay_figure(replay: Replay, names: Sequence[str] | None) -> Figure:
    """`names` are those of the target's channels."""
    names = names or [f"channel {at}" for at in range(replay.logged.shape[1])]
    channels = telling_channels(replay, names)
    rows, columns = math.ceil(len(channels) / COLUMNS), min(len(channels), COLUMNS)
    figure = Figure(figsize=(3.1 * COLUMNS, 0.6 + 2.1 * rows), layout="constrained")
    for place, channel in enumerate(channels, start=1):
        axes = figure.add_subplot(rows, columns, place)
        axes.plot(replay.logged[:, channel], color="0.72", linewidth=4.5, label="the target's log")
        axes.plot(replay.before[:, channel], "--", color=COLOURS[1], label="the healthy source")
        axes.plot(replay.after[:, channel], color=COLOURS[0], label="the source with the faults")
        axes.set_title(printable(names[channel]), fontsize=10, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.spines[["top", "right"]].set_visible(False)
        if place > len(channels) - columns:
            axes.set_xlabel("step")
    lines = axes.get_legend_handles_labels()
    figure.legend(*lines, loc="outside upper center", ncols=3, frameon=False)
    return figure


def telling_channels(replay: Replay, names: Sequence[str]) -> list[int]:
    """Those that the healthy source misses by most, one from each term in turn.

    How well the faults explain a channel has no say, so that a poor fit is not hidden.
    """
    both = np.ma.masked_invalid(np.stack([replay.logged, replay.before]))
    spread = np.maximum(both.std(axis=(0, 1)), 1e-6)
    misses = (abs(both[0] - both[1]).mean(axis=0) / spread).filled(0)
    # A channel that never moves is a command, which the replay's own reset drew anew.
    misses *= both.std(axis=1).max(axis=0).filled(0) > 1e-9
    seen: Counter[str] = Counter()
    turns = {}
    for channel in np.argsort(-misses, kind="stable").tolist():
        seen[term := names[channel].partition(".")[0]] += 1
        turns[channel] = (misses[channel] < misses.max() / 2, seen[term])
    return sorted(sorted(turns, key=turns.__getitem__)[:PANELS])
