"""What a camera did, in the words that a person would use for a picture."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from tail_dist.episodes.frames import LUMA
from tail_dist.maps.camera import Camera, Colouring, View
from tail_dist.maps.explain.wording import Change, listed
from tail_dist.maps.fields import FieldMaps
from tail_dist.maps.frames import FrameMap
from tail_dist.maps.undo import UndoMap

NAMES = "RGB"
MIRRORS = {
    0: "flipped left to right",
    90: "mirrored about the main diagonal (transposed)",
    180: "flipped upside down",
    270: "mirrored about the other diagonal",
}
"""By the anticlockwise turn that follows a flip from left to right."""
TURNS = {90: "turned 90° anticlockwise", 180: "turned 180°", 270: "turned 90° clockwise"}
LEAST_LEVEL, LEAST_FACTOR, LEAST_DEGREES, LEAST_PIXELS = 0.02, 0.03, 0.5, 0.25
"""Anything smaller goes unmentioned."""


def frame_changes(undo: UndoMap) -> list[Change]:
    """Read off a map for images, for one that was stored with no causes."""
    changes = []
    for name, key, _, frames in cameras_of(undo):
        own = [*camera_changes(frames.camera), *storage_changes(frames)]
        changes += of_camera(name, own + [exchange(key)] * (key != name))
    return changes


def cameras_of(undo: UndoMap) -> list[tuple[str, str, slice, FrameMap]]:
    """Each camera's key in the source, its key and its channels in the target, and its map."""
    if isinstance(undo.transform, FrameMap):
        return [("", "", slice(None), undo.transform)]
    if not isinstance(undo.transform, FieldMaps):
        return []
    keys = {span.start: ".".join(field.path) for field, span in undo.target.spans}
    parts = zip(undo.source.fields, undo.transform.parts, strict=True)
    return [(".".join(f.path), keys[a], slice(a, b), own) for f, (a, b, own) in parts if own]


def of_camera(name: str, changes: Iterable[Change]) -> list[Change]:
    """With the camera's key, where it is one of a Dict."""
    return [
        replace(each, text=f"{name!r} {each.text}", details={**each.details, "camera": name})
        if name
        else each
        for each in changes
    ]


def exchange(key: str) -> Change:
    return Change("exchanged", f"arrives under {key!r}", (), {"key": key})


def camera_changes(camera: Camera) -> list[Change]:
    return [*_colours(camera.colouring), *_geometry(camera.view)]


def _colours(colouring: Colouring) -> Iterator[Change]:
    mix, lift = colouring.mix, colouring.lift
    if mix.sum(axis=1).max() < 0:
        yield Change("invert", "inverted")
        mix, lift = -mix, 1 - lift
    gains, order = mix.sum(axis=1), np.abs(mix).argmax(axis=1)
    if mix.shape[1] == 3 and np.ptp(mix, axis=0).max() < LEAST_LEVEL:
        weights = mix[0] / (gains[0] or 1)
        is_usual = np.abs(weights - LUMA).max() < LEAST_LEVEL
        text = "grey-scale" + ("" if is_usual else f" ({_each(weights)})")
        yield Change("grey", text, (), {"weights": weights})
    elif len(set(order)) < len(mix) or np.sort(np.abs(mix))[:, :-1].max(initial=0) > 0.1:
        rows = "; ".join(f"{name} is {_each(row)}" for name, row in zip(NAMES, mix, strict=False))
        yield Change("colour_mix", f"colours mixed ({rows})", (), {"matrix": mix})
        gains = np.ones(1)
    elif (order != np.arange(len(mix))).any():
        yield Change("channel_order", "".join(NAMES[at] for at in order), (), {"order": order})
    if np.abs(gains - 1).max() > LEAST_FACTOR:
        yield Change("brightness", f"brightness × {_few(gains)}", (), {"factor": gains})
    if np.abs(lift).max() > LEAST_LEVEL:
        yield Change("black_level", f"black level moved by {_few(lift)}", (), {"offset": lift})
    if abs(colouring.gamma - 1) > LEAST_FACTOR:
        yield Change("gamma", f"gamma {colouring.gamma:.2f}", (), {"gamma": colouring.gamma})


def _each(weights: np.ndarray) -> str:
    return " + ".join(f"{round(w, 2) + 0:.2f} {n}" for n, w in zip(NAMES, weights, strict=True))


def _few(values: np.ndarray) -> str:
    """One number, or one a channel where they differ."""
    shown = [values.mean()] if np.ptp(values) < LEAST_FACTOR else values
    return listed([f"{round(value, 2) + 0:.2f}" for value in shown])


def _geometry(view: View) -> Iterator[Change]:
    motion = np.linalg.inv(view.matrix)
    down, right = -motion @ view.shift
    is_mirrored = np.linalg.det(motion) < 0
    turning = motion * [1, -1] if is_mirrored else motion
    degrees = np.degrees(np.arctan2(turning[1, 0] - turning[0, 1], np.trace(turning)))
    quarters = round(degrees / 90)
    turn, tilt = 90 * quarters % 360, degrees - 90 * quarters
    if is_mirrored:
        yield Change("flip", MIRRORS[turn], (), {"then_turned": turn})
    elif turn:
        yield Change("turn", TURNS[turn], (), {"degrees": turn})
    if abs(tilt) > LEAST_DEGREES:
        text = f"rotated {abs(tilt):.1f}° {'anticlockwise' if tilt > 0 else 'clockwise'}"
        yield Change("rotation", text, (), {"degrees": tilt})
    zoom = np.linalg.svd(motion, compute_uv=False)
    if np.abs(zoom - 1).max() > LEAST_FACTOR:
        yield Change("zoom", f"scaled × {_few(zoom)}", (), {"factor": zoom})
    ways = ((right, "right", "left"), (down, "down", "up"))
    moves = [
        f"{abs(by):.1f} px {a if by > 0 else b}" for by, a, b in ways if abs(by) > LEAST_PIXELS
    ]
    if moves:
        yield Change("shift", f"shifted {listed(moves)}", (), {"right": right, "down": down})
    if view.covered.any():
        rows, columns = (f"{at.min()}-{at.max()}" for at in np.nonzero(view.covered))
        share = view.covered.mean()
        text = f"{share:.0%} covered (within rows {rows} and columns {columns})"
        yield Change("occlusion", text, (), {"share": share})


def storage_changes(transform: FrameMap) -> Iterator[Change]:
    source, target = transform.source, transform.target
    if (source.black, source.white) != (target.black, target.white):
        ours, theirs = (f"{form.black:.4g} to {form.white:.4g}" for form in (source, target))
        details = {"black": target.black, "white": target.white}
        yield Change("range", f"values from {theirs} in place of {ours}", (), details)
    if source.colours < target.colours:
        yield Change("colour", "three channels in place of one")
    both_have_channels = min(len(source.shape), len(target.shape)) > 2
    if source.channels_first != target.channels_first and both_have_channels:
        yield Change("layout", f"channels {'first' if target.channels_first else 'last'}")
    if source.newest_first != target.newest_first:
        yield Change("history", f"stacked {'newest' if target.newest_first else 'oldest'} first")
