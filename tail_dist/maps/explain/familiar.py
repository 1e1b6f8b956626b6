"""Factors and offsets that have a usual cause."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

MODEL_BIAS = 0.015
"""The relative error that a fit may have, however many steps it saw."""
VAGUEST = 0.12
"""The furthest, relatively, that an estimate may lie from a value that it is said to be."""


@dataclass(frozen=True)
class Familiar:
    value: float
    name: str
    cause: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}" if self.cause else self.name


DEGREES = Familiar(180 / math.pi, "180/π", "degrees for radians")
FACTORS = (
    DEGREES,
    Familiar(math.pi / 180, "π/180", "radians for degrees"),
    Familiar(9.81, "9.81", "m/s² for g, or for a unit vector"),
    Familiar(1 / 9.81, "1/9.81", "g, or a unit vector, for m/s²"),
    Familiar(255, "255", "bytes for the range 0 to 1"),
    Familiar(1 / 255, "1/255", "the range 0 to 1 for bytes"),
    Familiar(1000, "1000", "millimetres for metres, or another milli- unit"),
    Familiar(1 / 1000, "1/1000", "metres for millimetres, or another milli- unit"),
    Familiar(100, "100", "centimetres for metres, or per cent"),
    Familiar(1 / 100, "1/100", "metres for centimetres, or a fraction for per cent"),
    Familiar(10, "10"),
    Familiar(1 / 10, "1/10"),
    Familiar(2 * math.pi, "2π", "radians for turns"),
    Familiar(1 / (2 * math.pi), "1/2π", "turns for radians"),
    Familiar(30 / math.pi, "60/2π", "rpm for rad/s"),
    Familiar(math.pi / 30, "2π/60", "rad/s for rpm"),
    Familiar(1 / 0.0254, "39.37", "inches for metres"),
    Familiar(0.0254, "0.0254", "metres for inches"),
)
OFFSETS = (
    Familiar(math.pi / 4, "π/4", "an eighth of a turn"),
    Familiar(math.pi / 2, "π/2", "a quarter turn"),
    Familiar(math.pi, "π", "a half turn"),
    Familiar(2 * math.pi, "2π", "a full turn"),
    Familiar(9.81, "9.81", "gravity"),
    Familiar(90, "90°", "a quarter turn"),
    Familiar(180, "180°", "a half turn"),
    Familiar(273.15, "273.15", "kelvin and Celsius"),
)


def tolerance(relative_error: float | None) -> float:
    """How far, relatively, an estimate may lie from the truth."""
    return min(math.hypot(3 * (relative_error or 0), MODEL_BIAS), VAGUEST)


def matches(value: float, error: float | None, known: Sequence[Familiar]) -> list[Familiar]:
    """Those that a positive estimate agrees with, nearest first. A vague one agrees with none."""
    relative_error = (error or 0) / value
    if 2 * relative_error > VAGUEST:
        return []
    nearest = sorted(known, key=lambda each: abs(math.log(value / each.value)))
    return [each for each in nearest if abs(value / each.value - 1) <= tolerance(relative_error)]
