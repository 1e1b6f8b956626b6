# Four short trials, to check that sweeps work on a machine or a cluster.
policy:
  train: {regime: low-entropy}
source: tail_dist.envs:Grid-v0
target:
  distortions:
    - {kind: rotate, degrees: 90}
target_steps: 1000
sweep:
  parameters:
    target.distortions.degrees: [90, 180]
    seed: [0, 1]
