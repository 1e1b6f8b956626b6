"""The YAML that describes a robot's deploy loop. docs/robots.md explains each key."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tail_dist.envs.robot.deploy_configs import is_deploy_config, translated
from tail_dist.episodes.stored import expanded
from tail_dist.errors import InputError
from tail_dist.validation import Strict, Whole, validated
from tail_dist.yaml_text import read_yaml

Term = Literal["linvel", "gyro", "gravity", "command", "q", "dq", "last_action", "clock"]
SENSORS: tuple[Term, ...] = ("linvel", "gyro", "gravity", "q", "dq")
"""The other terms are computed in software."""
VECTORS: tuple[Term, ...] = ("linvel", "gyro", "gravity")
"""The terms in the IMU's frame."""

Positive = Annotated[float, Field(gt=0)]
Numbers = Annotated[tuple[float, ...], Field(min_length=1)]
"""One for all, or one each."""


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class Gains(Strict):
    stiffness: Numbers
    damping: Numbers

    _lists = field_validator("*", mode="before")(_listed)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if min(self.stiffness) <= 0 or min(self.damping) < 0:
            raise InputError("The stiffness must be above 0, and the damping 0 or more.")
        return self


class Commands(Strict):
    """The range from which each is drawn at a reset, in m/s and rad/s."""

    forward: tuple[float, float] = (0.5, 1.0)
    sideways: tuple[float, float] = (0.0, 0.0)
    turn: tuple[float, float] = (0.0, 0.0)

    @field_validator("*", mode="before")
    @classmethod
    def _as_range(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value, value]


class Clock(Strict):
    """Shows each function in `order` of each φ = 2π (t / period + phase)."""

    period: Positive | None = None
    frequency: Positive | None = None
    phases: Numbers = (0.0,)
    order: tuple[Literal["sin", "cos"], ...] = ("sin", "cos")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.period is None) == (self.frequency is None):
            raise InputError("Give a period or a frequency, and not both.")
        return self

    @property
    def hertz(self) -> float:
        return 1 / self.period if self.period else self.frequency or 0.0


class Description(Strict):
    scene: Path
    observation: Annotated[dict[Term, Numbers], Field(min_length=1)]
    action_scale: Numbers
    control_rate: Positive
    default_pose: tuple[float, ...] | None = None
    keyframe: str | None = None
    joints: tuple[str, ...] | None = None
    gains: Gains | None = None
    imu: str | None = None
    physics_step: Positive | None = None
    action_limit: Positive = 100.0
    commands: Commands = Commands()
    clock: Clock | None = None
    episode_steps: Annotated[Whole, Field(ge=1)] = 500

    _lists = field_validator("action_scale", mode="before")(_listed)

    @field_validator("observation", mode="before")
    @classmethod
    def _with_scales(cls, terms: Any) -> Any:
        """A term with no scale has the scale 1."""
        if not isinstance(terms, dict):
            return terms
        return {term: _listed(1 if scale is None else scale) for term, scale in terms.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if ("clock" in self.observation) != (self.clock is not None):
            raise InputError("Give both the term clock and the key clock, or neither.")
        if self.default_pose is None and self.keyframe is None:
            raise InputError("Give the default_pose, or a keyframe of the scene that holds it.")
        if self.joints and len(set(self.joints)) < len(self.joints):
            raise InputError("joints: A joint is listed twice.")
        if 0 in self.action_scale or any(0 in scales for scales in self.observation.values()):
            raise InputError("A scale cannot be 0.")
        return self


def names_in(term: str, width: int, parts: Sequence[str] | None = None) -> list[str]:
    """The names of a term's channels, such as gyro.x, or q.0 where its parts have none."""
    if term in VECTORS and width == 3:
        parts = "xyz"
    if parts is None and width == 1:
        return [term]
    return [f"{term}.{part}" for part in parts or range(width)]


def read_description(path: str | Path, **overrides: Any) -> Description:
    """The file's `scene` starts from the file's own folder."""
    file = expanded(path)
    data = read_yaml(file, python_tags=True)
    if is_deploy_config(data):
        data = translated(file, data, overrides).keys
    elif isinstance(data.get("scene"), str):
        data["scene"] = file.parent / expanded(data["scene"])
    try:
        return validated(Description, data | overrides)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def is_description(path: str | Path) -> bool:
    """Whether a YAML file describes a robot, and is no config of a run."""
    data = read_yaml(expanded(path), python_tags=True)
    return "observation" in data or is_deploy_config(data)


def assumptions(path: str | Path, overrides: Mapping[str, Any]) -> list[str]:
    """A note on what was filled in for another tool's config, if anything was."""
    file = expanded(path)
    data = read_yaml(file, python_tags=True)
    assumed = translated(file, data, overrides).assumed if is_deploy_config(data) else []
    heading = f"{file.name} does not say everything, so this is assumed (change it under `args`):"
    return ["\n- ".join([heading, *assumed])] if assumed else []
