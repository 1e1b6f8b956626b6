# A public policy whose 17 observations are mixed by an unknown affine map.
# It is sac/HalfCheetah-v3_1/HalfCheetah-v3.zip in the RL Baselines3 Zoo's trained agents
# (github.com/DLR-RM/rl-trained-agents). Put it beside this file, or pass policy=PATH.
policy: sac-HalfCheetah-v3.zip
source: HalfCheetah-v5
target:
  distortions:
    - {kind: dense, seed: 0}
target_steps: 5000
workers: 2
