"""Strict models, and their complaints in the user's terms."""

import dataclasses
import difflib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from tail_dist.errors import InputError

EXPECTED = {
    **dict.fromkeys(("model_type", "dataclass_type", "dict_type"), "a group of `key: value` lines"),
    "tuple_type": "a list in [brackets]",
    "int_parsing": "a whole number",
    "float_parsing": "a number",
    "bool_parsing": "true or false",
}
"""By pydantic's type of error, where its own words are about Python."""


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        # An environment's args may be infinite, and would be saved as null.
        ser_json_inf_nan="constants",
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_groups(cls, data: Any) -> Any:
        """A group whose lines are all commented out reads as null."""
        if not isinstance(data, dict):
            return data
        groups = [
            name
            for name, field in cls.model_fields.items()
            if isinstance(field.default, dict) or dataclasses.is_dataclass(field.default)
        ]
        return {key: value for key, value in data.items() if not (value is None and key in groups)}


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError(f"This must be a whole number, not {value}.")
    return value


Whole = Annotated[int, BeforeValidator(_refuse_boolean)]
Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], data: Any) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        complaints = [_complaint(model, each) for each in error.errors()]
        # A misspelt key is also a missing one, and the first message says it all.
        unknown = [each for each in complaints if each.startswith("Unknown key")]
        raise InputError("\n".join(unknown or complaints)) from None


def _complaint(model: type[BaseModel], error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument", "invalid_key"):
        return f"Unknown key {key!r}. {_suggestion(model, error['loc'])}"
    if error["type"] == "missing":
        return f"The key {key!r} is missing."
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] == "string_type" and isinstance(error["input"], bool):
        cause = "This must be text. Put yes, no, on, off, true and false in quotes."
    elif error["type"] in EXPECTED:
        cause = f"This must be {EXPECTED[error['type']]}, not {error['input']!r}."
    else:
        cause = f"{error['msg'].replace('Input should', 'This must')}, not {error['input']!r}."
    return f"{key}: {cause}" if key else cause


def _suggestion(model: type[BaseModel], location: tuple[Any, ...]) -> str:
    *parents, name = location
    keys = list(_keys(model))
    group: tuple[str, ...] = ()
    # Positions in a list and the user's own keys are in no path.
    for part in parents:
        group += (part,) * ((*group, part) in keys)
    siblings = [key[-1] for key in keys if key[:-1] == group]
    if elsewhere := [".".join(key) for key in keys if key[-1] == name]:
        return f"Did you mean {' or '.join(map(repr, elsewhere))}?"
    if near := difflib.get_close_matches(str(name).lower(), siblings, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"The keys there are {', '.join(siblings)}."


def _keys(annotation: Any) -> Iterator[tuple[str, ...]]:
    """The path of every key below a type."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {name: field.annotation for name, field in annotation.model_fields.items()}
    elif isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        fields = get_type_hints(annotation)
    else:
        for argument in get_args(annotation):
            yield from _keys(argument)
        return
    for name, inner in fields.items():
        yield (name,)
        yield from ((name, *rest) for rest in _keys(inner))
