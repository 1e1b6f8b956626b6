"""Observations that are images: where their pixels lie, and which values mean black and white."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tail_dist.episodes.spaces import ObservationLayout
from tail_dist.errors import InputError

LUMA = np.array([0.299, 0.587, 0.114])
"""The weights of red, green and blue in the usual grey."""


@dataclass(frozen=True)
class FrameFormat:
    """Takes flat channels to pixels (..., stack, pixels, colours) from 0 to 1, and back."""

    shape: tuple[int, ...]
    dtype: str
    colours: int
    """1 or 3. Any further channels are earlier frames."""
    channels_first: bool
    black: float = 0.0
    white: float = 255.0
    newest_first: bool = False
    """Whether the observation's stack runs backwards in time. Pixels always run forwards."""

    @classmethod
    def of(cls, layout: ObservationLayout) -> "FrameFormat":
        """For (H, W), (H, W, C), (C, H, W), (T, H, W, C) and (T, C, H, W). Its range is a guess."""
        field = layout.fields[0]
        if len(layout.fields) > 1 or not 2 <= len(field.shape) <= 4:
            shapes = " and ".join(str(each.shape) for each in layout.fields)
            raise InputError(
                f"A map for images takes one image or one stack of them, not arrays of {shapes}."
            )
        last = field.shape[-3:]
        channels_first = len(last) == 2 or last[0] < last[2]
        channels = 1 if len(last) == 2 else last[0 if channels_first else 2]
        white = 1.0 if np.dtype(field.dtype).kind in "fb" else 255.0
        return cls(field.shape, field.dtype, 1 if channels % 3 else 3, channels_first, 0.0, white)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        height, width = self.shape[-2:] if self.channels_first else self.shape[-3:-1]
        return height, width

    def reshaped(self, size: tuple[int, int], colours: int, channels_first: bool) -> "FrameFormat":
        """The format for as many frames of another kind."""
        outer = self.shape[:-3]
        channels = self.stack * colours // int(np.prod(outer))
        shape = (*outer, channels, *size) if channels_first else (*outer, *size, channels)
        shape = size if len(self.shape) == 2 and channels_first else shape
        return replace(self, shape=shape, colours=colours, channels_first=channels_first)

    @property
    def is_float(self) -> bool:
        return np.dtype(self.dtype).kind == "f"

    @property
    def stack(self) -> int:
        return len(self.index)

    @cached_property
    def index(self) -> np.ndarray:
        """(stack, pixels, colours) the flat channel that holds each value."""
        index: np.ndarray = np.arange(np.prod(self.shape))
        pixels = self.size[0] * self.size[1]
        if self.channels_first:
            index = index.reshape(-1, self.colours, pixels).transpose(0, 2, 1)
        else:
            index = index.reshape(-1, pixels, self.shape[-1] // self.colours, self.colours)
            index = index.transpose(0, 2, 1, 3).reshape(-1, pixels, self.colours)
        return np.ascontiguousarray(index[::-1] if self.newest_first else index)

    def pixels(self, channels: np.ndarray) -> np.ndarray:
        return self.levels(np.take(channels, self.index, axis=-1))

    def newest(self, channels: np.ndarray) -> np.ndarray:
        """(..., channels) -> (..., pixels, colours), with the values as they are."""
        return np.take(channels, self.index[-1], axis=-1)

    def levels(self, values: np.ndarray) -> np.ndarray:
        """Values -> float32, with black at 0 and white at 1."""
        levels = values.astype(np.float32)
        levels -= self.black
        levels /= self.white - self.black
        return levels

    def channels(self, pixels: np.ndarray) -> np.ndarray:
        """The inverse of `pixels`, rounded if the dtype is an integer's."""
        values = pixels.reshape(*pixels.shape[:-3], self.index.size)
        values = np.take(values, self.order, axis=-1) * (self.white - self.black) + self.black
        return values if self.is_float else np.rint(values)

    @cached_property
    def order(self) -> np.ndarray:
        """(channels,) where each flat channel lies among the pixels' values."""
        return np.argsort(self.index.ravel())
