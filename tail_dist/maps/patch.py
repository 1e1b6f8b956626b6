"""patch.yaml: a repair in a driver's own terms. docs/deploying.md explains each key."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from tail_dist.episodes.stored import check_version, expanded
from tail_dist.errors import InputError
from tail_dist.maps.operations import ActionMap, AffineMap, Wrap
from tail_dist.validation import Strict, validated
from tail_dist.yaml_text import read_yaml

FORMAT = "tail-dist patch"
VERSION = 1
ACTIONS = "actions"
"""Stands beside the terms' names in `applies_to`."""

Names = tuple[str, ...]
Vector = tuple[float, float, float]


class Joints(Strict):
    joints: Names
    applies_to: Names


class Rotation(Strict):
    matrix: tuple[Vector, Vector, Vector]
    applies_to: Names


class Value(Strict):
    """new = scale × old + offset, where old is the value of that name, or of the name `read`."""

    read: str | None = None
    scale: float = 1.0
    offset: float = 0.0


class Reading(Value):
    add: Mapping[str, float] = {}
    """Further channels, with their weights."""
    wrap: tuple[float, float] | None = None


class Patch(Strict):
    """The fields are in the order in which an observation takes them."""

    format: Literal["tail-dist patch"] = "tail-dist patch"
    version: int = VERSION
    missing: Names = ()
    joint_order: Joints | None = None
    flipped: Joints | None = None
    imu_rotation: Rotation | None = None
    observation: Mapping[str, Reading] = {}
    feed_back: Literal["chosen"] | None = None
    action: Mapping[str, Value] = {}
    relabel: Mapping[int, int] = {}
    not_covered: Names = ()
    joints: Names = ()
    channels: Annotated[Names, Field(min_length=1)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.joint_order and sorted(self.joint_order.joints) != sorted(self.joints):
            raise InputError("joint_order must list each of the joints once.")
        if not all(value.scale for value in self.action.values()):
            raise InputError("An action's scale cannot be 0.")
        first = min(self.relabel, default=0)
        if (
            not sorted(self.relabel)
            == sorted(self.relabel.values())
            == [*range(first, first + len(self.relabel))]
        ):
            raise InputError("relabel must list every action once on each side.")
        if any(own.wrap and own.wrap[0] >= own.wrap[1] for own in self.observation.values()):
            raise InputError("A wrap is [low, high], with low below high.")
        return self

    def structure(self, side: Literal["observation", "action"]) -> np.ndarray:
        """The order, signs and rotation, as a matrix from the driver's values to the policy's."""
        size = len(self.channels if side == "observation" else self.joints)
        matrix = np.eye(size)

        def apply(block: np.ndarray, terms: Names) -> None:
            for term in (own for own in terms if (own == ACTIONS) == (side == "action")):
                at = range(size) if term == ACTIONS else terms_of(self.channels).get(term, [])
                if len(at) != len(block):
                    raise InputError(f"There is no term {term!r} of {len(block)} channels.")
                matrix[at] = block @ matrix[at]

        if order := self.joint_order:
            apply(np.eye(len(self.joints))[_places(self.joints, order.joints)], order.applies_to)
        if flipped := self.flipped:
            signs = np.ones(len(self.joints))
            signs[_places(flipped.joints, self.joints)] = -1
            apply(np.diag(signs), flipped.applies_to)
        if self.imu_rotation:
            apply(np.array(self.imu_rotation.matrix), self.imu_rotation.applies_to)
        return matrix

    def observation_map(self) -> tuple[AffineMap, Wrap]:
        single, wrapped = _single(self.observation, self.channels), []
        for name, reading in self.observation.items():
            (row,) = _places([name], self.channels)
            single.weight[row, _places([*reading.add], self.channels)] += [*reading.add.values()]
            wrapped += [(row, *reading.wrap)] if reading.wrap else []
        weight = np.delete(
            single.weight @ self.structure("observation"),
            _places(self.missing, self.channels),
            axis=1,
        )
        rows, low, high = np.reshape(wrapped, (-1, 3)).T
        return AffineMap(weight, single.bias), Wrap(rows.astype(int), low, high - low)

    def action_map(self) -> ActionMap | None:
        if self.relabel:
            return ActionMap(
                np.array([sent for _, sent in sorted(self.relabel.items())]),
                start=min(self.relabel),
            )
        if not self.joints:
            return None
        single, back = _single(self.action, self.joints), self.structure("action").T
        weight = back @ single.weight
        index = np.abs(weight).argmax(axis=1)
        if len(set(index)) < len(index):
            raise InputError("action: Two joints read the same action.")
        return ActionMap(index, weight.sum(axis=1), back @ single.bias)


def read_patch(path: str | Path) -> Patch:
    file = expanded(path)
    data = read_yaml(file)
    try:
        if isinstance(data.get("version"), int):
            check_version(data, FORMAT, VERSION)
        patch = validated(Patch, data)
        patch.observation_map(), patch.action_map()
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    return patch


def terms_of(names: Sequence[str]) -> dict[str, list[int]]:
    """The channels of each term, from names such as gyro.x."""
    terms: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        term, dot, _ = name.partition(".")
        if dot and term != ACTIONS:
            terms.setdefault(term, []).append(at)
    return terms


def _single(values: Mapping[str, Value], names: Names) -> AffineMap:
    weight, bias = np.eye(len(names)), np.zeros(len(names))
    for name, value in values.items():
        row, column = _places([name, name if value.read is None else value.read], names)
        weight[row, row] = 0
        weight[row, column], bias[row] = value.scale, value.offset
    return AffineMap(weight, bias)


def _places(wanted: Sequence[str], names: Names) -> list[int]:
    if strays := [name for name in wanted if name not in names]:
        raise InputError(f"{strays[0]!r} is not among the patch's channels or joints.")
    return [names.index(name) for name in wanted]
