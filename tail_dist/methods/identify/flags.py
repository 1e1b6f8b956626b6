"""Channels with no density: two-valued flags, and constants.

A flag is a direction in the target that takes two values. We find such directions, then tell
them apart, and up from down, by when the source's model expects each flag to be raised.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.maps import AffineMap
from tail_dist.methods.identify.fitting import Candidate
from tail_dist.methods.identify.frames import Frame, moving
from tail_dist.methods.source.dynamics import Dynamics
from tail_dist.methods.source.likelihood import mapped
from tail_dist.methods.source.transitions import Transitions

BLUR = 0.06
"""The most noise on a flag, as a share of the gap between its values."""
HEALTHY_BONUS = 3.0
"""Nats in favour of a flag that already has the source's place and values."""


def with_flags(model: Dynamics, steps: Transitions, candidate: Candidate) -> Candidate:
    """Set every row that the dynamics fit leaves alone."""
    rows = np.setdiff1d(np.arange(len(model.mean)), model.smooth.numpy())
    low, high = model.low.numpy(), model.high.numpy()
    usual = np.where(model.mean.numpy() > (low + high) / 2, high, low)
    blank = np.zeros((len(rows), steps.before.shape[1]))
    candidate = candidate.with_rows(rows, AffineMap(blank, usual[rows]))
    flags = model.flags.numpy()
    if not len(flags):
        return candidate

    logits = model(*mapped(model, candidate.affine, steps)).flag_logits.clamp(-4, 4).numpy()
    if candidate.free is None:
        switches = _switching_directions(steps, logits, candidate.affine, model)
    else:
        switches = _switching_channels(steps, ~candidate.affine.weight.any(axis=0))
    # Each switch may be a flag either way up.
    switches += [AffineMap(-switch.weight, 1 - switch.bias) for switch in switches]
    if not switches:
        return candidate
    raised = np.column_stack([switch(steps.after)[:, 0] > 0.5 for switch in switches])
    evidence = logits.T @ raised - np.logaddexp(0, logits).sum(axis=0)[:, None]
    for at, row in enumerate(flags):
        as_it_is = steps.after[:, min(row, steps.after.shape[1] - 1), None]
        values = np.where(raised, high[row], low[row])
        evidence[at] += HEALTHY_BONUS * (
            np.abs(values - as_it_is).max(axis=0) < 0.5 * (high - low)[row]
        )
    either_way = evidence.reshape(len(flags), 2, -1)
    for at, column in zip(
        *linear_sum_assignment(either_way.max(axis=1), maximize=True), strict=True
    ):
        switch = switches[either_way[at, :, column].argmax() * either_way.shape[2] + column]
        row, gap = flags[at], (high - low)[flags[at]]
        scaled = AffineMap(gap * switch.weight, gap * switch.bias + low[row])
        candidate = candidate.with_rows(np.array([row]), scaled)
    return candidate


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


def _switching_directions(
    steps: Transitions, logits: np.ndarray, affine: AffineMap, model: Dynamics
) -> list[AffineMap]:
    """Maps to 0 and 1, found by regressing on guessed labels and rounding, in turn."""
    frame = Frame.whitening(steps.after)
    inputs = np.column_stack([frame(steps.after), np.ones(len(steps))])
    # Flags hide in what the smooth channels leave unexplained, and show in the model's guesses.
    smooth = affine(steps.after)[:, model.smooth.numpy()]
    rest = inputs[:, :-1] - Frame.whitening(smooth).regress(smooth, inputs[:, :-1])(smooth)
    rng = np.random.default_rng(0)
    chances = 1 / (1 + np.exp(-logits))
    jumps = np.diff(inputs[:, :-1], axis=0)
    largest = jumps[np.argsort(-np.linalg.norm(jumps, axis=1))[:24]]
    guesses = np.column_stack(
        [
            chances,
            chances @ rng.standard_normal((chances.shape[1], 8)),
            rest @ rng.standard_normal((rest.shape[1], 24)),
            rest @ largest.T,
        ]
    )
    for _ in range(15):
        values = inputs @ (inputs.T @ guesses) / len(inputs)
        middle = np.quantile(values, [0.001, 0.999], axis=0).mean(axis=0)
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
