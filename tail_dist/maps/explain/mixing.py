"""Channels that are rotated, blended or duplicated."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from tail_dist.maps.explain import familiar
from tail_dist.maps.explain.distortion import LEVEL_BIAS, Block, Link
from tail_dist.maps.explain.wording import Change, Labels, measured, point, sentence

MOST_SKEW = 0.1
"""How far, relatively, a matrix may be from a scaled rotation and still be called one."""
MOST_EQUATIONS = 4


def block_change(block: Block, labels: tuple[Labels, Labels], scale_error: float) -> Change:
    source, target = labels
    details = {"target_channels": block.targets, "matrix": block.matrix, "offset": block.offset}
    if len(block.sources) == 1:
        text = f"{source(block.sources)} is duplicated, in the target's {target(block.targets)}"
        return Change("duplicate", sentence(text), block.sources, details)
    if rotation := _rotation(block, labels, scale_error):
        return rotation
    lines = [
        sentence(f"{source(block.sources)} are mixed into the target's {target(block.targets)}")
    ]
    if max(block.matrix.shape) <= MOST_EQUATIONS:
        for channel, row, offset in zip(block.targets, block.matrix, block.offset, strict=True):
            terms = [f"{w:+.3g} source[{at}]" for at, w in zip(block.sources, row, strict=True)]
            lines.append(f"target[{channel}] = {' '.join(terms)} {offset + 0.0:+.3g}")
    return Change("mix", "\n".join(lines), block.sources, details)


def square_turns(
    links: Sequence[Link], size: int, labels: tuple[Labels, Labels]
) -> Iterator[Change]:
    """Quarter turns, which look like a swap and a sign, and a half turn of a whole plane."""
    unscaled = [
        link for link in links if abs(abs(link.factor) - 1) <= familiar.tolerance(link.scale_error)
    ]
    for one, other in combinations(unscaled, 2):
        swapped = (one.source, one.target) == (other.target, other.source)
        in_place = one.source == one.target and other.source == other.target
        is_quarter = swapped and one.factor * other.factor < 0
        is_half = size == 2 and in_place and max(one.factor, other.factor) < 0
        if is_quarter or is_half:
            rows = slice(None, None, -1 if swapped else 1)
            matrix = np.diag([one.factor, other.factor])[rows]
            channels = [one.source, other.source]
            offset = np.array([one.offset, other.offset])[rows]
            deviation = np.array([one.deviation, other.deviation])
            block = Block(channels, channels, matrix, offset, deviation)
            if rotation := _rotation(block, labels, one.scale_error or 0.0):
                yield rotation


def _rotation(block: Block, labels: tuple[Labels, Labels], scale_error: float) -> Change | None:
    size = len(block.sources)
    if size > 3 or len(block.targets) != size:
        return None
    left, stretches, right = np.linalg.svd(block.matrix)
    turn, factor = left @ right, float(stretches.mean())
    skew = float(np.ptp(stretches) / (2 * factor))
    if skew > MOST_SKEW or np.linalg.det(turn) < 0:
        return None

    # What is not a rotation in the fit shows how wrong its angle may be.
    error = math.hypot(skew, scale_error)
    angle_error = math.degrees(error) if error > 1e-6 else None
    axis = centre = None
    if size == 2:
        angle = math.degrees(math.atan2(turn[1, 0] + 0.0, turn[0, 0]))
        direction = f"from {block.sources[0]} towards {block.sources[1]}"
    else:
        angle, axis = _angle_and_axis(turn)
        direction = f"about the axis {point(axis.round(2))}"
    text = f"{labels[0](block.sources)} are rotated by {measured(angle, angle_error)}° {direction}"
    is_scaled = abs(factor - 1) > familiar.tolerance(error)
    if is_scaled:
        known = familiar.matches(factor, error * factor, familiar.FACTORS)
        text += f", multiplied by {measured(factor, error * factor if angle_error else None)}"
        text += f" ({known[0]})" if known else ""
    if (np.abs(block.offset) > LEVEL_BIAS * np.abs(block.matrix) @ block.deviation).any():
        if size == 2 and not is_scaled and abs(angle) > 10:
            centre = np.linalg.solve(np.eye(2) - block.matrix, block.offset)
            text += f", about the point {point(centre)}"
        else:
            text += f", then offset by {point(block.offset)}"
    if block.targets != block.sources:
        text += f", and are now {labels[1](block.targets)}"
    details = {
        "target_channels": block.targets,
        "degrees": angle,
        "degrees_error": angle_error,
        "axis": axis,
        "centre": centre,
        "factor": factor,
        "matrix": block.matrix,
        "offset": block.offset,
    }
    return Change("rotation", sentence(text), block.sources, details)


def _angle_and_axis(turn: np.ndarray) -> tuple[float, np.ndarray]:
    # The symmetric part gives the axis even at a half turn, where the skew part vanishes.
    axis = np.linalg.eigh(turn + turn.T)[1][:, -1]
    axis = axis * np.sign(axis[np.abs(axis).argmax()])
    sine = axis @ (turn - turn.T)[[2, 0, 1], [1, 2, 0]] / 2
    return math.degrees(math.atan2(sine, (np.trace(turn) - 1) / 2)), axis
