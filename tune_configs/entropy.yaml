# How much the source policy must wander for Algorithm 1 to work. One training run serves all.
policy:
  train: {regime: high-entropy}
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
    policy.train.entropy: [0.01, 0.1, 0.2, 0.4, 0.6, 0.8]
    seed: [0, 1, 2]
