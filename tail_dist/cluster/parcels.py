"""Sending the user's policies and environments to processes that may not have their code."""

import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tail_dist.errors import InputError


class Parcel:
    """A value, with the search path, working folder and Gymnasium ids that it was made under.

    It is packed twice: naming the user's modules, and, for a node that lacks them, with their code.
    """

    def __init__(self, value: Any) -> None:
        self._search_path = [str(Path(entry).absolute()) for entry in sys.path]
        self._folder = Path.cwd()
        modules = dict(_own_modules())
        self._value = _Packed(value, modules)
        self._specs = []
        for spec in list(gym.registry.values()):
            # An id that cannot travel matters only if it is used, and then Gymnasium says so.
            with suppress(InputError):
                spec = _with_creator(spec, modules)
                self._specs.append(_Packed(spec, modules if callable(spec.entry_point) else {}))

    def open(self) -> Any:
        sys.path += [entry for entry in self._search_path if entry not in sys.path]
        if self._folder.is_dir():
            os.chdir(self._folder)
        for packed in self._specs:
            with suppress(InputError):
                spec = packed.open()
                gym.registry[spec.id] = spec
        return self._value.open()


class _Packed:
    def __init__(self, value: Any, modules: dict[str, ModuleType]) -> None:
        try:
            self._forms = [cloudpickle.dumps(value)]
        except Exception as error:
            raise InputError(
                f"The policy or an environment's factory cannot be sent to Ray's actors: {error}. "
                "Open connections inside the factory, or pass workers=0."
            ) from error
        with ExitStack() as stack, suppress(Exception):
            for name in modules.keys() - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, modules[name])
            if (with_code := cloudpickle.dumps(value)) != self._forms[0]:
                self._forms.append(with_code)

    def open(self) -> Any:
        for form in self._forms:
            try:
                return pickle.loads(form)
            except Exception as error:
                failure = error
        raise InputError(
            f"An actor cannot load the policy or an environment's factory: {failure!r}. "
            "Install its code on every node, or pass workers=0."
        ) from failure


def _own_modules() -> Iterator[tuple[str, ModuleType]]:
    """The imported modules that are neither installed nor ours."""
    standard = sysconfig.get_path("stdlib")
    for name, module in list(sys.modules.items()):
        # Not getattr, which makes lazy modules import themselves.
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if not file or module.__name__ != name or name.partition(".")[0] == "tail_dist":
            continue
        if not (file.startswith(standard) or "site-packages" in file or "dist-packages" in file):
            yield name, module


def _with_creator(spec: EnvSpec, modules: dict[str, ModuleType]) -> EnvSpec:
    """The spec with its class in place of the class's name, if that is the user's own code."""
    if isinstance(spec.entry_point, str) and spec.entry_point.partition(":")[0] in modules:
        with suppress(AttributeError):
            creator: Any = load_env_creator(spec.entry_point)
            return replace(spec, entry_point=creator)
    return spec
