"""Training a source policy with RLlib, or finding it in the cache."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium as gym
from platformdirs import user_cache_path

from tail_dist.cluster.embedded import ray_session
from tail_dist.cluster.training_regimes import Stopper, train_until_stopped, with_entropy
from tail_dist.cluster.training_settings import TrainingSettings
from tail_dist.cluster.training_task import Behaviour, Task, returns
from tail_dist.episodes.stored import check_version, reading, to_json
from tail_dist.errors import InputError

if TYPE_CHECKING:
    from tail_dist.cluster.training_rllib import Snapshot

__all__ = ["Behaviour", "TrainedSource", "TrainingSettings", "train_source"]

FORMAT, VERSION = "tail-dist source policy", 1
"""The version is part of the cache's key. Raise it when training changes."""
RECORD = "training.json"
LOW_ENTROPY = 0.005
"""PPO stays undecided between equally good actions, so the low-entropy regime sharpens it."""

Report = Callable[[str], None]


@dataclass(frozen=True)
class TrainedSource:
    path: Path
    """An RLlib module checkpoint that takes the environment's own observations."""
    behaviour: Behaviour
    steps: int
    """The training steps behind these weights."""
    met_regime: bool
    """False if `max_steps` ran out first. The checkpoint is then the nearest that was seen."""
    cached: bool = False


def train_source(
    make_env: Callable[[], gym.Env],
    settings: TrainingSettings,
    out: Path | None = None,
    *,
    cache: Path | None = None,
    report: Report | None = None,
) -> TrainedSource:
    """Train a policy, unless `out` or `cache` holds one for this environment and these settings.

    `out` is the checkpoint's own folder, which is never overwritten. With neither folder, the
    user's cache serves. Ray is started if it is needed and not up. `report` gets progress lines.
    """
    if out is None and cache is None:
        cache = user_cache_path("tail-dist")
    with closing(Task(make_env)) as task, tempfile.TemporaryDirectory() as scratch:
        key = _key(task, settings)
        if out is not None and out.exists() and (out.is_file() or any(out.iterdir())):
            if found := _read(out, key):
                return found
            raise InputError(f"{out} is in use, and holds no policy trained so. Name a new folder.")
        if out is not None:
            _make_folder(out.parent)
        trained = _cached(task, settings, cache or Path(scratch), report or (lambda _line: None))
        if out is None:
            return trained
        with _whole_folder(out) as partial:
            shutil.copytree(trained.path, partial, dirs_exist_ok=True)
        return replace(trained, path=out)


def _cached(task: Task, settings: TrainingSettings, cache: Path, report: Report) -> TrainedSource:
    key = _key(task, settings)
    folder = cache / "policies" / key
    if found := _read(folder, key):
        return found
    _make_folder(folder.parent)
    from tail_dist.cluster.training_rllib import Snapshot

    if settings.entropy is None:
        snapshot, met_regime = _train(task, settings, report)
    else:
        # A sweep over the entropy shares one training run.
        base = _cached(task, replace(settings, entropy=None), cache, report)
        snapshot, met_regime = Snapshot.load(base.path, base.steps, task.actions), base.met_regime
        snapshot = with_entropy(task, snapshot, settings.entropy)
    trained = TrainedSource(folder, task.behaviour(snapshot.policy()), snapshot.steps, met_regime)
    record = {
        "format": FORMAT,
        "version": VERSION,
        "key": key,
        "settings": asdict(settings),
        "behaviour": asdict(trained.behaviour),
        "steps": trained.steps,
        "met_regime": met_regime,
    }
    with _whole_folder(folder) as partial:
        snapshot.save(partial)
        (partial / RECORD).write_text(to_json(record, indent=2), encoding="utf-8")
    return trained


def _train(task: Task, settings: TrainingSettings, report: Report) -> tuple["Snapshot", bool]:
    from tail_dist.cluster.training_rllib import rounds

    random = returns(task.random_episodes)
    target = task.reward_threshold if settings.target_return is None else settings.target_return
    stopper = Stopper(settings.regime, random.mean(), random.std(), target)
    with ray_session(), closing(rounds(task, settings)) as snapshots:
        snapshot, met_regime = train_until_stopped(task, snapshots, stopper, report)
    if settings.regime == "low-entropy":
        snapshot = with_entropy(task, snapshot, LOW_ENTROPY)
    return snapshot, met_regime


def _key(task: Task, settings: TrainingSettings) -> str:
    return hashlib.sha256(f"{VERSION} {task.fingerprint} {settings}".encode()).hexdigest()[:24]


def _read(folder: Path, key: str) -> TrainedSource | None:
    if not (folder / RECORD).is_file():
        return None
    with reading(folder / RECORD, "a training record"):
        record = json.loads((folder / RECORD).read_bytes())
        check_version(record, FORMAT, VERSION)
        if record["key"] != key:
            return None
        behaviour = Behaviour(**record["behaviour"])
        return TrainedSource(folder, behaviour, record["steps"], record["met_regime"], cached=True)


def _make_folder(folder: Path) -> None:
    """Before training, so that a bad path costs none."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be made: {error.strerror}.") from error


@contextmanager
def _whole_folder(folder: Path) -> Iterator[Path]:
    """A scratch folder that becomes `folder` once it is whole, unless another run was first."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        partial = Path(scratch) / folder.name
        partial.mkdir()
        yield partial
        try:
            partial.rename(folder)
        except OSError:
            if not (folder / RECORD).is_file():
                raise
