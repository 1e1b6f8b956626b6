# Which of a driver's faults the default method repairs on Pup, with and without a reality gap.
policy: ../examples/pup/trot.py:trot
source: ../examples/pup/robot.yaml
target:
  distortions:
    - {kind: gap, seed: 0}
    - {kind: joint_order, order: breadth_first}
target_steps: 2000
workers: 1
sweep:
  parameters:
    target.distortions.0:
      - {kind: mass, factor: 1}  # No gap.
      - {kind: gap, seed: 0}
      - {kind: gap, seed: 1}
    target.distortions.1:
      - {kind: joint_order, order: breadth_first}
      - {kind: imu, axis: x, degrees: 180}
      - {kind: flip_joint, joint: front_left_knee}
      - {kind: action_scale, factor: 2}
      - {kind: missing_pose, where: q}
  metric: recovery
