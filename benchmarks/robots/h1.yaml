# Unitree's H1, as unitree_rl_gym deploys it in MuJoCo.
scene: scene.xml
observation:
  gyro: 0.25
  gravity: 1
  command: [2, 2, 0.25]
  q: 1
  dq: 0.05
  last_action: 1
  clock: 1
default_pose: [0, 0, -0.1, 0.3, -0.2, 0, 0, -0.1, 0.3, -0.2]
gains:
  stiffness: [150, 150, 150, 200, 40, 150, 150, 150, 200, 40]
  damping: [2, 2, 2, 4, 2, 2, 2, 2, 4, 2]
action_scale: 0.25
control_rate: 50
physics_step: 0.002
commands: {forward: [0.5, 1], sideways: [-0.3, 0.3], turn: [-0.5, 0.5]}
clock: {period: 0.8}
