"""The paper's two tasks, distortions for experiments, and wrappers that deploy an undo map.

Importing this package registers `Grid-v0` and `Tree-v0`. The ids `tail_dist.envs:Grid-v0` and
`tail_dist.envs:Tree-v0` import it themselves, so they also work on a fresh worker.
"""

import gymnasium as gym

from tail_dist.envs.undo import UndoDistortion, VectorUndoDistortion

__all__ = ["UndoDistortion", "VectorUndoDistortion"]

gym.register("Grid-v0", entry_point="tail_dist.envs.grid:Grid", max_episode_steps=50)
gym.register("Tree-v0", entry_point="tail_dist.envs.tree:Tree")
