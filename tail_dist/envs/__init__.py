"""The paper's tasks, a robot, distortions for experiments, and wrappers that deploy an undo map.

Importing this package registers `Grid-v0`, `ColourGrid-v0`, `Tree-v0` and `Robot-v0`. An id such
as `tail_dist.envs:Grid-v0` imports it itself, so it also works on a fresh worker.
"""

import gymnasium as gym

from tail_dist.envs.undo import UndoDistortion, VectorUndoDistortion

__all__ = ["UndoDistortion", "VectorUndoDistortion"]

gym.register("Grid-v0", entry_point="tail_dist.envs.grid:Grid", max_episode_steps=50)
gym.register(
    "ColourGrid-v0", entry_point="tail_dist.envs.colour_grid:ColourGrid", max_episode_steps=40
)
gym.register("Tree-v0", entry_point="tail_dist.envs.tree:Tree")
gym.register("Robot-v0", entry_point="tail_dist.envs.robot.env:Robot")
