# The paper's grid: rotation × source policy × the weight of the hinge.
source: tail_dist.envs:Grid-v0
target:
  distortions:
    - {kind: rotate, degrees: 90}
method: tail
target_steps: 100_000
# The grid is too quick to gain from actors, so each trial is one process with one CPU.
workers: 0
sweep:
  parameters:
    target.distortions.degrees: [45, 90, 180]
    policy.train.regime: [low-entropy, high-entropy, sub-optimal]
    tail.alpha: [1.2, 5, 32]
    seed: [0, 1]
