"""Where rollouts and the method run: in this process, or on Ray. The code is the same."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from tail_dist.cluster.settings import ClusterSettings
from tail_dist.cluster.threads import best_device, learner_threads, threads_limited
from tail_dist.methods.problem import Outcome, Problem
from tail_dist.methods.settings import MethodSettings
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.pools import Environments, LocalPool, Pool
from tail_dist.rollout.runner import Role, Runner

Method = Callable[[Problem], Outcome]


@dataclass(frozen=True)
class Engine:
    pool: Callable[[str], Pool]
    """Opens the environment of that name."""
    learn: Callable[[Method, Callable[[], Problem]], Outcome]
    use_policies: Callable[[Sequence[Policy]], None]
    """Sets the policies that a `Drive` names by index."""


def run_method(problem: Problem, settings: MethodSettings) -> Outcome:
    """The methods take seconds to import, and on Ray only the learner needs them."""
    from tail_dist.methods import run

    return run.run_method(problem, settings)


@contextmanager
def local_engine(environments: Environments, settings: ClusterSettings) -> Iterator[Engine]:
    policies: list[Policy] = []
    with ExitStack() as stack:

        def pool(name: str) -> Pool:
            return LocalPool(stack.enter_context(closing(Runner(*environments[name], policies))))

        def learn(method: Method, make_problem: Callable[[], Problem]) -> Outcome:
            problem = make_problem()
            device = best_device(settings.learner_gpus, problem.reporter.phase)
            with threads_limited(learner_threads(settings)):
                return method(replace(problem, device=device))

        yield Engine(pool, learn, policies.extend)


@contextmanager
def ray_engine(
    environments: Environments, settings: ClusterSettings, workers: int, source_workers: int | None
) -> Iterator[Engine]:
    from tail_dist.cluster.learner import LearnerClient
    from tail_dist.cluster.placement import place
    from tail_dist.cluster.rollouts import RolloutActors
    from tail_dist.cluster.sources import SourceActors

    real = {name: each for name, each in environments.items() if each[1] is Role.TARGET}
    simulated = {name: each for name, each in environments.items() if name not in real}
    # A recording needs no actors.
    placement = place(settings, workers if real else 0)
    with ExitStack() as stack:
        learner = stack.enter_context(closing(LearnerClient(placement)))
        sources = targets = None
        if simulated:
            sources = SourceActors(simulated, placement, source_workers)
            stack.callback(sources.close)
        if real:
            targets = RolloutActors(real, placement, workers)
            stack.callback(targets.close)

        def pool(name: str) -> Pool:
            actors = targets if name in real else sources
            assert actors is not None
            return actors.pool(name)

        def use_policies(policies: Sequence[Policy]) -> None:
            for actors in filter(None, (sources, targets)):
                actors.use_policies(policies)

        yield Engine(pool, learner.learn, use_policies)
