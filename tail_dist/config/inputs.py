"""How a config names a policy, a source and a target, and how each is opened."""

import hashlib
import importlib
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial, reduce
from pathlib import Path
from typing import Annotated, Any, Self

import gymnasium as gym
from pydantic import Field, PlainSerializer, field_validator, model_validator

from tail_dist.cluster.training_settings import TrainingSettings
from tail_dist.config.shorthand import WAYS, module_file
from tail_dist.config.variables import resolved, variables_in
from tail_dist.envs.opening import Maker, Simulator, make_registered
from tail_dist.envs.robot.description import assumptions
from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.episodes.recordings import ColumnSettings, Term
from tail_dist.errors import InputError
from tail_dist.policies.loading import load_policy
from tail_dist.policies.protocol import Policy
from tail_dist.policies.stated import Activation, Outputs, Stated
from tail_dist.store.redaction import HIDDEN, leaves
from tail_dist.validation import Strict, validated


def describe(value: Any) -> str:
    """A name for a Python object that is the same in every process."""
    if isinstance(value, str):
        return value
    if isinstance(value, partial):
        given = [*value.args, *(each for _, each in sorted(value.keywords.items()))]
        plain = [
            repr(each) if isinstance(each, int | float | Path) else describe(each) for each in given
        ]
        # A digest, as the arguments may be secret.
        return f"{describe(value.func)}(#{hashlib.sha256(repr(plain).encode()).hexdigest()[:8]})"
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}.{named.__qualname__}"


PythonObject = Annotated[Any, PlainSerializer(describe, when_used="json-unless-none")]
"""What was passed to `adapt` itself. A saved config keeps only its name."""


class _OneTerm(Strict):
    term: Term


def _term(entry: Any, key: str) -> Any:
    """Checked alone, as pydantic would also complain of each other form that it may have."""
    if not isinstance(entry, Mapping):
        return entry
    try:
        return validated(_OneTerm, {"term": entry}).term
    except InputError as error:
        # Likewise for a number, which may be a list.
        complaints = str(error).splitlines()
        complaint = complaints[0] if "must be a list" in complaints[-1] else complaints[-1]
        complaint = re.sub(r"\.(float|tuple\[.*?\])(?=[.:])", "", complaint)
        raise InputError(re.sub(r"(^|(?<='))term\b", key, complaint)) from None


class EnvironmentConfig(Strict):
    id: str | None = None
    factory: str | None = None
    robot: Path | None = None
    recording: Path | Annotated[tuple[Path, ...], Field(min_length=1)] | None = None
    python: PythonObject = None
    import_from: Path | None = None
    args: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    distortions: tuple[dict[str, Any], ...] | None = None
    columns: ColumnSettings | None = None

    @field_validator("columns", mode="before")
    @classmethod
    def _with_terms(cls, columns: Any) -> Any:
        if not isinstance(columns, Mapping):
            return columns
        columns = dict(columns)
        for role in {"observations", "actions"} & columns.keys():
            if isinstance(entries := columns[role], list | tuple):
                columns[role] = [_term(each, f"{role}.{at}") for at, each in enumerate(entries)]
            else:
                columns[role] = _term(entries, role)
        return columns

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self._ways) > 1:
            raise InputError(f"Give one of {' and '.join(self._ways)}, not both.")
        if not self._ways and self.distortions is None:
            raise InputError(
                "Give an id, a factory, a robot or a recording, or for a target, distortions."
            )
        if self.recording and (self.args or self.distortions):
            raise InputError("A recording takes neither args nor distortions.")
        if self.columns and not self.recording:
            raise InputError("Only a recording has columns.")
        return self

    @property
    def _ways(self) -> list[str]:
        return [way for way in WAYS if getattr(self, way) is not None]

    @property
    def is_derived(self) -> bool:
        """Whether this is the source plus distortions, so that the true map is known."""
        return not self._ways

    @property
    def secrets(self) -> list[Any]:
        """All that the factory is given, which its errors may quote."""
        bound = [self.python.args, self.python.keywords] if isinstance(self.python, partial) else []
        return [value for _, value in leaves([self.args, variables_in(self.args), bound])]

    @property
    def assumptions(self) -> list[str]:
        """What is filled in where a robot is described by another tool's config."""
        return assumptions(self.robot, resolved(self.args)) if self.robot else []

    def maker(self) -> Maker:
        """A function that opens the environment, and pickles."""
        if hidden := [key for key, value in leaves(self.args) if _is_hidden(value)]:
            raise InputError(
                f"args.{hidden[0]} may be a secret, so it was not saved. "
                f"Give it again as an override: source.args.{hidden[0]}=… or "
                f"target.args.{hidden[0]}=…"
            )
        make: Callable[..., gym.Env]
        if self.id is not None:
            module, _, name = self.id.rpartition(":")
            if self.import_from:
                _imported(module, self.import_from)
            make = partial(make_registered, name if self.import_from else self.id)
        elif self.robot is not None:
            make = partial(make_registered, "Robot-v0", description=self.robot)
        elif self.factory is not None:
            make = _attribute(self.factory, self.import_from)
        elif self.python is not None:
            make = _still_there(self.python)
        else:
            raise InputError(
                f"{self.recording} is a recording, but this needs a live environment: "
                "a Gymnasium id or a factory."
            )
        if not callable(make):
            raise InputError(
                f"{self.factory or describe(make)} is not a function that returns an environment. "
                "Give the function, not the environment: it is opened in the process that steps it."
            )
        return Maker(Simulator(make, resolved(self.args)), self.distortions or ())


Numbers = float | tuple[float, ...]


def _name_of_masks(masks: Any) -> Any:
    return describe(masks) if masks else masks


class PolicyConfig(Strict):
    path: Path | None = None
    attribute: str | None = None
    train: TrainingSettings | None = None
    python: PythonObject = None
    import_from: Path | None = None
    normalize: Path | bool | None = None
    outputs: Outputs | None = None
    bounds: tuple[Numbers, Numbers] | None = None
    reads: tuple[str, ...] | None = None
    activation: Activation | None = None
    masks: Annotated[Any, PlainSerializer(_name_of_masks, when_used="json")] = None

    @field_validator("reads", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("normalize", "masks")
    @classmethod
    def _not_true(cls, value: Any) -> Any:
        if value is True:
            raise InputError("Name it, or give false. True does not say where it is.")
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        ways = (self.path, self.attribute, self.train, self.python)
        if sum(way is not None for way in ways) != 1:
            raise InputError("Give exactly one of path, attribute and train.")
        return self

    def load(self, observations: ObservationLayout, actions: ActionSpec) -> Policy:
        """The policy, checked against the source's spaces. Not for a `train` entry."""
        if self.attribute is not None:
            policy = _attribute(self.attribute, self.import_from)
        else:
            policy = self.path or _still_there(self.python)
        settings = {field.name: getattr(self, field.name) for field in fields(Stated)}
        if isinstance(self.masks, str):
            settings["masks"] = _attribute(self.masks, self.import_from)
        return load_policy(policy, observations, actions, **settings)


def _is_hidden(value: Any) -> bool:
    return isinstance(value, str) and value == HIDDEN


def _still_there(value: Any) -> Any:
    if isinstance(value, str):
        raise InputError(
            f"{value} was a Python object, which a saved config cannot hold. "
            "Name it with an override such as policy=FILE or target=module:factory."
        )
    return value


def _attribute(reference: str, folder: Path | None) -> Any:
    module, _, name = reference.rpartition(":")
    if not module:
        raise InputError(f"{reference!r} must have the form module:name or file.py:name.")
    imported = _imported(module, folder)
    try:
        return reduce(getattr, name.split("."), imported)
    except AttributeError as error:
        raise InputError(f"The module {module} has nothing named {name!r}.") from error


def _imported(name: str, folder: Path | None) -> Any:
    wanted = folder and module_file(folder, name)
    if folder is not None:
        if wanted is None:
            raise InputError(f"There is no {name.replace('.', '/')}.py in {folder}.")
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    place = f" from {folder}" if folder else ""
    try:
        module = importlib.import_module(name)
    except Exception as error:
        raise InputError(
            f"Importing {name}{place} raised {type(error).__name__}: {error}"
        ) from error
    except SystemExit as error:
        raise InputError(
            f"Importing {name}{place} ran it as a script, which exited. "
            'Put that part under `if __name__ == "__main__":`.'
        ) from error
    # Python keeps one module of each name, so a source's env.py could stand in for a target's.
    found = getattr(module, "__file__", None)
    if wanted and not (found and wanted.samefile(found)):
        raise InputError(f"{wanted} is hidden by {found or repr(module)}. Rename it.")
    return module
