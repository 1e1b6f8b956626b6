"""Two-valued channels, such as contact flags.

A flag is a direction in the target that takes two values. We find such directions, then tell
them apart, and up from down, by when the source's model expects each flag to be raised.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.maps import AffineMap
from tail_dist.methods.learned.fitting import Candidate
from tail_dist.methods.learned.frames import Frame, moving
from tail_dist.methods.source.dynamics import Dynamics
from tail_dist.methods.source.likelihood import mapped
from tail_dist.methods.source.transitions import Transitions

BLUR = 0.06
"""The most noise on a flag, as a share of the gap between its values."""
HEALTHY_BONUS = 3.0
"""Nats in favour of a flag that already has the source's place and values."""
CONVINCING = 4.0
"""Nats by which a flag's place must beat every other."""


def with_flags(model: Dynamics, steps: Transitions, candidate: Candidate) -> Candidate:
    """Feed the flags' rows, which the candidate holds at rest."""
    low, high, flags = model.low.numpy(), model.high.numpy(), model.flags.numpy()
    if not len(flags):
        return candidate

    logits = _logits(model, steps, candidate)
    if candidate.free is None:
        switches = _switching_directions(steps, logits)
    else:
        switches = _switching_channels(steps, np.count_nonzero(candidate.affine.weight, 0) == 0)
    if not switches:
        return candidate
    # Each switch may be a flag either way up.
    count = len(switches)
    switches += [AffineMap(-switch.weight, 1 - switch.bias) for switch in switches]
    raised = np.column_stack([switch(steps.after)[:, 0] > 0.5 for switch in switches])
    evidence = _evidence(logits, raised)
    for at, row in enumerate(flags[flags < steps.after.shape[1]]):
        misses = np.abs(np.where(raised, high[row], low[row]) - steps.after[:, [row]])
        evidence[at] += HEALTHY_BONUS * (misses.max(axis=0) < (high - low)[row] / 2)
    either_way = evidence.reshape(len(flags), 2, count)
    best = either_way.max(axis=1)
    places = dict(zip(*linear_sum_assignment(best, maximize=True), strict=True))
    if candidate.free is None:
        # Flags that have only ever flipped together show as one direction, which must serve all.
        never = _evidence(logits, np.hstack([raised, [[False, True]] * len(raised)]))[:, -2:]
        shared = np.flatnonzero(best.max(axis=1) > never.max(axis=1))
        places = {at: best[at].argmax() for at in shared} | places
    for at, column in places.items():
        switch = switches[either_way[at, :, column].argmax() * count + column]
        row, gap = flags[at], (high - low)[flags[at]]
        scaled = AffineMap(gap * switch.weight, gap * switch.bias + low[row])
        candidate = candidate.with_rows(np.array([row]), scaled)
    return candidate


def ambiguous_flags(model: Dynamics, steps: Transitions, candidate: Candidate) -> list[list[int]]:
    """Single flags that could as well be upside down, and pairs that could change places."""
    flags = model.flags.numpy()
    raised = (candidate.affine(steps.after) > (model.low + model.high).numpy() / 2)[:, flags]
    moved = moving(raised.astype(float))
    if not moved.any():
        return []
    evidence = _evidence(_logits(model, steps, candidate), np.hstack([raised, ~raised]))
    upright, flipped = np.hsplit(evidence, 2)
    own = upright.diagonal()
    margins = own[:, None] + own - upright - upright.T
    np.fill_diagonal(margins, own - flipped.diagonal())
    close = np.triu((margins < CONVINCING) & moved & moved[:, None])
    return [np.unique(flags[pair]).tolist() for pair in np.argwhere(close)]


def without_jumps(model: Dynamics, steps: Transitions, dense: Candidate) -> Candidate:
    """Take the flags out of states that jump whenever one flips.

    Flips are rare, so the robust fit would write such jumps off as outliers.
    """
    flags, smooth = model.flags.numpy(), model.smooth.numpy()
    flips = (dense.affine(steps.after) - dense.affine(steps.before))[:, flags]
    flipping = (np.abs(flips) > (model.high - model.low)[flags].numpy() / 2).any(axis=1)
    if not flipping.any():
        return dense
    misses = model.misses(mapped(model, dense.affine, steps.take(flipping)))
    jumps = (misses * model.deviation[smooth]).numpy()
    leak = np.linalg.lstsq(flips[flipping], jumps, rcond=0.05)[0]
    rest = jumps - flips[flipping] @ leak
    leak *= np.sum(rest**2, axis=0) < 0.3 * np.sum(jumps**2, axis=0)
    weight, bias = dense.affine.weight, dense.affine.bias
    # The flags' state at a reset is the one in which the map is already pinned down.
    from_start = bias[flags] - dense.affine(steps.firsts)[:, flags].mean(axis=0)
    fixed = AffineMap(weight[smooth] - leak.T @ weight[flags], bias[smooth] - from_start @ leak)
    return dense.with_rows(smooth, fixed)


def _logits(model: Dynamics, steps: Transitions, candidate: Candidate) -> np.ndarray:
    read = mapped(model, candidate.affine, steps)
    return (
        model.side_channels(model.inputs(read)[0], model.innovations(read))[0].clamp(-5, 5).numpy()
    )


def _evidence(logits: np.ndarray, raised: np.ndarray) -> np.ndarray:
    """(flags, switches): the log-likelihood of each switch's values if it is that flag."""
    # A long rest in one pose repeats one piece of evidence.
    runs = np.cumsum(np.diff(raised, axis=0, prepend=raised[:1]).any(axis=1))
    weights = np.bincount(runs)[runs] ** -0.5
    return (logits.T * weights) @ raised - (weights @ np.logaddexp(0, logits))[:, None]


def _switching_channels(steps: Transitions, unused: np.ndarray) -> list[AffineMap]:
    """Maps to 0 and 1, one for each unused channel that takes two values."""
    seen, switches = steps.observations, []
    for channel in np.flatnonzero(unused & moving(seen)):
        values = seen[:, channel]
        raised = values > (values.min() + values.max()) / 2
        low, gap = values[~raised].mean(), values[raised].mean() - values[~raised].mean()
        if np.std((values - low) / gap - raised) < BLUR:
            switches.append(AffineMap(np.eye(len(unused))[[channel]] / gap, np.array([-low / gap])))
    return switches


def _switching_directions(steps: Transitions, logits: np.ndarray) -> list[AffineMap]:
    """Maps to 0 and 1, found by regressing on guessed labels and rounding, in turn."""
    frame = Frame.whitening(steps.after)
    coordinates = frame(steps.after)
    inputs = np.column_stack([coordinates, np.ones(len(steps))])
    jumpy = coordinates @ _jumpy_directions(coordinates - frame(steps.before))
    rng, flags = np.random.default_rng(0), logits.shape[1]
    guesses = np.column_stack(
        [
            np.tanh(logits),
            *(
                part @ rng.standard_normal((part.shape[1], 16 * flags))
                for part in (jumpy[:, :flags], jumpy[:, : flags + 1], jumpy[:, : 2 * flags + 2])
            ),
        ]
    )
    for _ in range(12):
        values = inputs @ (inputs.T @ guesses) / len(inputs)
        middle = (values.min(axis=0) + values.max(axis=0)) / 2
        guesses = (values > middle).astype(float)
    solutions = inputs.T @ guesses / len(inputs)
    blur = np.std(inputs @ solutions - guesses, axis=0)
    # A few outliers of a smooth channel also pass for two values, unless the gap is clean.
    sharp = (blur < BLUR) & (blur < 0.3 * guesses.std(axis=0))
    found: list[int] = []
    for at in np.argsort(blur):
        agreements = [np.mean(guesses[:, at] == guesses[:, other]) for other in found]
        if sharp[at] and all(0 < agreement < 1 for agreement in agreements):
            found.append(int(at))
    return [frame.affine(solutions[:-1, [at]].T, solutions[-1, [at]]) for at in found]


def _jumpy_directions(changes: np.ndarray) -> np.ndarray:
    """Directions as columns, first those that stand still on all but a few steps."""
    frame = Frame.whitening(changes)
    changes = changes @ frame.basis
    weights = np.ones(len(changes))
    for _ in range(8):
        variances, axes = np.linalg.eigh((changes.T * weights) @ changes / weights.sum())
        sizes = np.sum((changes @ axes) ** 2 / (variances + 1e-6), axis=1)
        weights = sizes <= np.quantile(sizes, 0.7)
    return frame.basis @ axes
