"""Algorithm 1 for images: fixed features for the cost, and a camera as a torch module."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from tail_dist.episodes import Episode
from tail_dist.episodes.frames import LUMA, FrameFormat
from tail_dist.maps import FrameMap
from tail_dist.maps.camera import Camera, Colouring, View, pixel_points
from tail_dist.maps.frames import FAINTEST
from tail_dist.methods.frames.formats import OVERSHOOT, matching_formats, measured
from tail_dist.methods.problem import Problem
from tail_dist.methods.tail.trainable import Scaling, TrainableMap

REDUCED_SIDE = 10
EMPTY = 0.05
"""A frame that differs from the mean by less than this share of the usual counts as empty."""
UNIT = 0.1
"""What a parameter's change of 1 does: this share of white, or of half the frame."""


@dataclass(frozen=True, eq=False)
class FrameScaling(Scaling):
    """A frame's features: the direction in which its block means differ from the mean frame's.

    In plain distance the mean frame lies nearer to every frame than they do to each other, so a
    map would gain by collapsing. A direction gains nothing from fading.
    """

    format: FrameFormat

    @classmethod
    def of_frames(cls, form: FrameFormat, frames: np.ndarray) -> "FrameScaling":
        reduced = _reduced(form, torch.tensor(frames)).numpy()
        return cls(reduced.mean(axis=0), np.sqrt(reduced.var(axis=0).sum() + 1e-12), form)

    @property
    def size(self) -> int:
        return feature_count(self.format)

    def standardise(self, channels: torch.Tensor) -> torch.Tensor:
        """Raw (..., channels) -> (..., size), with a mean square of 1."""
        reduced = _reduced(self.format, channels)
        change = (reduced - reduced.new_tensor(self.mean)) / float(self.deviation)
        padded = nn.functional.pad(change, (0, 1), value=EMPTY)
        return nn.functional.normalize(padded, dim=-1) * self.size**0.5


def feature_count(form: FrameFormat) -> int:
    return int(np.prod(np.minimum(form.size, REDUCED_SIDE))) * form.colours + 1


def _reduced(form: FrameFormat, channels: torch.Tensor) -> torch.Tensor:
    planes = channels[..., torch.from_numpy(form.index[-1].T)].float().reshape(-1, *form.size)
    blocks = nn.functional.adaptive_avg_pool2d(planes, tuple(np.minimum(form.size, REDUCED_SIDE)))
    return blocks.reshape(*channels.shape[:-1], -1)


def first_frame_map(problem: Problem, source: Sequence[Episode]) -> tuple[FrameMap, FrameScaling]:
    """The map that changes only the frames' layout, and the source's features."""
    ours, theirs = matching_formats(problem.source.observations, problem.target.observations)
    ours = measured(ours, [episode.observations for episode in source], 1e-6)
    frames = np.concatenate([episode.observations[:20] for episode in source[:50]])
    zoom = np.diag(np.divide(ours.size, theirs.size))
    view = View(zoom, np.zeros(2), ours.size, np.zeros(theirs.size, dtype=bool))
    mix = LUMA[None] if theirs.colours < ours.colours else np.eye(ours.colours)
    camera = Camera(view, Colouring(mix, np.zeros(len(mix))))
    background = np.median(ours.levels(ours.newest(frames)), axis=0)
    return FrameMap(ours, theirs, camera, background), FrameScaling.of_frames(ours, frames)


class TrainableCamera(TrainableMap):
    """Learns a warp and an affine change of colours. `target` episodes tell the frames' range.

    It begins with the view of `start`, turned or mirrored by the (2, 2) matrix `turn`.
    """

    def __init__(self, start: FrameMap, target: Sequence[Episode], turn: np.ndarray) -> None:
        super().__init__()
        shown = [episode.observations for episode in target]
        self.start = replace(start, target=measured(start.target, shown, OVERSHOOT))
        change = (turn - np.eye(2)) @ start.camera.view.matrix / UNIT
        self.view_change = nn.Parameter(nn.functional.pad(torch.tensor(change).float(), (0, 1)))
        self.colour_change = nn.Parameter(
            torch.zeros(start.camera.colouring.mix.shape[0], start.source.colours + 1)
        )

    def forward(self, channels: torch.Tensor) -> torch.Tensor:
        """As the frozen map, but for a soft edge where the view ends, and no rounding."""
        source, target, constant = self.start.source, self.start.target, self.view_change.new_tensor
        matrix, shift, mix, lift = self._camera()
        pixels = channels[:, torch.from_numpy(target.index)].float()
        pixels = (pixels - target.black) / (target.white - target.black)
        if target.colours > len(lift):
            pixels = pixels @ constant(LUMA[:, None])
        planes = nn.functional.pad(pixels - lift, (0, 1), value=1.0).transpose(2, 3)
        points = (constant(pixel_points(source.size)) - shift) @ matrix.inverse().T
        grid = (2 * points / constant(target.size)).flip(1)[None, None]
        moved = nn.functional.grid_sample(
            planes.reshape(1, -1, *target.size), grid, align_corners=False
        )
        moved = moved.reshape(*planes.shape[:3], -1).transpose(2, 3)
        background = constant(self.start.background)
        change = moved[..., :-1] - moved[..., -1:] * (background @ mix.T)
        levels = (background + change @ torch.linalg.pinv(mix, rtol=FAINTEST).T).flatten(1)
        return (
            levels[:, torch.from_numpy(source.order)] * (source.white - source.black) + source.black
        )

    def freeze(self) -> FrameMap:
        matrix, shift, mix, lift = (each.detach().cpu().double().numpy() for each in self._camera())
        view = replace(self.start.camera.view, matrix=matrix, shift=shift)
        return replace(self.start, camera=Camera(view, Colouring(mix, lift)))

    def _camera(self) -> tuple[torch.Tensor, ...]:
        camera, constant = self.start.camera, self.view_change.new_tensor
        view, colour = UNIT * self.view_change, UNIT * self.colour_change
        return (
            constant(camera.view.matrix) + view[:, :2],
            constant(camera.view.shift) + view[:, 2] * max(self.start.source.size) / 2,
            constant(camera.colouring.mix) + colour[:, :-1],
            constant(camera.colouring.lift) + colour[:, -1],
        )
