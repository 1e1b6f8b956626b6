# The weight of the hinge, drawn at random. ASHA stops the trials that lag.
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
    tail.alpha: {loguniform: [1.1, 64]}
    seed: [0, 1, 2]
  samples: 8
  metric: undo_error
  mode: min
  scheduler:
    name: asha
    args: {grace_period: 40_000, reduction_factor: 2}
