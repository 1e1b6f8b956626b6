from dataclasses import replace

import numpy as np
import pytest

from tail_dist.episodes import Episode, ObservationLayout
from tail_dist.maps import ChannelMap, UndoMap
from tail_dist.methods.problem import Outcome, Verdict
from tail_dist.report.explanation_figures import (
    channels_figure,
    map_figure,
    save_explanation_figures,
)


def rewired(size, names=None, extra=0):
    rng = np.random.default_rng(0)
    scale = rng.choice([-1, 1], size) * np.exp(rng.uniform(-2, 2, size))
    transform = ChannelMap(rng.permutation(size), scale, rng.normal(size=size), size + extra)
    source, hidden = rng.normal(size=(2, 400, size)) * np.geomspace(0.1, 5, size)
    target = np.zeros((400, size + extra))
    target[:, transform.index] = (hidden - transform.offset) / scale
    layout = replace(ObservationLayout.vector(size), names=names)
    return Outcome(
        UndoMap(transform, layout, ObservationLayout.vector(size + extra)),
        Verdict.RESTORED,
        source_episodes=[Episode(source, np.zeros(399))],
        held_out=[Episode(target, np.zeros(399))],
    )


@pytest.mark.parametrize("size", [2, 350])
def test_the_heat_map_shows_wiring_and_signs(size):
    outcome = rewired(size)
    drawn = map_figure(outcome).axes[0].images[0].get_array()
    np.testing.assert_allclose(drawn, np.sign(outcome.undo.transform.as_affine().weight))


def test_channels_lie_on_the_source_after_the_map_and_not_before():
    before, after = (line.get_ydata() for line in channels_figure(rewired(11)).axes[0].lines)
    assert np.abs(after).max() < 0.3 and np.abs(before).max() > 3


def test_names_stay_text(tmp_path):
    outcome = rewired(3, (r"$\nonsense{$", "_b", "c" * 200), extra=2)
    paths = save_explanation_figures(outcome, tmp_path / "figures")
    assert [path.name for path in paths if path.stat().st_size] == ["map.png", "channels.png"]
    assert map_figure(outcome).axes[0].get_yticklabels()[0].get_text() == r"$\nonsense{$  0"


def test_without_episodes_there_is_still_the_map(tmp_path):
    outcome = replace(rewired(2), source_episodes=(), held_out=())
    assert save_explanation_figures(outcome, tmp_path) == [tmp_path / "map.png"]
