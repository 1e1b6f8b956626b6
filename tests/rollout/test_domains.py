"""The step cap, and the replay of stored episodes."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tail_dist.episodes.files import load_episodes
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap, Chain, Recall, UndoMap
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.ledger import StoredLedger
from tail_dist.rollout.pools import Delivery, LocalPool, WorkerLost, steps_of
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner
from tests.robots import QUARTER_TURN, Robot, staircase


class LossyPool(LocalPool):
    """Takes the steps of the chosen calls, and then loses their episodes."""

    def __init__(self, runner, losses, error=None):
        super().__init__(runner)
        self.losses, self.calls, self.error = losses, 0, error

    def submit(self, ticket, work):
        self.work = work
        super().submit(ticket, work)

    def wait(self):
        ticket, delivery = super().wait()
        self.calls += 1
        if self.calls not in self.losses:
            return ticket, delivery
        if self.error:
            raise self.error
        return ticket, Delivery(lost=steps_of(self.work), error=WorkerLost("It died."))


def stored_domain(robot, folder, budget=500, losses=(), error=None, policy=staircase):
    runner = Runner(robot, Role.TARGET)
    spaces = runner.observations, runner.actions
    runner.policies = [load_policy(policy, *spaces)]
    ledger = StoredLedger(folder, *spaces, runner.policies, 2, budget, lambda path: None)
    return LiveDomain(LossyPool(runner, losses, error), budget, rewards=False, ledger=ledger)


def probes(count, steps=10, seed=0):
    rng = np.random.default_rng(seed)
    return [
        EpisodeRequest.draw(Script(rng.integers(4, size=steps)), steps, rng) for _ in range(count)
    ]


def drive(domain, weight):
    layout = domain.observations
    undo = UndoMap(AffineMap(weight, np.zeros(2)), layout, layout)
    return [EpisodeRequest(Drive(undo=undo), 50, seed=7)]


def same(episodes, others):
    pairs = list(zip(episodes, others, strict=True))
    return all(np.array_equal(one.observations, other.observations) for one, other in pairs)


@pytest.fixture
def robot(tmp_path):
    return Robot(tmp_path / "diary")


def test_a_stored_episode_is_replayed_only_for_a_map_that_remembers_the_same(robot, tmp_path):
    def request(domain, share):
        layout, smoothing = domain.observations, np.kron([1 - share, share], np.eye(2))
        undo = UndoMap(Chain([Recall(1), AffineMap(smoothing, np.zeros(2))]), layout, layout)
        return [EpisodeRequest(Drive(undo=undo, deterministic=False), 20, seed=7)]

    spent = []
    for share in (0.5, 0.5, 0.25):
        domain = stored_domain(robot, tmp_path / "ledger")
        domain.collect(request(domain, share))
        spent.append(domain.steps)
    assert 0 < spent[0] == spent[1] < spent[2]


def test_asking_past_the_budget_takes_no_step(robot, tmp_path):
    with pytest.raises(RuntimeError, match="Asked for 510"):
        stored_domain(robot, tmp_path).collect(probes(51))
    assert robot.steps == 0


def test_rewards_are_stored_but_withheld(robot, tmp_path):
    (episode,) = stored_domain(robot, tmp_path).collect(probes(1))
    assert episode.rewards is None
    assert load_episodes(tmp_path / "000000.npz")[0].rewards.tolist() == [-1] * 10


def test_a_replay_shows_the_method_the_same_budget_as_before(robot, tmp_path):
    def method(domain):
        return [(domain.collect(probes(3, seed=n)), domain.steps_left()) for n in range(3)]

    first = method(stored_domain(robot, tmp_path, losses={4}))
    assert [left for _, left in first] == [470, 430, 400]
    again = method(stored_domain(robot, tmp_path))
    assert robot.steps == 100
    assert [left for _, left in again] == [470, 430, 400]
    assert all(same(one, other) for (one, _), (other, _) in zip(first, again, strict=True))


def test_an_episode_is_replayed_only_for_the_same_map_and_policy(robot, tmp_path):
    domain = stored_domain(robot, tmp_path)
    domain.collect(drive(domain, QUARTER_TURN.T))
    stored_domain(robot, tmp_path).collect(drive(domain, QUARTER_TURN.T + 1e-6))
    assert robot.steps == 14
    stored_domain(robot, tmp_path).collect(drive(domain, np.eye(2)))
    assert robot.steps == 64
    other = stored_domain(robot, tmp_path, policy=lambda batch: np.zeros(len(batch), int))
    other.collect(drive(domain, QUARTER_TURN.T))
    assert robot.steps == other.steps == 114


def test_a_policy_that_differs_only_far_from_the_origin_is_not_replayed(robot, tmp_path):
    def gives_up(batch):
        return np.where(batch.sum(axis=1) > 8, 0, staircase(batch))

    domain = stored_domain(robot, tmp_path)
    domain.collect(drive(domain, QUARTER_TURN.T))
    (episode,) = stored_domain(robot, tmp_path, policy=gives_up).collect(
        drive(domain, QUARTER_TURN.T)
    )
    assert (episode.steps, robot.steps) == (50, 64)


def test_ctrl_c_keeps_the_episode_under_way_and_charges_no_more(robot, tmp_path):
    def interrupted(batch):
        if robot.steps == 5:
            raise KeyboardInterrupt
        return staircase(batch)

    domain = stored_domain(robot, tmp_path, policy=interrupted)
    with pytest.raises(KeyboardInterrupt):
        domain.collect(drive(domain, QUARTER_TURN.T))
    assert (load_episodes(tmp_path / "000000.npz")[0].steps, domain.steps) == (5, 5)


def test_a_loss_that_takes_the_last_steps_leaves_an_empty_episode(robot, tmp_path):
    episodes = stored_domain(robot, tmp_path, budget=20, losses={2}).collect(probes(2))
    assert ([episode.steps for episode in episodes], robot.steps) == ([10, 0], 20)


@pytest.mark.parametrize(("fault", "cause"), [("raise", "cable came out"), ("nan", "NaN")])
def test_a_fault_keeps_every_step_and_counts_the_one_that_failed(tmp_path, fault, cause):
    robot = Robot(tmp_path / "diary", fault, at_step=25)
    with pytest.raises(InputError, match=cause):
        stored_domain(robot, tmp_path).collect(probes(5))
    files = {file: file.read_bytes() for file in tmp_path.glob("*.npz")}
    assert sum(each.steps for file in files for each in load_episodes(file)) == 24

    resumed = stored_domain(robot, tmp_path)
    assert resumed.steps == 25
    assert [episode.steps for episode in resumed.collect(probes(5))] == [10] * 5
    assert resumed.steps == robot.steps == 55
    assert all(file.read_bytes() == content for file, content in files.items())


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sets(st.integers(1, 12), max_size=3), min_size=1, max_size=3), st.booleans())
def test_the_cap_holds_through_any_losses_and_resumes(tmp_path_factory, attempts, driver_dies):
    folder = tmp_path_factory.mktemp("ledger")
    robot, error = Robot(folder / "diary"), KeyboardInterrupt() if driver_dies else None
    for losses in attempts:
        domain = stored_domain(robot, folder, 100, losses, error)
        try:
            while domain.steps_left() >= 20:
                domain.collect(probes(2, seed=domain.steps_left()))
        except (KeyboardInterrupt, InputError):
            pass
        assert robot.steps <= domain.steps <= 100


def test_a_loss_at_the_cap_shortens_the_episodes_that_remain(robot, tmp_path):
    episodes = stored_domain(robot, tmp_path, budget=40, losses={2}).collect(probes(4))
    assert [episode.steps for episode in episodes] == [10, 6, 7, 7]
    assert robot.steps == 40


def test_an_environment_that_keeps_killing_its_worker_is_named(robot, tmp_path):
    with pytest.raises(InputError, match=r"target environment lost its rollout actor 3 times"):
        stored_domain(robot, tmp_path, losses={1, 2, 3}).collect(probes(1))


def test_a_newer_ledger_is_refused(robot, tmp_path):
    stored_domain(robot, tmp_path).collect(probes(1))
    file = tmp_path / "000000.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 99}))
    with pytest.raises(InputError, match="version 99"):
        stored_domain(robot, tmp_path)
