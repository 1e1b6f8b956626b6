"""The operation for images: a camera's inverse, and a small network for what that loses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tail_dist.episodes import Field
from tail_dist.episodes.frames import LUMA, FrameFormat
from tail_dist.maps.camera import Camera, Colouring, Size, View

WINDOW = 7
"""The side of the network's one wide kernel."""
FAINTEST = 0.05
"""A mixture of colours that the camera weakens more than this, beside the others, is lost."""
CHUNK_VALUES = 2**21
"""The most values in a batch of frames, or of the network's windows."""


@dataclass(frozen=True, eq=False)
class Retouch:
    """A convolution, then 1 × 1 convolutions, with a ReLU between. It adds to its input."""

    context: np.ndarray
    """(source pixels, width) a bias of each pixel's own, which joins its window as input."""
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]
    """Weights (inputs, outputs) and biases."""
    palette: np.ndarray | None = None
    """(count, colours) if the source shows only these, each pixel takes the nearest."""


def windows(size: Size) -> np.ndarray:
    """(pixels, WINDOW²) the pixels round each one. The edge repeats."""
    padded = np.pad(np.arange(size[0] * size[1]).reshape(size), WINDOW // 2, mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded, (WINDOW, WINDOW)).reshape(-1, WINDOW**2)


def restore(x: np.ndarray, plan: dict) -> np.ndarray:
    """The target's flat channels (N, size) -> the source's. The NumPy export copies this code."""
    pixels = np.take(x, plan["read"], axis=-1).astype(np.float32) * plan["gain"] + plan["offset"]
    if "to_grey" in plan:
        pixels = pixels @ plan["to_grey"]
    pixels = pixels.clip(0, 1) ** plan["exponent"]
    moved = sum(
        np.take(pixels, index, axis=-2) * weight
        for index, weight in zip(plan["taps"], plan["weights"], strict=True)
    )
    change = moved @ plan["unmix"] + plan["base"]
    if "context" in plan:
        hidden = np.take(change, plan["windows"], axis=-2).reshape(*change.shape[:-1], -1)
        hidden = hidden @ plan["window_weight"] + plan["context"] @ plan["context_weight"]
        hidden = np.maximum(hidden + plan["first_bias"], 0)
        hidden = np.maximum(hidden @ plan["second_weight"] + plan["second_bias"], 0)
        change = change + hidden @ plan["last_weight"] + plan["last_bias"]
    levels = (plan["background"] + change).clip(0, 1)
    if "palette" in plan:
        nearness = levels @ plan["palette"].T + plan["palette_bias"]
        levels = np.take(plan["palette"], nearness.argmax(axis=-1), axis=0)
    levels = levels.reshape(len(x), -1)
    return np.take(levels, plan["order"], axis=-1) * plan["span"] + plan["black"]


@dataclass(frozen=True, eq=False)
class FrameMap:
    """Undoes `camera` in each frame of a stack. What is out of view gets the source's background.

    It gives float32, in whole numbers where the source has integers.
    """

    source: FrameFormat
    target: FrameFormat
    camera: Camera
    background: np.ndarray
    """(source pixels, colours)"""
    retouch: Retouch | None = None

    @classmethod
    def identity(cls, source: FrameFormat, target_dtype: str) -> "FrameMap":
        camera = Camera.plain(source.size, source.size, source.colours)
        background = np.zeros((camera.view.covered.size, source.colours), dtype=np.float32)
        return cls(source, replace(source, dtype=target_dtype), camera, background)

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        if self.is_identity:
            return channels.astype(np.float32)
        rows = channels.reshape(-1, channels.shape[-1])
        width = self.source.index.size * (1 if self.retouch is None else WINDOW**2)
        restored = np.empty((len(rows), self.source.index.size), dtype=np.float32)
        for start in range(0, len(rows), step := max(1, CHUNK_VALUES // width)):
            restored[start : start + step] = restore(rows[start : start + step], self.plan)
        restored = restored.reshape(*channels.shape[:-1], restored.shape[1])
        return restored if self.source.is_float else np.rint(restored)

    def shown(self, channels: np.ndarray, camera: Camera | None = None) -> np.ndarray:
        """The source's flat channels -> what the target would show, by this camera or another."""
        pixels = (camera or self.camera)(self.source.pixels(channels))
        return self.target.channels(
            np.broadcast_to(pixels, (*pixels.shape[:-1], self.target.colours))
        )

    @property
    def family(self) -> str:
        if self.retouch is not None:
            return "convolutional"
        view, colouring = self.camera.view, self.camera.colouring
        return "exact" if view.is_exact and view.seen.all() and colouring.is_exact else "warp"

    @cached_property
    def is_identity(self) -> bool:
        view, mix = self.camera.view, self.camera.colouring.mix
        return (
            self.family == "exact"
            and replace(self.target, dtype=self.source.dtype) == self.source
            and np.array_equal(view.matrix, np.eye(2))
            and np.array_equal(mix, np.eye(len(mix)))
        )

    @cached_property
    def plan(self) -> dict[str, Any]:
        """The constants of `restore`. The exports are made from them too."""
        source, target = self.source, self.target
        view, colouring = self.camera.view, self.camera.colouring
        unmix = np.linalg.pinv(colouring.mix, FAINTEST).T.astype(np.float32)
        shown_background = self.background @ colouring.mix.T + colouring.lift
        numbers = {
            "gain": 1 / (target.white - target.black),
            "offset": -target.black / (target.white - target.black),
            "exponent": 1 / colouring.gamma,
            "weights": view.backward.weight[..., None],
            "unmix": unmix,
            "base": -(view.seen[:, None] * shown_background) @ unmix,
            "background": self.background,
            "span": source.white - source.black,
            "black": source.black,
        }
        indices = {"read": target.index, "taps": view.backward.index, "order": source.order}
        if target.colours > len(colouring.lift):
            numbers["to_grey"] = LUMA[:, None]
        if self.retouch is not None:
            (first, first_bias), second, last = self.retouch.layers
            split = WINDOW**2 * source.colours
            numbers |= {
                "context": self.retouch.context,
                "window_weight": first[:split],
                "context_weight": first[split:],
                "first_bias": first_bias,
                **dict(zip(("second_weight", "second_bias"), second, strict=True)),
                **dict(zip(("last_weight", "last_bias"), last, strict=True)),
            }
            indices["windows"] = windows(source.size)
            if (palette := self.retouch.palette) is not None:
                numbers |= {"palette": palette, "palette_bias": -(palette**2).sum(axis=1) / 2}
        return indices | {name: np.asarray(value, np.float32) for name, value in numbers.items()}

    def __getstate__(self) -> dict[str, Any]:
        """A map travels with every request, and its plan is far larger than it is."""
        return {name: value for name, value in vars(self).items() if name != "plan"}


def frame_arrays(transform: FrameMap) -> dict[str, np.ndarray]:
    """For a map's file."""
    view, colouring = transform.camera.view, transform.camera.colouring
    arrays = {
        "view.matrix": view.matrix,
        "view.shift": view.shift,
        "view.covered": view.covered,
        "colour.mix": colouring.mix,
        "colour.lift": colouring.lift,
        "colour.gamma": np.array([colouring.gamma]),
        "background": transform.background,
    }
    for side, form in (("source", transform.source), ("target", transform.target)):
        arrays[f"{side}.levels"] = np.array([form.black, form.white])
        arrays[f"{side}.order"] = np.array([form.colours, form.channels_first, form.newest_first])
    if transform.retouch is not None:
        arrays["context"] = transform.retouch.context
        if transform.retouch.palette is not None:
            arrays["palette"] = transform.retouch.palette
        for number, (weight, bias) in enumerate(transform.retouch.layers):
            arrays |= {f"layers.{number}.weight": weight, f"layers.{number}.bias": bias}
    return arrays


def frame_map(arrays: Mapping[str, np.ndarray], source: Field, target: Field) -> FrameMap:
    """The inverse of `frame_arrays`."""

    def form(side: str, field: Field) -> FrameFormat:
        colours, channels_first, newest_first = arrays[f"{side}.order"].tolist()
        black, white = arrays[f"{side}.levels"].tolist()
        return FrameFormat(
            field.shape,
            field.dtype,
            colours,
            bool(channels_first),
            black,
            white,
            bool(newest_first),
        )

    forms = form("source", source), form("target", target)
    view = View(arrays["view.matrix"], arrays["view.shift"], forms[0].size, arrays["view.covered"])
    colouring = Colouring(
        arrays["colour.mix"], arrays["colour.lift"], arrays["colour.gamma"].item()
    )
    retouch = None
    if "context" in arrays:
        layers = ((arrays[f"layers.{at}.weight"], arrays[f"layers.{at}.bias"]) for at in range(3))
        retouch = Retouch(arrays["context"], tuple(layers), arrays.get("palette"))
    return FrameMap(*forms, Camera(view, colouring), arrays["background"], retouch)
