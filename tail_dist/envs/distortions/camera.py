"""Faults of a camera. Each takes any layout of frames, and treats every frame of a stack alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.envs import arguments
from tail_dist.envs.distortions.base import DistortObservation
from tail_dist.envs.spaces import widest_space
from tail_dist.episodes import ObservationLayout
from tail_dist.episodes.frames import LUMA, FrameFormat
from tail_dist.episodes.spaces import LEAST_SIDE
from tail_dist.errors import InputError
from tail_dist.rollout.spaces import observation_layout

Edit = Callable[[np.ndarray], np.ndarray]
"""A function of pictures (..., height, width, colours), whose values run from 0 to 1."""


class DistortFrames(DistortObservation):
    """Applies `edit`, which is lossy unless `revert` undoes it. `stored` changes the format."""

    def __init__(
        self, env: gym.Env, edit: Edit, revert: Edit | None, stored: dict[str, Any] | None = None
    ) -> None:
        super().__init__(env, only_moves=True)
        before = frame_format(env)
        *_, height, width, colours = edit(np.zeros((1, *before.size, before.colours))).shape
        stored = {"channels_first": before.channels_first, **(stored or {})}
        reshaped = before.reshaped((height, width), colours, stored["channels_first"])
        self.format = replace(reshaped, **stored)
        field = replace(self.inner.fields[0], shape=self.format.shape, dtype=self.format.dtype)
        self.outer = ObservationLayout((field,))
        self.observation_space = widest_space(self.outer)
        self.lossy = revert is None
        self.forward = partial(_edited, before, edit, self.format)
        self.backward = partial(_edited, self.format, revert or partial(_widened, before), before)


def frame_format(env: gym.Env) -> FrameFormat:
    layout = observation_layout(env.observation_space)
    if not layout.has_image:
        raise InputError(f"It needs images, but the observations are {env.observation_space}.")
    form, layer = FrameFormat.of(layout), env
    while isinstance(layer, DistortObservation):
        if isinstance(layer, DistortFrames):
            return replace(layer.format, dtype=form.dtype)
        layer = layer.env
    white = float(np.max(getattr(layer.observation_space, "high", np.inf)))
    return replace(form, white=white) if 0 < white <= 255 else form


def _edited(before: FrameFormat, edit: Edit, after: FrameFormat, values: np.ndarray) -> np.ndarray:
    pixels = before.pixels(values)
    pictures = edit(pixels.reshape(*pixels.shape[:-2], *before.size, before.colours)).clip(0, 1)
    return after.channels(pictures.reshape(*pixels.shape[:-2], -1, after.colours))


def _widened(form: FrameFormat, pictures: np.ndarray) -> np.ndarray:
    return np.broadcast_to(pictures, (*pictures.shape[:-1], form.colours))


def _need_colour(env: gym.Env) -> None:
    if frame_format(env).colours != 3:
        raise InputError("It needs frames in colour.")


def channel_order(env: gym.Env, order: str = "BGR") -> gym.Env:
    _need_colour(env)
    if not isinstance(order, str) or sorted(order.upper()) != sorted("RGB"):
        raise InputError(f"order must hold R, G and B once each, not {order!r}.")
    index = ["RGB".index(name) for name in order.upper()]
    return DistortFrames(env, lambda x: x[..., index], lambda x: x[..., np.argsort(index)])


def flip(env: gym.Env, direction: str = "vertical") -> gym.Env:
    """A vertical flip puts the top at the bottom."""
    if direction not in ("vertical", "horizontal"):
        raise InputError(f"direction must be vertical or horizontal, not {direction!r}.")
    flipped = partial(np.flip, axis=-3 if direction == "vertical" else -2)
    return DistortFrames(env, flipped, flipped)


def turn(env: gym.Env, degrees: int = 180) -> gym.Env:
    """Anticlockwise."""
    quarters, rest = divmod(arguments.number(degrees, "degrees"), 90)
    if rest:
        raise InputError(f"degrees must be a multiple of 90, not {degrees}. A prism takes any.")
    there, back = (partial(np.rot90, k=int(k), axes=(-3, -2)) for k in (quarters, -quarters))
    return DistortFrames(env, there, back)


def prism(env: gym.Env, degrees: float = 0, right: float = 0, down: float = 0) -> gym.Env:
    """Rotate anticlockwise about the centre, then shift by pixels. Black fills in."""
    angle = np.radians(arguments.number(degrees, "degrees"))
    shift = np.array([arguments.number(down, "down"), arguments.number(right, "right")])
    matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    centre = (np.array(frame_format(env).size) - 1) / 2
    offset = centre - matrix @ (centre + shift)

    def edit(pictures: np.ndarray) -> np.ndarray:
        from scipy import ndimage  # Slow to import, and every actor loads this module.

        planes = np.moveaxis(pictures, -1, -3)
        moved = [
            ndimage.affine_transform(plane, matrix, offset, order=1, mode="grid-constant")
            for plane in planes.reshape(-1, *planes.shape[-2:])
        ]
        return np.moveaxis(np.reshape(moved, planes.shape), -3, -1)

    return DistortFrames(env, edit, None)


def crop(env: gym.Env, top: int = 0, bottom: int = 0, left: int = 0, right: int = 0) -> gym.Env:
    """Cut so many pixels off each side."""
    sides = {"top": top, "bottom": bottom, "left": left, "right": right}
    top, bottom, left, right = (arguments.whole_number(sides[name], name) for name in sides)
    height, width = frame_format(env).size
    if min(height - top - bottom, width - left - right) < LEAST_SIDE:
        raise InputError(f"It must leave {LEAST_SIDE} pixels a side of {height} × {width}.")
    return DistortFrames(
        env, lambda x: x[..., top : height - bottom, left : width - right, :], None
    )


def resize(env: gym.Env, height: int, width: int) -> gym.Env:
    """As Pillow's bilinear filter does, which also smooths what it shrinks."""
    from PIL import Image

    def weights(old: int, new: int, name: str) -> np.ndarray:
        if (new := arguments.whole_number(new, name)) < LEAST_SIDE:
            raise InputError(f"{name} must be {LEAST_SIDE} or more, not {new}.")
        identity = Image.fromarray(np.eye(old, dtype=np.float32))
        return np.asarray(identity.resize((old, new), Image.Resampling.BILINEAR))

    rows, columns = map(weights, frame_format(env).size, (height, width), ("height", "width"))
    return DistortFrames(
        env, lambda x: np.moveaxis(rows @ np.moveaxis(x, -1, -3) @ columns.T, -3, -1), None
    )


class ExchangeCameras(DistortObservation):
    """Two keys of a Dict show each other's frames."""

    def __init__(self, env: gym.Env, first: str, second: str) -> None:
        super().__init__(env, only_moves=True, first=first, second=second)
        cameras = {".".join(f.path): (f, span) for f, span in self.inner.spans if f.is_image}
        if first == second or not {str(first), str(second)} <= set(cameras):
            raise InputError(f"first and second must be two of the cameras, {list(cameras)}.")
        (one, here), (other, there) = cameras[str(first)], cameras[str(second)]
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            raise InputError(f"{first!r} and {second!r} differ in shape or dtype.")
        index = np.arange(self.size)
        index[here], index[there] = index[there].copy(), index[here].copy()
        self.forward = self.backward = lambda channels: channels[..., index]
        self.outer, self.observation_space = self.inner, widest_space(self.inner)


def invert(env: gym.Env) -> gym.Env:
    return DistortFrames(env, lambda x: 1 - x, lambda x: 1 - x)


def brightness(env: gym.Env, factor: Any = 1, offset: Any = 0) -> gym.Env:
    """Each is one number, or one for each colour. The offset is a share of white."""
    colours = frame_format(env).colours
    factors = arguments.one_each(factor, "factor", colours)
    offsets = arguments.one_each(offset, "offset", colours)
    return DistortFrames(env, lambda x: x * factors + offsets, None)


def gamma(env: gym.Env, gamma: float) -> gym.Env:
    if (exponent := arguments.number(gamma, "gamma")) <= 0:
        raise InputError(f"gamma must be above 0, not {gamma}.")
    return DistortFrames(env, lambda x: x.clip(0) ** exponent, None)


def value_range(env: gym.Env, black: float = 0, white: float = 1) -> gym.Env:
    """Frames become float32."""
    ends = {"black": arguments.number(black, "black"), "white": arguments.number(white, "white")}
    if ends["black"] >= ends["white"]:
        raise InputError(f"black must be below white, not {black} and {white}.")
    return DistortFrames(env, np.asarray, np.asarray, {"dtype": "float32", **ends})


def transpose_channels(env: gym.Env) -> gym.Env:
    """Channels first where they were last, and the reverse."""
    stored = {"channels_first": not frame_format(env).channels_first}
    return DistortFrames(env, np.asarray, np.asarray, stored)


def grey(env: gym.Env, weights: Sequence[float] | None = None, channels: int = 1) -> gym.Env:
    _need_colour(env)
    if channels not in (1, 3):
        raise InputError(f"channels must be 1 or 3, not {channels!r}.")
    shares = LUMA if weights is None else arguments.one_each(weights, "weights", 3)
    mix = np.repeat(shares[:, None], channels, axis=1)
    return DistortFrames(env, lambda x: x @ mix, None)


def occlude(
    env: gym.Env, top: int, left: int, height: int, width: int, shade: float = 0
) -> gym.Env:
    """A fixed patch, measured in pixels. Its shade runs from 0, black, to 1."""
    sides = {"top": top, "left": left, "height": height, "width": width}
    top, left, height, width = (arguments.whole_number(sides[name], name) for name in sides)
    patch = np.zeros((*frame_format(env).size, 1), dtype=bool)
    patch[top : top + height, left : left + width] = True
    if not patch.any():
        raise InputError(f"The patch covers nothing of a frame of {patch.shape[:2]} pixels.")
    level = arguments.number(shade, "shade")
    return DistortFrames(env, lambda x: np.where(patch, level, x), None)


KINDS: dict[str, Callable[..., gym.Env]] = {
    "channel_order": channel_order,
    "flip": flip,
    "turn": turn,
    "prism": prism,
    "crop": crop,
    "resize": resize,
    "exchange_cameras": ExchangeCameras,
    "invert": invert,
    "brightness": brightness,
    "gamma": gamma,
    "range": value_range,
    "transpose_channels": transpose_channels,
    "grey": grey,
    "occlude": occlude,
}
