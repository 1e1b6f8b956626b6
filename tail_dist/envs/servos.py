"""Reading the default pose, the action scale and the joints' tree off a MuJoCo source.

The observations leave them out, and a log cannot show them where a joint lies against its stop.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.episodes.servos import Servos
from tail_dist.rollout.spaces import action_spec, observation_layout

STEPS = 12


def read_servos(source: gym.Env) -> Servos | None:
    """Step it a little, and match channels to angles and actions to controls."""
    parts = vars(getattr(source, "unwrapped", source)).values()
    data = next((part for part in parts if type(part).__name__ == "MjData"), None)
    layout, spec = observation_layout(source.observation_space), action_spec(source.action_space)
    if data is None or not data.ctrl.size or spec.is_discrete or layout.has_image:
        return None
    source.reset(seed=0)
    shakes = np.random.default_rng(0).uniform(-0.3, 0.3, (STEPS, spec.size))
    actions, rows = spec.centre + np.minimum(spec.radius, 1) * shakes, []
    for action in actions:
        space = source.action_space
        shown, _, *endings, _ = source.step(action.reshape(spec.shape or -1).astype(space.dtype))
        rows.append((layout.flatten(shown), data.qpos.copy(), data.ctrl.copy()))
        if any(endings):
            return None
    channels, angles, controls = map(np.array, zip(*rows, strict=True))
    scale, offset, _ = _lines(angles, channels)
    slope, _, motors = _lines(controls, actions)
    return Servos(scale, 0 - offset, 1 / slope, _parents(data.model, motors))


def _parents(model: Any, motors: np.ndarray) -> np.ndarray:
    """Of each motor, the nearest of the others on the way to the base, or −1."""
    dofs = model.jnt_dofadr.take(model.actuator_trnid[motors, 0], mode="clip").tolist()

    def above(dof: int) -> int:
        parent = model.dof_parentid[dof]
        return dofs.index(parent) if parent in dofs else -1 if parent < 0 else above(parent)

    return np.array([above(dof) for dof in dofs])


def _lines(inputs: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, ...]:
    """The slope and offset by which each output follows one input exactly, and that input."""
    x, y = inputs - inputs.mean(axis=0), outputs - outputs.mean(axis=0)
    products, x_power, y_power = x.T @ y, (x**2).sum(axis=0) + 1e-30, (y**2).sum(axis=0) + 1e-30
    shares = products**2 / np.outer(x_power, y_power)
    best = shares.argmax(axis=0)
    slope = products[best, np.arange(len(best))] / x_power[best]
    slope[shares.max(axis=0) < 1 - 1e-6] = np.nan
    offset = outputs.mean(axis=0) - slope * inputs.mean(axis=0)[best]
    return slope.round(5), offset.round(5), best
