"""The account of a domain's steps, and the store of the episodes that they bought.

Steps are charged before they are taken, and what went unused is refunded. So whatever dies, and
whenever, the account is never below the truth. On disk, ticket n is two files: `n.json`, written
first, holds the requests, and `n.npz` their episodes.
"""

import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.episodes.files import load_episodes, save_episodes
from tail_dist.episodes.stored import atomic_path, check_version, reading, to_json
from tail_dist.maps import ActionMap, UndoMap
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script

FORMAT = "tail-dist requests"
VERSION = 1
MAX_SIGNATURE = 32
MEMORY_STEPS = 16
"""How many steps a signature follows a map that has memory, or a chain for actions."""
AGREEMENT = 0.98
"""Not 1, since rounding can tip a choice between two actions."""


class Ledger:
    """Counts steps, and keeps nothing."""

    def __init__(self) -> None:
        self.spent = 0
        """Every step that was, or may have been, taken."""
        self.position = 0
        """The steps taken as the method sees it: behind `spent` while episodes are replayed."""
        self.first_cap = sys.maxsize
        """The cap under which the first steps were taken."""
        self._costs: list[int] = []

    def reserve(self, requests: Sequence[EpisodeRequest], granted: Sequence[int]) -> int:
        """Charge each request the steps that it is granted. Gives the ticket."""
        self._costs.append(sum(granted))
        self.spent += self._costs[-1]
        return len(self._costs) - 1

    def settle(self, ticket: int, episodes: Sequence[Episode], lost: int) -> None:
        """Charge a ticket its episodes' steps, and `lost` more, instead of its reservation."""
        cost = min(sum(episode.steps for episode in episodes) + lost, self._costs[ticket])
        self.spent += cost - self._costs[ticket]
        self._costs[ticket] = cost

    def replay(self, request: EpisodeRequest) -> Episode | None:
        """The episode that an earlier attempt collected for this request."""
        return None


@dataclass(frozen=True, eq=False)
class _Stored:
    episode: Episode
    signature: np.ndarray
    position: int


class StoredLedger(Ledger):
    """A ledger in a folder, which carries on from the attempts before it."""

    def __init__(
        self,
        folder: Path,
        observations: ObservationLayout,
        actions: ActionSpec,
        policies: Sequence[Policy],
        policy_inputs: int,
        cap: int,
        written: Callable[[Path], None],
    ) -> None:
        super().__init__()
        self._folder, self._spaces, self._written = folder, (observations, actions), written
        self._policies, self.first_cap = policies, cap
        rng = np.random.default_rng(0)
        self._map_input = rng.standard_normal(observations.size)
        self._policy_inputs = rng.standard_normal((8, policy_inputs))
        self._policy_signatures = [self._policy_signature(policy) for policy in policies]
        self._open: dict[int, dict[str, Any]] = {}
        self._stored: dict[str, list[_Stored]] = defaultdict(list)
        for file in sorted(folder.glob("[0-9]*.json"), key=lambda file: int(file.stem)):
            self._read(file)

    def reserve(self, requests: Sequence[EpisodeRequest], granted: Sequence[int]) -> int:
        ticket = super().reserve(requests, granted)
        entries = [
            {"key": _key(request), "signature": self._signature(request), "steps": steps}
            for request, steps in zip(requests, granted, strict=True)
        ]
        self._open[ticket] = {
            "format": FORMAT,
            "version": VERSION,
            "first_cap": self.first_cap,
            "requests": entries,
        }
        self._write(ticket, self._open[ticket])
        return ticket

    def settle(self, ticket: int, episodes: Sequence[Episode], lost: int) -> None:
        super().settle(ticket, episodes, lost)
        header = self._open.pop(ticket)
        if lost or not episodes:
            self._write(ticket, header | {"charged": self._costs[ticket]})
        if episodes:
            save_episodes(self._file(ticket, ".npz"), episodes, *self._spaces)
            self._written(self._file(ticket, ".npz"))

    def replay(self, request: EpisodeRequest) -> Episode | None:
        candidates = self._stored.get(_key(request), []) if self._stored else []
        for stored in candidates:
            signature = self._signature(request)
            if (
                signature.shape == stored.signature.shape
                and np.allclose(signature, stored.signature, rtol=1e-3, atol=1e-3, equal_nan=True)
                and self._would_act_alike(request.behaviour, stored.episode)
            ):
                candidates.remove(stored)
                self.position = max(self.position, stored.position)
                return stored.episode
        return None

    def _would_act_alike(self, drive: Script | Drive, episode: Episode) -> bool:
        """Two policies can agree on the signature's inputs, and differ where the episode went."""
        if not isinstance(drive, Drive) or not episode.steps:
            return True
        if not drive.deterministic or drive.action_noise or drive.sensor_noise is not None:
            return True
        policy = self._policies[drive.policy] if isinstance(drive.policy, int) else drive.policy
        spec, state, agreed = self._spaces[1], None, 0
        running = None if drive.undo is None else drive.undo.start()
        for shown, sent in zip(episode.observations, episode.actions, strict=False):
            seen = running.observation(shown) if running else shown
            (action,), state = policy.act(np.asarray(seen, dtype=np.float64)[None], state)
            action = drive.limits.clip(action) if drive.limits else action
            action = running.action(action) if running else action
            wanted, taken = spec.encode(np.stack([np.reshape(action, sent.shape), sent]))
            agreed += np.allclose(wanted, taken, atol=0.02)
        return agreed >= AGREEMENT * episode.steps

    def _read(self, file: Path) -> None:
        with reading(file, "a run's requests"):
            header = json.loads(file.read_bytes())
            check_version(header, FORMAT, VERSION)
        self.first_cap = header["first_cap"]
        entries, arrays = header["requests"], file.with_suffix(".npz")
        episodes = load_episodes(arrays) if arrays.exists() else []
        cost = sum([each.steps for each in episodes] or [entry["steps"] for entry in entries])
        # A ticket that never reached remote storage leaves a gap, and its number is not reused.
        self._costs += [0] * (int(file.stem) - len(self._costs)) + [header.get("charged", cost)]
        self.spent += self._costs[-1]
        for entry, episode in zip(entries, episodes, strict=False):
            if episode.ended or episode.steps == entry["steps"]:
                signature = np.array(entry["signature"], dtype=float)
                self._stored[entry["key"]].append(_Stored(episode, signature, self.spent))

    def _file(self, ticket: int, suffix: str) -> Path:
        return self._folder / f"{ticket:06}{suffix}"

    def _write(self, ticket: int, header: dict[str, Any]) -> None:
        with atomic_path(self._file(ticket, ".json")) as scratch:
            scratch.write_text(to_json(header))
        self._written(self._file(ticket, ".json"))

    def _signature(self, request: EpisodeRequest) -> np.ndarray:
        """What the request's map and policy do to fixed inputs.

        A hash would not do: another machine's rounding gives a slightly different map.
        """
        drive = request.behaviour
        if not isinstance(drive, Drive):
            return np.empty(0)
        parts = [
            self._policy_signatures[drive.policy]
            if isinstance(drive.policy, int)
            else self._policy_signature(drive.policy)
        ]
        if drive.undo is not None:
            parts.append(_sample(self._map_signature(drive.undo)))
        if drive.sensor_noise is not None:
            parts.append(_sample(drive.sensor_noise))
        return np.concatenate(parts)

    def _map_signature(self, undo: UndoMap) -> np.ndarray:
        running = undo.start()
        values = [running.observation(self._map_input)]
        if undo.program.size or not isinstance(undo.action_map, ActionMap | None):
            rng = np.random.default_rng(0)
            for chosen in self._spaces[1].sample(rng, MEMORY_STEPS):
                values.append(np.ravel(running.action(chosen)))
                values.append(running.observation(rng.standard_normal(undo.target.size)))
        return np.concatenate(values)

    def _policy_signature(self, policy: Policy) -> np.ndarray:
        return _sample(policy.act(self._policy_inputs)[0])


def _sample(values: np.ndarray) -> np.ndarray:
    """At most `MAX_SIGNATURE` sums, to which every value contributes."""
    values = np.ravel(values)
    return np.bincount(np.arange(len(values)) % MAX_SIGNATURE, values)


def _key(request: EpisodeRequest) -> str:
    """A digest of the parts of a request that must match exactly."""
    behaviour = request.behaviour
    parts: list[Any] = [request.seed, request.max_steps]
    if isinstance(behaviour, Script):
        parts.append(np.round(np.asarray(behaviour.actions, dtype=float), 6))
    else:
        action_map = behaviour.undo and behaviour.undo.action_map
        rewiring = vars(action_map) if isinstance(action_map, ActionMap) else None
        parts += [behaviour.deterministic, behaviour.action_noise, rewiring]
        parts += ["guarded"] * (behaviour.envelope is not None)
        parts += [[step, np.round(action, 6)] for step, action in behaviour.overrides.items()]
    return hashlib.sha256(to_json(parts).encode()).hexdigest()[:16]
