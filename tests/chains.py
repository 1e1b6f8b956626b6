"""Maps that hold every operation for vectors, from six channels to six, with three actions."""

import gymnasium as gym
import numpy as np

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.maps import (
    ActionMap,
    AffineMap,
    Chain,
    ChannelMap,
    Clip,
    Echo,
    NeuralMap,
    Recall,
    UndoMap,
    Wrap,
)

RNG = np.random.default_rng(0)
BOX = ActionSpec(low=(-1,) * 3, high=(1,) * 3)
vector = ObservationLayout.vector


def affine(outputs, inputs):
    weight = RNG.normal(size=(outputs, inputs)) / inputs**0.5
    return AffineMap(weight, RNG.normal(size=outputs) / 4)


def network(outputs, inputs):
    return NeuralMap(affine(outputs, inputs), (affine(8, inputs), affine(5, 8), affine(outputs, 5)))


def follow(undo, shown, chosen):
    """One episode's undone observations and sent actions."""
    running = undo.start()
    steps = [
        (running.observation(one), running.action(action))
        for one, action in zip(shown, chosen, strict=True)
    ]
    return tuple(map(np.array, zip(*steps, strict=True)))


def undo_map(transform, action_map=None, **others):
    return UndoMap(transform, vector(6), vector(6), action_map, **others)


WIRING = ChannelMap(
    np.array([2, 0, 1, 5, 3, 4]), np.array([-2, 1, 0, 1, 0.5, -1]), np.r_[0.5, 0, 1, 0, 0, 0.5], 6
)
REWIRED = ActionMap(np.array([1, 2, 0]), np.array([2.0, -1, 1]), np.array([0, 0.5, 0]))
ECHOES = [Echo(3 + action, action) for action in range(3)]
WRAP = Wrap(np.array([1, 4]), np.array([-1.0, 0]), np.array([2.0, 0.7]))
WIDE = Clip(np.array([-50, -np.inf, -50]), np.array([50, 50, np.inf]))
DIFFERENCE = AffineMap(
    np.hstack([np.eye(3), -0.5 * np.eye(3), affine(3, 9).weight / 4]), np.zeros(3)
)
MAPS = {
    "channel": undo_map(WIRING, REWIRED),
    "chain": undo_map(
        Chain([WRAP, affine(4, 6), network(6, 4), Clip(-np.ones(6), np.ones(6))]),
        Chain([REWIRED, WIDE]),
    ),
    "filter": undo_map(Chain([Recall(2), affine(4, 18), Recall(1), affine(6, 8)])),
    "estimator": undo_map(Chain([WIRING, Recall(2, 3), network(6, 27)]), actions=BOX),
    "discrete": undo_map(
        Chain([Recall(1, 2), affine(6, 18)]), ActionMap(np.array([2, 3, 1]), start=1)
    ),
    "discrete, as chosen": undo_map(Chain([Recall(0, 1), affine(6, 9)]), actions=ActionSpec(3)),
    "echoes": undo_map(WIRING, REWIRED, echoes=ECHOES),
    "actions": undo_map(
        Chain([Recall(1, 1), affine(6, 15)]),
        Chain([affine(3, 3), Recall(1, 1, observation=True), DIFFERENCE, REWIRED, WIDE]),
        echoes=[Echo(0, 2, 2, 0.5, 1)],
    ),
}


def episode_for(undo, shape):
    """Random observations and chosen actions, with these leading axes."""
    rng, space = np.random.default_rng(0), undo.action_space if undo.takes_actions else BOX
    chosen = space.sample(rng, int(np.prod(shape)))
    chosen = chosen.reshape(shape) if space.is_discrete else np.float32(chosen).reshape(*shape, 3)
    return np.float32(rng.normal(size=(*shape, 6))), chosen


class Noise(gym.Env):
    """Shows noise and the action that it was sent. Episodes last 3 + `lane` steps."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (6,))
    action_space = gym.spaces.Box(-4, 4, (3,))

    def __init__(self, lane):
        self.rng, self.length = np.random.default_rng(lane), 3 + lane

    def reset(self, *, seed=None, options=None):
        self.steps = -1
        return self.step(np.zeros(3))[0], {}

    def step(self, action):
        self.steps += 1
        shown = np.float32(np.r_[self.rng.normal(size=3), action])
        return shown, float(np.sum(action)), self.steps == self.length, False, {}
