"""Finding out what the source's channels are, from the source alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.faults.differenced_speeds import speed_residual
from tail_dist.faults.structure import Joints, Structure
from tail_dist.faults.world_frame import fit_odometry
from tail_dist.maps import Echo, UndoMap
from tail_dist.maps.explain.wording import runs
from tail_dist.methods.source.transitions import Transitions
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script

if TYPE_CHECKING:
    from tail_dist.methods.source.knowledge import Source

MOST_LAG = 16
EXACT = 1e-5
"""A relative error that only rounding makes."""


def find_structure(source: "Source") -> Structure:
    episodes = [
        each for each in (source.random if source.is_live else source.reference) if each.steps
    ]
    spec, steps = source.domain.actions, Transitions.of(episodes, source.actions).thinned(5000)
    echoes, copies = find_echoes(episodes, spec), _copies(steps)
    computed = [echo.channel for echo in echoes] + copies[copies != copies[0]].tolist()
    sensed = np.setdiff1d(
        np.flatnonzero(_is_driven(episodes, 0.1 if source.is_live else 0.002)), computed
    )
    quaternions = _quaternions(steps, sensed)
    free = np.setdiff1d(sensed, np.add.outer(quaternions, range(4)))
    vectors, turn = _imu(steps, free)
    free = np.setdiff1d(free, [at for vector in vectors.values() for at in vector])
    joints = Joints() if spec.is_discrete else _joints(steps, free)
    if len(joints.speeds):
        joints = replace(joints, speed_residual=speed_residual(joints, steps.before, steps.after))
    if len(joints):
        joints = _as_servos(source, joints) if source.is_live else _as_logged_servos(source, joints)
        if not source.is_live:  # Nothing is known of a joint that a recording holds still.
            sent = np.concatenate([episode.actions for episode in episodes])
            sensed = np.setdiff1d(sensed, joints.sensors[:, ~_is_used(sent)[joints.motors]])
    others = [run for run in runs(np.setdiff1d(free, joints.sensors)) if len(run) == 3]
    if vectors and len(others) == 1:
        vectors["velocity"] = np.array(others[0])

    mean, deviation = source.spread[0], source.spread[1].copy()
    taken = np.concatenate([episode.actions for episode in source.reference])
    action_deviation = np.ones(spec.size) if spec.is_discrete else _lifted(taken.std(axis=0))
    for term in (*joints.sensors, *vectors.values()):
        deviation[term] = _lifted(
            np.where(np.ptp(steps.after[:, term], axis=0), deviation[term], 0)
        )
    seen = np.concatenate([steps.observations, source.usual_states])
    bounds = np.stack([seen.min(axis=0), seen.max(axis=0)])
    parts = mean, deviation, bounds, action_deviation, sensed, copies, echoes, joints, vectors, turn
    structure = Structure(source.domain.observations, spec, *parts, quaternions)
    return replace(structure, odometry=_odometry(source, structure, episodes))


def find_echoes(episodes: Sequence[Episode], spec: ActionSpec) -> list[Echo]:
    """The channels that are an earlier action exactly, but for a scale and an offset."""
    found: dict[int, Echo] = {}
    for lag in range(1, MOST_LAG + 1):
        long = [episode for episode in episodes[:32] if episode.steps >= lag]
        if sum(episode.steps - lag for episode in long) < 30:
            break
        shown = np.concatenate([episode.observations[lag:] for episode in long])
        sent = np.concatenate([episode.actions[: episode.steps - lag + 1] for episode in long])
        sent = spec.encode(sent) if spec.is_discrete else sent
        fits = _correlations(sent, shown)
        for channel in np.flatnonzero(np.abs(fits).max(axis=0) > 1 - EXACT**2 * 100).tolist():
            action = int(
                fits[:, channel].argmax() if spec.is_discrete else np.abs(fits[:, channel]).argmax()
            )
            line = np.polyfit(sent[:, action], shown[:, channel], 1).round(6) + 0.0
            found.setdefault(channel, Echo(channel, action, lag, *line.tolist()))
    return list(found.values())


def _is_used(actions: np.ndarray) -> np.ndarray:
    return actions.std(axis=0) > 0.05 * actions.std(axis=0).max()


def _lifted(deviations: np.ndarray) -> np.ndarray:
    """One member of a term may hardly move, and must not make its least wobble look huge."""
    typical = np.sqrt(np.sum(deviations**2) / max(len(deviations), 1))
    return np.maximum(deviations, typical / 3 + 1e-9)


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(first's columns, second's columns), and 0 for a column that stands still."""
    x, y = (each - each.mean(axis=0) for each in (first, second))
    x, y = (np.where(np.ptp(each, axis=0) > 0, each, 0) for each in (x, y))
    return x.T @ y / (np.outer(np.linalg.norm(x, axis=0), np.linalg.norm(y, axis=0)) + 1e-300)


def _copies(steps: Transitions) -> np.ndarray:
    size = steps.after.shape[1]
    older = {steps.after[:, at].tobytes(): at for at in range(size)}
    moving = (steps.after != steps.before).any(axis=0)
    next_of = np.array([older.get(steps.before[:, at].tobytes(), at) for at in range(size)])
    next_of = np.where(moving, next_of, np.arange(size))
    frames = [np.arange(size)]
    while len(frames) < size and (next_of[frames[-1]] != frames[-1]).any():
        frames.append(next_of[frames[-1]])
    return np.array(frames)


def _is_driven(episodes: Sequence[Episode], share: float) -> np.ndarray:
    """(channels,) all but constants, counters, flags and clocks: in those, x₊ + x₋ ∝ x.

    That may fail in a `share` of the steps, as when a command changes.
    """
    driven = np.zeros(episodes[0].observations.shape[1], dtype=bool)
    for x in (episode.observations for episode in episodes[:64] if episode.steps > 3):
        sides, middle = x[2:] + x[:-2], x[1:-1]
        ratio = np.median(sides / np.where(middle, middle, 1), axis=0)
        misses = np.quantile(np.abs(sides - ratio * middle), 1 - share, axis=0)
        is_flag = ((x == x.min(axis=0)) | (x == x.max(axis=0))).all(axis=0)
        driven |= ~is_flag & (misses > EXACT * x.std(axis=0) + 1e-12)
    return driven


def _imu(steps: Transitions, sensed: np.ndarray) -> tuple[dict[str, np.ndarray], float]:
    """Gravity keeps its length, and turns against the gyro: Δg = −turn × (ω × g)."""
    triples = [at + np.arange(3) for at in sensed if np.isin(at + np.arange(3), sensed).all()]
    middle, best = (steps.before + steps.after) / 2, (0.5, dict[str, np.ndarray](), 0.0)
    for down in triples:
        lengths = np.linalg.norm(steps.after[:, down], axis=1)
        if lengths.std() > 0.03 * lengths.mean():
            continue
        change = (steps.after - steps.before)[:, down].reshape(-1, 1)
        for gyro in (each for each in triples if not np.isin(each, down).any()):
            swept = np.cross(middle[:, down], middle[:, gyro]).reshape(-1, 1)
            if (fit := _correlations(swept, change).item()) > best[0]:
                best = fit, {"gyro": gyro, "gravity": down}, fit * change.std() / swept.std()
    return best[1:]


def _odometry(
    source: "Source", structure: Structure, random: Sequence[Episode]
) -> dict[str, np.ndarray]:
    usual = list(dict.fromkeys([*source.reference, *random]))
    samples = {name: usual for name in structure.vectors if name != "gravity"}
    if "velocity" in samples and source.is_live:
        # A policy that sees its velocity turned walks sideways, as no other episode does.
        turns = Rotation.from_rotvec(np.outer(np.linspace(-1.5, 1.5, 8), [0, 0, 1])).as_matrix()
        maps = [structure.turned(["velocity"], turn) for turn in turns]
        layout, steps = structure.observations, min(200, source.problem.horizon)
        samples["velocity"] = source.domain.collect(
            [
                EpisodeRequest(Drive(0, UndoMap(each, layout, layout)), steps, seed)
                for seed, each in enumerate(maps)
            ]
        )
    return {
        name: fit_odometry(structure, name, [episode.observations for episode in episodes])
        for name, episodes in samples.items()
    }


def _quaternions(steps: Transitions, sensed: np.ndarray) -> list[int]:
    """Four channels in a row whose squares add up to 1, as no three of them do."""
    starts = []
    for at in (at for at in sensed.tolist() if np.isin(at + np.arange(4), sensed).all()):
        squares = steps.after[:, at : at + 4] ** 2
        if np.abs(squares.sum(axis=1) - 1).mean() < min(1e-3, squares.mean(axis=0).min() / 10):
            starts.append(at)
    return starts


def _joints(steps: Transitions, free: np.ndarray) -> Joints:
    """A speed is its position's rate, and a motor is the action that moves the pair most."""
    before, after = steps.before[:, free], steps.after[:, free]
    if not len(free):
        return Joints()
    fits = np.maximum(*(_correlations(after - before, x) for x in (before + after, after)))
    np.fill_diagonal(fits, 0)
    # In a circular motion one position is another's rate too. Speeds mostly follow as a block.
    fits += 0.1 * (free - free[:, None] == steps.actions.shape[1])
    pairs = [
        (at, int(row.argmax()))
        for at, row in enumerate(fits)
        if row.max() > 0.5 and fits[:, row.argmax()].argmax() == at
    ]
    has_speeds = 2 * len(pairs) >= _is_used(steps.actions).sum()
    states = [list(pair) for pair in pairs] if has_speeds else [[at] for at in range(len(free))]
    shares = np.zeros((steps.actions.shape[1], len(states)))
    for column, own in enumerate(states):
        known = np.column_stack([before[:, own], np.ones(len(steps))])
        both = np.column_stack([after[:, own], steps.actions])
        both -= known @ np.linalg.lstsq(known, both)[0]
        moved = _correlations(both[:, len(own) :], both[:, : len(own)])
        # A pendulum's speed has a rate too, its sine, but no motor moves that.
        shares[:, column] = moved[:, 0] * (np.abs(moved[:, -1]) > 0.1)
    follows = _correlations(steps.actions, after[:, [own[0] for own in states]]).clip(0) ** 8
    shares = (
        np.maximum(has_speeds * (np.abs(shares) + 0.01 * shares), follows)
        * _is_used(steps.actions)[:, None]
    )
    motors, chosen = linear_sum_assignment(shares, maximize=True)
    clear = shares[motors, chosen] > (0.1 if has_speeds else 0.4)
    if not clear.any():
        return Joints()
    motors, sensors = motors[clear], free[np.array(states)[chosen[clear]]]
    # Drivers list joints in blocks, which places those that a recording holds still.
    starts, votes = Counter(map(tuple, sensors - motors[:, None])).most_common(1)[0]
    every = np.arange(len(shares))
    blocks = every[:, None] + starts
    is_whole = (
        len(np.unique(blocks)) == blocks.size
        and np.ptp([0, *blocks.ravel()]) < steps.after.shape[1]
    )
    if 2 * votes > len(motors) and is_whole and blocks.min() >= 0:
        motors, sensors = every, blocks
    return Joints(motors, sensors[:, 0], sensors[:, 1:].ravel(), np.zeros(len(motors)))


def _as_servos(source: "Source", joints: Joints) -> Joints:
    """Hold each action a little off, both ways. A servo settles, and a pushed joint runs on."""
    spec, rest = source.used_actions, source.used_actions.clip(np.zeros(source.actions.size))
    nudges = np.diag(np.minimum(spec.radius / 4, spec.radius.mean() / 4) + 1e-9)[joints.motors]
    scripts = [np.tile(rest + sign * nudge, (12, 1)) for nudge in nudges for sign in (1, -1)]
    episodes = source.domain.collect([EpisodeRequest(Script(each), 12, 0) for each in scripts])
    moved = np.array(
        [
            episode.observations[np.minimum([6, 12], episode.steps), position]
            for episode, position in zip(episodes, np.repeat(joints.positions, 2), strict=True)
        ]
    )
    midway, reach = ((moved[::2] - moved[1::2]) / (2 * nudges.max(axis=1, keepdims=True))).T
    if not 0 < np.median(reach) < 1.6 * np.median(midway):
        return joints
    measured = np.full(len(joints), np.median(reach))
    if (servos := source.problem.servos) is None:
        return replace(joints, reach=measured)
    told = servos.action_scale[joints.motors] * servos.scale[joints.positions]
    # A control may be a force, which a spring only turns into a position.
    is_told = (told > 0).all() and 0.5 < np.median(told / measured) < 2
    pose = servos.pose[joints.positions]
    return replace(
        joints,
        reach=told if is_told else measured,
        pose=pose if np.isfinite(pose).all() else None,
        tree=tuple(servos.parents.tolist()) if is_told and len(joints) == spec.size else None,
    )


def _as_logged_servos(source: "Source", joints: Joints) -> Joints:
    sent = np.concatenate([each.actions[:, joints.motors] for each in source.reference])
    read = np.concatenate([each.observations[1:, joints.positions] for each in source.reference])
    follows = _correlations(sent, read).diagonal() > 0.8
    if 2 * follows.sum() < _is_used(sent).sum() or not follows.any():
        return joints
    reach = np.median(read.std(axis=0)[follows] / sent.std(axis=0)[follows])
    return replace(joints, reach=np.full(len(joints), reach))
