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

    def settings(self, robots: Path) -> dict[str, object]:
        folder = robots / self.name
        source = {"robot": HERE / f"{self.name}.yaml", "args": {"scene": folder / "scene.xml"}}
        return {"policy": folder / self.policy, "source": source}


class Pup:
    def settings(self, robots: Path) -> dict[str, object]:
        return {"policy": f"{PUP / 'trot.py'}:trot", "source": PUP / "robot.yaml"}


ROBOTS = {
    "h1": Public("h1", "policy.pt"),
    "go1": Public("go1", "policy.onnx"),
    "g1": Public("g1", "policy.onnx"),
    "pup": Pup(),
}
