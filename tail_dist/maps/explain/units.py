"""Signs, factors, offsets and normalisation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tail_dist.maps.explain import familiar
from tail_dist.maps.explain.distortion import LEVEL_BIAS, Link
from tail_dist.maps.explain.wording import Change, Labels, are, measured, ranges, sentence

VAGUEST_LEVEL = 0.5
"""An offset of more deviations than this is reported, however uncertain it is."""


def unit_changes(links: Sequence[Link], labels: Labels, has_statistics: bool) -> list[Change]:
    changed = [link for link in links if not _is_plain(link)]
    groups = _groups(changed)
    if has_statistics and 2 * len(groups) > len(changed) > max(2, 0.7 * len(links)):
        # A deviation that happens to be near 1 belongs to the statistics too.
        fitted = [link for link in links if (link.factor, link.offset) != (1, 0)]
        normalisation = _normalisation(fitted, labels)
        if normalisation is not None:
            return [normalisation]
    return [_describe(group, labels) for group in groups]


def _is_plain(link: Link) -> bool:
    return _is_near(link.factor, 1, link.scale_error) and abs(link.offset_for(1)) <= _slack(link)


def _is_near(factor: float, other: float, relative_error: float | None) -> bool:
    return abs(factor / other - 1) <= familiar.tolerance(relative_error)


def _slack(link: Link, factor_tolerance: float = 0.0) -> float:
    """How far the link's offset may lie from the truth, if the factor is known that well."""
    spread = abs(link.factor) * link.deviation
    level = min(
        math.hypot(3 * (link.level_error or 0), LEVEL_BIAS * spread), VAGUEST_LEVEL * spread
    )
    return math.hypot(level, factor_tolerance * link.factor * link.mean) + 1e-9


def _groups(links: Sequence[Link]) -> list[list[Link]]:
    """Links that share a factor and an offset, each group led by its best known."""
    groups: list[list[Link]] = []
    for link in sorted(links, key=lambda link: link.scale_error or 0):
        group = next((group for group in groups if _agree(link, group[0])), None)
        if group is None:
            groups.append([link])
        else:
            group.append(link)
    ordered = [sorted(group, key=lambda link: link.source) for group in groups]
    return sorted(ordered, key=lambda group: group[0].source)


def _agree(link: Link, leader: Link) -> bool:
    error = math.hypot(link.scale_error or 0, leader.scale_error or 0, familiar.MODEL_BIAS / 3)
    if not _is_near(link.factor, leader.factor, error):
        return False
    pivoted = replace(link, mean=link.mean - leader.mean)
    slack = math.hypot(_slack(pivoted, familiar.tolerance(leader.scale_error)), _slack(leader))
    return abs(link.offset_for(leader.factor) - leader.offset) <= slack


def _pooled(values: Sequence[float], errors: Sequence[float | None]) -> tuple[float, float | None]:
    """A weighted mean and its standard error, widened where the values scatter more."""
    scatter = float(np.std(values, ddof=1)) / math.sqrt(len(values)) if values[1:] else 0.0
    if not all(errors):
        return float(np.mean(values)), scatter if scatter > 1e-9 * abs(values[0]) else None
    weights = np.array(errors, dtype=float) ** -2
    return float(np.average(values, weights=weights)), max(float(weights.sum() ** -0.5), scatter)


def _describe(group: Sequence[Link], labels: Labels) -> Change:
    factor, factor_error = _pooled(
        [link.factor for link in group],
        [link.scale_error and link.scale_error * abs(link.factor) for link in group],
    )
    relative_error = (factor_error or 0) / abs(factor)
    is_scaled = not _is_near(abs(factor), 1, relative_error)
    if not is_scaled:
        factor, factor_error, relative_error = math.copysign(1, factor), None, 0.0
    offset, offset_error = _pooled(
        [link.offset_for(factor) for link in group], [link.level_error for link in group]
    )
    if offset_error is not None:
        pivot = np.mean([link.mean for link in group])
        offset_error = math.hypot(offset_error, (factor_error or 0) * pivot)
    factor_tolerance = familiar.tolerance(relative_error) if is_scaled else 0.0
    slack = float(np.median([_slack(link, factor_tolerance) for link in group]))
    if abs(offset) <= slack:
        offset, offset_error = 0.0, None

    factors = familiar.matches(abs(factor), factor_error, familiar.FACTORS)
    offsets = []
    # An offset is only recognisable in units that are.
    if offset and (not is_scaled or familiar.DEGREES in factors):
        error = max(offset_error or 0, slack / 3)
        offsets = familiar.matches(abs(offset), error, familiar.OFFSETS)
    if offset < 0:
        offsets = [replace(each, name=f"-{each.name}") for each in offsets]

    phrases = ["negated"] if factor < 0 else []
    if is_scaled:
        phrases.append(f"multiplied by {measured(abs(factor), factor_error)}{_aside(factors)}")
    if offset:
        phrases.append(f"offset by {measured(offset, offset_error)}{_aside(offsets)}")
    channels = [link.source for link in group]
    targets = [link.target for link in group]
    subject = labels(channels)
    if sorted(targets) != channels:
        subject += f", now at {ranges(sorted(targets))},"
    effect = ", then ".join(phrases) or "barely changed"
    return Change(
        "scale" if is_scaled else "sign" if factor < 0 else "offset",
        sentence(f"{subject} {are(channels)} {effect}"),
        channels,
        {
            "target_channels": targets,
            "factor": factor,
            "factor_error": factor_error,
            "familiar_factor": factors[0].name if factors else None,
            "offset": offset,
            "offset_error": offset_error,
            "familiar_offset": offsets[0].name if offsets else None,
        },
    )


def _aside(known: Sequence[familiar.Familiar]) -> str:
    return f" ({'; or '.join(map(str, known))})" if known else ""


def _normalisation(links: Sequence[Link], labels: Labels) -> Change | None:
    """One side's channels are about standard, and the other's differ from them one by one."""
    factor, offset, mean, deviation = (
        np.array([getattr(link, name) for link in links])
        for name in ("factor", "offset", "mean", "deviation")
    )
    if (factor < 0).any():
        return None
    in_source = _oddness(mean, deviation)
    in_target = _oddness(factor * mean + offset, factor * deviation)
    if min(in_source, in_target) > 1:
        return None

    left_out = in_source < in_target
    means, scales = (offset, factor) if left_out else (-offset / factor, 1 / factor)
    scale_errors, mean_errors, lines = [], [], []
    for link, centre, scale in zip(links, means, scales, strict=True):
        scale_error = link.scale_error and link.scale_error * scale
        # The mean is read off the line where the normalised side is 0.
        lever = link.factor * link.mean + (0 if left_out else link.offset)
        mean_error = link.level_error and math.hypot(
            link.level_error, (link.scale_error or 0) * lever
        ) * (1 if left_out else scale)
        scale_errors.append(scale_error)
        mean_errors.append(mean_error)
        lines.append(
            f"{labels([link.source])}: mean {measured(centre, mean_error)}, "
            f"scale {measured(scale, scale_error)}"
        )
    heading = (
        "Normalisation is left out: the source shows (x - mean) / scale, and the target shows x."
        if left_out
        else "Normalisation is added: the source shows x, and the target (x - mean) / scale."
    )
    details = {
        "normalised": "source" if left_out else "target",
        "means": means,
        "mean_errors": mean_errors,
        "scales": scales,
        "scale_errors": scale_errors,
    }
    channels = [link.source for link in links]
    return Change("normalisation", "\n".join([heading, *lines]), channels, details)


def _oddness(mean: np.ndarray, deviation: np.ndarray) -> float:
    """How far channels are from mean 0 and deviation 1. Above 1, they are not normalised.

    The bar is lax, since statistics gathered over all of training fit the final policy loosely.
    """
    return float(np.mean(np.hypot(mean, np.log(np.clip(deviation, 0.05, None)))))
