"""Late and dead sensors, which only a map with memory can undo."""

from dataclasses import dataclass

import gymnasium as gym

from benchmarks.repair.tasks import Bench
from tail_dist.envs.distortions import distort

CAP = 3000


def late(steps: int) -> tuple[dict, dict]:
    return {"kind": "delay", "steps": steps}, {"kind": "delay", "steps": steps, "side": "sensors"}


def dead(*channels: int) -> tuple[dict, dict]:
    return {"kind": "zero", "channels": [*channels]}, {"kind": "dead", "channels": [*channels]}


LOSSES = {
    "CartPole": {"5 steps late": late(5), "dead speeds": dead(1, 3)},
    "Pendulum": {"4 steps late": late(4), "dead speeds": dead(2)},
    "Hopper": {"2 steps late": late(2), "dead speeds": dead(*range(5, 11))},
    "HalfCheetah": {"2 steps late": late(2)},
}
"""Each is a distortion, and what the one change of a right explanation says."""


@dataclass(frozen=True)
class Lost:
    task: str
    loss: str
    seed: int

    def run(self, bench: Bench) -> dict[str, object]:
        spec, told = LOSSES[self.task][self.loss]

        def make_target() -> gym.Env:
            return distort(bench.make_source(), [spec])

        outcome, row = bench.adapt(make_target, CAP, self.seed)
        changes = outcome.findings.changes or ()
        return row | {
            "right": len(changes) == 1 and told.items() <= changes[0].items(),
            "recovery": bench.recovery(make_target, outcome.undo, episodes=20),
        }
