"""The benchmark's robots, and the files that make each."""

from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
PUP = HERE.parents[1] / "examples" / "pup"


@dataclass(frozen=True)
class Public:
    """Its scene and its policy lie in a folder of its name."""

    name: str
    policy: str

    def settings(self, folder: Path) -> dict[str, object]:
        scene = folder / self.name / "scene.xml"
        source = {"robot": HERE / f"{self.name}.yaml", "args": {"scene": scene}}
        return {"policy": folder / self.name / self.policy, "source": source}


class Pup:
    def settings(self, folder: Path) -> dict[str, object]:
        return {"policy": f"{PUP / 'trot.py'}:trot", "source": PUP / "robot.yaml"}


@dataclass(frozen=True)
class Zoo:
    """A task of the other benchmark. It has no driver and no gap, so few faults apply."""

    id: str
    policy: str
    faults: tuple[str, ...]

    def settings(self, folder: Path) -> dict[str, object]:
        return {"policy": folder / self.policy, "source": self.id}


ROBOTS = {
    "h1": Public("h1", "policy.pt"),
    "go1": Public("go1", "policy.onnx"),
    "g1": Public("g1", "policy.onnx"),
    "pup": Pup(),
    "Hopper": Zoo("Hopper-v5", "ppo-Hopper-v3.zip", ("sensors_2_late", "dead_speeds")),
    "HalfCheetah": Zoo("HalfCheetah-v5", "sac-HalfCheetah-v3.zip", ("sensors_2_late",)),
}
