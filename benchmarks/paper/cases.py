"""The experiments. Each is a table whose rows are cases, and each case runs with every seed."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace

from tail_dist.envs.tree import INVERTED_LABELS

GRID, TREE, CARTPOLE = "tail_dist.envs:Grid-v0", "tail_dist.envs:Tree-v0", "CartPole-v1"
PRETRAINED = {
    CARTPOLE: "ppo-CartPole-v1",
    "Pendulum-v1": "sac-Pendulum-v1",
    "Hopper-v5": "ppo-Hopper-v3",
}
"""The public policy of each task that has one."""
REGIMES = ("low-entropy", "high-entropy", "sub-optimal")
LOW, HIGH, SUB_OPTIMAL = REGIMES
MIRRORED = "mirrored"
"""The low-entropy policy with x and y exchanged: as narrow, on another route."""
DEMONSTRATIONS = 10
WARP = {"kind": "warp", "amplitude": 2, "wavelength": 14}
ANGLES = (45, 90, 180)
FOUR = {"explore": 1.0, "action_weight": 1.0, "reuse": True, "starts": 4}
"""The four settings that make Algorithm 1 need fewer target steps."""
MORE_STARTS = FOUR | {"starts": 8}
"""For tasks with more channels, which have more mirror images."""


@dataclass(frozen=True)
class Case:
    method: str
    policies: tuple[str, ...]
    distortions: tuple[dict, ...]
    budget: int = 300_000
    settings: dict = field(default_factory=dict)
    task: str = GRID
    slip: float = 0.0
    demonstrations: bool = False
    """Whether the learner gets recorded episodes in place of the policy and the source."""

    @property
    def key(self) -> str:
        """Experiments that share a case share its results."""
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:12]

    def specs(self, seed: int) -> list[dict]:
        return [
            {**spec, "seed": seed} if spec["kind"] == "wiring" else spec
            for spec in self.distortions
        ]


@dataclass(frozen=True)
class Experiment:
    columns: tuple[str, ...]
    """Names from `tables.COLUMNS`."""
    rows: dict[str, list[Case]]
    """A row sums up all of its cases' runs."""
    threshold: float = 0.1
    """The undo error over all cells that counts as solved."""


def rotation(degrees: int) -> dict:
    return {"kind": "rotate", "degrees": degrees}


def tail(policy: str, degrees: int = 90, **settings) -> Case:
    return Case("tail", (policy,), (rotation(degrees),), settings=settings)


def auto(policy: str, degrees: int = 90, budget: int = 200) -> Case:
    return Case("auto", (policy,), (rotation(degrees),), budget)


def few_steps(policy: str, degrees: int, settings: dict = FOUR) -> Case:
    return replace(tail(policy, degrees, **settings), budget=3000)


def wired(task: str, settings: dict = MORE_STARTS) -> Case:
    return Case("tail", (PRETRAINED[task],), ({"kind": "wiring"},), 20_000, settings, task)


def ablated(case: Case) -> dict[str, Case]:
    """The case with all four settings, with each left at the paper's value, and with none."""
    variants = {"all four": case.settings}
    for left_out in FOUR:
        variants[f"no {left_out}"] = {k: v for k, v in case.settings.items() if k != left_out}
    variants["none"] = {}
    return {name: replace(case, settings=settings) for name, settings in variants.items()}


def _noisy(policy: str, degrees: int) -> Case:
    distortions = rotation(degrees), {"kind": "noise", "deviation": 0.1}
    return Case("auto", (policy,), distortions, 1000, slip=0.1)


def _warped(case: Case) -> list[Case]:
    return [replace(case, distortions=(WARP, rotation(45)))]


def _from_demonstrations(case: Case) -> list[Case]:
    return [replace(case, demonstrations=True)]


def _cartpole(method: str, budget: int) -> list[Case]:
    return _from_demonstrations(replace(wired(CARTPOLE, {}), method=method, budget=budget))


def _tree(method: str, budget: int, **settings) -> list[Case]:
    return [Case(method, (LOW,), INVERTED_LABELS, budget, settings, task=TREE)]


MAP_COLUMNS = ("solved", "error", "goal", "steps")
EXPERIMENTS = {
    "tail": Experiment(
        ("solved", "error", "visited error", "goal", "first solved", "steps"),
        {
            f"{regime}, {degrees}°": [tail(regime, degrees)]
            for degrees in (90, 180)
            for regime in REGIMES
        },
    ),
    "four": Experiment(
        MAP_COLUMNS,
        {
            f"{regime}, {degrees}°": [few_steps(regime, degrees)]
            for degrees in ANGLES
            for regime in REGIMES
        },
    ),
    "wiring": Experiment(
        ("recovery", "map error", "steps"),
        {task.partition("-")[0]: [wired(task)] for task in PRETRAINED},
    ),
    "auto": Experiment(
        MAP_COLUMNS,
        {regime: [auto(regime, degrees) for degrees in range(0, 360, 15)] for regime in REGIMES},
        threshold=0.01,
    ),
    "noisy": Experiment(
        MAP_COLUMNS,
        {regime: [_noisy(regime, degrees) for degrees in ANGLES] for regime in REGIMES},
        threshold=0.05,
    ),
    "demonstrations": Experiment(
        ("goal", "length", "error", "steps"),
        {
            f"{case.method}, {case.policies[0]}": _from_demonstrations(case)
            for case in (tail(LOW), tail(HIGH), auto(LOW, budget=5000), auto(HIGH, budget=5000))
        },
    ),
    "cartpole": Experiment(
        ("recovery", "steps"),
        {"tail": _cartpole("tail", 200_000), "auto": _cartpole("auto", 5000)},
    ),
    "reuse": Experiment(
        ("low-entropy steps", "high-entropy steps"),
        {"tail": [tail(SUB_OPTIMAL)], "auto": [auto(SUB_OPTIMAL)]},
    ),
    "together": Experiment(
        MAP_COLUMNS,
        {
            LOW: [tail(LOW)],
            MIRRORED: [tail(MIRRORED)],
            "both": [replace(tail(LOW), policies=(LOW, MIRRORED))],
        },
    ),
    "tree": Experiment(
        ("naive return", "return", "steps"),
        {
            "tail": _tree("tail", 20_000),
            "tail, `start_weight: 0`": _tree("tail", 20_000, start_weight=0.0),
            "auto": _tree("auto", 200),
        },
    ),
    "adversarial": Experiment(
        MAP_COLUMNS,
        {
            "adversarial": [replace(tail(HIGH, 45), method="adversarial", budget=400_000)],
            "tail": [tail(HIGH, 45)],
        },
    ),
    "warp": Experiment(
        ("naive return", "recovery", "error", "family", "steps"),
        {
            "tail, affine": _warped(tail(HIGH)),
            "tail, neural": _warped(tail(HIGH, family="neural")),
            "tail, neural, four settings": _warped(
                replace(tail(HIGH, family="neural", **FOUR), budget=20_000)
            ),
            "auto": _warped(auto(HIGH, budget=5000)),
        },
    ),
    "reward": Experiment(
        MAP_COLUMNS,
        {
            f"{regime}, {weight}": [tail(regime, reward_weight=weight) if weight else tail(regime)]
            for regime in (LOW, HIGH)
            for weight in (0, 0.1)
        },
    ),
    "score": Experiment(
        MAP_COLUMNS,
        {
            "0": [tail(HIGH, score_weight=0.0)],
            "0.1": [tail(HIGH)],
            "1": [tail(HIGH, score_weight=1.0)],
        },
    ),
}
