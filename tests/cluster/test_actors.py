"""Rollout actors on a real cluster."""

import importlib.util
import os
import sys
from contextlib import closing, contextmanager
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import ray

from tail_dist.cluster.placement import place, place_trial
from tail_dist.cluster.rollouts import RolloutActors
from tail_dist.cluster.settings import ClusterSettings
from tail_dist.cluster.sources import SourceActors
from tail_dist.errors import InputError, TailDistError
from tail_dist.job.engines import ray_engine
from tail_dist.methods.problem import Outcome, Problem
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner
from tests.robots import Robot, wait_until

pytestmark = pytest.mark.usefixtures("ray_cluster")

UNIMPORTABLE = """
import gymnasium as gym
from tail_dist.envs.grid import Grid

SHIFT = 0

class Shifted(Grid):
    def reset(self, **arguments):
        return super().reset(**arguments)[0] + SHIFT, {}
"""


@contextmanager
def actors_for(environments, workers=1, **settings):
    settings = ClusterSettings(**settings)
    placement = place(settings, workers)
    with closing(RolloutActors(environments, placement, workers)) as actors:
        yield actors


def walks(count, steps=10):
    return [EpisodeRequest(Script(np.ones(steps, int)), steps, seed) for seed in range(count)]


def test_one_seed_gives_the_same_episodes_with_0_1_and_2_workers():
    make_env = partial(gym.make, "Pendulum-v1")
    environments = {role.name: (make_env, role) for role in (Role.SOURCE, Role.TARGET)}
    weights = np.random.default_rng(0).normal(size=(3, 1)).astype(np.float32)
    local = Runner(make_env, Role.SOURCE)
    policies = [load_policy(lambda x: np.tanh(x @ weights), local.observations, local.actions)]
    rng = np.random.default_rng(1)
    requests = [EpisodeRequest.draw(Drive(action_noise=0.3), 30, rng) for _ in range(40)]
    requests += [EpisodeRequest.draw(Script(local.actions.sample(rng, 9)), 9, rng)] * 3

    def observations(pool):
        return np.concatenate([each.observations for each in LiveDomain(pool).collect(requests)])

    expected = {
        name: observations(LocalPool(Runner(*environment, policies)))
        for name, environment in environments.items()
    }
    assert not np.array_equal(expected["SOURCE"][0], expected["TARGET"][0])
    for workers in (1, 2):
        with actors_for(environments, workers) as actors:
            actors.use_policies(policies)
            for name in environments:
                np.testing.assert_array_equal(observations(actors.pool(name)), expected[name])


def test_each_actor_opens_the_target_once_and_closes_it(tmp_path):
    robot = Robot(tmp_path / "diary")
    with actors_for({"target": (robot, Role.TARGET)}, workers=2) as actors:
        (episode, *_) = LiveDomain(actors.pool("target")).collect(walks(8))
    assert len(set(robot.events("step")) - {os.getpid()}) == 2
    assert sorted(robot.events("open")) == sorted(robot.events("close"))
    assert len(robot.events("open")) == 2
    assert episode.observations.flags.writeable


def test_code_that_only_the_driver_has_reaches_the_actors(tmp_path, monkeypatch):
    (tmp_path / "code.txt").write_text(UNIMPORTABLE)
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader("only_here", None))
    module.__file__ = str(tmp_path / "code.txt")
    monkeypatch.setitem(sys.modules, "only_here", module)
    exec(UNIMPORTABLE, vars(module))
    module.SHIFT = 3
    monkeypatch.setitem(
        gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", "only_here:Shifted")
    )
    makers = {
        "class": module.Shifted,
        "closure": lambda: module.Shifted(),
        "id": lambda: gym.make("Mine-v0"),
    }
    with actors_for({name: (make, Role.TARGET) for name, make in makers.items()}) as actors:
        for name in makers:
            (episode,) = LiveDomain(actors.pool(name)).collect(walks(1))
            assert episode.observations[0].tolist() == [3, 3]


def test_a_factory_that_cannot_travel_is_named(tmp_path):
    with (tmp_path / "port").open("w") as port, pytest.raises(InputError, match="workers=0"):
        RolloutActors({"target": (lambda: port, Role.TARGET)}, place(ClusterSettings(), 1), 1)


@pytest.mark.parametrize("fault", ["die", "pause"])
def test_a_dead_or_hung_actor_is_replaced_and_its_steps_count(tmp_path, fault):
    robot = Robot(tmp_path / "diary", fault, at_step=15)
    with actors_for({"target": (robot, Role.TARGET)}, rollout_seconds=4) as actors:
        domain = LiveDomain(actors.pool("target"), budget=100)
        assert [episode.steps for episode in domain.collect(walks(3))] == [10] * 3
    assert len(set(robot.events("open"))) == 2
    assert (robot.steps, domain.steps) == (35, 40)


def test_a_request_that_no_node_can_meet_is_refused_at_once():
    with pytest.raises(InputError, match=r"1 GPU for the learner.*cannot give"):
        place(ClusterSettings(learner_gpus=1), workers=1)
    with pytest.raises(InputError, match=r"1 robot for rollouts"):
        place(ClusterSettings(worker_resources={"robot": 1}), workers=1)


def test_waiting_for_resources_ends_with_a_message(tmp_path):
    environments = {"target": (Robot(tmp_path / "diary"), Role.TARGET)}
    with (
        actors_for(environments, worker_resources={"robot": 1}, wait_seconds=0.5) as actors,
        pytest.raises(TailDistError, match=r"did not start a rollout actor within 0.5 s"),
    ):
        actors.pool("target")


def test_more_workers_than_cores_share_them():
    placement = place(ClusterSettings(), workers=500)
    assert 0 < sum(each["CPU"] for each in placement.bundles) <= ray.cluster_resources()["CPU"]


@pytest.mark.parametrize(
    ("gpus", "settings", "concurrent", "at_once"),
    [(1, {}, None, 32), (4, {}, None, 32), (1, {}, 3, 3), (1, {"learner_gpus": 0.5}, None, 2)],
)
def test_a_sweeps_trials_share_the_gpus(gpus, settings, concurrent, at_once, monkeypatch):
    nodes = [{"CPU": 64, "GPU": gpus}]
    monkeypatch.setattr("tail_dist.cluster.placement._possible_nodes", lambda most: nodes)
    placement = place_trial(ClusterSettings(**settings), 1, concurrent)
    assert int(1 / placement.learner["GPU"]) * gpus == at_once


def test_the_learner_works_on_while_the_target_collects(tmp_path):
    robot = Robot(tmp_path / "robot")

    def method(problem):
        first, second = (problem.target.submit(walks(count)) for count in (1, 2))
        wait_until(lambda: robot.steps)
        lengths = [len(problem.target.collect(walks(3))), len(second()), len(first())]
        return Outcome(None, None, reasons=lengths)

    with ray_engine({"target": (robot, Role.TARGET)}, ClusterSettings(), 1, None) as engine:
        target = LiveDomain(engine.pool("target"))
        assert engine.learn(method, lambda: Problem([], target, target, 9)).reasons == [3, 2, 1]


def test_nodes_that_an_autoscaler_may_add_count():
    from ray._raylet import GCS_AUTOSCALER_CLUSTER_CONFIG_KEY, GCS_AUTOSCALER_STATE_NAMESPACE
    from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig
    from ray.experimental import internal_kv

    # As an autoscaler publishes it: a head, and GPU nodes of which none is up.
    groups = [
        NodeGroupConfig(name="head", resources={"CPU": 4}, max_count=1),
        NodeGroupConfig(name="gpu", resources={"CPU": 8, "GPU": 1}, max_count=2),
    ]
    key, where = GCS_AUTOSCALER_CLUSTER_CONFIG_KEY, {"namespace": GCS_AUTOSCALER_STATE_NAMESPACE}
    config = ClusterConfig(node_group_configs=groups)
    internal_kv._internal_kv_put(key, config.SerializeToString(), **where)
    try:
        placement = place(ClusterSettings(), workers=12)
    finally:
        internal_kv._internal_kv_del(key, **where)
    assert (placement.learner["GPU"], placement.worker["CPU"]) == (1, 1)
    assert placement.wait_seconds == 600


@pytest.mark.parametrize("count", [pytest.param(2, marks=pytest.mark.slow), None])
def test_replays_spread_over_source_actors_and_come_out_the_same(tmp_path, count, monkeypatch):
    monkeypatch.setattr("tail_dist.cluster.sources.STARTING_SECONDS", 0)
    monkeypatch.setattr("tail_dist.cluster.sources.BYTES_AN_ACTOR", 1)
    monkeypatch.setattr("tail_dist.cluster.sources.usable_cpus", lambda: 2)
    simulator, rng = Robot(tmp_path / "diary"), np.random.default_rng(0)
    requests = [EpisodeRequest.draw(Script(rng.integers(4, size=9)), 9, rng) for _ in range(20)]
    local = LiveDomain(LocalPool(Runner(Robot(tmp_path / "other"), Role.SOURCE)))
    environments = {"source": (simulator, Role.SOURCE)}
    with closing(SourceActors(environments, place(ClusterSettings(), 0), count)) as actors:
        domain = LiveDomain(actors.pool("source"))
        wait_until(lambda: domain.collect(requests[:1]) and actors.size == 2)
        simulator.diary.unlink()
        np.testing.assert_array_equal(
            *([each.observations for each in way.collect(requests)] for way in (domain, local))
        )
        assert (len(set(simulator.events("step"))), actors.size) == (2, 2)


@pytest.mark.slow
def test_the_robot_has_a_process_of_its_own(tmp_path):
    source, robot = Robot(tmp_path / "source"), Robot(tmp_path / "robot")
    environments = {"source": (source, Role.SOURCE), "target": (robot, Role.TARGET)}
    with ray_engine(environments, ClusterSettings(), 1, 2) as engine:
        for name in environments:
            LiveDomain(engine.pool(name)).collect(walks(4))
    (process,) = robot.events("open")
    assert process not in source.events("open")
