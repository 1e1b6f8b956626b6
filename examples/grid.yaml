# The paper's experiment: Algorithm 1 alone, on the grid turned by 90°.
policy:
  train: {regime: high-entropy}
source: tail_dist.envs:Grid-v0
target:
  distortions:
    - {kind: rotate, degrees: 90}
channel_names: [x, y]
method: tail
target_steps: 100_000
workers: 2
