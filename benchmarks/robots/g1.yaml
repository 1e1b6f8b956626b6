# Unitree's G1, as MuJoCo Playground deploys it.
scene: scene.xml
observation: {linvel: 1, gyro: 1, gravity: 1, command: 1, q: 1, dq: 1, last_action: 1, clock: 1}
keyframe: knees_bent
imu: imu_in_pelvis
action_scale: 0.5
control_rate: 50
physics_step: 0.002
commands: {forward: [0.5, 1], sideways: [-0.3, 0.3], turn: [-0.5, 0.5]}
clock: {frequency: 1.5, phases: [0, 0.5], order: [cos, sin]}
