# What the deploy loop does. docs/robots.md explains each key.
scene: scene.xml
observation:
  gyro: 0.25
  gravity: 1
  command: 1
  q: 1
  dq: 0.05
  last_action: 1
  clock: 1
default_pose: [0.1, 0.7, -1.4, -0.1, 0.7, -1.4, 0.1, 0.7, -1.4, -0.1, 0.7, -1.4]
gains: {stiffness: 30, damping: 0.6}
action_scale: 0.25
control_rate: 50
commands: {forward: [0.5, 0.8], sideways: [-0.1, 0.1], turn: [-0.4, 0.4]}
clock: {frequency: 3}
episode_steps: 200
