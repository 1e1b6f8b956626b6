"""Turning an undo map round: what each target channel shows of the source's channels."""

from dataclasses import dataclass

import numpy as np

from tail_dist.maps.findings import Findings
from tail_dist.maps.operations import AffineMap, ChannelMap, NeuralMap
from tail_dist.maps.undo import UndoMap

WORST_SCALE_ERROR = 0.5
"""With a relative error above this, even a channel's sign is in doubt."""
LEVEL_BIAS = 0.05
"""The error that a fitted offset may have, as a share of its channel's deviation."""


@dataclass(frozen=True)
class Link:
    """target channel = factor * source channel + offset."""

    source: int
    target: int
    factor: float
    offset: float
    mean: float
    """The source channel's mean, where the line is best known."""
    deviation: float
    scale_error: float | None
    """Relative."""
    level_error: float | None
    """The error of the line's height at `mean`, in the target's units."""

    def offset_for(self, factor: float) -> float:
        """The offset that goes with another factor: the line pivots about the mean."""
        return self.offset + (self.factor - factor) * self.mean


@dataclass(frozen=True, eq=False)
class Block:
    """target channels = matrix @ source channels + offset, where no one-to-one links do."""

    sources: list[int]
    targets: list[int]
    matrix: np.ndarray
    offset: np.ndarray
    deviation: np.ndarray
    """The source channels'."""


@dataclass(frozen=True, eq=False)
class Distortion:
    """Each source channel is in one link or one block, or else dead or undetermined."""

    links: list[Link]
    blocks: list[Block]
    dead: list[int]
    undetermined: list[int]
    unused: list[int]
    """Target channels that the map does not read."""
    bend: np.ndarray
    """(sources,) what no affine map captures, as a share of each channel's deviation."""


def source_statistics(findings: Findings, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each source channel's mean and deviation, or 0 and 1 where the method gave none."""
    mean, deviation = findings.source_mean, findings.source_deviation
    return (
        np.zeros(size) if mean is None else np.array(mean, dtype=float),
        np.ones(size) if deviation is None else np.array(deviation, dtype=float),
    )


def linear_part(undo: UndoMap, findings: Findings) -> tuple[AffineMap, np.ndarray]:
    """The affine map nearest to the undo map, and each channel's `Distortion.bend`."""
    transform, size = undo.transform, undo.source.size
    if not isinstance(transform, ChannelMap | AffineMap | NeuralMap):
        # A chain is taken by what it does at an episode's start.
        steps = undo.start().observation(1e-3 * np.eye(undo.target.size + 1, undo.target.size))
        return AffineMap(1e3 * (steps[:-1] - steps[-1]).T, steps[-1]), np.zeros(size)
    if not isinstance(transform, NeuralMap):
        return transform.as_affine(), np.zeros(size)
    mean, deviation = source_statistics(findings, size)
    deviation = np.where(deviation > 0, deviation, 1)
    rng = np.random.default_rng(0)
    count = 10 * undo.target.size + 500
    wanted = mean + deviation * rng.standard_normal((count, size))
    inputs = rng.standard_normal((count, undo.target.size))
    affine = transform.skip
    # Move the samples to where the target's observations lie, as far as the last fit can tell.
    for _ in range(4):
        inputs = inputs + (wanted - affine(inputs)) @ np.linalg.pinv(affine.weight).T
        outputs = transform(inputs)
        centre, level = inputs.mean(axis=0), outputs.mean(axis=0)
        weight = np.linalg.lstsq(inputs - centre, outputs - level, rcond=None)[0].T
        affine = AffineMap(weight, level - weight @ centre)
    return affine, (outputs - affine(inputs)).std(axis=0) / deviation


def find_distortion(undo: UndoMap, findings: Findings) -> Distortion:
    affine, bend = linear_part(undo, findings)
    size = undo.source.size
    mean, deviation = source_statistics(findings, size)
    unfed = set(np.flatnonzero(~affine.weight.any(axis=1)).tolist())
    dead = {int(channel) for channel in findings.dead}
    undetermined = {int(channel) for channel in findings.undetermined} | unfed
    undetermined -= dead
    known = [channel for channel in range(size) if channel not in dead | undetermined]

    if isinstance(undo.transform, ChannelMap):
        parts = [([source], [int(undo.transform.index[source])]) for source in known]
    else:
        parts = _separate_parts(affine.weight, known, deviation, findings)

    target_mean = np.linalg.lstsq(affine.weight, mean - affine.bias, rcond=None)[0]
    links, blocks = [], []
    for sources, targets in parts:
        matrix, offset = _inverse(affine, sources, targets, target_mean)
        if len(sources) > 1 or len(targets) > 1:
            blocks.append(Block(sources, targets, matrix, offset, deviation[sources]))
            continue
        [source], [target], factor = sources, targets, matrix.item()
        scale_error = findings.scale_error[source] if findings.scale_error else None
        offset_error = findings.offset_error[source] if findings.offset_error else None
        untouched = (source, factor, offset.item()) == (target, 1, 0)
        if untouched:
            scale_error = offset_error = None
        if not ((scale_error or 0) < WORST_SCALE_ERROR and np.isfinite(offset_error or 0)):
            undetermined.add(source)
            continue
        level_error = offset_error and offset_error * abs(factor)
        line = (factor, offset.item(), float(mean[source]), float(deviation[source]))
        links.append(Link(source, target, *line, scale_error, level_error))

    placed = {link.source for link in links}.union(*(block.sources for block in blocks))
    undetermined |= set(known) - placed
    read = {link.target for link in links}.union(*(block.targets for block in blocks))
    unused = sorted(set(range(undo.target.size)) - read)
    return Distortion(links, blocks, sorted(dead), sorted(undetermined), unused, bend)


def _inverse(
    affine: AffineMap, sources: list[int], targets: list[int], target_mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and offset that take these source channels to these target channels."""
    weight = affine.weight[np.ix_(sources, targets)]
    matrix = 1 / weight if weight.size == 1 else np.linalg.pinv(weight)
    # The small weights that are left out still carry the other channels' means.
    others = np.delete(affine.weight[sources], targets, axis=1)
    bias = affine.bias[sources] + others @ np.delete(target_mean, targets)
    return matrix, -matrix @ bias


def _separate_parts(
    weight: np.ndarray, known: list[int], deviation: np.ndarray, findings: Findings
) -> list[tuple[list[int], list[int]]]:
    """The smallest sets of source and target channels that depend on each other alone."""
    if not known:
        return []
    standard = weight[known] / np.where(deviation > 0, deviation, 1)[known, None]
    forward = np.linalg.pinv(standard)
    share = np.abs(forward) / np.maximum(np.linalg.norm(forward, axis=1, keepdims=True), 1e-300)
    strongest = share.max(axis=1, keepdims=True)
    joined = share > _noise_level(share, strongest, findings)
    # A channel may blend so many others that none stands out.
    joined |= (strongest < 0.9) & (share > strongest / 3)
    joined[np.einsum("ts,st->t", forward, standard) < 0.02] = False  # Hardly read at all.

    parts = []
    left = joined.any(axis=0)
    while left.any():
        sources = np.arange(len(known)) == left.argmax()
        while True:
            targets = joined[:, sources].any(axis=1)
            reached = joined[targets].any(axis=0)
            if (reached == sources).all():
                break
            sources = reached
        left &= ~sources
        parts.append((np.array(known)[sources].tolist(), np.flatnonzero(targets).tolist()))
    return parts


def _noise_level(share: np.ndarray, strongest: np.ndarray, findings: Findings) -> float:
    """The share of a target channel below which a source channel's part in it is taken as noise."""
    if share.shape[1] > 3:
        level = 6 * np.median(share[share < strongest])
    else:  # Too few weights to tell the noise from.
        level = 4 * np.median(np.nan_to_num(findings.scale_error or 0.0, posinf=1))
    return float(np.clip(level, 0.03, 0.15))
