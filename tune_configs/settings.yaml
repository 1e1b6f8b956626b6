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
    target.distortions.degrees: [45, 90, 180]
    tail:  # All four, each left out in turn, and the paper's own.
      - {explore: 1, action_weight: 1, reuse: true, starts: 4}
      - {action_weight: 1, reuse: true, starts: 4}
      - {explore: 1, reuse: true, starts: 4}
      - {explore: 1, action_weight: 1, starts: 4}
      - {explore: 1, action_weight: 1, reuse: true}
      - {}
    policy.train.regime: [low-entropy, high-entropy, sub-optimal]
