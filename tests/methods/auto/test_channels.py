"""Channels that a density fits badly: near copies of each other, and those mostly at rest."""

import gymnasium as gym
import numpy as np
import pytest

from tail_dist.envs.distortions import truth
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap
from tail_dist.methods.learned.candidate import Candidate
from tail_dist.methods.learned.moves import twins_in_order, twins_mirrored
from tail_dist.methods.learned.objective import Objective
from tail_dist.methods.learned.solver import solve
from tail_dist.methods.problem import Problem
from tail_dist.methods.run import run_method
from tail_dist.methods.settings import MethodSettings
from tail_dist.methods.source.training import train
from tail_dist.methods.source.transitions import Transitions
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner
from tests.methods.auto.arm import Arm, TouchingArm, adapt, box, distorted, reach, shown_as, states


class SightedArm(Arm):
    """Also has a fan of seven range finders, each of which sees nearly what the next does."""

    def __init__(self):
        super().__init__()
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (11,), np.float64)

    def observe(self):
        if self.steps == 0:
            self.ground, self.height = np.zeros(12), 1.0
        self.ground = 0.8 * self.ground + 0.004 * self.np_random.normal(size=12)
        self.height += 0.3 * (1 - self.height) + 0.1 * self.np_random.normal()
        bumps = np.convolve(self.ground, np.ones(6), "valid") * np.arange(1, 8) ** 0.5
        return np.concatenate([super().observe(), self.height + bumps])


def random_steps(seed):
    runner, rng = Runner(SightedArm, Role.SOURCE), np.random.default_rng(seed)
    scripts = [Script(runner.actions.sample(rng, 60)) for _ in range(30)]
    episodes = runner.run([EpisodeRequest.draw(script, 60, rng) for script in scripts])
    return Transitions.of(episodes, runner.actions)


@pytest.mark.parametrize("seed", range(3))
def test_a_fan_of_range_finders_is_put_back_in_order(seed):
    known = random_steps(9)
    objective = Objective(train(known, 100, "cpu"), random_steps(seed))
    weight = np.eye(11)[[*range(4), *(4 + np.random.default_rng(seed).permutation(7))]]
    shuffled = Candidate(AffineMap(weight, np.zeros(11)), weight != 0, np.eye(2))
    orders = twins_in_order(objective, known.after, shuffled)
    found = min((solve(objective, each, 3).candidate for each in orders), key=objective)
    assert np.array_equal(np.sign(found.affine.weight), np.eye(11))


def test_a_mix_that_negates_the_differences_between_range_finders_is_mirrored_back():
    steps, weight = random_steps(0), np.eye(11)
    objective = Objective(train(steps, 0, "cpu"), steps)
    weight[4:, 4:] = 2 / 7 - np.eye(7)
    wrong = Candidate(AffineMap(weight, np.zeros(11)), np.ones((11, 11), bool), np.eye(2))
    (mirrored,) = twins_mirrored(objective, wrong)
    before, after = (np.std(each.affine(steps.after) - steps.after) for each in (wrong, mirrored))
    assert after < before / 5


def test_nothing_leaks_into_a_mixed_channel_while_it_rests():
    target = distorted({"kind": "dense", "seed": 1}, make=TouchingArm)
    seen = states(TouchingArm)
    force = adapt(reach, TouchingArm, target, seed=1).undo(truth(target()).forward(seen))[:, 6]
    assert np.abs(force[seen[:, 6] == 0]).max() < 1e-6
    np.testing.assert_allclose(force, seen[:, 6], atol=0.1)


def test_a_silent_channel_is_not_presumed_in_place_when_all_the_others_moved():
    order = [6, 0, 1, 2, 3, 4, 5, 7]
    shift = {"kind": "offset", "amount": 0.01, "channels": [7]}
    target = distorted({"kind": "permute", "order": order}, shift, make=TouchingArm)
    undo = adapt(reach, TouchingArm, target, target_steps=1000).undo
    assert not undo.transform.as_affine().weight[7].any()


class Puck(gym.Env):
    """Slides the same anywhere, so that only its scattered resets show where zero is."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = np.array([self.np_random.uniform(0, 2), 0]), 0
        return self.state, {}

    def step(self, action):
        speed = 0.8 * self.state[1] + 0.3 * action[0]
        self.state, self.steps = np.array([self.state[0] + 0.2 * speed, speed]), self.steps + 1
        return self.state, 0.0, False, self.steps == 30, {}


def test_a_new_unit_gets_no_offset_from_the_luck_of_the_resets():
    def home(batch):
        return np.clip(-1.5 * batch[:, :1] - batch[:, 1:], -1, 1)

    target = distorted({"kind": "scale", "factor": 1000, "channels": [0]}, make=Puck)
    undo = adapt(home, Puck, target, target_steps=1000).undo
    assert undo(np.array([0.0, 0.0]))[0] == 0
    assert undo(np.array([1000.0, 0.0]))[0] == pytest.approx(1, rel=0.01)


def test_too_many_channels_are_refused_before_any_step():
    class Wide(gym.Env):
        observation_space = gym.spaces.Box(-1, 1, (2001,))
        action_space = gym.spaces.Box(-1, 1, (1,))

        def reset(self, **options):
            pytest.fail("It was reset.")

    domain = LiveDomain(LocalPool(Runner(Wide, Role.SOURCE)))
    with pytest.raises(InputError, match="up to 2,000 channels, not 2,001"):
        run_method(Problem([None], domain, domain, 10), MethodSettings())


def test_a_large_mix_of_another_width_fails_with_a_verdict():
    """Too many channels for a learned map, no fault that explains it, and no identity."""
    rng = np.random.default_rng(0)
    spread, mix = rng.normal(size=(4, 126)), rng.normal(size=(130, 131))

    def many(own):
        return np.append(own, np.sin(own @ spread))

    source, target = shown_as(many, box(130)), shown_as(lambda own: many(own) @ mix, box(131))
    result = adapt(reach, source, target, target_steps=300)
    assert result.verdict == "failed"
    assert result.undo(np.zeros(131)).shape == (130,)
