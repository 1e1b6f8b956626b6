"""From inert pickled data to live objects, for networks that only their own classes can build.

A class is looked up by name among those that the program has already defined. Only the policy
libraries themselves are imported on a file's word, and no code from the file runs.
"""

import importlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.errors import InputError
from tail_dist.policies.blame import needs_extra
from tail_dist.policies.pickles import Inert, full_name

_LIBRARIES = (
    "stable_baselines3.",
    "sb3_contrib.",
    "ray.rllib.algorithms.",
    "ray.rllib.connectors.",
)


def revive(value: Any, bases: tuple[type, ...]) -> Any:
    """Plain data, spaces, and classes that derive from one of `bases`."""
    if isinstance(value, dict):
        return {key: revive(item, bases) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(revive(item, bases) for item in value)
    if isinstance(value, np.ndarray):
        return np.array(value)
    if isinstance(value, type):
        return _known_class(value, bases)
    if not isinstance(value, Inert):
        return value
    match type(value).__name__:
        case "Box":
            return gym.spaces.Box(
                np.array(value.low), np.array(value.high), dtype=value.dtype.dtype
            )
        case "Discrete":
            return gym.spaces.Discrete(value.n, start=getattr(value, "start", 0))
        case "MultiDiscrete":
            start = revive(getattr(value, "start", None), bases)
            return gym.spaces.MultiDiscrete(np.array(value.nvec), start=start)
        case "MultiBinary":
            return gym.spaces.MultiBinary(value.n)
        case "Dict":
            return gym.spaces.Dict(list(revive(value.spaces, bases).items()))
        case "DefaultModelConfig":
            return revive(vars(value), bases)
    raise InputError(
        f"The policy's settings hold a pickled {full_name(type(value))}, which could run code. If "
        "you trust the file, load it with its own library, and pass the model or a function."
    )


def _known_class(named: type, bases: tuple[type, ...]) -> type:
    name = full_name(named)
    if name.startswith(_LIBRARIES):
        with needs_extra("sb3", "This policy"):
            importlib.import_module(named.__module__)
    # A script's classes are saved under __main__, and may since have moved into a module.
    namesakes = [kind for kind in _descendants(bases) if kind.__name__ == named.__name__]
    found = [kind for kind in namesakes if full_name(kind) == name]
    if not found and named.__module__ == "__main__" and len(set(namesakes)) == 1:
        found = namesakes
    if not found:
        raise InputError(
            f"The policy needs the class {name}, and no code is run from a policy's file. Import "
            "or define that class first (with the command line: in the source's module), or load "
            "the policy with its own library and pass the model."
        )
    return found[-1]


def _descendants(bases: Any) -> Iterator[type]:
    for base in bases:
        yield base
        yield from _descendants(base.__subclasses__())
