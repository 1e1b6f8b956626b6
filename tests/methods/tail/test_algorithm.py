import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from tail_dist.envs.tree import INVERTED_LABELS
from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError, TailDistError
from tail_dist.maps import AffineMap, NeuralMap
from tail_dist.methods.settings import AdversarialSettings, TailSettings
from tail_dist.methods.tail import run_adversarial, run_tail
from tail_dist.methods.tail.schedule import Schedule
from tail_dist.rollout.domains import RecordedDomain
from tests.methods.tail.worlds import (
    ActionsOnly,
    HighEntropy,
    Linear,
    grid_error,
    problem_of,
    rotation,
    sample,
)

FORMS = [(run_tail, TailSettings), (run_adversarial, AdversarialSettings)]


class Swing:
    """A Pendulum policy with Box actions, and no log-probabilities."""

    def act(self, observations, state=None, rng=None):
        return np.clip(-observations[:, 2:], -2, 2), None


def from_demonstrations(problem, policy=0):
    source = problem.source
    shown = sample(source, 10, policy, horizon=problem.horizon)
    recording = RecordedDomain(source.observations, source.actions, shown)
    return replace(problem, policies=[], source=recording)


def test_the_defaults_undo_a_quarter_turn_and_stop_by_themselves():
    problem = problem_of(rotation(90), [HighEntropy()])
    undo, learned = run_tail(problem, TailSettings(), 100_000)
    assert grid_error(undo.transform, rotation(90)) < 0.1
    assert learned is None
    assert problem.target.steps < 90_000
    first, *_, last = problem.reporter.values
    assert first["wasserstein"] > 10 * first["wasserstein_floor"]
    assert last["wasserstein"] < 1.3 * last["wasserstein_floor"]
    assert grid_error(problem.reporter.maps[0].transform, rotation(90)) == pytest.approx(70)


def test_several_policies_learn_one_map_with_or_without_log_probabilities():
    policies = [HighEntropy(), ActionsOnly(Linear(np.zeros((4, 2)), [0, 1, 0, 1.5]))]
    problem = problem_of(rotation(20), policies)
    undo, _ = run_tail(problem, TailSettings(family="linear"), 15_000)
    assert grid_error(undo.transform, rotation(20)) < 0.1
    assert not undo.transform.bias.any()


def test_the_adversarial_form_undoes_most_of_a_stretch():
    specs = [{"kind": "scale", "factor": [2, 0.6]}]
    problem = problem_of(specs, [HighEntropy()])
    undo, _ = run_adversarial(problem, AdversarialSettings(critic_steps=5), 15_000)
    assert grid_error(undo.transform, specs) < 0.1 * grid_error(lambda cells: cells, specs)
    first, *_, last = problem.reporter.values
    assert (
        last["jensen_shannon"] < max(each["jensen_shannon"] for each in problem.reporter.values) / 4
    )
    assert last["wasserstein"] < first["wasserstein"] / 4


@pytest.mark.slow
def test_line_10_sharpens_a_policy_learned_from_narrow_demonstrations():
    along_the_walls = Linear([[0, 0], [-20, 0], [0, 0], [0, 0]], [-99, 130, -99, 0])
    lengths = []
    for rate in (0, 0.001):
        problem = from_demonstrations(problem_of(rotation(15), [along_the_walls]))
        undo, learned = run_tail(problem, TailSettings(policy_learning_rate=rate), 15_000)
        episodes = sample(problem.target, 50, learned, undo)
        lengths.append(np.mean([episode.steps for episode in episodes]))
    assert all(episode.terminated for episode in episodes)
    assert lengths[1] < 16 < 18 < lengths[0]


def test_the_tree_reaches_its_best_leaf_again():
    rule = ActionsOnly(Linear([[100], [-100]], [-50, 50]))
    problem = problem_of(INVERTED_LABELS, [rule], "tail_dist.envs:Tree-v0", rewards=True)
    undo, _ = run_tail(problem, TailSettings(episodes=4), 2500)
    assert sample(problem.target, 1, undo=undo)[0].rewards.sum() == 1
    np.testing.assert_allclose(undo.transform(np.array([[0], [1]])), [[1], [0]], atol=0.05)


def test_box_actions_long_episodes_and_a_small_budget():
    specs = [{"kind": "scale", "factor": 2, "channels": 2}, {"kind": "offset", "amount": 30}]
    problem = problem_of(specs, [Swing()], "Pendulum-v1", horizon=200)
    undo, _ = run_tail(problem, TailSettings(), 5000)
    assert problem.target.steps <= 5000
    assert len(problem.reporter.values) >= 40
    states = np.concatenate([each.observations for each in sample(problem.source, 20, horizon=25)])
    shown = states * [1, 1, 2] + 30
    errors = [np.std(u(shown) - states, axis=0)[2] for u in (problem.reporter.maps[0], undo)]
    assert errors[1] < errors[0] / 2
    assert np.abs(np.mean(undo(shown) - states, axis=0)).max() < 0.5


@pytest.mark.parametrize(("run", "settings"), FORMS)
@pytest.mark.parametrize("steps", [16, 17, 61, 333])
def test_no_budget_is_overrun(run, settings, steps):
    problem = problem_of(rotation(90), [HighEntropy()] * 2, budget=1000)
    undo, _ = run(problem, settings(critic_steps=1), steps)
    assert steps // 2 < problem.target.steps <= steps
    assert np.isfinite(undo.transform.weight).all()


def test_a_target_of_another_size_gets_a_map_of_the_right_shape():
    problem = problem_of([], [Linear(np.ones((2, 4)), [0, 0])], "CartPole-v1")
    tree = problem_of([], problem.policies, "tail_dist.envs:Tree-v0")
    undo, _ = run_tail(replace(problem, target=tree.target), TailSettings(family="neural"), 100)
    assert isinstance(undo.transform, NeuralMap)
    assert undo(np.zeros(1)).shape == (4,)


class Crash(Exception):
    pass


class Store:
    """Crashes at the first save, and moves the budget back to that point on loading."""

    state = None

    def load(self, name):
        if self.state is not None:
            self.target.budget -= self.spent - self.target.steps
        return self.state

    def save(self, name, state):
        if self.state is None:
            self.state, self.spent = dict(state), self.target.steps
            raise Crash


@pytest.mark.parametrize(("run", "settings"), FORMS)
def test_a_run_that_goes_on_from_a_snapshot_ends_as_if_unbroken(run, settings, monkeypatch):
    monkeypatch.setattr("tail_dist.methods.tail.cloning.UPDATES", 20)
    settings, store = settings(family="neural", critic_steps=2, patience=5), Store()

    def attempt(**fields):
        problem = from_demonstrations(problem_of(rotation(30), [HighEntropy()], **fields))
        store.target = problem.target
        return problem, *run(problem, settings, 800)

    global_state = torch.get_rng_state()
    whole, whole_undo, whole_policy = attempt()
    assert torch.equal(torch.get_rng_state(), global_state)
    with pytest.raises(Crash):
        attempt(checkpoints=store)
    assert all(array.dtype != object for array in store.state.values())
    resumed, undo, policy = attempt(checkpoints=store)
    assert resumed.reporter.values == whole.reporter.values[10:] != []
    cell, action = np.ones((1, 2)), torch.tensor([1])
    np.testing.assert_array_equal(undo(cell), whole_undo(cell))
    assert policy.log_prob(torch.ones(1, 2), action) == whole_policy.log_prob(
        torch.ones(1, 2), action
    )

    header = store.state["header"].tobytes().replace(b'"version": 2', b'"version": 3')
    store.state["header"] = np.frombuffer(header, np.uint8)
    with pytest.raises(InputError, match="version 3"):
        attempt(checkpoints=store)


def test_rewards_are_ignored_unless_they_are_asked_for():
    def learn(rewards, weight):
        problem = problem_of(rotation(30), [HighEntropy()], rewards=rewards, horizon=30)
        settings = TailSettings(reward_weight=weight, episodes=4, critic_steps=1)
        # A smaller budget would cut every episode short of the goal, and so level the returns.
        return run_tail(problem, settings, 6500)[0].transform.weight

    np.testing.assert_array_equal(learn(True, 0), learn(False, 0))
    assert not np.allclose(learn(True, 1), learn(True, 0))
    with pytest.raises(InputError, match="needs the target's rewards"):
        learn(False, 1)


def test_what_cannot_work_is_refused_before_any_target_step():
    problem = problem_of([], [ActionsOnly(HighEntropy())])
    recording = from_demonstrations(problem).source
    image = RecordedDomain(ObservationLayout.vector(84 * 84), ActionSpec(4), recording.recorded)
    empty = replace(recording, recorded=[recording.recorded[0].head(0)])
    for message, changed, settings, steps in [
        ("cannot be a recording", replace(problem, target=recording), TailSettings(), 100),
        ("recording of demonstrations", replace(problem, policies=[]), TailSettings(), 100),
        ("holds no steps", replace(problem, source=empty), TailSettings(), 100),
        ("have 7056", replace(problem, source=image), TailSettings(), 100),
        ("log-probabilities", problem, TailSettings(reward_weight=1), 100),
        ("need 8 target steps", problem, TailSettings(), 7),
    ]:
        with pytest.raises(InputError, match=message):
            run_tail(changed, settings, steps)
    assert problem.target.steps == 0


def test_a_nan_gradient_never_reaches_the_map():
    policy = HighEntropy()
    policy.log_prob = lambda observations, actions: (observations[:, 0] - 99).sqrt()
    with pytest.raises(TailDistError, match="NaN or infinite"):
        run_tail(problem_of([], [policy]), TailSettings(critic_steps=1), 100)


@pytest.mark.parametrize(
    "bad",
    [
        {"alpha": 1},
        {"family": "cubic"},
        {"episodes": 1},
        {"critic_steps": 2.5},
        {"learning_rate": 0},
        {"learning_rate": float("nan")},
        {"reward_weight": -1},
        {"cost": "euclid"},
        {"band": -1},
        {"discount": 1.5},
        {"input_noise": -1},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(bad):
    (name,) = bad
    with pytest.raises(InputError, match=name):
        (TailSettings if hasattr(TailSettings, name) else AdversarialSettings)(**bad)


def test_soft_dtw_moves_the_map_the_right_way():
    specs = [{"kind": "scale", "factor": 2}]
    settings = TailSettings(cost="soft-dtw", episodes=2, critic_steps=2)
    undo, _ = run_tail(problem_of(specs, [HighEntropy()]), settings, 300)
    assert isinstance(undo.transform, AffineMap)
    assert grid_error(undo.transform, specs) < grid_error(lambda cells: cells, specs) / 2


def test_a_plateau_gets_more_patience_above_the_floor_and_progress_never_stalls():
    def iterations(distances):
        schedule = Schedule(patience=20, floor=1.0)
        for count, distance in enumerate(distances):
            if schedule.done:
                return count
            schedule.observe(distance)
        return None

    assert iterations([1.05] * 99) < 20 < 60 < iterations([2.0] * 99) < 70
    assert iterations(0.99 ** np.arange(300)) is None


def test_the_update_needs_no_heavy_library():
    code = "import sys, tail_dist.methods.tail; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"ray", "mlflow", "gymnasium", "tslearn", "ot", "pandas"} & {*loaded.stdout.split()}
