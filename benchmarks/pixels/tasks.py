"""The two tasks, each with two goals, and their policies. MiniGrid is the extra `minigrid`."""

from functools import partial
from pathlib import Path

import gymnasium as gym

from tail_dist.cluster.training import TrainedSource, TrainingSettings, train_source

ROOM_STEPS = 40
CORNER = (1, 4)
TRAINING_STEPS = {"grid": 60_000, "minigrid": 20_000}


def grid(other_goal=False, dense=False):
    goal = "red" if other_goal else "green"
    return gym.make("tail_dist.envs:ColourGrid-v0", goal=goal, dense=dense)


def minigrid(other_goal=False, dense=False):
    """MiniGrid's empty room with a random start, seen from above at 36 × 36."""
    from minigrid.wrappers import ImgObsWrapper, RGBImgObsWrapper

    env = gym.make("MiniGrid-Empty-Random-6x6-v0", max_steps=ROOM_STEPS, highlight=False)
    env = ImgObsWrapper(RGBImgObsWrapper(env, tile_size=6))
    if other_goal:
        env = WalkToCorner(env)
    return RewardProgress(env, CORNER if other_goal else (4, 4)) if dense else env


class WalkToCorner(gym.Wrapper):
    """MiniGrid's reward, for the bottom left corner. The green square ends the episode unpaid."""

    def step(self, action):
        frame, _, terminated, truncated, info = self.env.step(action)
        room = self.unwrapped
        arrived = tuple(room.agent_pos) == CORNER
        reward = (1 - 0.9 * room.step_count / room.max_steps) * arrived
        return frame, reward, terminated or arrived, truncated, info


class RewardProgress(gym.Wrapper):
    """For training only: the distance gained, less a little for each step."""

    def __init__(self, env, goal):
        super().__init__(env)
        self.goal = goal

    def step(self, action):
        before = self._distance()
        frame, _, terminated, truncated, info = self.env.step(action)
        return frame, before - self._distance() - 0.1, terminated, truncated, info

    def _distance(self):
        x, y = self.unwrapped.agent_pos
        return float(abs(x - self.goal[0]) + abs(y - self.goal[1]))


TASKS = {"grid": grid, "minigrid": minigrid}


def policy(task: str, cache: Path, other_goal: bool = False, report=None) -> TrainedSource:
    """A CNN trained by RLlib's PPO on the dense reward. Scores use the task's own."""
    settings = TrainingSettings(max_steps=TRAINING_STEPS[task], discount=0.7, seed=int(other_goal))
    make = partial(TASKS[task], other_goal, dense=True)
    return train_source(make, settings, cache=cache, report=report)
