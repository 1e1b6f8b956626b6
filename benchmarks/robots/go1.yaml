# Unitree's Go1, as MuJoCo Playground deploys it.
scene: scene.xml
observation: {linvel: 1, gyro: 1, gravity: 1, q: 1, dq: 1, last_action: 1, command: 1}
keyframe: home
imu: imu
action_scale: 0.5
control_rate: 50
physics_step: 0.004
commands: {forward: [0.5, 1], sideways: [-0.3, 0.3], turn: [-0.5, 0.5]}
