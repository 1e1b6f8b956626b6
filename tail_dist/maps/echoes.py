"""Channels that show an earlier action.

Behind an action map, a deploy loop may feed back the policy's own action or the one that it sent.
The policy must see its own.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Echo(NamedTuple):
    """The source's `channel` shows scale × chosen(t - lag)[action] + offset.

    A Discrete action counts as one-hot.
    """

    channel: int
    action: int
    lag: int = 1
    scale: float = 1.0
    offset: float = 0.0


def echo_tables(
    echoes: Sequence[Echo], transform: Callable[[np.ndarray], np.ndarray], inputs: int
) -> list[dict[str, np.ndarray]]:
    """The echoes of lag 1, 2 and so on, as columns. `shown` has their channels in the target.

    Software fills those channels, so they keep their order wherever they lie.
    """
    moved = np.abs(transform(1e-3 * np.eye(inputs)) - transform(np.zeros(inputs)))
    tables = []
    for lag in range(1, max(echo.lag for echo in echoes) + 1):
        rows = np.array(sorted(echo for echo in echoes if echo.lag == lag)).reshape(-1, 5)
        channel, action = rows[:, :2].T.astype(int)
        shown = np.sort(moved[:, channel].argmax(axis=0))
        columns = channel, shown, action, rows[:, 3], rows[:, 4]
        tables.append(
            dict(zip(("channel", "shown", "action", "scale", "offset"), columns, strict=True))
        )
    return tables


def restores_echoes(
    transform: Callable[[np.ndarray], np.ndarray],
    inputs: int,
    echoes: Sequence[Echo],
    chosen: np.ndarray,
    sent: np.ndarray,
) -> bool:
    """Whether `transform` shows these `chosen` actions (N, size) where `sent` was fed back."""
    for table in echo_tables(echoes, transform, inputs):
        shown = np.zeros((len(sent), inputs))
        shown[:, table["shown"]] = sent[:, table["action"]] * table["scale"] + table["offset"]
        echoed = chosen[:, table["action"]] * table["scale"] + table["offset"]
        if not np.allclose(transform(shown)[:, table["channel"]], echoed, atol=1e-5):
            return False
    return True


def recognise_echoes(x: np.ndarray, y: np.ndarray, tables: list, latest: deque) -> np.ndarray:
    """Where x shows a recent action, as chosen or as sent, put the chosen one into y.

    `latest` holds (chosen, sent), newest first. Nothing needs a reset, since an action of another
    episode does not match. The NumPy export copies this code.
    """
    y = np.array(y)
    for lag, table in enumerate(tables):
        shown = (x[..., table["shown"]] - table["offset"]) / table["scale"]
        # An episode starts with zeros, which no action map has touched.
        pairs = [(0.0, 0.0)]
        if lag < len(latest) and latest[lag][0][..., 0].size == x[..., 0].size:
            chosen, sent = (own[..., table["action"]].reshape(shown.shape) for own in latest[lag])
            pairs += [(sent, chosen), (chosen, chosen)]
        for fed_back, meant in pairs:
            matches = (abs(shown - fed_back) <= 1e-4 * (1 + abs(shown))).all(-1, keepdims=True)
            echoed = meant * table["scale"] + table["offset"]
            y[..., table["channel"]] = np.where(matches, echoed, y[..., table["channel"]])
    return y
