"""Checks on the arguments of environments and distortions, which arrive from config files."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tail_dist.errors import InputError

Word = TypeVar("Word", bound=str)


def numbers(value: Any, name: str) -> np.ndarray:
    """Finite float64 of any shape. Text such as "1e-3" counts, since YAML leaves that as text."""
    try:
        values = np.array(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        values = np.array(np.nan)
    if not np.isfinite(values).all() or np.asarray(value).dtype == bool:
        raise InputError(f"{name} must hold finite numbers, not {value!r}.")
    return values


def number(value: Any, name: str) -> float:
    values = numbers(value, name)
    if values.ndim:
        raise InputError(f"{name} must be one number, not {value!r}.")
    return float(values)


def whole_number(value: Any, name: str) -> int:
    count = number(value, name)
    if count < 0 or not count.is_integer():
        raise InputError(f"{name} must be a whole number, 0 or more, not {value!r}.")
    return int(count)


def one_each(value: Any, name: str, count: int) -> np.ndarray:
    """(count,) from one number for all, or a list with one for each."""
    values = numbers(value, name)
    if values.shape not in ((), (count,)):
        raise InputError(f"{name} must be one number or a list of {count}, not {value!r}.")
    return np.full(count, values)


def indices(value: Any, name: str, size: int) -> np.ndarray:
    """Distinct positions below `size`. None means all of them."""
    if value is None:
        return np.arange(size)
    values = np.atleast_1d(numbers(value, name))
    valid = values.ndim == 1 and len(values) and np.isin(values, np.arange(size)).all()
    if not valid or len(np.unique(values)) < len(values):
        raise InputError(
            f"{name} must list distinct whole numbers from 0 to {size - 1}, not {value!r}."
        )
    return values.astype(np.int64)


def positions(
    value: Any, name: str, names: Sequence[str], groups: Mapping[Any, np.ndarray] | None = None
) -> list[Any]:
    """`value` as a list, with each of `names` or `groups` in it replaced by its positions."""
    known = {each: [at] for at, each in enumerate(names)} | dict(groups or {})
    found: list[Any] = []
    for each in value if isinstance(value, list | tuple | np.ndarray) else [value]:
        if isinstance(each, str) and each not in known:
            raise InputError(f"{name}: {each!r} is not among {', '.join(known)}.")
        found += list(map(int, known[each])) if isinstance(each, str) else [each]
    return found


def one_of(value: Any, name: str, words: tuple[Word, ...]) -> Word:
    if not isinstance(value, str) or value not in words:
        raise InputError(f"{name} must be {', '.join(words[:-1])} or {words[-1]}, not {value!r}.")
    return words[words.index(value)]


def channel_pair(value: Any, size: int) -> np.ndarray:
    pair = indices(value, "channels", size)
    if len(pair) != 2:
        raise InputError(f"channels must name two channels, not {value!r}.")
    return pair


def ordering(value: Any, size: int, seed: Any) -> np.ndarray:
    """The given permutation of `size` things, or else a random one that moves something."""
    rng = generator(seed)
    if value is None:
        order = np.arange(size)
        while size > 1 and (order == np.arange(size)).all():
            order = rng.permutation(size)
        return order
    order = indices(value, "order", size)
    if len(order) != size:
        raise InputError(f"order must list each of 0 to {size - 1} once, not {value!r}.")
    return order


def generator(seed: Any, stream: int = 0) -> np.random.Generator:
    """A stream of its own, so that a learner with the same seed cannot draw the truth by luck."""
    entropy = np.random.SeedSequence(whole_number(seed, "seed"), spawn_key=(0xD157, stream))
    return np.random.default_rng(entropy)
