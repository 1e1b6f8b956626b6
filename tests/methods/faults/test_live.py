"""What a live run does to the target, and what its verdict rests on."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from onnxruntime import InferenceSession
from typer.testing import CliRunner

import tail_dist
from tail_dist.cli import app
from tail_dist.episodes.recordings import read_probes, read_recording
from tail_dist.rollout.spaces import action_spec
from tests.methods.auto.arm import Arm, adapt, distorted, reach
from tests.pup import DESCRIPTION, GAP, POLICY, pup, trot


class Watched(gym.Wrapper):
    """Keeps each episode's observations and actions."""

    def __init__(self, env, log):
        super().__init__(env)
        self.log = log

    def reset(self, **arguments):
        shown, info = super().reset(**arguments)
        self.log.append(([shown], []))
        return shown, info

    def step(self, action):
        step = super().step(action)
        self.log[-1][0].append(step[0])
        self.log[-1][1].append(np.array(action))
        return step


class Wide(Arm):
    """Declares ±100, as many robots do."""

    def __init__(self):
        super().__init__()
        self.action_space = gym.spaces.Box(-100, 100, (2,), np.float32)


class Stumbling(Arm):
    """Its second episode ends in a fall, one step before the end."""

    episodes = 0

    def step(self, action):
        shown, reward, _, is_over, info = super().step(action)
        self.episodes += self.steps == 1
        return shown, reward, self.episodes == 2 and self.steps == 59, is_over, info


@pytest.mark.parametrize("cap", [300, 900])
def test_a_good_verdict_is_for_the_map_that_drove_the_last_episode(cap):
    log, target = [], distorted({"kind": "dense", "seed": 1})
    result = adapt(reach, Arm, lambda: Watched(target(), log), target_steps=cap)
    shown, sent = map(np.array, log[-1])
    drove = np.allclose(reach(result.undo(shown[:-1])), sent, atol=1e-6)
    assert drove or (cap == 300 and result.verdict == "partial")
    assert cap == 300 or result.verdict == "restored"


def test_one_fall_among_many_episodes_blocks_a_good_verdict():
    result = adapt(reach, Arm, Stumbling, target_steps=400)
    assert result.verdict == "partial" and "ended in a fall" in " ".join(result.reasons)
    assert result.undo.is_identity


def test_a_healthy_robot_with_a_gap_is_left_alone():
    result = adapt(trot, str(DESCRIPTION), lambda: pup(GAP), target_steps=2000)
    assert (result.verdict, result.reasons, result.changes) == ("unchanged", (), [])
    assert result.undo.is_identity and result.falls == 0
    distance = result.details["evidence"]["transport distance"]
    assert distance["before"] == distance["after"]


def test_a_joint_order_is_repaired_within_the_policys_range_and_its_echo_is_no_fault():
    log, order = [], {"kind": "joint_order", "order": "breadth_first"}
    result = adapt(trot, str(DESCRIPTION), lambda: Watched(pup(GAP, order), log), target_steps=2000)
    assert result.verdict == "restored" and result.resets <= 8 and result.falls <= 1
    (change,) = result.changes
    assert "Slot 1 holds" in change["text"]
    echoes = pup().unwrapped.terms["last_action"]
    assert [echo.channel for echo in result.undo.echoes] == list(echoes)
    assert not set(change["channels"]) & set(echoes)
    assert max(np.abs(sent).max() for _, sent in log) < 3.5


def test_probes_and_probe_files_keep_to_what_the_policy_does():
    log, target = [], distorted({"kind": "dense", "seed": 1}, make=Wide)
    adapt(lambda seen: reach(seen) / 2, Wide, lambda: Watched(target(), log), target_steps=200)
    assert len(log) > 3 and max(np.abs(sent).max() for _, sent in log) <= 0.5

    shown, sent = map(np.array, log[1])
    np.savez("log.npz", observations=shown[:-1], actions=sent, step=np.arange(len(sent)))
    adapt(lambda seen: reach(seen) / 2, Wide, "log.npz", out="run")
    probes = read_probes("run/probes.csv", action_spec(Wide().action_space))
    assert len(probes) <= 4 and 0 < np.abs(np.concatenate(probes)).max() <= 0.5


@pytest.mark.parametrize(
    ("arguments", "most"),
    [(["run.yaml"], 3.5), ([str(DESCRIPTION)], 1), ([str(DESCRIPTION), "--policy", POLICY], 4.5)],
)
def test_record_makes_up_nothing_like_the_declared_100(arguments, most):
    Path("run.yaml").write_text(f"policy: {POLICY}\nsource: {DESCRIPTION}\ntarget: {DESCRIPTION}\n")
    command = ["record", arguments[0], "log.npz", "--steps", "60", "--seed", "0", *arguments[1:]]
    assert CliRunner().invoke(app, command).exit_code == 0
    sent = np.concatenate([each.actions for each in read_recording("log.npz").episodes])
    assert 0.5 < np.abs(sent).max() <= most


@pytest.mark.slow
def test_actors_collect_what_an_estimator_learns_from(ray_cluster):
    target = {"distortions": [{"kind": "delay", "steps": 4}]}
    result = tail_dist.adapt(
        reach, Arm, target, workers=1, source_workers=1, tracking=False, score_episodes=5
    )
    assert result.verdict == "restored" and result.undo.has_memory and result.score.recovery > 0.97


@pytest.mark.slow
def test_late_sensors_get_an_estimator_that_restores_the_return_also_as_onnx():
    spec = {"kind": "delay", "steps": 4}
    result = adapt(reach, Arm, {"distortions": [spec]}, score_episodes=5, out="run")
    assert result.verdict == "restored" and result.undo.has_memory
    assert result.score.recovery > 0.97 and result.score.adapted > result.score.naive
    assert [(each["kind"], each["steps"]) for each in result.changes] == [("delay", 4)]

    assert CliRunner().invoke(app, ["export", "run"]).exit_code == 0
    undo, action = (InferenceSession(f"run/export/{name}.onnx") for name in ("undo", "action"))
    state, running = np.zeros((1, undo.get_inputs()[1].shape[1])), result.undo.start()

    def exported(shown):
        nonlocal state
        seen, state = undo.run(None, {"observation": shown[None], "state_0": state})
        chosen = reach(seen).astype(np.float32)
        sent, state = action.run(None, {action.get_inputs()[0].name: chosen, "state_0": state})
        return sent[0]

    def earned(act):
        env, total = distorted(spec)(), 0
        shown, _ = env.reset(seed=0)
        for _ in range(60):
            shown, reward, *_ = env.step(act(shown))
            total += reward
        return total

    ours = earned(lambda shown: running.action(reach(running(shown)[None])[0]))
    assert earned(exported) == pytest.approx(ours, rel=1e-4)
