"""Line 2 of Algorithm 1: where the maps start, and running them as one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import torch
from torch import nn

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap, FrameMap, Transform
from tail_dist.methods.settings import LoopSettings
from tail_dist.methods.tail.frames import TrainableCamera
from tail_dist.methods.tail.trainable import (
    Scaling,
    TrainableMap,
    Whitening,
    trainable,
    with_network,
)

QUARTER_TURN = np.array([[0.0, -1.0], [1.0, 0.0]])
SYMMETRIES = [
    np.linalg.matrix_power(QUARTER_TURN, turns) @ np.diag([1, mirror])
    for mirror in (1, -1)
    for turns in range(4)
]
"""The eight ways to turn or mirror a frame."""


class Starts(nn.Module):
    """Maps of one family. (observations, channels) -> (maps, observations, channels)."""

    def __init__(self, maps: Sequence[TrainableMap]) -> None:
        super().__init__()
        self.maps, self._registered = maps, nn.ModuleList(maps)

    def forward(self, channels: torch.Tensor) -> torch.Tensor:
        def apply(tensors: dict[str, torch.Tensor]) -> torch.Tensor:
            return torch.func.functional_call(self.maps[0], tensors, channels)

        each = [dict([*one.named_parameters(), *one.named_buffers()]) for one in self.maps]
        return torch.vmap(apply)(
            {name: torch.stack([one[name] for one in each]) for name in each[0]}
        )

    def freeze(self, index: int) -> Transform:
        return self.maps[index].freeze()


def first_maps(
    identity: AffineMap | FrameMap,
    source: Sequence[Episode],
    target: Sequence[Episode],
    outputs: Scaling,
    settings: LoopSettings,
    rng: np.random.Generator,
) -> Starts:
    """The first is the identity. Each is anchored where episodes start, which no policy changes."""
    if isinstance(identity, FrameMap):
        turns = islice(cycle(SYMMETRIES), settings.starts)
        return Starts([TrainableCamera(identity, target, turn) for turn in turns])
    inputs = replace(type(outputs).of(target), mean=first_observations(target).mean(0))
    if not settings.reuse and len(inputs.deviation) == len(outputs.deviation):
        # A failing policy may hardly move, which says little about a channel's range.
        inputs = replace(inputs, deviation=np.maximum(inputs.deviation, outputs.deviation))

    def start(weight: np.ndarray) -> TrainableMap:
        linear = AffineMap(weight, identity.bias)
        if settings.family == "linear":
            return trainable(linear, inputs, outputs, linear=True)
        gap = _clear_gap(first_observations(source), linear(first_observations(target)))
        shifted = AffineMap(weight, gap)
        if settings.family == "affine":
            return trainable(shifted, inputs, outputs)
        return trainable(with_network(shifted, inputs, rng), inputs, outputs)

    others = islice(_covariance_matches(source, target, rng), settings.starts - 1)
    return Starts([start(identity.weight), *map(start, others)])


def first_observations(episodes: Sequence[Episode]) -> np.ndarray:
    return np.array([episode.observations[0] for episode in episodes], dtype=np.float64)


def _covariance_matches(
    source: Sequence[Episode], target: Sequence[Episode], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Weights that give the target the source's covariance: whiten, turn at random, and colour.

    Each comes with its opposite and their mirror images, since descent cannot turn a map into
    its mirror image without first flattening it.
    """
    ours, theirs = Whitening.of(source), Whitening.of(target)
    colour, whiten = np.linalg.inv(ours.whiten / ours.deviation), theirs.whiten / theirs.deviation
    while True:
        # The polar factor of a Gaussian matrix is uniform over the orthogonal ones.
        draw = rng.standard_normal((len(colour), len(whiten)))
        left, _, right = np.linalg.svd(draw, full_matrices=False)
        mirror = np.r_[-1, np.ones(len(right) - 1)]
        for signs in (1, -1, mirror, -mirror):
            yield colour @ (left * signs) @ right @ whiten


def _clear_gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The difference of two samples' means, in the channels where it is beyond chance."""
    gap = first.mean(0) - second.mean(0)
    spread = np.maximum(first.std(0), second.std(0))
    return gap * (np.abs(gap) > 4 * spread * np.sqrt(1 / len(first) + 1 / len(second)))
