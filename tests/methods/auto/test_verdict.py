"""The verdict, the step cap, gentle probes, recordings and the source's cache."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation, TransformReward

from tail_dist.episodes import Episode
from tail_dist.episodes.files import save_episodes
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import SourceSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.verify.verdict import Judge
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner
from tests.methods.auto.arm import QUICK, Arm, adapt, distorted, reach, states, worst_error

WIRED = distorted({"kind": "wiring", "seed": 0})
MIXED = distorted({"kind": "dense", "seed": 0})


class Watched(gym.Wrapper):
    def __init__(self, env, log):
        super().__init__(env)
        self.log = log

    def reset(self, **arguments):
        self.log.append([])
        return super().reset(**arguments)

    def step(self, action):
        self.log[-1].append(np.array(action))
        return super().step(action)


def unrelated():
    rng = np.random.default_rng(0)
    return TransformObservation(Arm(), lambda _: rng.normal(size=4), Arm().observation_space)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        pytest.param(
            distorted({"kind": "noise", "deviation": 0.5}), "too noisy", marks=pytest.mark.slow
        ),
        (lambda: Arm(strength=0.3), "declared action range stops a full repair"),
        pytest.param(unrelated, "do not explain", marks=pytest.mark.slow),
    ],
)
def test_what_no_map_can_undo_is_never_called_restored(target, cause):
    result = adapt(reach, Arm, target, target_steps=1500)
    assert result.verdict in ("partial", "failed")
    assert cause in result.explain()


def test_a_channel_that_actions_cannot_sign_is_reported():
    """The goal is drawn about zero and never moves, so its mirror image looks just the same."""

    class Reaching(Arm):
        def __init__(self):
            super().__init__()
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (5,), np.float64)

        def observe(self):
            if self.steps == 0:
                self.goal = self.np_random.uniform(-1, 1)
            return np.append(super().observe(), self.goal)

    def policy(batch):
        return np.clip(2 * (batch[:, 4:] - batch[:, :2]) - 0.6 * batch[:, 2:4], -1, 1)

    target = distorted({"kind": "scale", "factor": -3, "channels": [4]}, make=Reaching)
    result = adapt(policy, Reaching, target, target_steps=2000)
    assert result.verdict == "partial"
    assert "did not determine channel 4" in result.explain()


@pytest.mark.parametrize("cap", [8, 61, 333])
def test_every_step_counts_and_the_cap_holds(cap):
    log = []
    result = adapt(reach, Arm, lambda: Watched(WIRED(), log), target_steps=cap)
    assert sum(map(len, log)) == result.target_steps <= cap


def test_rewards_make_no_difference():
    plain = adapt(reach, Arm, WIRED)
    blind = adapt(reach, Arm, lambda: TransformReward(WIRED(), lambda reward: -7 * reward))
    assert np.array_equal(plain.undo(states()), blind.undo(states()))


def test_probes_keep_to_their_amplitude_and_length():
    log, probes = [], {"probes": {"amplitude": 0.2, "length": 10}}
    result = adapt(reach, Arm, lambda: Watched(WIRED(), log), auto=QUICK | probes)
    # The policy's own run comes first, and its trials last.
    probes = [actions for actions in log[1:] if len(actions) < 20]
    assert probes and {len(actions) for actions in probes} == {10}
    assert 0.18 < np.abs(probes).max() <= 0.2
    assert result.verdict == "restored" and worst_error(result, WIRED) < 0.05


def test_probes_can_be_noise_round_the_policy():
    target = distorted({"kind": "scale", "factor": [0.3, 0.15], "channels": [0, 1]})
    log, probes = [], {"probes": {"policy_noise": 0.2}}
    result = adapt(reach, Arm, lambda: Watched(target(), log), auto=QUICK | probes)
    # Misled by the small angles, the policy pushes its first joint hard all the time.
    assert np.mean([actions for actions in log if len(actions) == 25], axis=(0, 1))[0] > 0.5
    assert result.verdict == "restored" and worst_error(result, target) < 0.05


def test_a_source_is_learned_once_and_a_changed_one_again(tmp_path):
    def models():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("dynamics/*")}

    options = {"cache": tmp_path, "target_steps": 400}
    adapt(reach, Arm, WIRED, **options)
    assert not models(), "a replay is enough for wiring"
    first = adapt(reach, Arm, MIXED, **options)
    learned = models()
    assert np.array_equal(adapt(reach, Arm, MIXED, **options).undo(states()), first.undo(states()))
    adapt(reach, Arm, MIXED, seed=5, **options)
    assert models() == learned and len(learned) == 1
    adapt(reach, lambda: Arm(strength=1.001), MIXED, **options)
    assert len(models()) == 2


def record(path, make, choose, episodes=30):
    env, log = make(), []
    for seed in range(episodes):
        observations = [env.reset(seed=seed + 1000 * len(path.name))[0]]
        actions = [choose() for _ in range(60)]
        observations += [env.step(action)[0] for action in actions]
        log.append(Episode(np.array(observations), np.array(actions), truncated=True))
    save_episodes(path, log)
    return path


def random_actions(seed, reach=(1, 1)):
    rng = np.random.default_rng(seed)
    return lambda: rng.uniform(-1, 1, 2) * reach


def test_two_logs_and_no_simulator(tmp_path):
    source = record(tmp_path / "source.npz", Arm, random_actions(0), episodes=100)
    target = record(tmp_path / "the-target.npz", WIRED, random_actions(1))
    result = adapt(reach, source, target)
    assert result.target_steps == 0
    assert worst_error(result, WIRED) < 0.05
    # Nothing has shown the policy at work.
    assert result.verdict == "partial"


def test_a_poor_log_names_what_is_missing_and_gets_probes(tmp_path):
    def locked():
        def show(observation):
            return observation * [2, 0, 2, 0]

        return TransformObservation(Arm(), show, Arm().observation_space)

    target = record(tmp_path / "target.npz", locked, random_actions(1, (1, 0)))
    result = adapt(reach, Arm, target, out=tmp_path / "run")
    assert result.verdict in ("partial", "failed")
    assert "channels 1 and 3" in result.explain().lower()
    assert list((tmp_path / "run").glob("probe*.csv"))


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    brief = {"source": {"steps_per_channel": 10, "updates_per_channel": 10}}
    result = adapt(reach, Arm, MIXED, cache=tmp_path / "file", auto=brief, target_steps=8)
    assert result.target_steps == 8


def test_each_policy_is_compared_with_its_own_controls():
    """A weaker arm droops a little under either policy, whose goals differ."""
    policies = [reach, lambda seen: -reach(-seen)]
    sound, weak = (Runner(partial(Arm, each), Role.SOURCE) for each in (1.0, 0.5))
    sound.policies = weak.policies = [
        load_policy(each, sound.observations, sound.actions) for each in policies
    ]
    domain = LiveDomain(LocalPool(sound))
    judge = Judge(Source(Problem(sound.policies, domain, domain, 60), SourceSettings()))

    def weakly(policy, seeds=range(8)):
        return weak.run([EpisodeRequest(Drive(policy), 60, seed) for seed in seeds])

    trial = [weakly(policy, range(100, 104)) for policy in (0, 1)]
    assert judge.behaviour(trial, False)[1]
    assert not judge.behaviour(trial, False, weakly)[1]
    assert judge.behaviour(trial, False, lambda _: weakly(0))[1]
