"""The account of a domain's steps, and the store of the episodes that they bought.

Steps and falls are charged before they are taken, and what went unused is refunded. So whatever
dies, and whenever, the account is never below the truth. On disk, ticket n is two files: `n.json`,
written first, holds the requests, and `n.npz` their episodes.
"""

import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.episodes.files import load_episodes, save_episodes
from tail_dist.episodes.stored import atomic_path, check_version, reading, to_json
from tail_dist.maps import ActionMap, UndoMap
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.pools import Delivery
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script

FORMAT = "tail-dist requests"
VERSION = 2
CHECK = "check"
"""In place of a key, for an episode that checked the target and is never replayed."""
MAX_SIGNATURE = 32
MEMORY_STEPS = 16
"""How many steps a signature follows a map that has memory, or a chain for actions."""
AGREEMENT = 0.98
"""Not 1, since rounding can tip a choice between two actions."""


class Cost(NamedTuple):
    steps: int = 0
    resets: int = 0
    falls: int = 0
    """Episodes that the environment terminated."""

    @classmethod
    def of(cls, episodes: Sequence[Episode], lost: int = 0) -> "Cost":
        steps = sum(episode.steps for episode in episodes)
        return cls(steps + lost, len(episodes), sum(episode.terminated for episode in episodes))

    @classmethod
    def at_worst(cls, granted: Sequence[int]) -> "Cost":
        return cls(sum(granted), len(granted), len(granted))


class Ledger:
    """Counts steps, resets and falls, and keeps nothing."""

    def __init__(self) -> None:
        self.spent = Cost()
        """All that was, or may have been, taken."""
        self.position = 0
        """The steps taken as the method sees it: behind `spent` while episodes are replayed."""
        self.first_cap = sys.maxsize
        """The cap under which the first steps were taken."""
        self._costs: dict[int, Cost] = {}
        self._next_ticket = 0

    @property
    def falls_so_far(self) -> int:
        """The falls as the method sees them: those up to `position`."""
        steps, _, falls = self.spent
        for cost in reversed(self._costs.values()):
            if steps <= self.position:
                break
            steps, falls = steps - cost.steps, falls - cost.falls
        return falls

    def reserve(self, requests: Sequence[EpisodeRequest], granted: Sequence[int]) -> int:
        """Charge each request its granted steps, a reset and a fall. Gives the ticket."""
        self._charge(ticket := self._next_ticket, Cost.at_worst(granted))
        return ticket

    def settle(self, ticket: int, delivery: Delivery) -> None:
        """Charge a ticket what came of it. If all of that was lost, its reservation stands."""
        if delivery.episodes or not delivery.lost:
            self._charge(ticket, Cost.of(delivery.episodes, delivery.lost))

    def _charge(self, ticket: int, cost: Cost) -> None:
        amounts = zip(self.spent, self._costs.get(ticket, Cost()), cost, strict=True)
        self.spent = Cost(*(total - old + new for total, old, new in amounts))
        self._costs[ticket], self._next_ticket = cost, max(self._next_ticket, ticket + 1)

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
        self._held: dict[int, Sequence[Episode]] | None = None
        self.seeds: dict[Episode, int | None] = {}
        """The episodes of earlier attempts, and their requests' seeds where those were stored."""
        self.reused: list[tuple[EpisodeRequest, Episode]] = []
        """Those that have been replayed."""
        for file in sorted(folder.glob("[0-9]*.json"), key=lambda file: int(file.stem)):
            self._read(file)

    @property
    def earlier(self) -> list[Episode]:
        return [episode for episode in self.seeds if episode.steps]

    def reserve(self, requests: Sequence[EpisodeRequest], granted: Sequence[int]) -> int:
        ticket = super().reserve(requests, granted)
        entries = [
            {
                "key": _key(request) if self._held is None else CHECK,
                "signature": self._signature(request),
                "seed": request.seed,
                "steps": steps,
            }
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

    def settle(self, ticket: int, delivery: Delivery) -> None:
        super().settle(ticket, delivery)
        header, cost = self._open.pop(ticket), self._costs[ticket]
        if delivery.lost or not delivery.episodes or self._held is not None:
            charged = {"charged": cost.steps, "resets": cost.resets, "falls": cost.falls}
            self._write(ticket, header | charged)
        if self._held is not None:
            self._held[ticket] = delivery.episodes
        else:
            self._save(ticket, delivery.episodes)

    @contextmanager
    def checking(self) -> Iterator[None]:
        """These episodes may be another target's, so they are saved only if the block succeeds."""
        held: dict[int, Sequence[Episode]] = {}
        self._held = held
        try:
            yield
        finally:
            self._held = None
        for ticket, episodes in held.items():
            self._save(ticket, episodes)

    def forget(self, request: EpisodeRequest) -> None:
        """This request is to be taken afresh."""
        self._stored.pop(_key(request), None)

    def _save(self, ticket: int, episodes: Sequence[Episode]) -> None:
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
                self.reused.append((request, stored.episode))
                return stored.episode
        return None

    def _would_act_alike(self, drive: Script | Drive, episode: Episode) -> bool:
        """Two policies can agree on the signature's inputs, and differ where the episode went."""
        if not isinstance(drive, Drive) or not episode.steps:
            return True
        if not drive.deterministic or drive.action_noise:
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
        cost = Cost.of(episodes) if episodes else Cost.at_worst([each["steps"] for each in entries])
        charged = zip(("charged", "resets", "falls"), cost, strict=True)
        # A ticket that never reached remote storage leaves a gap, and its number is not reused.
        self._charge(int(file.stem), Cost(*(header.get(*each) for each in charged)))
        for entry, episode in zip(entries, episodes, strict=False):
            if entry["key"] != CHECK and (episode.ended or episode.steps == entry["steps"]):
                signature = np.array(entry["signature"], dtype=float)
                self._stored[entry["key"]].append(_Stored(episode, signature, self.spent.steps))
                self.seeds[episode] = entry.get("seed")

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
            return np.empty(0) if drive.feedback is None else _sample(drive.feedback)
        parts = [
            self._policy_signatures[drive.policy]
            if isinstance(drive.policy, int)
            else self._policy_signature(drive.policy)
        ]
        if drive.undo is not None:
            parts.append(_sample(self._map_signature(drive.undo)))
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
