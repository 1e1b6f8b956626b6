# A CNN that RLlib trains on the colour grid, behind a camera that gives BGR and is upside down.
policy:
  train: {max_steps: 60_000, discount: 0.7}
source:
  id: tail_dist.envs:ColourGrid-v0
  args: {dense: true}
target:
  distortions:
    - {kind: channel_order, order: BGR}
    - {kind: turn, degrees: 180}
target_steps: 400
