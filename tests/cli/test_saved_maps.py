"""`tail-dist evaluate` and `tail-dist explain` on a map that no run had to learn."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from tail_dist.episodes import ObservationLayout
from tail_dist.episodes.recordings import read_recording
from tail_dist.maps import AffineMap, Chain, ChannelMap, Recall, UndoMap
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


def first_channel(batch):
    return batch[:, :1]


def test_record_and_evaluate_start_a_map_s_memory_anew_with_each_episode(run):
    layout, one_late = ObservationLayout.vector(3), AffineMap(np.eye(3, 6, 3), np.zeros(3))
    save_map(UndoMap(Chain([Recall(1), one_late]), layout, layout), "run/map")
    policy = f"{__name__}:first_channel"
    options = "--policy", policy, "--map", "run", "--noise=0", "--steps=12", "--episode-steps=4"
    code, output = run("record", "Pendulum-v1", "late.npz", *options)
    assert code == 0, output
    for episode in read_recording("late.npz").episodes:
        np.testing.assert_allclose(episode.actions, episode.observations[[0, 0, 1, 2], :1])

    _, output = run(
        "evaluate", "run", f"policy={policy}", "max_episode_steps=4", "--episodes=2", "--json"
    )
    env, total = endless_pendulum(), 0
    for seed in (1, 4):
        shown = [env.reset(seed=seed)[0]] * 2
        for _ in range(4):
            observation, reward, *_ = env.step(shown[-2][:1])
            shown, total = [*shown, observation], total + reward
    assert json.loads(output)[0]["table"]["return"]["after"] == pytest.approx(total / 2)


def test_explain_reads_a_uri(run):
    assert run("explain", Path.cwd().joinpath("run").as_uri()) == run("explain", "run")
