policy:
- attribute: spring_arm:reach
source:
  factory: spring_arm:Arm
target:
  distortions:
  - kind: permute
    order:
    - 1
    - 0
    - 2
    - 3
  - kind: scale
    factor: 57.29578
    channels:
    - 2
    - 3
  - kind: offset
    amount: 0.5
    channels:
    - 0
  - kind: permute_actions
    order:
    - 1
    - 0
    negate:
    - 0
method: auto
target_steps: 1000
seed: 0
channel_names:
- shoulder
- elbow
- shoulder_speed
- elbow_speed
max_episode_steps: null
score_episodes: 3
auto:
  probes:
    length: 25
    amplitude: 1.0
    policy_noise: null
  source:
    steps_per_channel: 1500
    updates_per_channel: 250
tail:
  family: affine
  episodes: 32
  max_length: 200
  critic_steps: 10
  learning_rate: 0.03
  critic_learning_rate: 0.003
  policy_learning_rate: 0.0003
  patience: 50
  score_weight: 0.1
  start_weight: 3.0
  reward_weight: 0.0
  alpha: 5.0
  cost: dtw
  band: null
  gamma: 1.0
adversarial:
  family: affine
  episodes: 32
  max_length: 200
  critic_steps: 10
  learning_rate: 0.03
  critic_learning_rate: 0.003
  policy_learning_rate: 0.0003
  patience: 100
  score_weight: 1.0
  start_weight: 0.3
  reward_weight: 0.0
  input_noise: 0.3
  discount: 0.9
out: /tmp/run/auto
resume: false
workers: 0
cluster:
  address: null
  worker_cpus: null
  worker_resources: {}
  learner_cpus: null
  learner_gpus: null
  wait_seconds: null
  rollout_seconds: 900.0
cache: false
tracking: false
experiment: tail-dist
progress: true
