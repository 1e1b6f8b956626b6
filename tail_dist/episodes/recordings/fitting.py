"""Giving a recording the spaces that its file does not tell."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tail_dist.episodes.episode import Episode
from tail_dist.episodes.recordings.recording import (
    Recording,
    as_actions,
    guess_action_spec,
    unbounded_box,
)
from tail_dist.episodes.spaces import ActionSpec, Field, ObservationLayout
from tail_dist.errors import InputError

ROUNDING = 1e-3
FAR_OUTSIDE, FAR_SHARE = 4, 0.25
"""No policy's raw output lies this many half ranges outside its bounds, this much of the time."""
UNITS = (
    " If it is in other units, give its term in `columns.actions` a `scale`. If the robot clipped "
    "it, give the term that `clip`."
)


def fit_recording(
    recording: Recording, actions: ActionSpec, observations: ObservationLayout | None = None
) -> Recording:
    """The recording in a known action space. Bare columns also take a layout of their size."""
    if recording.declares_actions and not _are_alike(recording.actions, actions):
        raise InputError(f"The recording's actions are {recording.actions}, not {actions}.")
    episodes = [
        replace(episode, actions=fit_actions(episode.actions, actions, f"Recorded episode {at}"))
        for at, episode in enumerate(recording.episodes)
    ]
    layout, notes = recording.observations, recording.notes
    if not actions.is_discrete:
        logged = [as_actions(episode.actions, actions) for episode in recording.episodes]
        if share := clipped_share(logged, actions, "The recording", UNITS):
            notes += (f"Clipped {100 * share:.2g}% of the logged actions to the action space.",)
    # A file that states its action space states its observation space too.
    is_bare = not (recording.declares_actions or layout.is_dict or layout.fields[0].shape[1:])
    if observations is not None and observations.size == layout.size and is_bare:
        layout = replace(layout, fields=tuple(_fields_that_hold(episodes, observations)))
    return Recording(episodes, _widened(layout, episodes), actions, True, notes, recording.period)


def _widened(layout: ObservationLayout, episodes: Sequence[Episode]) -> ObservationLayout:
    """With float64 where float32 would blur a channel's movement, as beside a large offset."""
    if layout.has_image:
        return layout
    logged = [episode.observations for episode in episodes]
    with np.errstate(over="ignore"):
        lost = np.max([np.abs(each - each.astype(np.float32)).max(axis=0) for each in logged], 0)
    spread = np.ptp([end(each, axis=0) for each in logged for end in (np.min, np.max)], axis=0)
    # A constant loses nothing that matters, and neither does one with float64's own rounding in it.
    blurred = (lost > 1e-4 * spread) & (spread > 1e-13 * np.abs(logged[0][0])) & (lost > 1e-6)
    parts = np.split(blurred, np.cumsum([field.size for field in layout.fields])[:-1])
    fields = (
        replace(field, dtype="float64") if field.dtype == "float32" and own.any() else field
        for field, own in zip(layout.fields, parts, strict=True)
    )
    return replace(layout, fields=tuple(fields))


def _fields_that_hold(episodes: Sequence[Episode], layout: ObservationLayout) -> Iterator[Field]:
    """The layout's fields, as float32 where a narrower dtype would round the recorded values."""
    start = 0
    for field in layout.fields:
        span = slice(start, start := start + field.size)
        logged = (episode.observations[:, span] for episode in episodes)
        with np.errstate(invalid="ignore", over="ignore"):
            holds = field.dtype in ("float32", "float64") or all(
                np.array_equal(values.astype(field.dtype), values) for values in logged
            )
        yield field if holds else replace(field, dtype="float32")


def fit_actions(values: np.ndarray, spec: ActionSpec, owner: str) -> np.ndarray:
    """(steps,) or (steps, size) as actions of `spec`.

    A Box's are clipped: logs often hold a policy's raw output, from before its clipping.
    """
    width, wanted = int(np.prod(values.shape[1:])), _width(spec)
    if width != wanted:
        raise InputError(f"{owner} has {width} action columns, but {spec} takes {wanted}.")
    if not spec.is_discrete:
        return np.clip(as_actions(values, spec), spec.low, spec.high)
    values = values.reshape(len(values))
    if (strays := np.flatnonzero(~np.isin(values, spec.start + np.arange(spec.size)))).size:
        raise InputError(
            f"{owner} has the action {values[strays[0]]:g} at step {strays[0]}, "
            f"which is not in {spec}."
        )
    return as_actions(values, spec)


def clipped_share(
    sequences: Sequence[np.ndarray], spec: ActionSpec, owner: str, advice: str = ""
) -> float:
    """The share of these (steps, size) actions that lie outside a Box.

    They are refused where clipping would leave little but their signs.
    """
    outside, far_outside = np.zeros((2, spec.size))
    low, high, radius = np.array(spec.low), np.array(spec.high), spec.radius
    for actions in sequences:
        excess = np.maximum(low - actions, actions - high) / np.where(radius > 0, radius, np.nan)
        outside += (excess > ROUNDING).sum(axis=0)
        far_outside += (excess > FAR_OUTSIDE).sum(axis=0)
    steps = sum(map(len, sequences))
    if far_outside[at := int(far_outside.argmax())] >= FAR_SHARE * steps:
        values = np.concatenate([actions[:, at] for actions in sequences])
        raise InputError(
            f"{owner} has action {at} between {values.min():g} and {values.max():g}, far outside "
            f"its range of {low[at]:g} to {high[at]:g}.{advice}"
        )
    return float(outside.mean() / steps)


def shared_action_spec(source: Recording, target: Recording) -> ActionSpec:
    """One action space for two logs.

    A Box spans the actions that were taken, since only some formats hold its bounds, and the same
    episodes must give the same map from all.
    """
    spec = policy_action_spec(source, target)
    if spec.is_discrete:
        return spec
    actions = _all_actions(source, target)
    return ActionSpec(
        low=tuple(actions.min(axis=0).tolist()), high=tuple(actions.max(axis=0).tolist())
    )


def policy_action_spec(source: Recording, target: Recording) -> ActionSpec:
    """The space to check a policy against: as a log declares it, or else with open bounds."""
    widths = _width(source.actions), _width(target.actions)
    if widths[0] != widths[1]:
        raise InputError(
            f"The source's recording has {widths[0]} action columns, and the target's has "
            f"{widths[1]}. The two must take the same actions."
        )
    for recording in (source, target):
        if recording.declares_actions:
            return recording.actions
    if source.actions.is_discrete and target.actions.is_discrete:
        return guess_action_spec(_all_actions(source, target))
    return unbounded_box(widths[0])


def _all_actions(*recordings: Recording) -> np.ndarray:
    episodes = (episode for recording in recordings for episode in recording.episodes)
    return np.concatenate([each.actions.reshape(each.steps, -1) for each in episodes], dtype=float)


def _width(spec: ActionSpec) -> int:
    return 1 if spec.is_discrete else spec.size


def _are_alike(one: ActionSpec, other: ActionSpec) -> bool:
    return one == other if one.is_discrete or other.is_discrete else one.size == other.size
