"""explore, action_weight, reuse and starts."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies
from tslearn.metrics import dtw_path_from_metric

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap
from tail_dist.methods.run import run_method
from tail_dist.methods.settings import AdversarialSettings, MethodSettings, TailSettings
from tail_dist.methods.tail import Scaling, run_adversarial, run_tail, trainable, with_network
from tail_dist.methods.tail.critics import Batch, TransportCritic
from tail_dist.methods.tail.starts import Starts, first_maps
from tail_dist.methods.tail.trainable import Whitening
from tail_dist.rollout.domains import RecordedDomain
from tail_dist.rollout.requests import EpisodeRequest, Script
from tests.methods.tail.test_algorithm import Crash, Store, Swing, from_demonstrations
from tests.methods.tail.worlds import ActionsOnly, Linear, grid_error, problem_of, rotation

NARROW = ActionsOnly(Linear([[0, 0], [-60, 0], [0, 0], [0, 0]], [-99, 390, -99, 0]))
"""Along two walls, with no log-probabilities."""
FOUR = TailSettings(explore=1, action_weight=1, reuse=True, starts=4, episodes=4, critic_steps=2)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("tail_dist.methods.tail.algorithm.FLOOR_ROUNDS", 2)


def watched(domain):
    """The list that gets each episode that the domain runs from now on."""
    episodes = []
    domain._observer = lambda _, new: episodes.extend(new)
    return episodes


def walks(count, rng, mixing=((1, 0), (0, 1))):
    return [
        Episode(rng.normal(size=(n + 1, len(mixing))).cumsum(0) @ mixing, rng.integers(3, size=n))
        for n in rng.integers(3, 9, count)
    ]


def test_a_half_turn_is_undone_behind_a_narrow_policy_in_few_steps():
    problem = problem_of(rotation(180), [NARROW])
    undo, _ = run_tail(problem, replace(FOUR, patience=20), 1000)
    assert grid_error(undo.transform, rotation(180)) < 0.1
    assert problem.target.steps <= 1000


def test_a_recording_is_enough_with_reuse():
    problem, rng = problem_of(rotation(180), [NARROW]), np.random.default_rng(0)
    scripts = [Script(rng.choice(4, 15, p=[0.1, 0.4, 0.1, 0.4])) for _ in range(12)]
    log = problem.target.collect([EpisodeRequest.draw(each, 15, rng) for each in scripts])
    log.append(log[0].head(0))
    recording = RecordedDomain(problem.target.observations, problem.target.actions, log)
    chosen = MethodSettings("tail", tail=replace(FOUR, explore=0, patience=20))
    outcome = run_method(replace(problem, target=recording), chosen)
    assert grid_error(outcome.undo.transform, rotation(180)) < 0.1
    assert outcome.verdict in ("restored", "partial"), outcome.reasons


@pytest.mark.parametrize("share", [0.3, 1])
def test_explore_is_the_share_of_random_actions_on_both_sides(share):
    always_right = ActionsOnly(Linear(np.zeros((4, 2)), [-99, 0, -99, -99]))
    problem = problem_of([], [always_right])
    source, target = watched(problem.source), watched(problem.target)
    run_tail(problem, TailSettings(explore=share, critic_steps=1, patience=1), 240_000)
    for episodes in (source[32:], target):
        actions = np.concatenate([each.actions for each in episodes])
        assert np.mean(actions != 1) == pytest.approx(share * 3 / 4, abs=0.04)


def test_random_actions_stay_within_the_policys_own_range():
    class Gentle(Swing):
        def act(self, *arguments):
            return 0.5 + 0.1 * super().act(*arguments)[0], None

    problem = problem_of([], [Gentle()], "Pendulum-v1")
    target = watched(problem.target)
    run_tail(problem, replace(FOUR, patience=1), 400)
    actions = np.concatenate([each.actions for each in target])
    assert 0.299 < actions.min() < 0.35 < 0.65 < actions.max() < 0.701


def test_the_cost_is_dtw_over_states_and_weighted_actions():
    rng = np.random.default_rng(0)
    source, target, scaling = walks(3, rng), walks(4, rng), Scaling.uniform(2)
    critic = TransportCritic(TailSettings(action_weight=2.5), 2, 0, "cpu", 1, ActionSpec(3))
    critic.compare(*(Batch.of(each, scaling, "cpu", None) for each in (source, target)))

    def steps(episode):
        return np.c_[
            episode.observations, np.r_[np.zeros((1, 3)), 2.5 * np.eye(3)[episode.actions]]
        ]

    expected = [[dtw_path_from_metric(steps(x), steps(y))[1] for y in target] for x in source]
    np.testing.assert_allclose(critic._costs[0], expected, rtol=1e-5)


def test_starts_in_one_batch_get_the_distances_and_gradients_that_each_would_alone():
    rng = np.random.default_rng(0)
    source, target = walks(8, rng), walks(8, rng)
    scaling = Whitening.of(source)
    lines = [AffineMap(rng.normal(size=(2, 2)), rng.normal(size=2)) for _ in range(3)]
    maps = [trainable(with_network(line, scaling, rng), scaling, scaling) for line in lines]

    def assessed(chosen):
        critic = TransportCritic(replace(FOUR, alpha=3), 2, 0, "cpu", len(chosen), ActionSpec(3))
        starts = Starts(chosen)
        critic.compare(
            Batch.of(source, scaling, "cpu", None), Batch.of(target, scaling, "cpu", starts)
        )
        for _ in range(3):
            critic.ascend(critic.objective())
        distance = critic.assess().distance
        gradients = torch.autograd.grad(distance.sum(), list(starts.parameters()))
        return distance, torch.cat([each.flatten() for each in gradients])

    alone = zip(*(assessed([each]) for each in maps), strict=True)
    for together, parts in zip(assessed(maps), alone, strict=True):
        torch.testing.assert_close(together, torch.cat(parts), rtol=1e-3, atol=1e-3)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(strategies.integers(0, 999), strategies.integers(2, 4))
def test_further_starts_match_the_covariance_and_include_a_mirror_image(seed, size):
    rng = np.random.default_rng(seed)
    source, target = (
        walks(30, rng, np.eye(size) + rng.uniform(0, 0.4, (size, size))) for _ in "ab"
    )
    ours, theirs = (np.concatenate([e.observations for e in each]) for each in (source, target))
    scaling = Whitening.of(source)
    np.testing.assert_allclose(
        scaling.standardise(torch.tensor(ours)).T.cov(correction=0), np.eye(size), atol=1e-4
    )
    identity = AffineMap(np.eye(size), np.zeros(size))
    starts = first_maps(identity, source, target, scaling, FOUR, rng)
    first, *others = (starts.freeze(index) for index in range(4))
    np.testing.assert_array_equal(first.weight, identity.weight)
    for other in others:
        np.testing.assert_allclose(
            *(np.cov(z.T, bias=True) for z in (other(theirs), ours)), rtol=1e-6
        )
    assert {np.sign(np.linalg.det(other.weight)) for other in others} == {-1, 1}


@pytest.mark.parametrize(
    ("run", "chosen", "demonstrations"),
    [
        (run_tail, replace(FOUR, explore=0.5, patience=6), False),
        (run_tail, replace(FOUR, explore=0, patience=6), True),
        (run_adversarial, AdversarialSettings("linear", 4, 9, 1, patience=6, starts=2), False),
    ],
)
def test_a_snapshot_holds_the_episodes_and_every_start(run, chosen, demonstrations, monkeypatch):
    monkeypatch.setattr("tail_dist.methods.tail.cloning.UPDATES", 20)
    store = Store()

    def attempt(**fields):
        problem = problem_of(rotation(30), [NARROW], **fields)
        store.target = problem.target
        undo, _ = run(from_demonstrations(problem) if demonstrations else problem, chosen, 700)
        return problem.reporter.values, undo.transform.weight.tolist()

    values, weight = attempt()
    with pytest.raises(Crash):
        attempt(checkpoints=store)
    assert len(values) > 10
    assert attempt(checkpoints=store) == (values[10:], weight)


@pytest.mark.parametrize("steps", [16, 61, 333])
def test_reuse_overruns_no_budget(steps):
    problem = problem_of(rotation(90), [NARROW] * 2, budget=1000)
    run_tail(problem, replace(FOUR, patience=3, explore=0.5), steps)
    assert steps // 2 < problem.target.steps <= steps


def test_the_defaults_are_the_papers_and_what_cannot_work_is_refused():
    paper = TailSettings()
    assert (paper.explore, paper.action_weight, paper.reuse, paper.starts) == (0, 0, False, 1)
    assert (paper.alpha, paper.batch, TailSettings(reuse=True, alpha=7).alpha) == (5, 32, 7)
    for bad in ({"explore": 1.5}, {"starts": 0}, {"action_weight": -1}):
        with pytest.raises(InputError, match=next(iter(bad))):
            TailSettings(**bad)
    with pytest.raises(InputError, match="reward_weight"):
        TailSettings(reward_weight=1, reuse=True)
    with pytest.raises(InputError, match="explore takes random actions in the source"):
        run_tail(from_demonstrations(problem_of([], [NARROW])), FOUR, 100)
