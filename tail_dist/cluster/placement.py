"""Fitting a run's actors to the cluster, or saying at once that they cannot fit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray._private.state import state
from ray.exceptions import ActorUnschedulableError, GetTimeoutError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tail_dist.cluster.settings import ClusterSettings
from tail_dist.cluster.threads import learner_threads
from tail_dist.cluster.waiting import awaited
from tail_dist.errors import InputError, TailDistError

Resources = Mapping[str, float]
WAIT_SECONDS = 600
MOST_NODES = 100
"""Of each kind, counted where an autoscaler has no limit."""
LEAST = 0.001
"""The smallest amount of a resource that we ask for."""


@dataclass(frozen=True)
class Placement:
    workers: int
    worker: Resources
    learner: Resources
    learner_threads: int
    settings: ClusterSettings

    @property
    def wait_seconds(self) -> float:
        return self.settings.wait_seconds or WAIT_SECONDS

    @property
    def for_replacements(self) -> "Placement":
        """A lost node takes its cores with it, so a replacement reserves none unless told to."""
        return replace(
            self,
            worker={**self.worker, "CPU": _given(self.settings.worker_cpus, 0)},
            learner={**self.learner, "CPU": _given(self.settings.learner_cpus, 0)},
        )

    @property
    def bundles(self) -> list[Resources]:
        return [self.learner, *[self.worker] * self.workers]

    @property
    def worker_threads(self) -> int:
        return max(int(self.worker["CPU"]), 1)

    def worker_options(self, slot: int) -> dict[str, Any]:
        return _options(self.worker, bundle=2 + slot)

    def source_options(self, slot: int, cpus: float) -> dict[str, Any]:
        """In a sweep, the source's actors share the cores that the trial has for the target's."""
        asked = {"CPU": cpus, **self.settings.source_resources}
        options = _options(asked, bundle=2 + slot % max(self.workers, 1))
        return options | {"scheduling_strategy": "SPREAD"} if any(asked.values()) else options

    def learner_options(self) -> dict[str, Any]:
        return _options(self.learner, bundle=1)

    def wait_for(self, answer: ray.ObjectRef, actor: str) -> None:
        """Wait for an actor's first answer, which comes once the cluster has room for it."""
        try:
            awaited(answer, self.wait_seconds)
        except (GetTimeoutError, ActorUnschedulableError) as error:
            raise TailDistError(
                f"The cluster did not start {actor} within {self.wait_seconds:g} s. "
                f"{_describe(self.bundles)}, and {_amounts(ray.available_resources())} is free. "
                "Raise cluster.wait_seconds, or ask for less."
            ) from error


def place(
    settings: ClusterSettings, workers: int, runs: int = 1, threads: int | None = None
) -> Placement:
    """What each actor reserves, when `runs` runs are to share the cluster."""
    nodes = _possible_nodes(most=runs * (workers + 1))
    threads = threads or learner_threads(settings)
    gpus = _given(settings.learner_gpus, _gpu_share(runs, nodes))

    def asking(worker_cpus: float, learner_cpus: float) -> Placement:
        return Placement(
            workers,
            {"CPU": _given(settings.worker_cpus, worker_cpus), **settings.worker_resources},
            {"CPU": _given(settings.learner_cpus, learner_cpus), "GPU": _rounded_down(gpus)},
            threads,
            settings,
        )

    placement = asking(1, threads)
    if not _fit(placement.bundles * runs, nodes):
        # The learner and the workers take turns, so they can share cores. Half of the cluster
        # stays free, for replacements to go to when a node is lost.
        share = _rounded_down(min(_total("CPU", nodes) / (2 * runs * (workers + 1)), 1))
        placement = asking(share, share)
    if settings.wait_seconds is None and not _fit(placement.bundles, nodes):
        raise InputError(
            f"{_describe(placement.bundles)}, which the cluster cannot give: its nodes have "
            f"{'; '.join(map(_amounts, nodes))}. Ask for less, or set cluster.wait_seconds to wait "
            "for nodes that are still to join."
        )
    return placement


def place_trial(settings: ClusterSettings, workers: int, concurrent: int | None) -> Placement:
    """The GPUs are shared out among as many trials as the cores can hold, unless that is given."""
    if concurrent is None and settings.learner_gpus is None:
        nodes = _possible_nodes(most=MOST_NODES)
        cpus = _given(settings.learner_cpus, 1) + workers * _given(settings.worker_cpus, 1)
        runs = max(int(_total("CPU", nodes) / max(cpus, LEAST)), 1)
        settings = replace(settings, learner_gpus=_gpu_share(runs, nodes))
    return place(settings, workers, concurrent or 1, threads=1)


def place_on_own_node(settings: ClusterSettings) -> Resources:
    """What a process reserves that learns on the driver's node."""
    node = f"node:{ray.util.get_node_ip_address()}"
    resources = {"CPU": settings.learner_cpus or 0, "GPU": settings.learner_gpus or 0, node: LEAST}
    if not _fit([resources], [each["Resources"] for each in ray.nodes() if each["Alive"]]):
        raise InputError(
            f"With workers=0, trials run on this node, which lacks {_amounts(resources)}. "
            "Set workers=1 to use the other nodes."
        )
    return resources


def _possible_nodes(most: int) -> list[Resources]:
    """The nodes that are there, or those that an autoscaler may start, `most` of each kind."""
    present = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    config = state.get_cluster_config()
    allowed: list[Resources] = []
    for group in config.node_group_configs if config else ():
        count = most if group.max_count < 0 else min(group.max_count, most)
        allowed += [dict(group.resources)] * count
    return allowed if len(allowed) > len(present) else present


def _total(resource: str, nodes: Sequence[Resources]) -> float:
    return sum(node.get(resource, 0) for node in nodes)


def _gpu_share(runs: int, nodes: Sequence[Resources]) -> float:
    gpus = _total("GPU", nodes)
    return max(1 / math.ceil(runs / gpus), LEAST) if gpus else 0


def _fit(bundles: Sequence[Resources], nodes: Sequence[Resources]) -> bool:
    free = [dict(node) for node in nodes]
    for bundle in bundles:
        roomy = [
            node
            for node in free
            if all(node.get(name, 0) >= amount - 1e-9 for name, amount in bundle.items())
        ]
        if not roomy:
            return False
        for name, amount in bundle.items():
            roomy[0][name] = roomy[0].get(name, 0) - amount
    return True


def _options(resources: Resources, bundle: int) -> dict[str, Any]:
    custom = dict(resources)
    options = {"num_cpus": custom.pop("CPU"), "num_gpus": custom.pop("GPU", 0), "resources": custom}
    # A sweep's trial has reserved a bundle for itself, then the learner's, then the workers'.
    group = ray.util.get_current_placement_group()
    if group is not None and LEAST in group.bundle_specs[0].values():
        return options | {"scheduling_strategy": PlacementGroupSchedulingStrategy(group, bundle)}
    return options | {"scheduling_strategy": "SPREAD"}


def _given(amount: float | None, default: float) -> float:
    return default if amount is None else amount


def _rounded_down(amount: float) -> float:
    return round(math.floor(amount / LEAST + 1e-6) * LEAST, 3)


def _describe(bundles: Sequence[Resources]) -> str:
    learner, *workers = bundles
    text = f"The run asks for {_amounts(learner)} for the learner"
    return f"{text} and {len(workers)} × {_amounts(workers[0])} for rollouts" if workers else text


def _amounts(resources: Resources) -> str:
    shown = [
        f"{amount:g} {name}"
        for name, amount in sorted(resources.items())
        if amount and "memory" not in name and ":" not in name and "_group_" not in name
    ]
    return " + ".join(shown) or "0 CPU"
