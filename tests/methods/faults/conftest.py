from dataclasses import replace
from functools import partial

import pytest

from tail_dist.envs.servos import read_servos
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import SourceSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner
from tests.pup import GAP, pup, trot


def studied(make, policy, horizon):
    """A source whose target has its spaces."""
    runner = Runner(make, Role.SOURCE)
    runner.policies = [load_policy(policy, runner.observations, runner.actions)]
    domain = LiveDomain(LocalPool(runner))
    problem = Problem(runner.policies, domain, domain, horizon, servos=read_servos(make()))
    return Source(problem, SourceSettings())


@pytest.fixture(scope="package")
def source():
    return studied(pup, trot, 100)


@pytest.fixture(scope="package")
def own_run(source):
    """Pup's run of at most 100 steps, with the reality gap and these faults."""

    def run(*specs):
        runner = Runner(partial(pup, GAP, *specs), Role.TARGET, source.problem.policies)
        return replace(runner.run([EpisodeRequest(Drive(0), 100, 0)])[0], rewards=None)

    return run
