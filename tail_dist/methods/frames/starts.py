"""Cameras to try: the whole exact family, and first guesses at the others."""

from dataclasses import replace
from itertools import permutations, product

import numpy as np
from scipy import ndimage

from tail_dist.episodes.frames import LUMA
from tail_dist.maps.camera import Colouring, Size, Taps, View, pixel_points
from tail_dist.methods.frames.atlas import Atlas

ANGLES = 36
SHIFTS = np.linspace(-0.15, 0.15, 5)
"""As shares of the frame's side."""
MOST_ALIGNMENTS = 12
POINTS_A_SIDE = 20
GAMMAS = (1.0, 0.5, 2.0)


def exact_views(source_size: Size, covered: np.ndarray) -> list[View]:
    """Every flip and quarter turn that keeps the frame's proportions, the identity first."""
    views = []
    for order, *signs in product(([0, 1], [1, 0]), (1, -1), (1, -1)):
        zoom = np.array(source_size) / np.array(covered.shape)[order]
        matrix = (zoom * signs)[:, None] * np.eye(2)[order]
        views.append((round(abs(np.log(zoom[0] / zoom[1])), 6), matrix))
    least = min(stretch for stretch, _ in views)
    return [View(each, np.zeros(2), source_size, covered) for by, each in views if by == least]


def usual_mixes(colours: int, shown: np.ndarray) -> list[np.ndarray]:
    """Channel orders, and greys where the frames have no colour. The likeliest come first."""
    if colours == 1:
        return [np.eye(1)]
    orders = sorted(map(list, permutations(range(3))), key=lambda order: order[1] != 1)
    mixes = [np.eye(3)[order] for order in orders] if shown.shape[-1] == 3 else []
    if np.ptp(shown, axis=-1).mean() < 0.002:
        greys = [*(LUMA[order] for order in orders), np.full(3, 1 / 3)]
        mixes += [np.tile(weights, (shown.shape[-1], 1)) for weights in greys]
    return mixes


def plain_colourings(mix: np.ndarray) -> list[Colouring]:
    """As it is, and inverted."""
    return [Colouring(mix, np.zeros(len(mix))), Colouring(-mix, np.ones(len(mix)))]


def toned_colourings(mix: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> list[Colouring]:
    """For a few gammas, the gains and lifts that take pixels (N, colours) nearest to others."""
    mixed = ours @ mix.T
    centred, colourings = mixed - mixed.mean(axis=0), []
    for gamma in GAMMAS:
        linear = theirs ** (1 / gamma)
        # A scene of one colour tells no gain, which then stays near 1.
        gain = ((centred * linear).mean(axis=0) + 1e-4) / (centred.var(axis=0) + 1e-4)
        lift = (linear - gain * mixed).mean(axis=0)
        colourings.append(Colouring(gain[:, None] * mix, lift, gamma))
    return colourings


def aligned_views(atlas: Atlas, shown: np.ndarray, covered: np.ndarray) -> list[View]:
    """The rotations and shifts that best lay the mean frames over each other, in any colours.

    A symmetric scene gives several that are as good. The best comes first.
    """
    alignment, size = _Alignment(atlas, shown.mean(axis=0), covered), atlas.format.size
    shifts = np.array(list(product(SHIFTS, SHIFTS))) * size
    peaks = []
    for mirror in (1, -1):
        angles = np.arange(ANGLES) * 2 * np.pi / ANGLES
        poses = np.array([[(angle, *shift) for shift in shifts] for angle in angles])
        errors = np.array([alignment.errors(each, mirror) for each in poses])
        best = errors.min(axis=1)
        for at in np.flatnonzero((best <= np.roll(best, 1)) & (best < np.roll(best, -1))):
            peaks.append((*alignment.climbed(poses[at, errors[at].argmin()], mirror), mirror))
    return [
        View(alignment.matrices(pose[None], mirror)[0], pose[1:], size, covered)
        for _, pose, mirror in sorted(peaks, key=lambda peak: peak[0])[:MOST_ALIGNMENTS]
    ]


def snapped(view: View) -> View:
    """With whole numbers where the fit came close to them, so that no pixel is blurred."""
    matrix, reach = np.rint(view.matrix), max(view.source_size) / 2
    if np.abs(view.matrix - matrix).max() * reach > 0.2:
        return view
    whole = np.rint(view.shift)
    shift = np.where(np.abs(view.shift - whole) < 0.1, whole, view.shift)
    return replace(view, matrix=matrix + 0.0, shift=shift + 0.0)


class _Alignment:
    """A pose is an angle and a shift."""

    def __init__(self, atlas: Atlas, shown: np.ndarray, covered: np.ndarray) -> None:
        self.size = atlas.format.size
        self.zoom = np.sqrt(np.prod(self.size) / covered.size)
        self.source = _blurred(atlas.mean, self.size)
        chosen = np.zeros(covered.shape, dtype=bool)
        stride = max(1, min(covered.shape) // POINTS_A_SIDE)
        chosen[::stride, ::stride] = True
        chosen = (chosen & ~covered).ravel()
        self.points = pixel_points(covered.shape)[chosen]
        self.target = _blurred(shown, covered.shape)[chosen]

    def matrices(self, poses: np.ndarray, mirror: int) -> np.ndarray:
        cosine, sine = np.cos(poses[:, 0]), np.sin(poses[:, 0])
        return self.zoom * np.array([[cosine, -sine * mirror], [sine, cosine * mirror]]).transpose(
            2, 0, 1
        )

    def errors(self, poses: np.ndarray, mirror: int) -> np.ndarray:
        """(poses,) what a regression leaves. What lies outside the source has its own colour."""
        points = self.points @ self.matrices(poses, mirror).swapaxes(1, 2) + poses[:, None, 1:]
        taps = Taps.bilinear(points.reshape(-1, 2), self.size)
        inside = taps.weight.sum(axis=0)
        table = np.column_stack([taps(self.source), inside, np.ones_like(inside)])
        table = table.reshape(len(poses), len(self.points), -1).astype(np.float64)
        moments = table.swapaxes(1, 2) @ self.target
        gram = table.swapaxes(1, 2) @ table + 1e-4 * len(self.points) * np.eye(table.shape[2])
        return -(np.linalg.solve(gram, moments) * moments).sum(axis=(1, 2))

    def climbed(self, pose: np.ndarray, mirror: int) -> tuple[float, np.ndarray]:
        step = np.array([2 * np.pi / ANGLES, *(np.diff(SHIFTS)[0] * np.array(self.size))])
        for scale in (0.4, 0.2, 0.1):
            poses = pose + scale * step * np.array(list(product((0, -1, 1), repeat=3)))
            errors = self.errors(poses, mirror)
            pose = poses[errors.argmin()]
        return float(errors.min()), pose


def _blurred(pixels: np.ndarray, size: Size) -> np.ndarray:
    width = min(size) / 40
    return ndimage.gaussian_filter(pixels.reshape(*size, -1), (width, width, 0)).reshape(
        pixels.shape
    )
