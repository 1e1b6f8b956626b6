# What each of the four settings adds to Algorithm 1, over rotation × source policy.
source: tail_dist.envs:Grid-v0
target:
  distortions:
    - {kind: rotate, degrees: 90}
method: tail
target_steps: 3000
# The grid is too quick to gain from actors, so each trial is one process with one CPU.
workers: 0
sweep:
  parameters:
    tail.reuse: [false, true]
    tail.explore: [0, 1]
    tail.action_weight: [0, 1]
    tail.starts: [1, 4]
    target.distortions.degrees: [45, 90, 180]
    policy.train.regime: [low-entropy, high-entropy, sub-optimal]
