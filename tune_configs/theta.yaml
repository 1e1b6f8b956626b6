# How far a rotation each method undoes.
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
    target.distortions.degrees: [15, 45, 90, 135, 180]
    method: [tail, auto]
    seed: [0, 1, 2]
