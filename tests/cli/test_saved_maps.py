"""`tail-dist evaluate` and `tail-dist explain` on a map that no run had to learn."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from tail_dist.episodes import ObservationLayout
from tail_dist.maps import ChannelMap, UndoMap
from tail_dist.maps.storage import save_map


def endless_pendulum():
    return gym.make("Pendulum-v1").unwrapped


def rest(batch):
    return np.zeros((len(batch), 1))


@pytest.fixture(autouse=True)
def _run_folder():
    layout = ObservationLayout.vector(3)
    save_map(UndoMap(ChannelMap.identity(3), layout, layout), "run/map")
    np.savez("run/log.npz", obs=np.zeros((6, 3)), actions=np.zeros(5))
    Path("run/config.yaml").write_text(
        f"policy: {__name__}:rest\nsource: Pendulum-v1\ntarget: {__name__}:endless_pendulum\n"
    )


@pytest.mark.parametrize(
    ("override", "steps"),
    [("source.args.max_episode_steps=7", 7), ("source=run/log.npz", 5), ("max_episode_steps=3", 3)],
)
def test_evaluate_cuts_an_endless_target_where_the_source_ends(run, override, steps):
    _, output = run("evaluate", "run", override, "--episodes=1", "--json")
    assert json.loads(output)[0]["table"]["episode steps"] == {"after": steps}


def test_evaluate_asks_for_a_live_target(run):
    code, errors = run("evaluate", "run", "target=run/log.npz")
    assert code == 2
    assert "Name a live one with target=" in errors


def test_explain_reads_a_uri(run):
    assert run("explain", Path.cwd().joinpath("run").as_uri()) == run("explain", "run")
